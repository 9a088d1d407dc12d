import contextlib

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.envs.envs import Envs
from tests.envs import toys
from tests.envs.driving import history, opened, pairs, real_steps, source_of, step


@pytest.mark.parametrize(("mode", "asynchronous"), [*((mode, False) for mode in toys.MODES), ("SameStep", True)])
def test_rows_do_not_spoil_each_others_info(mode, asynchronous):
    rows = {"cost": 0, "extra": {"speed": 0}}, {"cost": 0.7, "extra": {"speed": 0.25, "own": 5}}
    with contextlib.closing(toys.vector(mode, *rows, asynchronous=asynchronous)) as env:
        with opened(source_of(env, ("speed", "own")), exact=True) as simulator:
            tables = history(simulator, 2)[1:]
        assert "_add_info" not in vars(env)
    np.testing.assert_array_equal(tables["costs"][..., 0], [[0, 0.7]] * 2)
    np.testing.assert_array_equal(tables["extras"][..., 1:], [[[0, np.nan], [0.25, 5]]] * 2)


@pytest.mark.parametrize("mode", toys.MODES)
def test_several_costs_are_kept_apart(mode):
    with opened(source_of(toys.vector(mode, {"cost": [0, 1], "length": 1}, {"cost": (0.5, 2)}))) as simulator:
        assert history(simulator, 1)["costs"][1].tolist() == [[0, 1], [0.5, 2]]


@pytest.mark.parametrize("mode", toys.MODES)
def test_a_cost_missing_from_one_row_is_not_read_as_zero(mode):
    source = source_of(toys.vector(mode, {}, {"cost": None}))
    with opened(source) as simulator, pytest.raises(sf.SurefootError, match="a later one gave none"):
        history(simulator, 1)


def test_a_mask_missing_from_one_row_is_not_read_as_zeros():
    with pytest.raises(sf.SurefootError, match="mask with some observations and not with others"):
        source_of(toys.vector("NextStep", {"masked": True}, {}))


class Nested(toys.Counter):
    """Its masks are nested like its action, and leave a part out on odd steps."""

    observation_space = spaces.Dict(count=toys.Counter.observation_space, odd=spaces.Discrete(2))
    action_space = spaces.Dict(a=spaces.Discrete(2), b=spaces.MultiDiscrete([2, 2]))

    def show(self, info):
        count, info = super().show(info)
        mask = {"b": (np.array([1, 0]), np.array([0, 1]))} | ({} if self.t % 2 else {"a": np.array([0, 1])})
        return {"odd": self.t % 2, "count": count}, {**info, "action_mask": mask}


@pytest.mark.parametrize("mode", ["SameStep", "Disabled"])
def test_nested_observations_and_masks(mode):
    with opened(source_of(toys.vector(mode, {"length": 1}, {"length": 3}, cls=Nested))) as simulator:
        after = history(simulator, 1, action=[np.ones(2, int), np.zeros((2, 2), int)])[1]
    assert after["mask"].tolist() == [[0, 1, 1, 0, 0, 1], [1, 1, 1, 0, 0, 1]]
    assert (after["successor1"].tolist(), after["observation1"].tolist()) == ([1, 1], [0, 1])


def test_a_reset_clears_an_autoreset_that_is_due_even_without_shared_memory():
    rows = {"masked": True}, {"masked": True, "length": 3}
    with opened(source_of(lambda: toys.vector("NextStep", *rows, asynchronous=True, shared_memory=False))) as simulator:
        history(simulator, 2)
        assert pairs(history(simulator, 2), 0) == [(0, 1), (1, 2)]


@pytest.mark.parametrize("mode", toys.MODES)
def test_chosen_environments_restart_while_the_others_carry_on(mode):
    with opened(source_of(toys.vector(mode, {"masked": True}, {"masked": True, "length": 5}))) as simulator:
        history(simulator, 2)
        simulator.reset([7, None])
        assert simulator.records.observation[0].tolist() == [[0], [2]]
        step(simulator)
        assert simulator.records.valid.all()
        assert simulator.records.successor[0].tolist() == [[1], [3]]


