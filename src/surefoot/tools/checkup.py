"""Checking an environment with random actions, for problems that would keep a policy from learning."""

import contextlib
import dataclasses
import io
import re
import time
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium.utils.env_checker import check_env

from surefoot.envs.batch import Episode, Transition
from surefoot.envs.faults import fault_codes, fault_error
from surefoot.envs.findings import Finding, troubles
from surefoot.envs.goal_check import check_goals
from surefoot.envs.goals import goal_refusal
from surefoot.envs.python.contract import close_env, make_envs
from surefoot.envs.random_play import random_steps, started
from surefoot.envs.simulator import EnvSpec, Simulator
from surefoot.envs.sources import Source
from surefoot.envs.statistics import Statistics
from surefoot.errors import SurefootError, import_extra

_SECONDS, _REPLAYED_STEPS = 20.0, 50
_HARMLESS = r"observation space m\w+ value is -?infinity|symmetric and normalized|render modes"
"""Checker warnings to ignore: Surefoot needs no observation bounds, scales actions itself, and does not render."""


@dataclasses.dataclass
class Sample:
    """The records after each of some steps, and the actions that led to them."""

    start: np.ndarray
    rows: list[np.ndarray] = dataclasses.field(default_factory=list)
    actions: list[list[np.ndarray]] = dataclasses.field(default_factory=list)
    seconds: list[float] = dataclasses.field(default_factory=list)

    def column(self, name: str) -> np.ndarray:
        return np.concatenate([row[name][row["valid"]] for row in self.rows])

    def statistics(self, spec: EnvSpec) -> Statistics:
        """The statistics that a run would keep, with each step treated as one environment of a batch."""
        lengths, going = [], np.zeros(len(self.start), np.int32)
        for row in self.rows:
            lengths.append(going + row["valid"])
            going = np.where(row["terminated"] | row["truncated"], 0, lengths[-1])
        before, after = np.concatenate([self.start, *self.rows[:-1]]), np.concatenate(self.rows)
        observation, successor = (
            spec.narrowed([table[f"{role}{i}"] for i in range(len(spec.observations.leaves))])
            for role, table in (("observation", before), ("successor", after))
        )
        names = "reward", "costs", "extras", "terminated", "truncated", "valid"
        episode = Episode(after["reward"], np.concatenate(lengths), after["costs"])  # type: ignore[arg-type]
        taken = Transition(successor, *(after[name] for name in names), episode)  # type: ignore[call-arg,arg-type]
        return Statistics.empty(len(after)).after(spec, observation, taken)


class Checkup(NamedTuple):
    findings: list[Finding]
    steps_per_second: float | None = None
    """The speed of a Python environment, in one process."""


def examine(source: Source, steps: int) -> Checkup:
    spec, findings = source.spec, list(_own_checker(source))
    with started(source) as simulator:
        try:
            sample = _play(simulator, spec, steps)
        except SurefootError as error:
            return Checkup([*findings, Finding("problem", "steps", str(error))])
        wrong = list(troubles(spec, sample.statistics(spec), len(sample.start), long_episode=1))
        for topic, text in _summaries(spec, sample).items():
            findings += [finding for finding in wrong if finding.topic == topic] or [Finding("ok", topic, text)]
        findings.append(_seeding(simulator, sample))
    findings += _kinds(source)
    if source.compiled:
        speed = "It is compiled, so its environments step together inside the training program."
        return Checkup([*findings, Finding("ok", "speed", speed)])
    rate = len(sample.start) / float(np.median(sample.seconds))
    speed = f"{rate:,.0f} steps a second in one process: {1e6 / rate / 60:,.1f} minutes a million."
    return Checkup([*findings, Finding("ok", "speed", speed)], rate)


def _own_checker(source: Source) -> Iterator[Finding]:
    """Run Gymnasium's or PettingZoo's checker. Its complaints need not stop Surefoot, so they are warnings."""
    if not source.is_local_factory:
        return
    (env,) = make_envs(source.factory, [0])
    name = "PettingZoo" if source.spec.agents else "Gymnasium"
    with warnings.catch_warnings(record=True) as heard, contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("always")
        try:
            if source.spec.agents:
                tests = import_extra("pettingzoo.test", extra="multi-agent", needed_by="PettingZoo's checker")
                (tests.api_test if hasattr(env, "agent_iter") else tests.parallel_api_test)(env, num_cycles=100)
            else:
                check_env(getattr(env, "unwrapped", env), skip_render_check=True)
            said = []
        except Exception as error:  # They fail by assertions, and by whatever a broken contract leads to.
            said = [f"{type(error).__name__}: {error}"]
        finally:
            close_env(env)
    said += [str(each.message) for each in heard if not issubclass(each.category, DeprecationWarning | ResourceWarning)]
    lines = dict.fromkeys(" ".join(re.sub(r"\x1b\[\d*m|WARN: ", "", text).split()) for text in said)
    complaints = [line for line in lines if not re.search(_HARMLESS, line)]
    for line in complaints:
        outside = "not within the observation space" in line
        yield Finding("warning", name, line + outside * " It counts float64 values in a float32 space as outside too.")
    if not complaints:
        yield Finding("ok", name, "Its own checker finds nothing.")


