import jax
import pytest

import surefoot as sf
from surefoot.envs.tasks.grid_goal import GridGoal
from surefoot.errors import SettingError
from tests.algorithms.meta.believers import KEY, RL2, Track, envs_of, varibad


class Secret(Track):
    """It says nothing of its tasks."""

    describe_task = task_index = num_tasks = prior_belief = update_belief = None


class Endless(Track):
    max_episode_steps = None


@pytest.mark.parametrize(
    ("settings", "blamed"),
    [
        ({"inputs": ()}, "inputs"),
        ({"inputs": ("state", "goal")}, "inputs"),
        ({"embedding_sizes": (0, 0, 0)}, "embedding_sizes"),
        ({"decoder_sizes": ()}, "decoder_sizes"),
        ({"inputs": ("state",), "joint": True}, "joint"),
        ({"reward_decoder": None}, "joint"),
        ({"reward_loss": "softmax"}, "reward_loss"),
        ({"vae_updates": 0}, "vae_updates"),
        ({"truncation": 0}, "truncation"),
    ],
    ids=str,
)
def test_settings_that_make_no_sense_are_refused(settings, blamed):
    with pytest.raises(SettingError) as caught:
        varibad(**settings)
    assert caught.value.setting == blamed


@pytest.mark.parametrize("settings", [{"joint": True}, {"state_decoder": "squared"}], ids=str)
def test_a_reward_loss_needs_a_reward_decoder(settings):
    with pytest.raises(SettingError, match=r"reward_loss does nothing here.*with a reward_decoder"):
        sf.VariBAD(reward_decoder=None, reward_loss="binary", **settings)


@pytest.mark.parametrize(
    ("settings", "env", "remedy"),
    [
        ({"inputs": ("state", "task")}, Secret, "describe_task"),
        ({"inputs": ("state", "belief")}, Secret, "update_belief"),
        ({"task_decoder": "description"}, Secret, "describe_task"),
        ({"task_decoder": "index"}, Secret, "task_index"),
        ({"reward_decoder": "per-state"}, Track, "discrete observations"),
        ({"episode_steps": None}, Endless, "episode_steps"),
    ],
)
def test_what_the_family_cannot_give_is_refused(settings, env, remedy):
    varibad(**settings).prepare(envs_of(GridGoal))
    with pytest.raises(SettingError, match=remedy):
        varibad(**settings).prepare(envs_of(env))


@pytest.mark.parametrize(
    ("settings", "env", "learning"),
    [(RL2, Secret, {"policy", "encoder"}), ({"inputs": ("state", "belief"), "input_embedding": 0}, Track, {"policy"})],
    ids=["rl2", "oracle"],
)
def test_the_baselines_step_with_no_decoders_and_no_buffer(settings, env, learning):
    algorithm, envs = varibad(**settings), envs_of(env)
    state, metrics = jax.eval_shape(lambda: algorithm.step(envs, algorithm.init(envs, 1000, KEY)))
    assert set(state.learner.opt_states) == learning
    assert state.learner.replay is None
    assert "belief_kl" not in metrics.values
