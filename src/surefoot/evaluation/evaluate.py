"""Evaluating a policy, or any function of the observation, on fresh episodes."""

import contextlib
import copy
import dataclasses
import functools
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from surefoot.envs.compiled_simulator import CompiledSimulator
from surefoot.envs.family import ANY_TASK, held_out_numbers, seed_with_task
from surefoot.envs.python.modifiers import CostFunction
from surefoot.envs.resolve import resolve
from surefoot.envs.simulator import ENDLESS_STEPS, Simulator
from surefoot.envs.sources import Need, Source, with_task
from surefoot.errors import import_extra, warn
from surefoot.evaluation.adapting import Adaptations
from surefoot.evaluation.choosers import Choose, FunctionChooser, PolicyChooser
from surefoot.evaluation.controllers import Controller, as_controller
from surefoot.evaluation.judging import Budget, Play, settled
from surefoot.evaluation.plot import Episode, draw
from surefoot.evaluation.trace import PlayedStep, Trace
from surefoot.evaluation.video import VideoRecorder
from surefoot.evaluation.wave import Wave, blank_score
from surefoot.experience.score import Score
from surefoot.experience.verdict import ENOUGH_EPISODES, Evidence, Finding, as_limits, check_limits
from surefoot.networks.meta_model import MetaModel
from surefoot.networks.policy import Policy
from surefoot.options import EvalOptions
from surefoot.paths import Location
from surefoot.settings import changed, from_arguments
from surefoot.storage.outputs import output_file
from surefoot.storage.policy_file import check_hints, check_spaces

Observer = Callable[[PlayedStep], None] | None

_PYTHON_ENVS, _COMPILED_ENVS = 16, 128
_VERDICT_EPISODES, _VERDICT_STEPS = 1000, 500_000
_STEPS_BEFORE_COASTING = 2000
"""So many single steps of a compiled environment take about as long as compiling a loop over them."""


def evaluate(
    policy: Any,
    env: Any,
    *,
    episodes: int = 10,
    seed: int = 0,
    deterministic: bool | None = None,
    trace: Location | None = None,
    video: Location | None = None,
    plot: Location | None = None,
    baseline: Any = None,
    max_steps: int | None = None,
    workers: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    env_python: Location | None = None,
    cost: CostFunction | None = None,
    task: Any = None,
    cost_limit: float | Sequence[float] | None = None,
    verdict_episodes: int | None = None,
    episode_seed: int | None = None,
    action_seed: int | None = None,
) -> Score:
    """Score a policy on fresh episodes. Each has a seed of its own, so more episodes extend the same list.

    Args:
        policy: A policy, the path of one, or a function from an observation to an action; or an object with
            Stable-Baselines3's `predict`. A function plays its episodes one after another,
            and is given the flat mask, or None, if it has a parameter `action_mask`.
            If it has a method `reset()`, or is a method of an object that has, that is called before each episode.
            With several agents, the observation, the mask and the action are dicts by present agent.
        env: An environment, in any form that `train` takes.
        episodes: The number of episodes. In a task family these are whole trials, each of a held-out task.
        seed: The seed from which the episodes' seeds are drawn.
        deterministic: Act greedily, or sample. None is the policy's own mode.
        trace: A CSV file to write, with a row for every step.
        video: An MP4 or GIF file to write, of the first episode. The environment must be able to render.
        plot: A PNG, SVG or PDF file to write, of the first episode's observations, actions, rewards and costs.
        baseline: Another policy or function, which plays the same episodes. The score has its `baseline`, and so has
            the plot.
        max_steps: Where to truncate an episode. None is 10,000, unless the environment states a limit.
        workers: Processes for a Python environment. 0 keeps it in this one, and None chooses by timing it.
        env_kwargs: Arguments for the environment.
        env_python: Another interpreter for the workers.
        cost: A function (observation, action, next_observation, info) that gives each step's cost, or costs.
        task: In a task family, the one task to play, as `set_task` takes it.
        cost_limit: The limit on the mean cost of an episode, or one for each cost. The score then has a `verdict`,
            for which more episodes are played until it is decided.
        verdict_episodes: The most episodes for the verdict. None is 1,000, or up to 10,000 short ones.
        episode_seed: Play only the episode that has this seed, from a score's `seeds` or a verdict's `worst_episode`.
        action_seed: With `episode_seed`, the seed of a stochastic policy's actions.
    """
    options = from_arguments(EvalOptions, locals())
    trace = None if trace is None else output_file(trace, "trace", signature=b"episode,step,")
    video = None if video is None else output_file(video, "video", (".mp4", ".gif"))
    if plot is not None:
        plot = output_file(plot, "plot", (".png", ".svg", ".pdf"))
        import_extra("matplotlib", extra="report", needed_by="A plot")
    controller, other = (
        as_controller(policy, "evaluate"),
        None if baseline is None else as_controller(baseline, "baseline"),
    )
    is_policy = isinstance(controller, Policy)
    kwargs, limits = options.env_kwargs, () if options.cost_limit is None else as_limits(options.cost_limit)
    _, source = resolve(env, kwargs, python=options.env_python, cost=options.cost, raw_observations=is_policy)
    for name, each in (("The policy", controller), ("The baseline", other)):
        if isinstance(each, Policy):
            check_spaces(each.model.spec, source.spec, name)
    if options.cost_limit is not None:
        check_limits(limits, source.spec.num_costs)
    with contextlib.ExitStack() as stack:
        if video is not None:
            recorder = VideoRecorder(video, env, source, kwargs, raw_observations=is_policy)
            with recorder, Evaluator(with_task(recorder.source, task), changed(options, workers=None)) as evaluator:
                evaluator.play(controller, range(1), observe=recorder.add)
        log = None if trace is None else stack.enter_context(Trace(trace, source.spec)).add
        evaluator = stack.enter_context(Evaluator(with_task(source, task), options))
        score = evaluator.play(controller, range(evaluator.episodes), observe=log)
        if other is not None:
            score = dataclasses.replace(score, baseline=evaluator(other))
        if plot is not None:
            players = {name: each for name, each in (("policy", controller), ("baseline", other)) if each is not None}
            drawn = {name: Episode(source.spec) for name in players}
            for name, each in players.items():
                evaluator.play(each, range(1), observe=drawn[name].add)
            draw(plot, drawn)
        if options.cost_limit is None:
            return score
        finding = Finding(score, limits, Evidence() if options.cost else _evidence_kept_by(controller, limits))
        budget = Budget(options.verdict_episodes, _VERDICT_STEPS, fewest=_VERDICT_EPISODES)
        return dataclasses.replace(score, verdict=settled(finding, evaluator.for_verdict(controller), budget))


