import contextlib
import sys

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import surefoot as sf
from surefoot.envs.envs import Envs
from surefoot.envs.goals import goal_refusal
from surefoot.envs.resolve import resolve
from surefoot.envs.spaces import Space
from surefoot.envs.tasks.bit_flip import BitFlip
from tests.algorithms.hindsight import corridors
from tests.algorithms.hindsight.corridors import CELL, Batched, Collapsing, Corridor, Mixing

ACHIEVED = np.float32([[[2, 1], [4, 1], [4, 1]], [[7, 1], [2, 1], [4, 1]]])
DESIRED = np.float32([[2, 1], [2, 1], [4, 1]])
THERE = np.array([[1, 0, 1], [0, 1, 1]])


def ruling_of(env, **options):
    """The ruling on ACHIEVED and DESIRED, from inside compiled code."""
    with Envs(resolve(env, {}, **options)[1], 1) as envs:
        rule = jax.jit(envs.goals().rule)
        return jax.device_get(envs.run(lambda: rule(ACHIEVED, DESIRED)))


def check(env):
    with Envs(resolve(env, {})[1], 1) as envs:
        envs.goals()


def corridor(**members):
    return type("Odd", (Corridor,), members)


class Shifted(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward - 5


class WhollyShifted(Shifted):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.reward(self.env.compute_reward(achieved_goal, desired_goal, info))


FORMS = {
    "not batched": lambda: Corridor,
    "batched": lambda: Batched,
    "collapsing": lambda: Collapsing,
    "mixing": lambda: Mixing,
    "instance": Corridor,
    "under a wrapper": lambda: gymnasium.wrappers.TimeLimit(Corridor(), 3),
    "vector": lambda: SyncVectorEnv([Batched] * 2, autoreset_mode=AutoresetMode.NEXT_STEP),
    "vector factory": lambda: lambda: SyncVectorEnv([Corridor] * 2, autoreset_mode=AutoresetMode.SAME_STEP),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_pair_of_goals_gets_its_own_ruling(form):
    np.testing.assert_array_equal(ruling_of(FORMS[form]()), [THERE] * 3)


def test_another_interpreter_gives_the_same_rulings():
    np.testing.assert_array_equal(ruling_of(f"{corridors.__file__}:Batched", python=sys.executable), [THERE] * 3)


@pytest.mark.parametrize("options", [{}, {"cost": lambda *_: 0.0}])
def test_a_wrappers_own_reward_is_used_and_success_is_earning_what_the_goal_itself_pays(options):
    ruling = ruling_of(lambda: WhollyShifted(Batched()), **options)
    np.testing.assert_array_equal(ruling.reward, 2 * THERE - 5)
    np.testing.assert_array_equal(ruling.success, THERE)


def test_a_function_that_takes_batches_is_given_them_in_the_dtype_of_its_space():
    ruling_of(env := Batched())
    assert (env.asked[-2].shape, env.asked[-2].dtype) == ((2, 6, 2), np.float64)


def test_success_does_not_terminate_where_compute_terminated_says_so():
    ruling = ruling_of(corridor(compute_terminated=lambda *_: False))
    np.testing.assert_array_equal(ruling[1:], [THERE, 0 * THERE])


def unwritten(*_):
    raise NotImplementedError


@pytest.mark.parametrize("method", [None, unwritten])
def test_without_compute_terminated_success_is_taken_to_end_the_episode(method):
    np.testing.assert_array_equal(ruling_of(corridor(compute_terminated=method)).terminated, THERE)


def test_a_compiled_environment_is_asked_about_one_pair_at_a_time():
    with contextlib.closing(resolve(BitFlip(2), {})[1].referee()) as referee:
        answers = referee(np.float32([[0, 1], [1, 1], [1, 0]]), np.float32([[0, 1], [0, 1], [0, 1]]))
    assert answers.tolist() == [[0, -1, -1], [0, 0, 0], [1, 0, 0]]


class Late(Corridor):
    def step(self, action):
        before = self.at
        observation, _, *rest = super().step(action)
        return observation, self.reward(before, self.goal), *rest


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (corridor(compute_reward=None), "Odd has no compute_reward"),
        (lambda: Shifted(Corridor()), "A step paid -[35], but compute_reward gives [01] .* A wrapper"),
        (Late, "A step paid 0, but compute_reward gives 1 "),
        (corridor(compute_reward=lambda self, achieved, desired, info: info["force"]), "looked up 'force'"),
        (corridor(reward=lambda *_: np.nan), "NaN or infinity"),
        (corridor(reward=lambda self, achieved, desired: achieved - desired), "compute_reward.* one number"),
        (corridor(compute_terminated=lambda *_: True), "compute_terminated is true .* did not terminate"),
    ],
)
def test_functions_that_are_missing_or_disagree_with_the_step_are_refused(env, message):
    with pytest.raises(sf.SurefootError, match=message):
        check(env)


def test_a_compiled_environment_is_checked_too():
    class Generous(BitFlip):
        def step(self, state, action, key):
            state, outcome = super().step(state, action, key)
            return state, outcome._replace(reward=7.0)

    with pytest.raises(sf.SurefootError, match="A step paid 7, but compute_reward gives"):
        check(Generous(2))


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (CELL, "needs a goal environment"),
        (spaces.Dict(desired_goal=CELL), "needs a goal environment"),
        (spaces.Dict(achieved_goal=spaces.Dict(door=CELL), desired_goal=spaces.Dict(door=CELL)), "one array under"),
        (spaces.Dict(achieved_goal=CELL, desired_goal=spaces.Box(0, 1, (3,))), "shapes are (2,) and (3,)"),
    ],
)
def test_observations_without_two_like_goals_are_refused(space, message):
    assert message in goal_refusal(Space.of(space, "observation"))
