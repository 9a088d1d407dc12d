"""Trying an environment out at random, for what would keep a policy from learning in it."""

import contextlib
import dataclasses
import io
import re
import time
import warnings
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from surefoot.envs.faults import fault_codes, fault_error
from surefoot.envs.goal_check import check_goals
from surefoot.envs.goals import goal_refusal
from surefoot.envs.python.contract import close_env
from surefoot.envs.python.probe import random_action
from surefoot.envs.simulator import EnvSpec, Simulator
from surefoot.envs.sources import CompiledSource, FactorySource, Need, Source
from surefoot.errors import SurefootError, import_extra

_SECONDS, _REPLAYED_STEPS = 20.0, 50
_HARMLESS = r"observation space m\w+ value is -?infinity|symmetric and normalized|render modes"
"""Surefoot needs no bounds on observations, scales actions itself, and does not draw."""
_LARGE, _SMALL_REWARD, _LARGE_REWARD = 1e4, 1e-3, 1e3


class Finding(NamedTuple):
    level: Literal["ok", "warning", "problem"]
    topic: str
    text: str


@dataclasses.dataclass
class Sample:
    """The records after each of some steps, and the actions that led to them."""

    start: np.ndarray
    rows: list[np.ndarray] = dataclasses.field(default_factory=list)
    actions: list[list[np.ndarray]] = dataclasses.field(default_factory=list)
    seconds: list[float] = dataclasses.field(default_factory=list)

    def column(self, name: str) -> np.ndarray:
        return np.concatenate([row[name][row["valid"]] for row in self.rows])

    @property
    def steps_per_second(self) -> float:
        return len(self.start) / float(np.median(self.seconds))


def examine(source: Source, steps: int) -> list[Finding]:
    spec, findings = source.spec, list(_own_checker(source))
    with contextlib.closing(source.open(Need(source.fixed_size or 1, 0, exact=True))) as simulator:
        try:
            sample = _play(simulator, spec, steps)
        except SurefootError as error:
            return [*findings, Finding("problem", "steps", str(error))]
        findings += [*_observations(spec, sample), _rewards(sample), _episodes(spec, sample), *_costs(spec, sample)]
        findings.append(_seeding(simulator, sample))
    findings += _kinds(source)
    if isinstance(source, CompiledSource):
        return [
            *findings,
            Finding("ok", "speed", "It is compiled, so its copies step together inside the training program."),
        ]
    rate = sample.steps_per_second
    advice = " Prefer SAC or TD3, which need fewer steps, and more workers." if rate < 500 else ""
    return [
        *findings,
        Finding(
            "ok",
            "speed",
            f"{rate:,.0f} steps a second in one process: {1e6 / rate / 60:,.1f} minutes a million.{advice}",
        ),
    ]


def _own_checker(source: Source) -> Iterator[Finding]:
    """Gymnasium's or PettingZoo's. What they dislike need not stop Surefoot, so it is a warning."""
    if not isinstance(source, FactorySource) or source.python:
        return
    env = source.factory()
    name = "PettingZoo" if source.spec.agents else "Gymnasium"
    with warnings.catch_warnings(record=True) as heard, contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("always")
        try:
            _run_checker(env, team=bool(source.spec.agents))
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


def _run_checker(env: Any, *, team: bool) -> None:
    if team:
        tests = import_extra("pettingzoo.test", extra="multi-agent", needed_by="PettingZoo's checker")
        (tests.api_test if hasattr(env, "agent_iter") else tests.parallel_api_test)(env, num_cycles=100)
    else:
        from gymnasium.utils.env_checker import check_env

        check_env(getattr(env, "unwrapped", env), skip_render_check=True)


def _play(simulator: Simulator, spec: EnvSpec, steps: int) -> Sample:
    records, random, deadline = simulator.records, np.random.default_rng(0), time.monotonic() + _SECONDS
    everyone = np.ones(len(records.table), bool)
    simulator.reset(range(len(everyone)))
    sample = Sample(records.table.copy())
    while True:
        seen: dict[str, Any] = {"observation": records.observation, "mask": records.mask if spec.masked else None}
        if sample.rows:
            seen |= {"reward": records.reward, "costs": records.costs, "successor": records.successor}
        if (codes := fault_codes(spec, np, **seen)).any():
            raise fault_error(spec, np.max(codes), f"step {len(sample.rows)} of random play")
        if len(sample.rows) >= steps or (sample.rows and time.monotonic() >= deadline):
            return sample
        sample.actions.append(random_action(spec, records, random))
        started = time.perf_counter()
        simulator.step(sample.actions[-1], everyone)
        sample.seconds.append(time.perf_counter() - started)
        sample.rows.append(records.table.copy())