def test_nothing_steps_when_no_environment_is_active():
    env = toys.vector("NextStep")
    with opened(source_of(env)) as simulator:
        history(simulator, 1)
        simulator.step([np.zeros(2, int)], np.zeros(2, bool))
        assert not simulator.records.valid.any()
        assert [copy.t for copy in env.envs] == [1, 1]


@pytest.mark.parametrize("mode", toys.MODES)
def test_evaluating_a_function_counts_only_real_steps(mode):
    env = toys.vector(mode, {"length": 3, "masked": True}, {"length": 1, "masked": True})
    score = sf.evaluate(lambda _, action_mask: action_mask.argmax(), env, episodes=3)
    assert score.returns.tolist() == score.lengths.tolist() == [3, 3, 3]


def test_a_native_vector_class_is_seeded_and_has_its_limit_read():
    source = source_of(lambda: gymnasium.make_vec("CartPole-v1", 3))
    assert (source.fixed_size, source.can_pause, source.spec.max_episode_steps) == (3, False, 500)
    with opened(source) as simulator:
        first, again, other = (history(simulator, 30, seeds) for seeds in ([1, 2, 3], [1, 2, 3], [4, 5, 6]))
        with pytest.raises(sf.SurefootError, match="restarts environments singly"):
            simulator.reset([1, None, None])
    np.testing.assert_array_equal(first["observation0"], again["observation0"])
    assert (first["observation0"] != other["observation0"]).any()
    before, steps = real_steps(first, 0)
    assert steps["terminated"].sum() >= 2
    np.testing.assert_allclose(steps["successor0"][:, 0], before[:, 0] + 0.02 * before[:, 1], atol=1e-6)


def test_the_users_wrappers_stay_in_effect():
    env = gymnasium.wrappers.vector.TransformReward(toys.vector("NextStep"), lambda reward: 3 * reward)
    with opened(source_of(env)) as simulator:
        assert history(simulator, 3)["reward"][1:, 0].tolist() == [3, 3, 0]


def test_a_factorys_environments_are_closed_once():
    made = []
    source = source_of(lambda: made.append(toys.vector("NextStep")) or made[-1])
    with opened(source) as simulator:
        assert [env.closed for env in made] == [True, False]
        simulator.close()
    assert not source.shared
    assert [env.envs[0].closings for env in made] == [1, 1]


def test_a_factory_must_make_a_new_environment():
    env = toys.vector("NextStep")
    with pytest.raises(sf.SurefootError, match="same environment each time"):
        opened(source_of(lambda: env))


@pytest.mark.parametrize(("mode", "words"), [(None, "does not say when it resets"), ("Later", "unknown.*'Later'")])
def test_the_mode_must_be_stated(mode, words):
    with pytest.raises(sf.SurefootError, match=f"{words}.*env.metadata = "):
        source_of(toys.SixValueVector(mode))


def test_gymnasiums_own_classes_are_believed_over_stale_metadata():
    env = toys.vector("SameStep")
    env.metadata = {"autoreset_mode": "NextStep"}
    with opened(source_of(env)) as simulator:
        assert pairs(history(simulator, 3), 0) == [(0, 1), (1, 2), (10, 11)]


def test_same_step_mode_needs_the_final_observation():
    source = source_of(toys.SixValueVector(final_key="last"))
    with opened(source) as simulator, pytest.raises(sf.SurefootError, match=r"no info\['final_obs'\]"):
        history(simulator, 2)


def test_a_batch_of_the_wrong_shape_is_refused():
    env = toys.SixValueVector()
    env.single_observation_space = spaces.Box(0, 1, (3,))
    with pytest.raises(sf.SurefootError, match=r"has shape \(2, 1\).*make \(2, 3\)"):
        source_of(env)


def test_its_size_is_fixed_and_it_takes_no_workers():
    source = source_of(toys.vector("NextStep"))
    with pytest.raises(sf.SurefootError, match="num_envs=2, not 4"):
        Envs(source, 4).batch()
    with pytest.raises(sf.SurefootError, match="workers applies to"):
        Envs(source, 2, workers=2)
