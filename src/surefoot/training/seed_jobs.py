"""Seeds that each train in a worker of their own, here or on Ray.

A worker only answers requests. So its trainer runs on a thread, and the supervisor polls it: that carries progress,
callbacks and the order to stop.
"""

import contextlib
import dataclasses
import os
import pickle
import queue
import threading
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from surefoot.envs.python import wire
from surefoot.envs.python.launch import Launch, Worker, WorkerLostError, end
from surefoot.errors import SurefootError, SurefootWarning
from surefoot.machine import core_numbers, usable_cores
from surefoot.storage.folder import RunFolder
from surefoot.storage.rows import Row
from surefoot.training.cluster.ray import Cluster
from surefoot.training.interrupts import Interrupts
from surefoot.training.progress import Watcher
from surefoot.training.recorder import Callback, Update
from surefoot.training.spec import RunSpec
from surefoot.training.trainer import Run, Trainer

_NEWS_SECONDS = 0.3
_MOST_LOSSES = 3


@dataclasses.dataclass(frozen=True)
class Job:
    spec: RunSpec
    out: Path | None
    """The run folder. It exists already, so that a worker can check that it sees the same file system."""
    resume: bool
    overwrite: bool
    calls_back: bool
    changes: bytes
    """Module-level values for the worker to assign, as in `Launch`."""


class Supervisor:
    """Runs jobs a few at a time: one for each core, or on Ray for each CPU of the cluster."""

    def __init__(self, jobs: Sequence[Job], cluster: Cluster | None, callback: Callback | None) -> None:
        self._jobs, self._cluster, self._callback = jobs, cluster, callback
        cores = core_numbers()
        self.at_once = min(len(jobs), cluster.cpus if cluster else usable_cores())
        self._free_cores: queue.SimpleQueue[list[int]] = queue.SimpleQueue()
        for share in np.array_split(cores, self.at_once):
            self._free_cores.put([] if cluster else share.tolist())
        self._halt, self._one_at_a_time = threading.Event(), threading.Lock()
        self._steps: dict[int, int] = {}

    def run(self, watcher: Watcher) -> list[Run]:
        """Run every job. On an exception in one, or a signal, the others save and stop before it is raised."""
        with Interrupts() as interrupts, ThreadPoolExecutor(self.at_once) as threads:
            futures = [threads.submit(self._see_through, job, watcher) for job in self._jobs]
            try:
                while wait(futures, _NEWS_SECONDS).not_done:
                    interrupts.check()
                    with self._one_at_a_time:
                        watcher.show(sum(self._steps.values()))
            finally:
                self._halt.set()
        runs = [future.result() for future in futures]
        watcher.show(sum(self._steps.values()))
        return [run for run in runs if run]

    def _see_through(self, job: Job, watcher: Watcher) -> Run | None:
        cores, losses = self._free_cores.get(), 0
        try:
            while not self._halt.is_set():
                try:
                    return self._try(job, cores, watcher)
                except WorkerLostError as loss:
                    if (losses := losses + 1) > _MOST_LOSSES:
                        raise
                    warnings.warn(
                        f"{loss} Another takes over, from its last checkpoint.", SurefootWarning, stacklevel=1
                    )
                    # Until it has reported a step, what the folder holds may still be the run to overwrite.
                    if job.out and (not job.overwrite or job.spec.options.seed in self._steps):
                        job = dataclasses.replace(job, resume=True, overwrite=False)
        except _HaltedError:
            pass
        except BaseException:
            self._halt.set()
            raise
        finally:
            self._free_cores.put(cores)
        return None

    def _try(self, job: Job, cores: list[int], watcher: Watcher) -> Run | None:
        seed, begun = job.spec.options.seed, False

        def pulse() -> None:
            if self._halt.is_set() and not begun:  # It may be waiting for a CPU that never comes.
                raise _HaltedError

        hire = partial(self._cluster.hire, cpus=1) if self._cluster else None
        launch = Launch(partial(_Trainee, cores, _pickled(job)), pulse=pulse, elsewhere=hire, changes=job.changes)
        worker: Worker = launch.start(f"The worker of seed {seed}")
        try:
            worker.send(wire.BECOME, launch.request())
            worker.receive()
            begun, stop = True, False
            while True:
                worker.send(wire.ASK, pickle.dumps((self._halt.is_set(), stop)))
                steps, row, news = pickle.loads(worker.receive())
                with self._one_at_a_time:
                    if steps is not None:
                        self._steps[seed] = steps
                    watcher.note(seed, row)
                    if isinstance(news, Update) and self._callback:
                        self._callback(news)
                        stop = news._stopped
                if isinstance(news, Run | KeyboardInterrupt):
                    return news if isinstance(news, Run) else None
        finally:
            end([worker])


class _HaltedError(Exception):
    """A job was cancelled before it began."""


def _pickled(job: Job) -> bytes:
    try:
        return cloudpickle.dumps(job)
    except Exception as error:
        raise SurefootError(
            f"The run cannot be sent to a worker process ({error}). Let the environment open what it needs itself, or "
            "call train once for each seed."
        ) from None


class _Trainee:
    """Trains one seed inside a worker, and is that trainer's `Watcher`."""

    def __init__(self, cores: list[int], job: bytes) -> None:
        # Both must come before JAX's first computation. It would take every core, and most of a GPU's memory.
        if cores and hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, cores)
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        self._job: Job = pickle.loads(job)
        self._news, self._stops = queue.SimpleQueue[Any](), queue.SimpleQueue[bool]()
        self._steps: int | None = None
        self._row: Row = {}
        self._interrupts, self._owes_reply = Interrupts(), False
        self._thread = threading.Thread(target=self._work, name="surefoot-seed", daemon=True)

    def answer(self, body: bytes) -> bytes:
        halt, stop = pickle.loads(body)
        if self._thread.ident is None:
            self._thread.start()
        if halt:
            self._interrupts.hear()
        if self._owes_reply:
            self._stops.put(stop)
        try:
            news = self._news.get(timeout=_NEWS_SECONDS)
        except queue.Empty:
            news = None
        if isinstance(news, Exception):
            raise news
        self._owes_reply = isinstance(news, Update)
        return cloudpickle.dumps((self._steps, self._row, news))

    def note(self, seed: int, row: Row) -> None:
        self._row = self._row | {name: value for name, value in row.items() if not np.isnan(value)}

    def show(self, steps: int) -> None:
        self._steps = steps

    def close(self) -> None:
        """Make a trainer that is still running save and stop."""
        self._interrupts.hear()
        self._stops.put(False)
        if self._thread.is_alive():
            self._thread.join()

    def _work(self) -> None:
        job = self._job
        try:
            if job.out and not job.out.is_dir():
                raise SurefootError(f"A worker cannot see {job.out}. Put out on a file system that every node shares.")
            with contextlib.nullcontext() if job.out is None else RunFolder(job.out) as folder:
                spec = job.spec.in_folder(folder, resume=job.resume, overwrite=job.overwrite)
                trainer = Trainer([spec], overwrite=job.overwrite)
                trainer.interrupts = self._interrupts
                (run,) = trainer.train(self._relay if job.calls_back else None, self)
            self._news.put(run)
        except (Exception, KeyboardInterrupt) as error:
            self._news.put(error)
        except SystemExit as error:
            self._news.put(SurefootError(f"The environment called sys.exit({error.code!r}). Have it raise an error."))

    def _relay(self, update: Update) -> None:
        policy = update.policy
        self._news.put(dataclasses.replace(update, _policy=lambda: policy))
        if self._stops.get():
            update.stop()
