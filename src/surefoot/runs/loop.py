"""The one training loop."""

import contextlib
import copy
import dataclasses
import math
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from surefoot.algorithms.algorithm import Evaluate
from surefoot.errors import SurefootError
from surefoot.experience.score import Score
from surefoot.experience.store import settled
from surefoot.experience.verdict import Verdict
from surefoot.networks.policy import Policy
from surefoot.runs.folder import RunFolder, Totals
from surefoot.runs.log import Log
from surefoot.runs.plan import Plan
from surefoot.runs.program import Chunk, Program
from surefoot.runs.progress import Display
from surefoot.runs.rows import Row, columns, rows_of, score_columns

_CHUNK_SECONDS = 1.0
_MOST_IDLE_CHUNKS = 100
_SAVING_SHARE = 0.03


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


class Loop:
    """Runs chunks of updates, and between them logs, evaluates, saves and listens for signals."""

    def __init__(
        self,
        plan: Plan,
        program: Program,
        folder: RunFolder | None,
        evaluate: Evaluate,
        start: tuple[Any, Totals],
        started: float,
    ) -> None:
        self._algorithm, self._options, self._header = plan.recipe.algorithm, plan.recipe.options, plan.header
        self._settings = copy.deepcopy(plan.header["record"])  # What a callback does to them must not be saved.
        self._program, self._folder, self._evaluate = program, folder, evaluate
        # The state and its totals are replaced together, so that whenever a run is cut they can be saved together.
        self._position = start
        self._clock_zero = started - self.totals.seconds
        self._served_before = 0
        self._learning, self._warming_up = np.zeros((2, 2))  # Steps and seconds.
        names = columns(program.envs.spec, program.own_columns, evaluates=self._options.eval_every is not None)
        self.log = Log(names, folder.root if folder else None)

    @property
    def totals(self) -> Totals:
        return self._position[1]

    @property
    def seconds(self) -> float:
        """Wall time over every part of the run."""
        return time.monotonic() - self._clock_zero

    @property
    def steps_so_far(self) -> int:
        """Counting those of the update under way."""
        return self.totals.steps + self._program.envs.steps_served - self._served_before

    @property
    def steps_per_second(self) -> float:
        """The steady rate: collecting, learning, logging and saving, without compiling, evaluating or warming up."""
        steps, seconds = self._learning if self._learning[0] else self._warming_up
        return float(steps / seconds) if steps else 0.0

    def run(self, display: Display, pulse: Callable[[], None], callback: Callable[[Update], object] | None) -> None:
        """Train to the end. However it ends, the last sound update is saved."""
        self._begin()
        try:
            self._train(display, pulse, callback)
        except BaseException:
            with contextlib.suppress(SurefootError):  # A full disk may be the very cause.
                self._save()
            raise
        self._save()

    def conclude(self) -> tuple[Policy, Score | None, Verdict | None]:
        """The last policy, judged on fresh episodes if the user wants any."""
        policy, score, merit, verdict = self._algorithm.policy(self._position[0]), None, None, None
        if self._options.eval_episodes:
            judgement = self._algorithm.judge(policy, self._evaluate, final=True)
            policy, score, merit = judgement.policy, judgement.score, judgement.merit
            verdict = judgement.verdict.given_training(self.log.arrays()) if judgement.verdict else None
        if self._folder:
            self._folder.write_last(policy, self.totals.steps)
            self._folder.write_verdict(verdict)
            self._offer_best(policy, self.totals.steps, merit)
        return policy, score, verdict

    def _offer_best(self, policy: Policy, steps: int, merit: float | None) -> None:
        # Where there are limits, a policy that was not shown to meet them must never pass for the best.
        if self._folder and (merit is not None or not self._algorithm.limits()):
            self._folder.offer_best(policy, steps, merit)

    def _begin(self) -> None:
        if self._folder:
            # The checkpoint holds the settings too, so from the moment that it exists the folder resumes.
            self._folder.write_checkpoint(self._header, self.totals, self._position[0])
            self._folder.write_config(self._header)
            self._folder.write_verdict(None)
            self._folder.write_last(self._algorithm.policy(self._position[0]), self.totals.steps)
        self.log.begin(self.totals)

    def _train(self, display: Display, pulse: Callable[[], None], callback: Callable[[Update], object] | None) -> None:
        updates, idle, save_at = 1, 0, time.monotonic() + self._options.checkpoint_seconds
        while self.totals.steps < self._options.steps and not self.totals.stopped:
            pulse()
            started = time.monotonic()
            chunk = self._sound_chunk(updates)
            if callback is None:
                updates = math.ceil(min(4 * updates, _CHUNK_SECONDS * chunk.count / (time.monotonic() - started)))
            rows, totals = rows_of(chunk.metrics, chunk.count, self._program.envs.spec, self.totals, self.seconds)
            paused = time.monotonic()
            rows[-1] |= self._visit_milestones(chunk.state, totals.steps)
            started += time.monotonic() - paused
            self.log.add(rows)
            self._position, self._served_before = (chunk.state, totals), self._program.envs.steps_served
            for row in rows:
                display.note(row)
            display.show(totals.steps)
            if time.monotonic() >= save_at:
                save_at = self._save_on_the_way()
            spent = self._warming_up if np.any(chunk.metrics.warming_up) else self._learning
            spent += chunk.steps, time.monotonic() - started
            if callback is not None and self._called_off(callback, rows[-1]):
                return
            idle = 0 if chunk.steps else idle + 1
            if idle == _MOST_IDLE_CHUNKS:
                raise SurefootError("The algorithm takes no environment steps. Its Metrics must tally those it takes.")

    def _sound_chunk(self, updates: int) -> Chunk:
        """The next updates, ending where something is due. Sound ones come back before a failure is raised."""
        if self._program.has_stores:
            self._position = settled(self._position[0]), self.totals
        state, totals = self._position
        periods = [period for period in (self._options.eval_every, self._options.keep_every) if period]
        steps = min([self._options.steps - totals.steps, *(period - totals.steps % period for period in periods)])
        chunk = self._program.advance(state, updates, steps)
        if chunk.sound:
            return chunk
        if chunk.count == 1:
            self._program.raise_failure(chunk, totals.updates + 1, totals.steps)
        return self._program.advance(state, chunk.count - 1, steps)

    def _visit_milestones(self, state: Any, steps: int) -> Row:
        def due(period: int | None) -> bool:
            return period is not None and steps // period > self.totals.steps // period

        if self._folder and due(self._options.keep_every):
            self._folder.write_snapshot(self._algorithm.policy(state), steps)
        if not due(self._options.eval_every):
            return {}
        judgement = self._algorithm.judge(self._algorithm.policy(state), self._evaluate, final=False)
        self._offer_best(judgement.policy, steps, judgement.merit)
        return score_columns(judgement.score)

    def _called_off(self, callback: Callable[[Update], object], row: Row) -> bool:
        state, whole = self._position[0], dict.fromkeys(self.log.columns, math.nan) | row
        update = Update(dict(self._settings), self._options.seed, whole, lambda: self._algorithm.policy(state))
        callback(update)
        return update._stopped

    def _save_on_the_way(self) -> float:
        """Save, and say when to do so next: a replay that is slow to write is written less often."""
        started = time.monotonic()
        self._save()
        now = time.monotonic()
        patience = (now - started) / _SAVING_SHARE if self._program.has_stores else 0.0
        return now + max(self._options.checkpoint_seconds, patience)

    def _save(self) -> None:
        if self._folder:
            state, totals = self._position
            self.log.sync()
            self._folder.write_checkpoint(self._header, totals, state)
            self._folder.write_last(self._algorithm.policy(state), totals.steps)
