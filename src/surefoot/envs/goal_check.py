"""Checking, before training, that a goal environment's functions agree with its steps."""

import itertools

import numpy as np

from surefoot.envs.goals import goal_index, goal_info
from surefoot.envs.python.goal_rewards import GoalRewardFn
from surefoot.envs.random_play import random_steps, started
from surefoot.envs.simulator import ACHIEVED, DESIRED
from surefoot.envs.sources import Source
from surefoot.errors import SurefootError

_STEPS = 120
_MOST_CORRELATION = 0.9


def check_goals(source: Source, goal_reward_fn: GoalRewardFn) -> None:
    before, achieved, desired, info, reward, terminated = _play(source)
    # The first call also decides whether batches are safe, so it has successes, failures and goals that differ.
    others = np.roll(achieved, len(achieved) // 3, axis=0)
    goals = np.concatenate([desired, achieved, others, desired]).astype(desired.dtype)
    answers = np.asarray(goal_reward_fn(np.concatenate([achieved] * 3 + [before]), goals, np.concatenate([info] * 4)))
    if not np.isfinite(answers[:2]).all():
        raise SurefootError("compute_reward gave NaN or infinity. It must give a finite number for any two goals.")
    (computed, *_, a_step_late), ends = answers[0].reshape(4, -1), answers[2, : len(reward)]
    differs = ~_agree(computed, reward)
    if differs.any() and (_agree(a_step_late, reward).all() or _depends_on_the_goal(reward - computed, computed)):
        i = differs.argmax()
        raise SurefootError(
            f"A step paid {reward[i]:.6g}, but compute_reward gives {computed[i]:.6g} for the goals that it returned. "
            "Make step pay compute_reward(achieved_goal, desired_goal, info) of its own observation, plus only terms "
            "that no goal affects. A wrapper that changes the reward or the goals must change compute_reward too."
        )
    if np.any((ends == 1) & ~terminated):
        raise SurefootError(
            "compute_terminated is true for the goals of a step that did not terminate. Make step and it agree."
        )


def _agree(computed: np.ndarray, paid: np.ndarray) -> np.ndarray:
    return np.isclose(computed, paid, rtol=1e-4, atol=1e-5 * np.abs(paid).max())


def _depends_on_the_goal(rest: np.ndarray, computed: np.ndarray) -> bool:
    """Whether the residual reward is a rescaling of compute_reward, rather than a goal-independent penalty."""
    rest_varies, computed_varies = (np.ptp(values) > 1e-4 * np.abs(values).max() for values in (rest, computed))
    if rest_varies and computed_varies:
        return abs(np.corrcoef(rest, computed)[0, 1]) > _MOST_CORRELATION
    # Random steps may all fail alike. A constant residual then counts as a penalty only if it is the smaller part.
    return not (rest_varies or computed_varies) and 0 < abs(computed[0]) <= 2 * abs(rest[0])


def _play(source: Source) -> list[np.ndarray]:
    """From random steps: achieved goals before and after, desired goals, `reward_info`, rewards and terminations."""
    spec, steps = source.spec, []
    achieved, desired = (goal_index(spec.observations, key) for key in (ACHIEVED, DESIRED))
    with started(source) as simulator:
        records = simulator.records
        before = records.observation[achieved].copy()
        for _ in itertools.islice(random_steps(simulator, spec), max(8, _STEPS // len(before))):
            goals = before, records.successor[achieved], records.successor[desired]
            columns = *goals, goal_info(spec, records.extras)[:, 1:], records.reward, records.terminated
            steps.append([column[records.valid] for column in columns])
            before = records.observation[achieved].copy()
    return [np.concatenate(column) for column in zip(*steps, strict=True)]
