"""The recorder of one seed's training: its state, its log, its evaluations and its files."""

import contextlib
import copy
import dataclasses
import math
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from surefoot import trees
from surefoot.algorithms.assisted.learned import LearnedWorld
from surefoot.envs.batch import EnvState
from surefoot.envs.faults import FaultError
from surefoot.envs.findings import Notices, warn_of_cuts
from surefoot.errors import SurefootError
from surefoot.evaluation.evaluate import Evaluator
from surefoot.evaluation.judging import Budget, verdict_on
from surefoot.experience.episode_cost import EpisodeCost
from surefoot.experience.score import Score
from surefoot.experience.verdict import LEAST_STEPS, Evidence, Verdict
from surefoot.networks.policy import Policy
from surefoot.settings import values_of
from surefoot.storage.folder import Totals
from surefoot.storage.log import Log
from surefoot.storage.outputs import FAILURE, LAST, SNAPSHOTS
from surefoot.storage.policy_file import own_networks_in
from surefoot.storage.rows import Row, columns, rows_of, score_columns
from surefoot.training.best import LOOKS, Best, BestPolicyTracker, seems_within
from surefoot.training.programs.base import AbstractProgram, Chunk, Position
from surefoot.training.spec import RunSpec


@dataclasses.dataclass
class Update:
    """What a callback is given after each update."""

    settings: Mapping[str, Any]
    """Every setting of the run, as in config.toml."""
    seed: int
    row: Row
    """The update's row of metrics.csv, with NaN where the file is blank."""
    _policy: Callable[[], Policy] = dataclasses.field(repr=False)
    _stopped: bool = dataclasses.field(default=False, repr=False)

    @property
    def policy(self) -> Policy:
        """The policy after this update."""
        return self._policy()

    def stop(self) -> None:
        """End the run here, as if it had reached its steps. `resume` can still take it further."""
        self._stopped = True


Callback = Callable[[Update], object]


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """A finished run."""

    policy: Policy
    metrics: dict[str, np.ndarray] = dataclasses.field(repr=False)
    """One array for each column of metrics.csv, with NaN where the file is blank."""
    steps: int
    seconds: float
    """Wall time, with compilation, over every part of a resumed run."""
    steps_per_second: float
    """The steady rate since the run began or was last resumed, without compilation, evaluation or warm-up."""
    score: Score | None
    """The last policy's evaluation, unless `eval_episodes` was 0."""
    out: Path | None
    verdict: Verdict | None = None
    """Whether the last policy keeps its cost limits, where the algorithm has any."""
    seed: int = 0
    failure: str | None = None
    """Why one of `train_many`'s seeds failed. Its policy is then the last good one, and has no score."""
    best: Best | None = None
    """The best policy of the run, as in best.safetensors. With cost limits it has met them, or there is none."""


class Outcome(NamedTuple):
    """A policy, in the mode (greedy or sampling) in which it should be saved, and its evaluation."""

    policy: Policy
    score: Score | None = None
    verdict: Verdict | None = None


