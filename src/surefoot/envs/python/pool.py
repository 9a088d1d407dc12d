"""A batch of environments divided among workers."""

import itertools
import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from surefoot.envs.python import wire
from surefoot.envs.python.goal_rewards import LocalGoalRewardFn
from surefoot.envs.python.launch import Launch, Worker, WorkerLostError, end
from surefoot.envs.python.rollout_plan import RolloutPlan
from surefoot.envs.python.wrappers import make_wrapped
from surefoot.envs.simulator import EnvSpec, Records, Simulator
from surefoot.errors import SurefootWarning

_SEED_BITS = 2**31 - 1
_MOST_LOSSES_IN_A_ROW = 3


class PooledSimulator(Simulator):
    """Each worker holds a contiguous slice of the batch, so the results are those of `SerialSimulator`.

    There is an environment for each of `seeds`, which go to `make_envs`. `local`, if given, makes some in this
    process, which then steps them instead of waiting. A lost cluster worker is replaced, and each of its environments
    abandons its episode at the next step.
    """

    def __init__(
        self,
        launch: Launch,
        spec: EnvSpec,
        seeds: Sequence[int],
        workers: int,
        *,
        exact: bool = False,
        local: Callable[[Sequence[int]], Simulator] | None = None,
    ) -> None:
        size, self._making_seeds = len(seeds), seeds
        self.records = Records(spec, size, exact=exact)
        self._launch, self._opening = launch, {"spec": spec.to_json(), "exact": exact}
        self._orders = wire.order_table(spec, size, exact=exact)
        self._columns = [self._orders[name] for name in self._orders.dtype.names or ()]
        self._seeds, self._orphaned, self._losses = [0] * size, np.zeros(size, bool), 0
        self._in_a_row = [0] * workers
        count = workers + (local is not None)
        shares = [slice(*edges) for edges in itertools.pairwise(size * i // count for i in range(count + 1))]
        self._here = shares.pop(0) if local else slice(0, 0)
        self._local: Simulator | None = None
        self._workers: list[tuple[Worker, slice]] = []
        try:
            for share in shares:
                self._workers.append((self._start(share), share))
            self._tell(wire.OPEN, self._request)
            self._local = local and local(seeds[self._here])
            self._gather()
        except BaseException:
            self.close()
            raise

    def reset(self, seeds: Sequence[int | None]) -> None:
        plain_seeds = [None if seed is None else int(seed) for seed in seeds]
        self._seeds = [old if new is None else new for old, new in zip(self._seeds, plain_seeds, strict=True)]
        self._tell(wire.RESET, lambda share: json.dumps(plain_seeds[share]).encode())
        if self._local:
            self._local.reset(plain_seeds[self._here])
        self._gather()
        self._orphaned &= np.array([seed is None for seed in plain_seeds])

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> None:
        for column, values in zip(self._columns, (*actions, active & ~self._orphaned), strict=True):
            column[...] = values
        self._tell(wire.STEP, lambda share: self._orders[share].tobytes())
        if self._local:
            self._local.step([part[self._here] for part in actions], active[self._here])
        self._gather()
        if self._losses:
            self.records.truncated |= self._orphaned & active
            self._orphaned &= ~active

    def play(self, plan: RolloutPlan) -> Iterator[int]:
        """Each worker plays its own share, without waiting for the others. One that was replaced sits this plan out."""
        playing = [i for i, (_, share) in enumerate(self._workers) if not self._orphaned[share].any()]
        for worker, share in map(self._workers.__getitem__, playing):
            worker.send(wire.PLAY, plan.of(share).to_bytes())
        pauses = self._local.play(plan.of(self._here)) if self._local else iter(())
        while next(pauses, None) is not None or playing:
            elsewhere = {i: steps for i in playing if (steps := self._follow(i, plan)) is not None}
            playing = list(elsewhere)
            yield plan.steps_taken(self.records) + sum(elsewhere.values())
        for _, share in self._workers:
            if self._orphaned[share].any():
                plan.of(share).wait(self.records.table[share], abandoning=self._orphaned[share])
        self.records.bytes[...], self._orphaned[...] = plan.tape[0][-1], False

    def close(self) -> None:
        workers, self._workers = self._workers, []
        end([worker for worker, _ in workers])
        if self._local:
            self._local.close()

    def _start(self, share: slice) -> Worker:
        return self._launch.start(f"The worker with environments {share.start} to {share.stop - 1}")

    def _request(self, share: slice) -> bytes:
        return self._launch.request(self._making_seeds[share], **self._opening)

    def _tell(self, kind: int, body: Callable[[slice], bytes]) -> None:
        for worker, share in self._workers:
            worker.send(kind, body(share))

    def _gather(self) -> None:
        if self._local:
            self.records.bytes[self._here] = self._local.records.bytes
        for i, (_, share) in enumerate(self._workers):
            if (answer := self._receive(i)) is not None:
                self._keep(share, answer)
            if self._in_a_row[i] and self.records.valid[share].any():
                self._in_a_row[i] = 0

    def _follow(self, index: int, plan: RolloutPlan) -> int | None:
        """A playing worker's steps so far; or None once it has filled its share of the tape, or been lost."""
        worker, share = self._workers[index]
        if (answer := self._receive(index)) is None:
            return None
        if len(parts := wire.unpack(answer)) == 1:
            worker.send(wire.PLAY_ON, b"")
            return int(parts[0])
        for column, part in zip(plan.of(share).tape, parts, strict=True):
            column[...] = part
        self._in_a_row[index] = 0
        return None

    def _receive(self, index: int) -> bytes | None:
        """A worker's answer; or None if it was lost, in which case the records are those of its replacement."""
        worker, share = self._workers[index]
        try:
            return worker.receive()
        except WorkerLostError as loss:
            self._in_a_row[index] += 1
            if self._in_a_row[index] > _MOST_LOSSES_IN_A_ROW:
                raise WorkerLostError(f"{loss} So were those before it, without a step. Try it without Ray.") from None
            warnings.warn(f"{loss} Another takes over, with new episodes.", SurefootWarning, stacklevel=1)
        self._keep(share, self._replace(index))
        return None

    def _keep(self, share: slice, records: bytes) -> None:
        self.records.bytes[share] = np.frombuffer(records, np.uint8).reshape(share.stop - share.start, -1)

    def _replace(self, index: int) -> bytes:
        """Replace a lost worker, and return its records, with no valid step. If it is lost too, the run ends."""
        share = self._workers[index][1]
        self._workers[index] = (worker := self._start(share)), share
        self._losses += 1
        self._orphaned[share] = True
        worker.send(wire.OPEN, self._request(share))
        worker.receive()
        # The bits above these hold the task number.
        change = int(np.random.default_rng(self._losses).integers(_SEED_BITS))
        worker.send(wire.RESET, json.dumps([seed ^ change for seed in self._seeds[share]]).encode())
        return worker.receive()


class RemoteGoalRewardFn:
    """A `LocalGoalRewardFn` in a worker of its own."""

    def __init__(self, factory: Callable[[], Any], python: str, reward_info: tuple[str, ...]) -> None:
        launch = Launch(partial(make_wrapped, factory, LocalGoalRewardFn, reward_info, owned=True), python)
        self._worker = launch.start("The worker that computes rewards")
        try:
            self._worker.send(wire.BECOME, launch.request())
            self._worker.receive()
        except BaseException:
            self.close()
            raise

    def __call__(self, achieved: np.ndarray, desired: np.ndarray, info: np.ndarray) -> np.ndarray:
        self._worker.send(wire.ASK, wire.pack(achieved, desired, info))
        return wire.unpack(self._worker.receive())[0]

    def close(self) -> None:
        end([self._worker])
