"""The optimisers that an algorithm's settings describe. `decay` scales their learning rates."""

from typing import Any

from jaxtyping import ArrayLike

from surefoot.maths.descent import Optimiser
from surefoot.settings import values_of


def actor_optimiser(settings: Any, decay: ArrayLike = 1.0) -> Optimiser:
    return Optimiser(settings.learning_rate, settings.optimiser, _max_norm(settings)).decayed(decay)


def critic_optimiser(settings: Any, decay: ArrayLike = 1.0) -> Optimiser:
    return Optimiser(settings.critic_learning_rate, settings.critic_optimiser, _max_norm(settings)).decayed(decay)


def _max_norm(settings: Any) -> float | None:
    return values_of(settings).get("max_gradient_norm")