class RunRecorder:
    def __init__(
        self, spec: RunSpec, program: AbstractProgram, evaluate: Evaluator, start: tuple[Position, Totals], began: float
    ) -> None:
        self._algorithm, self._options, self._header = spec.algorithm, spec.options, spec.header
        self._settings = copy.deepcopy(spec.header["record"])  # A callback's changes must not be saved.
        self._program, self.folder, self._evaluate = program, spec.folder, evaluate
        # The position and its totals are replaced together, so that whenever a run is cut they can be saved together.
        self._standing = start
        self._clock_zero, self._called_off = began - self.totals.seconds, False
        self.seed = self._options.seed
        self.failure: SurefootError | None = None
        names = columns(program.envs.spec, program.own_columns, evaluates=self._options.eval_every is not None)
        self._notices = Notices(program.envs.spec, self._options.num_envs or 1, self.totals.steps)
        self._warns_of_cuts = getattr(self._algorithm, "episode_steps", None) is None
        self.log = Log(names, self.folder.root if self.folder else None)
        own_networks = own_networks_in(values_of(self._algorithm))
        self._tracker = BestPolicyTracker(self.folder, self._algorithm.limits.by_column, own_networks)
        self._look_every = self._options.eval_every or math.ceil(self._options.steps / LOOKS)
        self._plays_where_it_trains = spec.eval_env is None and not self._options.eval_env_kwargs
        self._finished_as: dict[str, Any] | None = None
        """If nothing is left to train: the last policy's saved mode and verdict, which are kept."""

    @property
    def position(self) -> Position:
        return self._standing[0]

    @position.setter
    def position(self, same: Position) -> None:
        self._standing = same, self.totals

    @property
    def totals(self) -> Totals:
        return self._standing[1]

    @property
    def seconds(self) -> float:
        """Wall time over every part of the run."""
        return time.monotonic() - self._clock_zero

    @property
    def room(self) -> int:
        """The steps until the next evaluation, snapshot or end; 0 once the seed is done."""
        if self.failure or self._called_off or self.totals.stopped:
            return 0
        steps, periods = self.totals.steps, filter(None, (self._look_every, self._options.keep_every))
        return max(0, min([self._options.steps - steps, *(period - steps % period for period in periods)]))

    def begin(self) -> None:
        if self.folder:
            # The checkpoint holds the settings too, so from the moment that it exists the folder resumes.
            self.folder.write_checkpoint(self._header, self.totals, self._program.whole(self.position))
            self.folder.write_config(self._header)
            self.folder.write_text(FAILURE, None)
            self._finished_as = None if self.room else self.folder.last_notes(self.totals.steps)
            if self._finished_as is None:
                self.folder.write_result(None, None)
                self.folder.write_policy(LAST, self._policy(self.position), self.totals.steps)
        self._tracker.begin()
        self.log.begin(self.totals)

    def record(self, chunk: Chunk) -> tuple[list[Row], float]:
        """Record a successful chunk. Returns its rows, and the seconds spent on evaluation and snapshots."""
        if not chunk.count:
            self.position = chunk.state
            return [], 0.0
        rows, totals = rows_of(chunk.metrics, chunk.count, self._program.envs.spec, self.totals, self.seconds)
        paused = time.monotonic()
        self._tracker.note(rows if self._options.eval_every is None else ())
        with self._failing_on_a_fault():
            rows[-1] |= self._visit_milestones(chunk.state, totals.steps)
        pause = time.monotonic() - paused
        self.log.add(rows)
        self._standing = chunk.state, totals
        return rows, pause

    def give_notice(self, chunk: Chunk) -> None:
        """Warn, once each, of environment problems that the steps so far show."""
        if self._notices.is_due(self.totals.steps, last=not self.room):
            found = trees.find(self._program.light(self.position), EnvState)
            self._notices.give(next((env.statistics for env in found if env.name == "train"), None), self.totals.steps)
        if self._warns_of_cuts and (cut := int(np.sum(chunk.metrics.tally.cut))):
            self._warns_of_cuts = False
            warn_of_cuts(cut)

    def fail(self, chunk: Chunk) -> None:
        """Mark the seed as failed at its current state, since its next update, the one in `chunk`, failed."""
        self._note(self._program.failure(chunk, self.totals.updates + 1, self.totals.steps))

    def tell(self, callback: Callback, row: Row) -> None:
        whole = dict.fromkeys(self.log.columns, math.nan) | row
        update = Update(dict(self._settings), self.seed, whole, partial(self._policy, self.position))
        callback(update)
        self._called_off = update._stopped

    def save(self) -> None:
        if self.folder and self._finished_as is None:
            position, totals = self._standing
            self.log.sync()
            self.folder.write_checkpoint(self._header, totals, self._program.whole(position))
            self.folder.write_policy(LAST, self._policy(position), totals.steps)
            self._tracker.save()

    def conclude(self, steps_per_second: float) -> Run:
        (policy, score, verdict), best = self._last_and_best()
        figures = self.log.arrays(), self.totals.steps, self.seconds, steps_per_second
        out, failure = self.folder.path if self.folder else None, str(self.failure) if self.failure else None
        return Run(policy, *figures, score, out, verdict, self.seed, failure, best)

    def _last_and_best(self) -> tuple[Outcome, Best | None]:
        """Return the last policy, evaluated on fresh episodes unless `eval_episodes` is 0, and the best policy."""
        last, steps, tracker = Outcome(self._policy(self.position)), self.totals.steps, self._tracker
        if self._finished_as is not None:
            last = Outcome(Policy(last.policy.model, **self._finished_as))
        with self._failing_on_a_fault():
            last = last if self.failure else self._judged(last.policy)
        if self.failure:
            return last, None
        if self.folder and last.score:
            self.folder.write_policy(LAST, last.policy, steps)
            self.folder.write_result(last.verdict, last.score)
        is_best = self._offer(last, steps)
        if (candidate := tracker.candidate) and candidate.steps < steps and (tracker.has_promise or not is_best):
            with contextlib.suppress(FaultError):  # A candidate that faults is not the best.
                self._offer(self._judged(candidate.policy()), candidate.steps)
        return last, tracker.end()

    def _judged(self, policy: Policy) -> Outcome:
        limits, evaluate = self._algorithm.limits, self._evaluate
        if not self._options.eval_episodes:
            return Outcome(policy)
        if not limits.costs:
            return Outcome(policy, self._algorithm.score(policy, evaluate))
        (episode_cost,) = trees.find(self._program.light(self.position), EpisodeCost)
        seen = int(episode_cost.episodes) if self._plays_where_it_trains else 0
        training = Evidence(np.asarray(episode_cost.extent.highest, float), seen)
        # The verdict has episodes of its own, so that it avoids those by which a policy was chosen.
        sampling, greedy = (
            evaluate.for_verdict(policy._in_mode(deterministic=mode), "verdict") for mode in (False, True)
        )
        budget = Budget(limits.verdict_episodes, max(self.totals.steps, LEAST_STEPS))
        verdict = verdict_on(sampling, greedy, limits.costs, training, budget).given_training(self.log.arrays())
        judged = Policy(
            policy.model, deterministic=verdict.deterministic, cost_limits=limits.costs, verdict=verdict.to_json()
        )
        return Outcome(judged, dataclasses.replace(verdict.finding.score, verdict=verdict.finding), verdict)

    def _offer(self, outcome: Outcome, steps: int) -> bool:
        """Offer a policy as the best, and return whether it qualifies: it must be shown to meet any cost limits."""
        qualifies = outcome.verdict.status == "met" if outcome.verdict else not self._algorithm.limits.costs
        if qualifies:
            self._tracker.offer(outcome.policy, steps, outcome.score.mean_return if outcome.score else None)
        return qualifies

    @contextlib.contextmanager
    def _failing_on_a_fault(self) -> Iterator[None]:
        try:
            yield
        except FaultError as fault:
            self._note(fault)

    def _note(self, failure: SurefootError) -> None:
        self.failure = failure
        if self.folder:
            self.folder.write_text(FAILURE, f"{failure}\n")

    def _policy(self, position: Position) -> Policy:
        return self._algorithm.policy(self._program.light(position))

    def _write_snapshot(self, position: Position, steps: int) -> None:
        """The policy, with any simulator that has been learned and the settings that `diagnose` needs for it."""
        assert self.folder
        notes: dict[str, Any] = {}
        for world in trees.find(self._program.light(position), LearnedWorld):
            record = {name: self._header["record"][name] for name in ("gamma", "simulator", "model_sizes")}
            notes = {"companions": world.for_playing, "record": record}
        self.folder.write_policy(f"{SNAPSHOTS}/policy-{steps:012d}.safetensors", self._policy(position), steps, **notes)

    def _visit_milestones(self, position: Position, steps: int) -> Row:
        def due(period: int | None) -> bool:
            return period is not None and steps // period > self.totals.steps // period

        if self.folder and due(self._options.keep_every):
            self._write_snapshot(position, steps)
        if not due(self._look_every):
            return {}
        if self._options.eval_every is None:
            self._tracker.look(partial(self._policy, position), steps)
            return {}
        policy, score = self._evaluated(self._policy(position))
        self._tracker.consider(policy, steps, score)
        return score_columns(score)

    def _evaluated(self, policy: Policy) -> tuple[Policy, Score]:
        """Evaluate a policy; with cost limits, in the mode that a verdict would be likely to choose."""
        if not (limits := self._algorithm.limits.costs):
            return policy, self._algorithm.score(policy, self._evaluate)
        sampling, greedy = (policy._in_mode(deterministic=mode) for mode in (False, True))
        of_sampling, of_greedy = self._evaluate(sampling), self._evaluate(greedy)
        outdone = seems_within(of_sampling, limits) and of_sampling.clearly_beats(of_greedy)
        return (greedy, of_greedy) if seems_within(of_greedy, limits) and not outdone else (sampling, of_sampling)
