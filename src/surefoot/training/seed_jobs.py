"""Seeds that each train in a worker of their own, here or on Ray.

A worker only answers requests. So its trainer runs on a thread, and the supervisor polls it: that carries progress,
callbacks and the order to stop.
"""

import dataclasses
import os
import pickle
import queue
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any

import cloudpickle
import numpy as np

from surefoot.envs.python import wire
from surefoot.envs.python.launch import Launch, Worker, WorkerLostError, end
from surefoot.errors import SurefootError, warn
from surefoot.machine import core_numbers, usable_cores
from surefoot.storage.rows import Row
from surefoot.training.cluster.ray import Cluster
from surefoot.training.interrupts import Interrupts
from surefoot.training.progress import Watcher
from surefoot.training.recorder import Callback, Run, Update
from surefoot.training.spec import RunSpec
from surefoot.training.trainer import Trainer

_NEWS_SECONDS = 0.3
_MOST_LOSSES = 3


class Supervisor:
    """Runs jobs a few at a time: one for each core, or on Ray for each CPU of the cluster.

    Each job's folder exists already, so that its worker can check that it sees the same file system. `changes` has
    module-level values for the workers to assign, as in `Launch`.
    """

    def __init__(self, jobs: list[RunSpec], cluster: Cluster | None, callback: Callback | None, changes: bytes) -> None:
        self._jobs, self._cluster, self._callback, self._changes = jobs, cluster, callback, changes
        cores = core_numbers()
        self.at_once = min(len(jobs), cluster.cpus if cluster else usable_cores())
        self._free_cores: queue.SimpleQueue[list[int]] = queue.SimpleQueue()
        for share in np.array_split(cores, self.at_once):
            self._free_cores.put([] if cluster else share.tolist())
        self._halt, self._one_at_a_time = threading.Event(), threading.Lock()
        self._steps: dict[int, int] = {}

    def run(self, watcher: Watcher) -> list[Run]:
        """Run every job. On an exception in one, or a signal, the others save and stop before it is raised."""
        with Interrupts().held() as interrupts, ThreadPoolExecutor(self.at_once) as threads:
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

    def _see_through(self, job: RunSpec, watcher: Watcher) -> Run | None:
        cores, losses = self._free_cores.get(), 0
        try:
            while not self._halt.is_set():
                try:
                    return self._try(job, cores, watcher)
                except WorkerLostError as loss:
                    if (losses := losses + 1) > _MOST_LOSSES:
                        raise
                    warn(f"{loss} Another takes over, from its last checkpoint.")
                    # Until it has reported a step, what the folder holds may still be the run to overwrite.
                    if job.out and (not job.overwrite or job.options.seed in self._steps):
                        job = dataclasses.replace(job, resume_if_exists=True, overwrite=False)
        except _HaltedError:
            pass
        except BaseException:
            self._halt.set()
            raise
        finally:
            self._free_cores.put(cores)
        return None

    def _try(self, job: RunSpec, cores: list[int], watcher: Watcher) -> Run | None:
        seed, begun = job.options.seed, False

        def pulse() -> None:
            if self._halt.is_set() and not begun:  # It may be waiting for a CPU that never comes.
                raise _HaltedError

        hire = partial(self._cluster.hire, cpus=1) if self._cluster else None
        trainee = partial(_Trainee, cores, _pickled(job), calls_back=self._callback is not None)
        launch = Launch(trainee, pulse=pulse, elsewhere=hire, changes=self._changes)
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


def _pickled(job: RunSpec) -> bytes:
    try:
        return cloudpickle.dumps(job)
    except Exception as error:
        raise SurefootError(
            f"The run cannot be sent to a worker process ({error}). Let the environment open what it needs itself, or "
            "call train once for each seed."
        ) from None


class _Trainee:
    """Trains one seed inside a worker, and is that trainer's `Watcher`."""

    def __init__(self, cores: list[int], job: bytes, *, calls_back: bool) -> None:
        # Both must come before JAX's first computation. It would take every core, and most of a GPU's memory.
        if cores and hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, cores)
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        self._job, self._callback = pickle.loads(job), self._relay if calls_back else None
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
        job: RunSpec = self._job
        try:
            if job.out and not job.out.is_dir():
                raise SurefootError(f"A worker cannot see {job.out}. Put out on a file system that every node shares.")
            with job.opened() as spec:
                trainer = Trainer([spec])
                trainer.interrupts = self._interrupts
                (run,) = trainer.train(self._callback, self)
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
