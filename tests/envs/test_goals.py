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
from surefoot.experience.hindsight import relabel
from surefoot.experience.replay import Picks
from surefoot.experience.store import settled
from tests.algorithms.hindsight import corridors
from tests.algorithms.hindsight.corridors import CELL, Batched, Collapsing, Corridor, Mixing

ACHIEVED = np.float32([[[2, 1], [4, 1], [4, 1]], [[7, 1], [2, 1], [4, 1]]])
DESIRED = np.float32([[2, 1], [2, 1], [4, 1]])
THERE = np.array([[1, 0, 1], [0, 1, 1]])


def ruling_of(env, **options):
    """The ruling on ACHIEVED and DESIRED, from inside compiled code."""
    with Envs(resolve(env, {}, **options)[1], 1) as envs:
        rule = jax.jit(envs.goals().rule)
        return jax.device_get(envs.run(lambda: rule(ACHIEVED, DESIRED, np.full(1, np.nan))))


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
    with contextlib.closing(resolve(BitFlip(2), {})[1].goal_reward_fn()) as goal_reward_fn:
        answers = goal_reward_fn(np.float32([[0, 1], [1, 1], [1, 0]]), np.float32([[0, 1]] * 3), np.zeros((3, 0)))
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


class Charged(gymnasium.Env):
    """A walk on a line. Its rewards hang on `info`: by a factor, a charge, and a rare charge with a key of its own."""

    observation_space = spaces.Dict(achieved_goal=spaces.Box(-9, 9, (1,)), desired_goal=spaces.Box(-9, 9, (1,)))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, fee=0.0):
        self.fee = fee

    def reset(self, *, seed=None, options=None):
        self.time, self.at = 0, np.zeros(1, np.float32)
        return {"achieved_goal": self.at, "desired_goal": np.float32([9])}, {}

    def step(self, action):
        self.time, self.at = self.time + 1, self.at + action / 2
        info = {"effort": float(action[0] ** 2), "weight": 1 + self.time % 2, "note": "text"}
        info |= {"crashed": True, "impact": 3.0} if self.time == 12 else {}
        reward = self.compute_reward(self.at, np.float32([9]), info) - self.fee * abs(action[0])
        return {"achieved_goal": self.at, "desired_goal": np.float32([9])}, reward, False, self.time == 12, info

    def compute_reward(self, achieved, desired, info):
        crash = 2 * info["impact"] if info.get("crashed") else 0
        return -info["weight"] * float(abs(achieved - desired)[0] > 0.01) - info["effort"] - crash - len(info["note"])


@pytest.mark.parametrize("form", [lambda: Charged(), lambda: Charged(fee=0.5), lambda: SyncVectorEnv([Charged])])
def test_relabelled_steps_keep_what_info_adds_and_what_no_goal_explains(form):
    algorithm = sf.SAC(hindsight="final", batch_steps=12, replay_size=12, hidden_sizes=())
    with Envs(resolve(form, {})[1], 1) as envs:
        algorithm.prepare(envs)
        state = envs.run(
            lambda: jax.jit(lambda key: algorithm.step(envs, algorithm.init(envs, 1, key))[0])(jax.random.key(0))
        )
        replay, picks = settled(state).replay, Picks(np.arange(12), np.zeros(12, int))
        new = jax.jit(
            lambda: relabel(replay, picks, envs.goals(), strategy="final", share=1.0, n_step=1, key=jax.random.key(0))
        )
        rewards = envs.run(new).reward[:, 0]
    steps = replay.read(picks)[0]
    arrived = np.abs(steps.successor[0] - steps.successor[0][-1])[:, 0] <= 0.01
    np.testing.assert_allclose(rewards, steps.reward + arrived * (1 + np.arange(1, 13) % 2), atol=1e-5)
    assert arrived[-1]


def test_sac_takes_one_step_targets_with_hindsight_unless_told_otherwise():
    given = {}, {"hindsight": "future"}, {"hindsight": "future", "n_step": 5}
    assert [sf.SAC(**settings).target_steps for settings in given] == [3, 1, 5]
