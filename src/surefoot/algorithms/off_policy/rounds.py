"""Taking turns between collecting for a replay and learning from it."""

import dataclasses
import math
import warnings
from collections.abc import Callable
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import ArrayLike

from surefoot.envs.simulator import EnvSpec
from surefoot.errors import SettingError, SurefootWarning
from surefoot.experience.rollout import Rollout, Stream
from surefoot.maths.descent import Values

_MOST_ROUNDING = 0.1

Learner = TypeVar("Learner")


@dataclasses.dataclass(frozen=True)
class Round:
    batch_steps: int
    copies: int
    updates_per_step: float

    @property
    def block(self) -> int:
        """The steps that each copy takes."""
        return math.ceil(self.batch_steps / self.copies)

    @property
    def minibatches(self) -> int:
        return max(1, round(self.updates_per_step * self.block * self.copies))

    def check(self, warmup_steps: int, planned_steps: int) -> None:
        steps = self.block * self.copies
        if abs(self.minibatches / (self.updates_per_step * steps) - 1) > _MOST_ROUNDING:
            raise SettingError(
                f"updates_per_step={self.updates_per_step:g} comes to {self.updates_per_step * steps:g} gradient steps "
                f"for each batch of {steps}, which is far from a whole number. Raise batch_steps.",
                "updates_per_step",
            )
        if 0 < planned_steps <= warmup_steps:
            advice = f"Nothing is learned in the first {warmup_steps:,} steps. Raise steps, or lower warmup_steps."
            warnings.warn(advice, SurefootWarning, stacklevel=7)


def if_warm(warm: ArrayLike, learn: Callable[[], tuple[Learner, Values]], learner: Learner) -> tuple[Learner, Values]:
    """What `learn` gives; or else the learner as it is, and zeros."""
    once = jax.jit(learn)
    return jax.lax.cond(warm, once, lambda: (learner, jax.tree.map(jnp.zeros_like, once.eval_shape()[1])))


def checked(stream: Stream, rollout: Rollout, spec: EnvSpec) -> Stream:
    """With a fault where an observation would be altered by the dtype that the replay keeps it in."""
    seen = zip(rollout.view.observation, rollout.transition.successor, strict=True)
    faults = stream.env.faults.after(
        spec, stream.env.steps, stored=[jnp.concatenate(pair).swapaxes(0, 1) for pair in seen]
    )
    return eqx.tree_at(lambda old: old.env.faults, stream, faults)