def _observations(spec: EnvSpec, sample: Sample) -> Iterator[Finding]:
    troubles, changed = [], False
    for i, leaf in enumerate(spec.observations.leaves):
        values, name = sample.column(f"successor{i}"), leaf.name("observation")
        varies = values.max(axis=0) > values.min(axis=0)
        changed |= bool(varies.any())
        if leaf.is_image:
            continue
        values = values.astype(float)
        if np.any((values < leaf.low - 1e-5 * np.abs(leaf.low)) | (values > leaf.high + 1e-5 * np.abs(leaf.high))):
            troubles.append(
                f"The {name} leaves its space, {leaf}: it ran from {values.min():.4g} to {values.max():.4g}. Widen "
                "the space."
            )
        spread, size = values.std(axis=0), np.abs(values).max(axis=0)
        if np.any(varies & (size > 1e6 * spread)):
            troubles.append(
                f"An entry of the {name} varies by under a millionth of its size, which 32 bits lose. Subtract its "
                "usual value."
            )
        elif size.max() > _LARGE:
            troubles.append(f"The {name} reaches {size.max():.3g}. Keep normalise_observations on, or scale it down.")
    if not changed:
        troubles.append("The observation never changed. Unless that is meant, have step return the new one.")
    yield from (Finding("warning", "observations", text) for text in troubles)
    if not troubles:
        yield Finding(
            "ok",
            "observations",
            f"{spec.observations.size:,} numbers: finite, inside their space, and of a usable scale.",
        )


def _rewards(sample: Sample) -> Finding:
    rewards, ended = sample.column("reward"), sample.column("terminated").any()
    span, size = f"From {rewards.min():.4g} to {rewards.max():.4g} a step.", np.abs(rewards).max()
    if not np.ptp(rewards) and not (size and ended):
        return Finding(
            "warning",
            "rewards",
            f"Every step paid {rewards[0]:.4g}, so random play gives nothing to learn from. Shape the reward, or use "
            "goals and hindsight.",
        )
    if not _SMALL_REWARD <= size <= _LARGE_REWARD:
        return Finding(
            "warning", "rewards", f"{span} Off-policy methods do not normalise rewards: scale them to about 1."
        )
    return Finding("ok", "rewards", span)


def _episodes(spec: EnvSpec, sample: Sample) -> Finding:
    terminated, truncated = sample.column("terminated"), sample.column("truncated")
    steps, count = len(terminated), int((terminated | truncated).sum())
    if not count:
        if spec.max_episode_steps and spec.max_episode_steps > len(sample.rows):
            return Finding(
                "ok", "episodes", f"The time limit is {spec.max_episode_steps:,} steps, longer than this check."
            )
        return Finding(
            "warning",
            "episodes",
            f"None ended in {steps:,} steps, so no return would be logged. Truncate them, as "
            "gymnasium.wrappers.TimeLimit does.",
        )
    length = (np.flatnonzero(terminated | truncated)[-1] + 1) / count
    lengths = np.diff([-1, *np.flatnonzero([row["terminated"][0] for row in sample.rows if row["valid"][0]])])
    if not truncated.any() and len(lengths) > 2 and not np.ptp(lengths) and lengths[0] > 1:
        return Finding(
            "warning",
            "episodes",
            f"Every one terminated after {lengths[0]} steps. If that is a time limit, report it as truncated, or "
            "critics will take it for the end of the world.",
        )
    return Finding(
        "ok", "episodes", f"{count:,} of about {length:,.0f} steps, of which {terminated.sum():,} terminated."
    )


def _costs(spec: EnvSpec, sample: Sample) -> Iterator[Finding]:
    if spec.num_costs:
        ends, costs = np.flatnonzero(sample.column("terminated") | sample.column("truncated")), sample.column("costs")
        means = costs[: ends[-1] + 1].sum(axis=0) / len(ends) if len(ends) else costs.mean(axis=0)
        each, span = ", ".join(f"{mean:.4g}" for mean in means), "an episode" if len(ends) else "a step"
        yield Finding("ok", "costs", f"Random play costs {each} {span}. cost_limit is for a whole episode.")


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
            with contextlib.closing(source.referee()) as referee:
                check_goals(source, referee)
            yield Finding("ok", "goals", "compute_reward agrees with step.")
        except SurefootError as error:
            yield Finding("warning", "goals", f"Hindsight methods will refuse it. {error}")
    if spec.tasks:
        yield Finding("ok", "tasks", f"A family of tasks, with {spec.tasks.trial_episodes} episode(s) in a trial.")
    if spec.agents:
        yield Finding("ok", "agents", f"A team of {len(spec.agents)}: {', '.join(map(str, spec.agents))}.")
    if spec.masked:
        yield Finding("ok", "masks", "Some action was always allowed.")