def _play(simulator: Simulator, spec: EnvSpec, steps: int) -> Sample:
    records, deadline = simulator.records, time.monotonic() + _SECONDS
    sample, play = Sample(records.table.copy()), random_steps(simulator, spec)
    while True:
        seen: dict[str, Any] = {"observation": records.observation, "mask": records.mask if spec.masked else None}
        if sample.rows:
            seen |= {"reward": records.reward, "costs": records.costs, "successor": records.successor}
        if (codes := fault_codes(spec, np, **seen)).any():
            raise fault_error(spec, np.max(codes), f"step {len(sample.rows)} of random play")
        if len(sample.rows) >= steps or (sample.rows and time.monotonic() >= deadline):
            return sample
        began = time.perf_counter()
        sample.actions.append(next(play))
        sample.seconds.append(time.perf_counter() - began)
        sample.rows.append(records.table.copy())


def _summaries(spec: EnvSpec, sample: Sample) -> dict[str, str]:
    """What to say of each topic where nothing is wrong."""
    rewards, terminated = sample.column("reward"), sample.column("terminated")
    ends = np.flatnonzero(terminated | sample.column("truncated"))
    episodes = f"None ended in {len(sample.rows):,} steps."
    if len(ends):
        length = (ends[-1] + 1) / len(ends)
        episodes = f"{len(ends):,} of about {length:,.0f} steps, of which {terminated.sum():,} terminated."
    elif spec.max_episode_steps:
        episodes = f"The time limit is {spec.max_episode_steps:,} steps, longer than this check."
    topics = {
        "observations": f"{spec.observations.size:,} numbers: finite, and inside their space.",
        "rewards": f"From {rewards.min():.4g} to {rewards.max():.4g} a step.",
        "episodes": episodes,
    }
    if spec.num_costs:
        costs = sample.column("costs")
        means = costs[: ends[-1] + 1].sum(axis=0) / len(ends) if len(ends) else costs.mean(axis=0)
        each, span = ", ".join(f"{mean:.4g}" for mean in means), "an episode" if len(ends) else "a step"
        topics["costs"] = f"Random play costs {each} {span}. cost_limit is for a whole episode."
    return topics


def _seeding(simulator: Simulator, sample: Sample) -> Finding:
    records = simulator.records
    names = [name for name in records.table.dtype.names or () if name.startswith("observation")]

    def repeats(row: np.ndarray, *more: str) -> bool:
        return all(np.array_equal(records.table[name], row[name], equal_nan=True) for name in (*names, *more))

    simulator.reset(range(len(records.table)))
    same = repeats(sample.start)
    for action, row in zip(sample.actions[:_REPLAYED_STEPS], sample.rows, strict=False):
        if same:
            simulator.step(action, np.ones(len(row), bool))
            same = repeats(row, "reward")
    if same:
        return Finding("ok", "seeding", "The same seed and actions give the same steps.")
    return Finding(
        "warning",
        "seeding",
        "The same seed and actions gave other steps, so no run will repeat. Call super().reset(seed=seed), and draw "
        "everything from self.np_random.",
    )


def _kinds(source: Source) -> Iterator[Finding]:
    spec = source.spec
    if goal_refusal(spec.observations) is None:
        try:
            with contextlib.closing(source.goal_reward_fn()) as goal_reward_fn:
                check_goals(source, goal_reward_fn)
            yield Finding("ok", "goals", "compute_reward agrees with step.")
        except SurefootError as error:
            yield Finding("warning", "goals", f"Hindsight methods will refuse it. {error}")
    if spec.tasks:
        yield Finding("ok", "tasks", f"A family of tasks, with {spec.tasks.trial_episodes} episode(s) in a trial.")
    if spec.agents:
        yield Finding("ok", "agents", f"A team of {len(spec.agents)}: {', '.join(map(str, spec.agents))}.")
    if spec.masked:
        yield Finding("ok", "masks", "Some action was always allowed.")
