"""What every algorithm must do."""

import dataclasses
import unittest
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.algorithms.algorithm import Algorithm
from surefoot.envs.resolve import resolve
from surefoot.evaluation.evaluate import evaluate
from surefoot.networks.policy import Policy
from surefoot.settings import values_of
from surefoot.storage.arrays import arrays_of
from surefoot.storage.policy_file import load, own_networks_in
from surefoot.testing.families import family_of_one
from surefoot.testing.grids import at, on_a_grid
from surefoot.testing.tasks import Aim, Drift, EverySpace, Gauges, GoalDrift, MaskedChoice, TwoEndings
from surefoot.testing.teams import AGENT, Crew, team_of_one
from surefoot.training.recorder import Run, Update
from surefoot.training.train import resume, train

STEPS = 25_000


def learns_choices_under_a_mask(algorithm: Algorithm, folder: Path) -> None:
    """On a Python environment: discrete actions with an offset are learned, and masks are obeyed, after loading too."""
    task = _first_served(algorithm, MaskedChoice)
    _train(algorithm, task, out=folder)
    policy = _load(algorithm, folder)
    answers = [_act(policy, cue, [1, 1, 0, 1]) for cue in (5, 6)]
    _expect(answers == [-2, 1], f"The best actions are [-2, 1], but it learned {answers}.")
    forced = _act(policy, 5, [0, 0, 1, 0])
    _expect(forced == 0, f"The mask allowed only 0, but it chose {forced}.")
    sampled = evaluate(policy, task, episodes=64, deterministic=False).mean_return
    _expect(sampled > 0.7, f"Sampling should be right most of the time, but its mean return is {sampled}.")


def learns_numbers(algorithm: Algorithm, folder: Path) -> None:
    """On a JAX environment: asymmetric and unbounded continuous actions are learned from badly scaled observations."""
    task = _first_served(algorithm, Aim, bounded := partial(Aim, bounded=True), partial(on_a_grid, bounded))
    run = _train(algorithm, task, out=folder)
    policy = _load(algorithm, folder)
    _expect(policy == run.policy, "The loaded policy differs from the trained one.")
    for side in (-1, 1):
        action, best = _numbers(policy, [1000 + 100 * side], bounded().action_space), np.asarray(Aim.best(side))
        _expect(np.all(abs(action - best) < Aim.scale / 3), f"The best action is {best}, but it learned {action}.")


def learns_in_any_units(algorithm: Algorithm, folder: Path) -> None:
    """Tiny and huge reward scales are learned alike, from tiny, huge and offset observations; after loading too."""
    for unit in (1e-6, 1e6):
        task = _first_served(algorithm, partial(Gauges, unit), partial(on_a_grid, Gauges, unit=unit))
        _train(algorithm, task, out=folder / f"{unit:g}")
        policy = _load(algorithm, folder / f"{unit:g}")
        for sides in np.array([[1, -1, 1], [-1, 1, 1], [-1, -1, -1]]):
            action = _numbers(policy, Gauges.reading(sides), Gauges.action_space)
            wrong = f"With rewards in units of {unit:g}, the best action is {sides / 2}, but it learned {action}."
            _expect(np.all(abs(action - sides / 2) < 0.25), wrong)


def acts_in_every_space(algorithm: Algorithm, folder: Path) -> None:
    """Nested observations with an image go in, and every action that comes out is in its space."""
    task = _first_served(algorithm, EverySpace, partial(EverySpace, bounded=True), partial(EverySpace, discrete=True))
    run = _train(algorithm, task, steps=512, out=folder)
    policy, env = _load(algorithm, folder), task()
    _expect(policy == run.policy, "The loaded policy differs from the trained one.")
    for deterministic in (True, False):
        observation, _ = env.reset(seed=0)
        env.step(policy.start().act(observation, deterministic=deterministic))


def tells_time_limits_from_endings(algorithm: Algorithm, folder: Path) -> None:
    """Episodes are logged whole; and a critic bootstraps at a time limit, and not at a termination."""
    task = _first_served(algorithm, TwoEndings, partial(on_a_grid, TwoEndings))
    has_gamma = hasattr(algorithm, "gamma")
    run = _train(dataclasses.replace(algorithm, gamma=0.9) if has_gamma else algorithm, task)  # type: ignore[call-arg]
    finished = run.metrics["episodes"] > 0
    unpaid = (run.metrics["episode_length"] - run.metrics["episode_return"])[finished]
    _expect(finished.any() and np.allclose(unpaid, 1), "Each episode's return should be its length less one.")
    if has_gamma and run.policy.model.has_values:
        values = run.policy.value([0, 2])
        _expect(np.allclose(values, [9, 0.9], atol=0.6), f"The values should be [9, 0.9], but they are {values}.")


