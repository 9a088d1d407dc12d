"""One whole run, and the form of a step under the settings that change it."""

import jax
import numpy as np
import pytest

import surefoot as sf
from surefoot import trees
from surefoot.envs.envs import Envs
from surefoot.settings import applicable
from surefoot.storage.arrays import read_arrays
from tests.algorithms.teams.toys import LEAVES_AT, LENGTH, Errand, shapes, source_of

TINY = {
    "hidden_sizes": (),
    "sharing": "trunk",
    "population": 4,
    "elites": 1,
    "lineage": False,
    "anchors": 0,
    "episodes": 2,
    "learner": "td3",
    "learner_episodes": 2,
    "champion_every": 2,
    "minibatch_size": 4,
    "replay_size": 1000,
    "warmup_steps": 100,
    "updates_per_step": 0.05,
    "policy_delay": 2,
    "normalise_observations": False,
}
GENERATIONS, EPISODES = 7, 4 * 2 + 2


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The run's log, and its checkpoint's arrays."""
    options = {"steps": GENERATIONS * EPISODES * LENGTH, "eval_episodes": 0, "progress": False}
    run = sf.train(sf.MERL(**TINY), Errand(), **options, out=tmp_path_factory.mktemp("run"))
    return run.metrics, read_arrays(run.out / "checkpoint.safetensors", "checkpoint")[1]


def named(arrays, start, end):
    (found,) = (array for name, array in arrays.items() if start in name and name.endswith(end))
    return found


def test_members_and_learner_count_as_frames_and_fill_the_replays_but_the_champions_tests_do_not(trained):
    log, arrays = trained
    np.testing.assert_array_equal(log["steps"], EPISODES * LENGTH * np.arange(1, GENERATIONS + 1))
    written = named(arrays, "replay", "written").reshape(2, EPISODES)
    assert (written == GENERATIONS * np.array([[LEAVES_AT], [LENGTH]])).all()


def test_the_champion_is_the_fittest_of_the_generation_before_its_test(trained):
    log, _ = trained
    assert np.flatnonzero(~np.isnan(log["champion_return"])).tolist() == [2, 4, 6]
    np.testing.assert_allclose(log["champion_return"][2::2], log["best_fitness"][1::2], rtol=1e-5)


def test_the_best_fitness_never_falls_where_nothing_is_random(trained):
    assert (np.diff(trained[0]["best_fitness"]) >= 0).all()


def test_frames_after_the_warm_up_pay_for_updates_and_fractions_carry_over(trained):
    assert trained[0]["gradient_steps"].tolist() == [0, 0, 2, 5, 7, 10, 12]


def test_the_migrant_is_the_learners_actor_after_its_latest_updates(trained):
    log, arrays = trained
    (slot,) = np.flatnonzero(named(arrays, "population", "migrant"))
    for end in ("head.weight", "head.bias"):
        np.testing.assert_array_equal(named(arrays, "population", end)[slot], named(arrays, "skills.0.actor.", end))
    assert np.isnan(log["migrant_selected"]).tolist() == [True] * 2 + [False] * 5


@pytest.mark.parametrize(
    ("team", "settings"),
    [
        ("pair", {"learner": "sac", "form": "modern", "sharing": "full", "champion_every": 0}),
        ("pair", {"learner": "sac", "form": "value-network", "sharing": "none", "population": 0}),
        ("pair", {"learner": "sac", "form": "deterministic", "population": 0, "n_step": 3}),
        ("unequal", {"learner": None, "population": 6, "anchors": 3, "normalise_observations": True}),
        ("mixed", {"sharing": "none", "actualization_weight": 0.1, "top_reward_share": 0.25, "top_return_share": 0.25}),
    ],
    ids=["sac", "value-network", "deterministic", "evolution", "choices"],
)
def test_a_step_keeps_the_form_of_the_state(team, settings):
    algorithm = applicable(sf.MERL, **TINY | settings)
    with Envs(source_of(team), 3) as envs:
        algorithm.prepare(envs)
        state = shapes(lambda key: algorithm.init(envs, 1000, key))
        after, _ = jax.eval_shape(lambda state: algorithm.step(envs, state), state)
    assert jax.tree.structure(after) == jax.tree.structure(state)
    assert not trees.changed_form(state, after)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"population": 0, "learner": None}, "nothing would learn"),
        ({"elites": 2, "lineage": True}, "Raise it to 5"),
        ({"anchors": 3}, "Raise it to 5"),
        ({"top_reward_share": 0.6, "top_return_share": 0.6}, "more than a whole minibatch"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(sf.SurefootError, match=message):
        sf.MERL(**TINY | settings)


def test_the_learner_gets_its_own_settings():
    td3 = {"actualization_weight": 0.1, "actualization_rate": 0.5, "actualization_scale": 2, "delay_targets": False}
    sac = {"target_entropy": -3, "target_update_interval": 2, "epochs": 3}
    for learner, settings in (("td3", td3), ("sac", sac), ("sac", {"temperature": 0.3})):
        method = sf.MERL(learner=learner, **settings).method
        assert {name: getattr(method, name) for name in settings} == settings
    assert method.policy_delay == 1


@pytest.mark.exhaustive
def test_each_minibatch_is_learned_from_for_its_epochs_and_the_actor_s_loss_is_logged():
    options = {"steps": GENERATIONS * EPISODES * LENGTH, "eval_episodes": 0, "progress": False}
    log = sf.train(sf.MERL(**TINY, epochs=3), Errand(), **options).metrics
    assert log["gradient_steps"].tolist() == [0, 0, 6, 15, 21, 30, 36]
    assert np.isfinite(log["actor_loss"]).tolist() == [False] * 2 + [True] * 5


def test_sac_is_refused_for_choices():
    with Envs(source_of("mixed"), 1) as envs, pytest.raises(sf.SurefootError, match="learner=td3"):
        sf.MERL(**TINY | {"learner": "sac"}).prepare(envs)
