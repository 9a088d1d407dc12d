"""Making sure, before training, that a goal environment's functions agree with its steps."""

import contextlib

import numpy as np

from surefoot.envs.goals import ACHIEVED, DESIRED
from surefoot.envs.python.probe import random_action
from surefoot.envs.python.referee import Referee
from surefoot.envs.sources import Need, Source
from surefoot.errors import SurefootError

_STEPS = 120


def check_goals(source: Source, referee: Referee) -> None:
    achieved, desired, reward, terminated = _play(source)
    # The first call also decides whether batches are safe, so it has successes, failures and goals that differ.
    others = np.roll(achieved, len(achieved) // 3, axis=0).astype(desired.dtype)
    answers = referee(np.concatenate([achieved] * 3), np.concatenate([desired, achieved.astype(desired.dtype), others]))
    if not np.isfinite(answers[:2]).all():
        raise SurefootError("compute_reward gave NaN or infinity. It must give a finite number for any two goals.")
    computed, _, ends = np.asarray(answers)[:, : len(reward)]
    for i in np.flatnonzero(~np.isclose(computed, reward, rtol=1e-4, atol=1e-5)):
        raise SurefootError(
            f"A step paid {reward[i]:.6g}, but compute_reward gives {computed[i]:.6g} for the goals that it returned. "
            "Make step pay exactly compute_reward(achieved_goal, desired_goal, info) of its own observation, without "
            "reading info. A wrapper that changes the reward or the goals must change compute_reward too."
        )
    if np.any((ends == 1) & ~terminated):
        raise SurefootError(
            "compute_terminated is true for the goals of a step that did not terminate. Make step and it agree."
        )


def _play(source: Source) -> list[np.ndarray]:
    """The achieved goal, the desired goal, the reward and the termination of some random steps."""
    spec, size, random = source.spec, source.fixed_size or 1, np.random.default_rng(0)
    paths, steps = [leaf.path for leaf in spec.observations.leaves], []
    with contextlib.closing(source.open(Need(size, workers=0, exact=True))) as simulator:
        records = simulator.records
        simulator.reset(range(size))
        for _ in range(max(8, _STEPS // size)):
            simulator.step(random_action(spec, records, random), np.ones(size, bool))
            goals = (records.successor[paths.index((key,))] for key in (ACHIEVED, DESIRED))
            steps.append([column[records.valid] for column in (*goals, records.reward, records.terminated)])
    return [np.concatenate(column) for column in zip(*steps, strict=True)]
