"""The training loop that every algorithm shares."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from surefoot.errors import SurefootError
from surefoot.training.cluster.peers import CalledOff
from surefoot.training.programs.base import CHUNK_SECONDS, AbstractProgram, Chunk, Order
from surefoot.training.progress import Watcher
from surefoot.training.recorder import Callback, RunRecorder

_MOST_IDLE_CHUNKS = 100
_SAVING_SHARE = 0.03


class Loop:
    """Runs chunks of updates for one seed or several, and between them logs, evaluates, saves and handles signals."""

    def __init__(self, program: AbstractProgram, recorders: Sequence[RunRecorder], checkpoint_seconds: float) -> None:
        self._program, self.recorders, self._checkpoint_seconds = program, recorders, checkpoint_seconds
        self._served_before = 0
        self._learning, self._warming_up = np.zeros((2, 2))  # Steps and seconds.

    @property
    def steps_so_far(self) -> int:
        """Environment steps over all seeds, counting those of the update under way."""
        done = sum(recorder.totals.steps for recorder in self.recorders)
        return done + self._program.envs.steps_served - self._served_before

    @property
    def steps_per_second(self) -> float:
        """The steady rate of all seeds, with logging and saving but without compiling, evaluating or warming up."""
        steps, seconds = self._learning if self._learning[0] else self._warming_up
        return float(steps / seconds) if steps else 0.0

    def run(self, watcher: Watcher, pulse: Callable[[], None], callback: Callback | None) -> None:
        """Train to the end. However it ends, the last good update is saved. A seed's failure stays in its recorder."""
        for recorder in self.recorders:
            recorder.begin()
        try:
            with contextlib.suppress(CalledOff):
                self._train(watcher, pulse, callback)
        except BaseException:
            with contextlib.suppress(Exception):  # A full disk may be the very cause. The last checkpoint still stands.
                self._save()
            raise
        self._save()

    def _train(self, watcher: Watcher, pulse: Callable[[], None], callback: Callback | None) -> None:
        updates, idle, save_at = 1, 0, time.monotonic() + self._checkpoint_seconds
        while any(recorder.room for recorder in self.recorders):
            pulse()
            started = time.monotonic()
            chunks = self._sound_chunks(updates)
            if not chunks:
                return
            if callback is None:
                most = max(chunk.count for chunk in chunks)
                updates = math.ceil(min(4 * updates, CHUNK_SECONDS * most / (time.monotonic() - started)))
            news = [(recorder, *recorder.record(chunk)) for recorder, chunk in zip(self.recorders, chunks, strict=True)]
            self.recorders[0].give_notice(chunks[0])  # Other seeds would show the same.
            self._served_before = self._program.envs.steps_served
            for recorder, rows, pause in news:
                started += pause
                for row in rows:
                    watcher.note(recorder.seed, row)
            watcher.show(self.steps_so_far)
            if time.monotonic() >= save_at:
                save_at = self._save_on_the_way()
            steps = sum(chunk.steps for chunk in chunks)
            spent = self._warming_up if any(np.any(chunk.metrics.warming_up) for chunk in chunks) else self._learning
            spent += steps, time.monotonic() - started
            for recorder, rows, _ in news:
                if callback and rows:
                    recorder.tell(callback, rows[-1])
            idle = 0 if steps else idle + 1
            if idle == _MOST_IDLE_CHUNKS:
                raise SurefootError("The algorithm takes no environment steps. Its Metrics must tally those it takes.")

    def _sound_chunks(self, updates: int) -> list[Chunk]:
        """Run the next updates, up to where something is due. Returns [] once the last active seed has failed.

        A seed's good updates are returned before it is marked as failed.
        """
        recorders = self.recorders
        positions = self._program.settled([recorder.position for recorder in recorders])
        for recorder, position in zip(recorders, positions, strict=True):
            recorder.position = position
        orders = [Order(recorder.position, updates if recorder.room else 0, recorder.room) for recorder in recorders]
        while True:
            chunks = self._program.advance(orders)
            if all(chunk.sound for chunk in chunks):
                return chunks
            for i, chunk in enumerate(chunks):
                if not chunk.sound:
                    orders[i] = orders[i]._replace(updates=chunk.count - 1)
                    if chunk.count == 1:
                        recorders[i].fail(chunk)
            if not any(order.updates for order in orders):
                return []

    def _save_on_the_way(self) -> float:
        """Save, and return the time of the next save. A replay buffer that is slow to write is written less often."""
        started = time.monotonic()
        self._save()
        now = time.monotonic()
        patience = (now - started) / _SAVING_SHARE if self._program.has_stores else 0.0
        return now + max(self._checkpoint_seconds, patience)

    def _save(self) -> None:
        for recorder in self.recorders:
            recorder.save()
