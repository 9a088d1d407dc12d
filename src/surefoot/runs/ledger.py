"""What is kept of one seed's training: where it stands, its log, its evaluations and its files."""

import contextlib
import copy
import dataclasses
import math
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from surefoot.algorithms.algorithm import Evaluate
from surefoot.envs.faults import FaultError
from surefoot.errors import SurefootError
from surefoot.experience.score import Score
from surefoot.experience.verdict import Verdict
from surefoot.networks.policy import Policy
from surefoot.runs.folder import RunFolder, Totals
from surefoot.runs.log import Log
from surefoot.runs.plan import Plan
from surefoot.runs.programs.base import AbstractProgram, Chunk, Position
from surefoot.runs.rows import Row, columns, rows_of, score_columns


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


class Ledger:
    def __init__(
        self,
        plan: Plan,
        program: AbstractProgram,
        folder: RunFolder | None,
        evaluate: Evaluate,
        start: tuple[Position, Totals],
        started: float,
    ) -> None:
        self._algorithm, self._options, self._header = plan.recipe.algorithm, plan.recipe.options, plan.header
        self._settings = copy.deepcopy(plan.header["record"])  # What a callback does to them must not be saved.
        self._program, self.folder, self._evaluate = program, folder, evaluate
        # The position and its totals are replaced together, so that whenever a run is cut they can be saved together.
        self._standing = start
        self._clock_zero, self._called_off = started - self.totals.seconds, False
        self.seed = self._options.seed
        self.failure: SurefootError | None = None
        names = columns(program.envs.spec, program.own_columns, evaluates=self._options.eval_every is not None)
        self.log = Log(names, folder.root if folder else None)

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
        """The steps until something is due. Once the seed is done, 0."""
        if self.failure or self._called_off or self.totals.stopped:
            return 0
        steps, periods = self.totals.steps, filter(None, (self._options.eval_every, self._options.keep_every))
        return max(0, min([self._options.steps - steps, *(period - steps % period for period in periods)]))

    def begin(self) -> None:
        if self.folder:
            # The checkpoint holds the settings too, so from the moment that it exists the folder resumes.
            self.folder.write_checkpoint(self._header, self.totals, self._program.whole(self.position))
            self.folder.write_config(self._header)
            self.folder.write_verdict(None)
            self.folder.write_score(None)
            self.folder.write_failure(None)
            self.folder.write_last(self._policy(self.position), self.totals.steps)
        self.log.begin(self.totals)

    def record(self, chunk: Chunk) -> tuple[list[Row], float]:
        """Move on by a sound chunk. Gives its rows, and the seconds that went on evaluating and snapshots."""
        if not chunk.count:
            self.position = chunk.state
            return [], 0.0
        rows, totals = rows_of(chunk.metrics, chunk.count, self._program.envs.spec, self.totals, self.seconds)
        paused = time.monotonic()
        with self._failing_on_a_fault():
            rows[-1] |= self._visit_milestones(chunk.state, totals.steps)
        pause = time.monotonic() - paused
        self.log.add(rows)
        self._standing = chunk.state, totals
        return rows, pause

    def fail(self, chunk: Chunk) -> None:
        """End the seed where it stands, since its next update is the one in `chunk`."""
        self._note(self._program.failure(chunk, self.totals.updates + 1, self.totals.steps))

    def tell(self, callback: Callback, row: Row) -> None:
        whole = dict.fromkeys(self.log.columns, math.nan) | row
        update = Update(dict(self._settings), self.seed, whole, partial(self._policy, self.position))
        callback(update)
        self._called_off = update._stopped

    def save(self) -> None:
        if self.folder:
            position, totals = self._standing
            self.log.sync()
            self.folder.write_checkpoint(self._header, totals, self._program.whole(position))
            self.folder.write_last(self._policy(position), totals.steps)

    def conclude(self) -> tuple[Policy, Score | None, Verdict | None]:
        """The last policy, judged on fresh episodes if the user wants any."""
        policy, score, merit, verdict = self._policy(self.position), None, None, None
        if self._options.eval_episodes and not self.failure:
            with self._failing_on_a_fault():
                judgement = self._algorithm.judge(policy, self._evaluate, final=True)
                policy, score, merit = judgement.policy, judgement.score, judgement.merit
                verdict = judgement.verdict.given_training(self.log.arrays()) if judgement.verdict else None
        if self.folder and not self.failure:
            self.folder.write_last(policy, self.totals.steps)
            self.folder.write_verdict(verdict)
            self.folder.write_score(score)
            self._offer_best(policy, self.totals.steps, merit)
        return policy, score, verdict

    @contextlib.contextmanager
    def _failing_on_a_fault(self) -> Iterator[None]:
        try:
            yield
        except FaultError as fault:
            self._note(fault)

    def _note(self, failure: SurefootError) -> None:
        self.failure = failure
        if self.folder:
            self.folder.write_failure(str(failure))

    def _policy(self, position: Position) -> Policy:
        return self._algorithm.policy(self._program.light(position))

    def _offer_best(self, policy: Policy, steps: int, merit: float | None) -> None:
        # Where there are limits, a policy that was not shown to meet them must never pass for the best.
        if self.folder and (merit is not None or not self._algorithm.limits()):
            self.folder.offer_best(policy, steps, merit)

    def _visit_milestones(self, position: Position, steps: int) -> Row:
        def due(period: int | None) -> bool:
            return period is not None and steps // period > self.totals.steps // period

        if self.folder and due(self._options.keep_every):
            self.folder.write_snapshot(self._policy(position), steps)
        if not due(self._options.eval_every):
            return {}
        judgement = self._algorithm.judge(self._policy(position), self._evaluate, final=False)
        self._offer_best(judgement.policy, steps, judgement.merit)
        return score_columns(judgement.score)
