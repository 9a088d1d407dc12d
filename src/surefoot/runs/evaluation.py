"""Playing fresh episodes with a policy, or with any function of the observation."""

import contextlib
import copy
import dataclasses
import itertools
import os
import warnings
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from surefoot.envs.family import ANY_TASK, seed_with_task
from surefoot.envs.faults import fault_codes, fault_error
from surefoot.envs.one_task import held_out_numbers, with_task
from surefoot.envs.python.costed import CostFunction
from surefoot.envs.resolve import resolve
from surefoot.envs.simulator import EnvSpec, Records, Simulator
from surefoot.envs.sources import CompiledSource, Need, Source
from surefoot.errors import SurefootError
from surefoot.experience.score import Score
from surefoot.networks.meta_model import MetaModel
from surefoot.networks.policy import Policy
from surefoot.runs.adapting import Adaptations
from surefoot.runs.choosers import Choose, FunctionChooser, PolicyChooser
from surefoot.runs.options import EvalOptions
from surefoot.runs.policy_file import Location, check_hints, check_spaces, load
from surefoot.runs.trace import Trace
from surefoot.runs.video import Film
from surefoot.settings import changed, from_arguments

Controller = Policy | Callable[..., Any]

_PYTHON_COPIES, _COMPILED_COPIES = 16, 128
_ENDLESS_STEPS = 10_000


def evaluate(
    policy: Controller | Location,
    env: Any,
    *,
    episodes: int = 10,
    seed: int = 0,
    deterministic: bool | None = None,
    trace: Location | None = None,
    video: Location | None = None,
    max_steps: int | None = None,
    workers: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    env_python: Location | None = None,
    cost: CostFunction | None = None,
    task: Any = None,
) -> Score:
    """Score a policy on fresh episodes. Each has a seed of its own, so more episodes extend the same list.

    Args:
        policy: A policy, the path of one, or a function from an observation to an action. A function plays its
            episodes one after another, and is given the flat mask, or None, if it has a parameter `action_mask`.
            For a team, all three are dicts by agent, of whoever is present.
        env: An environment, in any form that `train` takes.
        episodes: How many to play. In a task family these are whole trials, each of a held-out task.
        seed: Where the episodes' seeds come from.
        deterministic: Act greedily, or sample. None is the policy's own mode.
        trace: A CSV file to write, with a row for every step.
        video: An MP4 or GIF file to write, of the first episode. The environment must be able to draw.
        max_steps: Where to cut an episode. None is 10,000, unless the environment states a limit.
        workers: Processes for a Python environment. 0 keeps it in this one, and None chooses by timing it.
        env_kwargs: Arguments for the environment.
        env_python: Another interpreter for the workers.
        cost: A function (observation, action, next_observation, info) that gives each step's cost, or costs.
        task: In a task family, the one task to play, as `set_task` takes it.
    """
    options = from_arguments(EvalOptions, locals())
    controller = load(policy) if isinstance(policy, str | os.PathLike) else policy
    if not (isinstance(controller, Policy) or callable(controller)):
        raise SurefootError(f"evaluate takes a policy, such as run.policy, or a function, not {type(policy).__name__}.")
    _, source = resolve(env, options.env_kwargs, python=options.env_python, cost=options.cost)
    if isinstance(controller, Policy):
        check_spaces(controller.model.spec, source.spec, "The policy")
    with contextlib.ExitStack() as stack:
        if video is not None:
            film = Film(Path(video).expanduser(), env, source, options.env_kwargs)
            with film, Evaluator(with_task(film.source, task), changed(options, workers=None)) as evaluator:
                evaluator(controller, 1, trace=film)
        log = None if trace is None else stack.enter_context(Trace(Path(trace).expanduser(), source.spec))
        return stack.enter_context(Evaluator(with_task(source, task), options))(controller, trace=log)