def _evidence_kept_by(controller: Controller, limits: tuple[float, ...]) -> Evidence:
    """The worst costs seen in training, but not their episode count, since this may be a different environment."""
    if isinstance(controller, Policy) and controller.verdict and len(controller.cost_limits) == len(limits):
        return Evidence(np.array(controller.verdict["sampling"]["worst_seen"]))
    return Evidence()


class Evaluator(contextlib.AbstractContextManager["Evaluator"]):
    """Runs episodes in waves, one per environment, so that short episodes are not favoured.

    Evaluators with different `stream`s play different episodes from the same seed.
    """

    def __init__(
        self,
        source: Source,
        options: EvalOptions,
        *,
        pulse: Callable[[], None] = lambda: None,
        stream: str = "",
        watched: bool = False,
    ) -> None:
        self.source, self._options, self._pulse, self._stream = source, options, pulse, stream
        self.episodes, self._watched = options.episodes if options.episode_seed is None else 1, watched
        self._simulators: dict[int, Simulator] = {}
        self._cap = options.max_steps or max(source.spec.max_episode_steps or 0, ENDLESS_STEPS)
        self._adaptations = Adaptations(source, options.workers, pulse)

    def __call__(self, policy: Controller) -> Score:
        return self.play(policy, range(self.episodes))

    def for_verdict(self, policy: Controller, stream: str = "") -> Play:
        return functools.partial(self.play, policy, stream=stream, expected=ENOUGH_EPISODES)

    def play(
        self, policy: Controller, episodes: range, *, stream: str = "", observe: Observer = None, expected: int = 0
    ) -> Score:
        """Run the given episodes of a `stream`'s sequence. `expected` is how many may be asked for in all."""
        count, side_by_side = len(episodes), isinstance(policy, Policy)
        simulator = self._simulator(max(count, expected), side_by_side=side_by_side)
        size = len(simulator.records.table)
        seeds, action_seeds = (each[episodes.start :] for each in self._seeds(episodes.stop + size, stream))
        greedy = self._options.deterministic
        samples = isinstance(policy, Policy) and not (policy.deterministic if greedy is None else greedy)
        score, cut, width = blank_score(count, self.source.spec), 0, size if side_by_side else 1
        for first in range(0, count, width):
            choose = self._chooser(policy, action_seeds[first : first + size] if samples else None)
            simulator.reset(seeds[first : first + size].tolist())
            wave = Wave(range(first, min(first + width, count)), size, self.source.spec, self._cap)
            self._play(wave, simulator, choose, score, observe)
            cut += wave.cut
        if cut and self._options.max_steps is None:
            warn(
                f"{cut} of {count} evaluation episodes had not ended after {self._cap:,} steps, and were cut there. "
                "Give the environment a time limit, or pass max_steps (eval_max_steps in train).",
                stacklevel=3,
            )
        sampled_with = action_seeds[:count] if samples else None
        return dataclasses.replace(score, cut=cut, seeds=seeds[:count], action_seeds=sampled_with)

    def adapted(self, policy: Policy) -> Score:
        model, tasks, entropy = MetaModel.of(policy.model), self.source.spec.tasks, self._entropy("")
        assert tasks is not None
        numbers = held_out_numbers(tasks, self._options.episodes, entropy)
        scores, _ = self._adaptations(model, numbers, model.recipe.batches, entropy)
        return scores[-1]

    def with_seed(self, seed: int) -> Self:
        """An evaluator for another seed, which shares this one's environments."""
        other = copy.copy(self)
        other._options = changed(self._options, seed=seed)
        return other

    def __exit__(self, *_: object) -> None:
        with self._adaptations:
            while self._simulators:
                self._simulators.popitem()[1].close()

    def _entropy(self, stream: str) -> list[int]:
        return [self._options.seed, zlib.crc32(f"{self._stream}/{stream}".encode())]

    def _seeds(self, count: int, stream: str) -> tuple[np.ndarray, np.ndarray]:
        """Two seeds for each episode: one for its task and environment, and one for its actions."""
        if self._options.episode_seed is not None:
            return np.full(count, self._options.episode_seed), np.full(count, self._options.action_seed or 0, np.uint32)
        entropy, tasks = self._entropy(stream), self.source.spec.tasks
        numbers = held_out_numbers(tasks, count, entropy) if tasks else np.full(count, ANY_TASK)
        seeds, action_seeds = np.random.default_rng(entropy).integers(2**31, size=(count, 2), dtype=np.uint32).T
        return np.array(list(map(seed_with_task, seeds, numbers))), action_seeds

    def _simulator(self, episodes: int, *, side_by_side: bool) -> Simulator:
        source = self.source
        most = _COMPILED_ENVS if source.compiled else _PYTHON_ENVS
        size = source.fixed_size or (min(episodes, most) if side_by_side else 1)
        if size not in self._simulators:
            steps = episodes * source.spec.assumed_episode_steps
            entropy = tuple(self._entropy(""))
            need = Need(size, self._options.workers, steps, True, self._pulse, entropy=entropy, watched=self._watched)
            self._simulators[size] = source.open(need)
        return self._simulators[size]

    def _chooser(self, policy: Controller, seeds: np.ndarray | None) -> Choose:
        if not isinstance(policy, Policy):
            return FunctionChooser(policy, self.source.spec)
        check_hints(policy.model, self.source.spec)
        return PolicyChooser(policy, self.source.spec.masked, seeds)

    def _play(self, wave: Wave, simulator: Simulator, choose: Choose, score: Score, observe: Observer) -> None:
        """Play until every episode of the wave has ended or reached the cap, adding to `score`."""
        records, masked = simulator.records, self.source.spec.masked
        # Only the host can watch each step, or work at the precision that origins need.
        specs = [self.source.spec, *([choose.policy.model.spec] if isinstance(choose, PolicyChooser) else [])]
        step, coasts_from = 0, np.inf if observe or any(spec.origins for spec in specs) else _STEPS_BEFORE_COASTING
        while wave.playing.any():
            self._pulse()
            if step >= coasts_from and isinstance(choose, PolicyChooser) and isinstance(simulator, CompiledSimulator):
                step += wave.pass_over(choose.coast(simulator, wave.playing, wave.steps_before_cap), score)
            step += 1
            wave.check(step - 1, observation=records.observation, mask=records.mask if masked else None)
            action = choose(records)
            wave.check(step, action=action)
            acted_on = [part.copy() for part in records.observation] if observe else []
            simulator.step(action, wave.playing)
            if observe:
                observe(PlayedStep(wave.episodes, step, wave.playing, wave.at_cap, acted_on, action, records))
            wave.check(step, reward=records.reward + records.agents[:, 0].sum(axis=1), costs=records.costs)
            wave.count(records, score)