def survives_no_reward(algorithm: Algorithm, folder: Path) -> None:
    """With zero rewards, and an awkward number of environments (three), everything stays finite."""
    run = _train(algorithm, _walk(algorithm), env_kwargs={"weight": 0.0}, steps=2000, num_envs=3)
    _expect(all(np.isfinite(array).all() for array in arrays_of(run.policy.model).values()), "A weight is not finite.")
    lengths = run.metrics["episode_length"][run.metrics["episodes"] > 0]
    _expect(len(lengths) > 0 and np.all(lengths == 7), f"Every episode has 7 steps, but the log has {lengths}.")
    uncounted = run.steps - 7 * run.metrics["episodes"].sum()
    _expect(0 <= uncounted < 3 * 7, f"{run.steps} steps were counted for {run.metrics['episodes'].sum()} episodes.")


def repeats_and_resumes_exactly(algorithm: Algorithm, folder: Path) -> None:
    """A run that is stopped and resumed ends as an unbroken one does, and another seed ends elsewhere."""

    def stop_halfway(update: Update) -> None:
        if update.row["steps"] >= 1000:
            update.stop()

    task = _walk(algorithm)
    whole = _train(algorithm, task, steps=3000)
    half = _train(algorithm, task, steps=3000, out=folder, callback=stop_halfway)
    _expect(half.steps < whole.steps, "An update takes too many steps for this check. Make it take fewer than 1,500.")
    resumed = resume(folder, env=task, algorithm=algorithm, progress=False)
    _expect(resumed.policy == whole.policy, "The resumed run's weights differ from an unbroken run's.")
    for name in whole.metrics.keys() - {"seconds"}:
        same = np.array_equal(resumed.metrics[name], whole.metrics[name], equal_nan=True)
        _expect(same, f"The resumed run's {name} differs from an unbroken run's.")
    _expect(_train(algorithm, task, steps=3000, seed=1).policy != whole.policy, "The seed changes nothing.")


def learns_as_a_team(algorithm: Algorithm, folder: Path) -> None:
    """Unequal agents, one of which has a mask and leaves early, each learn their own part; after loading too."""
    run = _train(algorithm, Crew, out=folder)
    policy = _load(algorithm, folder)
    _expect(policy == run.policy, "The loaded policy differs from the trained one.")
    for cues in ([1, 1, -1], [-1, -1, 1]):
        seen = {agent: [cue] for agent, cue in zip(Crew.possible_agents, cues, strict=True)}
        action = policy.start().act(seen, deterministic=True, action_mask={"scout": [1, 0, 1]})
        found, best = np.hstack([action[agent] for agent in seen]), [cues[0] / 2, 1 + cues[1], cues[2] / 2]
        _expect(np.all(abs(found - best) < 0.25), f"The best actions are {best}, but it learned {found}.")


def _train(algorithm: Algorithm, env: Any, *, steps: int = STEPS, **options: Any) -> Run:
    return train(algorithm, env, steps=steps, workers=0, eval_episodes=0, progress=False, **options)


def _first_served(algorithm: Algorithm, *tasks: Any) -> Any:
    dress = team_of_one if algorithm.for_teams else family_of_one if algorithm.for_tasks else None
    forms = (partial(dress, task) if dress else task for task in tasks)
    for task in forms:
        if (refusal := algorithm.refusal(resolve(task, {})[1].spec)) is None:
            return task
    raise unittest.SkipTest(f"This check did not run: {type(algorithm).__name__} {refusal}")


def _act(policy: Policy, observation: Any, mask: Any = None) -> Any:
    """The greedy action, also for a team of one agent."""
    if not policy.model.spec.agents:
        return policy.start().act(observation, deterministic=True, action_mask=mask)
    return policy.start().act({AGENT: observation}, deterministic=True, action_mask={AGENT: mask})[AGENT]


def _numbers(policy: Policy, observation: Any, box: Any) -> Any:
    """The greedy action in a Box, also where the policy chooses from a grid over it."""
    action = _act(policy, observation)
    return at(box, action) if policy.model.spec.actions.leaves[0].is_discrete else action


def _walk(algorithm: Algorithm) -> Any:
    return _first_served(algorithm, Drift, GoalDrift, partial(on_a_grid, Drift), partial(on_a_grid, GoalDrift))


def _load(algorithm: Algorithm, folder: Path) -> Policy:
    return load(folder, **own_networks_in(values_of(algorithm)))


def _expect(condition: Any, failure: str) -> None:
    if not condition:
        raise AssertionError(failure)
