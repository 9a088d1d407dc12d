"""Step sizes that fall over a run."""

from typing import Any, Literal, TypeVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Scalar

from surefoot import trees

State = TypeVar("State")
Decay = Literal["constant", "linear", "cosine"]


class Schedule(eqx.Module):
    """A factor that goes from 1 to 0 over `horizon` steps, or stays at 1.

    It lives in the state, so that a resumed run keeps its horizon, and so that the loop can see when it has run out.
    """

    horizon: Any = eqx.field(converter=lambda steps: jnp.asarray(steps, jnp.float32))
    decay: Decay = eqx.field(static=True)

    def progress(self, steps: Scalar) -> Scalar:
        return jnp.minimum(steps / self.horizon, 1.0)

    def __call__(self, steps: Scalar) -> Scalar:
        progress = self.progress(steps)
        return {
            "constant": jnp.ones_like(progress),
            "linear": 1 - progress,
            "cosine": (1 + jnp.cos(jnp.pi * progress)) / 2,
        }[self.decay]


def with_horizon(state: State, horizon: int) -> State:
    """`state`, with every schedule in it running over `horizon` steps."""
    return trees.replace(state, Schedule, lambda old: Schedule(horizon, old.decay))