class Evaluator(contextlib.AbstractContextManager["Evaluator"]):
    """Plays episodes in waves, one to a copy, so that short episodes are not favoured.

    Evaluators with different `stream`s play different episodes from the same seed.
    """

    def __init__(
        self, source: Source, options: EvalOptions, *, pulse: Callable[[], None] = lambda: None, stream: str = ""
    ) -> None:
        self.source, self._options, self._pulse, self._stream = source, options, pulse, stream
        self.episodes = options.episodes
        self._simulators: dict[int, Simulator] = {}
        self._cap = options.max_steps or max(source.spec.max_episode_steps or 0, _ENDLESS_STEPS)
        self._adaptations = Adaptations(source, options.workers, pulse)

    def __call__(
        self, policy: Controller, episodes: int | None = None, *, stream: str = "", trace: Trace | Film | None = None
    ) -> Score:
        episodes, side_by_side = episodes or self._options.episodes, isinstance(policy, Policy)
        simulator = self._simulator(episodes, side_by_side=side_by_side)
        size = len(simulator.records.table)
        entropy, tasks = self._entropy(stream), self.source.spec.tasks
        numbers = held_out_numbers(tasks, episodes + size, entropy) if tasks else np.full(episodes + size, ANY_TASK)
        seeds = np.random.default_rng(entropy).integers(2**31, size=(episodes + size, 2), dtype=np.uint32)
        score, cut, width = _blank_score(episodes, self.source.spec), 0, size if side_by_side else 1
        for first in range(0, episodes, width):
            env_seeds, action_seeds = seeds[first : first + size].T
            simulator.reset(list(map(seed_with_task, env_seeds, numbers[first:])))
            wave = _Wave(range(first, min(first + width, episodes)), size, self.source.spec, self._cap)
            self._play(wave, simulator, self._chooser(policy, action_seeds), score, trace)
            cut += wave.cut
        if cut and self._options.max_steps is None:
            warnings.warn(
                f"{cut} of {episodes} evaluation episodes had not ended after {self._cap:,} steps, and were cut there. "
                "Give the environment a time limit, or pass max_steps (eval_max_steps in train).",
                stacklevel=3,
            )
        return dataclasses.replace(score, cut=cut)

    def adapted(self, policy: Policy) -> Score:
        model, tasks, entropy = policy.model, self.source.spec.tasks, self._entropy("")
        assert isinstance(model, MetaModel)
        assert tasks is not None
        numbers = held_out_numbers(tasks, self._options.episodes, entropy)
        return self._adaptations(model, numbers, model.recipe.batches, entropy).scores[-1]

    def with_seed(self, seed: int) -> Self:
        """Another seed's evaluator, which borrows this one's environments."""
        other = copy.copy(self)
        other._options = changed(self._options, seed=seed)
        return other

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._adaptations:
            while self._simulators:
                self._simulators.popitem()[1].close()

    def _entropy(self, stream: str) -> list[int]:
        return [self._options.seed, zlib.crc32(f"{self._stream}/{stream}".encode())]

    def _simulator(self, episodes: int, *, side_by_side: bool) -> Simulator:
        source = self.source
        most = _COMPILED_COPIES if isinstance(source, CompiledSource) else _PYTHON_COPIES
        size = source.fixed_size or (min(episodes, most) if side_by_side else 1)
        if size not in self._simulators:
            steps = episodes * (source.spec.max_episode_steps or 1000)
            self._simulators[size] = source.open(
                Need(size, self._options.workers, steps, exact=True, pulse=self._pulse)
            )
        return self._simulators[size]

    def _chooser(self, policy: Controller, seeds: np.ndarray) -> Choose:
        if not isinstance(policy, Policy):
            return FunctionChooser(policy, self.source.spec)
        check_hints(policy.model, self.source.spec)
        greedy = policy.deterministic if self._options.deterministic is None else self._options.deterministic
        return PolicyChooser(policy, self.source.spec.masked, None if greedy else seeds)

    def _play(
        self, wave: "_Wave", simulator: Simulator, choose: Choose, score: Score, trace: Trace | Film | None
    ) -> None:
        """Play until every episode of the wave has ended or reached the cap, adding to `score`."""
        records, masked = simulator.records, self.source.spec.masked
        for step in itertools.count(1):
            self._pulse()
            wave.check(step - 1, observation=records.observation, mask=records.mask if masked else None)
            action = choose(records)
            wave.check(step, action=action)
            acted_on = [part.copy() for part in records.observation] if trace else []
            simulator.step(action, wave.playing)
            if trace:
                trace.add(wave.episodes, step, wave.playing, acted_on, action, records, cut=wave.at_cap)
            wave.check(step, reward=records.reward + records.agents[:, 0].sum(axis=1), costs=records.costs)
            wave.count(records, score)
            if not wave.playing.any():
                break
        if trace:
            trace.end_wave()


class _Wave:
    """Episodes or trials that are played side by side, one in each of a simulator's first copies."""

    def __init__(self, episodes: range, copies: int, spec: EnvSpec, cap: int) -> None:
        self.episodes, self._spec, self._cap, self.cut = episodes, spec, cap, 0
        self.playing = np.arange(copies) < len(episodes)
        self._in_trial = spec.tasks.trial_episodes if spec.tasks else 1
        self._finished, self._elapsed = np.zeros((2, copies), int)

    @property
    def at_cap(self) -> np.ndarray:
        """Whether the step under way is the last that each copy's episode may take. A trial that is cut ends there."""
        return self._elapsed + 1 == self._cap

    def check(self, step: int, **seen: Any) -> None:
        """Raise the first fault in what was `seen` of the episodes under way."""
        codes = np.where(self.playing, fault_codes(self._spec, np, **seen), 0)
        if codes.any():
            copy = np.flatnonzero(codes)[0]
            raise fault_error(self._spec, codes[copy], f"evaluation episode {self.episodes[copy]} at its step {step}")

    def count(self, records: Records, score: Score) -> None:
        """Add a step to the score, and note which episodes it ended."""
        copies = np.flatnonzero(self.playing)
        episodes = self.episodes.start + copies
        score.returns[episodes] += records.reward[copies]
        score.costs[episodes] += records.costs[copies] / self._in_trial
        if score.episode_returns is not None:
            score.episode_returns[episodes, self._finished[copies]] += records.reward[copies]
        for slot, returns in enumerate(score.agent_returns.values()):
            returns[episodes] += records.agents[copies, 0, slot]
        score.lengths[episodes] += 1
        score.successes[episodes] = records.extras[copies, 0]
        ended = records.terminated | records.truncated
        cut = self.playing & self.at_cap & ~ended
        self._finished, self._elapsed = self._finished + ended, np.where(ended, 0, self._elapsed + 1)
        self.playing &= ~cut & (self._finished < self._in_trial)
        self.cut += int(cut.sum())
        # A cost is a mean over the episodes that were played.
        score.costs[self.episodes.start + np.flatnonzero(cut)] *= self._in_trial / (self._finished[cut, None] + 1)


def _blank_score(episodes: int, spec: EnvSpec) -> Score:
    blanks = np.zeros(episodes), np.zeros(episodes, int), np.zeros((episodes, spec.num_costs)), np.zeros(episodes)
    if spec.tasks:
        return Score(*blanks, episode_returns=np.zeros((episodes, spec.tasks.trial_episodes)), unit="trial")
    return Score(*blanks, agent_returns={agent: np.zeros(episodes) for agent in spec.agents})
