"""A whole rollout, played where the environments live by an actor that needs only NumPy."""

from __future__ import annotations

import dataclasses
import pickle
import time
from collections.abc import Iterator, Sequence

import numpy as np

from surefoot.envs.masks import allows_nothing
from surefoot.envs.python import wire
from surefoot.envs.simulator import Records, Simulator
from surefoot.maths.routine import Routine

PAUSE_SECONDS = 0.3
"""A rollout pauses this often, so that progress is shown and Ctrl-C is heard, wherever it is played."""


@dataclasses.dataclass(frozen=True)
class RolloutPlan:
    """The `actor` maps (observation, mask, first, memory, cues) to (the environment's action, memory, notes).

    Every environment takes `steps` steps, and then any that its episode still needs, while the tape has room.
    """

    actor: Routine
    steps: int
    constants: Sequence[np.ndarray]
    start: Sequence[np.ndarray]
    """Whether each environment's observation is the first of its episode; and then the actor's memory."""
    cues: Sequence[np.ndarray]
    """Inputs shaped (time, environment), such as noise."""
    tape: Sequence[np.ndarray]
    """Where the results go, shaped (time, environment): the bytes of the records, the actor's memory, and its notes."""

    def of(self, share: slice) -> RolloutPlan:
        """The plan for some of the environments. It writes to the same tape."""
        cues, tape = ([part[:, share] for part in parts] for parts in (self.cues, self.tape))
        return dataclasses.replace(self, start=[part[share] for part in self.start], cues=cues, tape=tape)

    def to_bytes(self) -> bytes:
        packed = [wire.pack(*arrays) for arrays in (self.constants, self.start, self.cues)]
        return pickle.dumps((tuple(self.actor), self.steps, packed, [(a.shape, a.dtype.str) for a in self.tape]))

    @staticmethod
    def from_bytes(body: bytes) -> RolloutPlan:
        actor, steps, packed, tape = pickle.loads(body)
        constants, start, cues = map(wire.unpack, packed)
        return RolloutPlan(Routine(*actor), steps, constants, start, cues, [np.zeros(*like) for like in tape])

    def play(self, simulator: Simulator) -> Iterator[int]:
        """Fill the tape. At each pause, yield how many steps have been taken so far.

        No environment is stepped after a fault. That is left on the tape, for compiled code to report.
        """
        records, (first, *memory), (recorded, *noted) = simulator.records, self.start, self.tape
        spec, act = records.spec, self.actor.bound(self.constants, len(first))
        masks, leaves = [records.mask] if spec.masked else [], len(spec.actions.leaves)
        first_slot = len(self.constants) + len(records.observation) + len(masks)
        follows_episodes = self.steps < len(recorded) or self.actor.reads(first_slot)
        active, pause, now = np.ones(len(first), bool), time.monotonic() + PAUSE_SECONDS, 0
        while now < len(recorded) and (now < self.steps or (active := ~first).any()):
            if time.monotonic() >= pause:
                yield self.steps_taken(records)
                pause = time.monotonic() + PAUSE_SECONDS
            seen = spec.narrowed(records.observation) if spec.origins else records.observation
            outputs = act(*seen, *masks, first, *memory, *[cue[now] for cue in self.cues])
            action, memory = outputs[:leaves], list(outputs[leaves : leaves + len(memory)])
            for column, part in zip(noted, outputs[leaves:], strict=True):
                column[now] = part
            if not _can_go_on(records, action, active):
                break
            simulator.step(action, active)
            recorded[now], now = records.bytes, now + 1
            if follows_episodes:
                first = records.terminated | records.truncated | (first & ~records.valid)
        self.wait(records.table, since=now)

    def wait(self, table: np.ndarray, since: int = 0, abandoning: np.ndarray | bool = False) -> None:
        """Fill the rest of the tape with steps that were not taken, by environments whose records are `table`."""
        if len(rest := self.tape[0][since:].view(table.dtype)[..., 0]):
            rest[...] = table
            rest["valid"] = rest["terminated"] = rest["truncated"] = False
            rest["truncated"][0] = abandoning

    def steps_taken(self, records: Records) -> int:
        return int(np.count_nonzero(self.tape[0].view(records.table.dtype)["valid"]))


def _can_go_on(records: Records, action: Sequence[np.ndarray], active: np.ndarray) -> bool:
    """Whether the last step and the next action are free of NaN and infinity, and the mask allows something."""
    spec = records.spec
    for parts, rows in ((records.observation, ...), ((records.reward, records.costs), records.valid), (action, active)):
        for part in parts:
            is_suspect = part.dtype.kind == "f" and part.size and np.count_nonzero(np.isfinite(part)) < part.size
            if is_suspect and not np.isfinite(part[rows]).all():
                return False
    return not (spec.masked and allows_nothing(records.mask, spec.actions).any())
