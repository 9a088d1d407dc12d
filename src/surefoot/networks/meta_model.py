"""A policy that is meant to be adapted, with the recipe for adapting it."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray

from surefoot.envs.simulator import EnvSpec
from surefoot.networks.actor import Actor
from surefoot.networks.layers import Dense
from surefoot.networks.model import AbstractModel, Model, basics
from surefoot.networks.network import Architecture
from surefoot.networks.normaliser import Normaliser

_FIRST_GAIN = 0.25


@dataclasses.dataclass(frozen=True)
class AdaptationRecipe:
    """How to adapt. The names are MAML's settings, and the defaults serve a policy that another method trained."""

    episodes: int = 20
    episode_steps: int | None = None
    gamma: float = 0.99
    gae_lambda: float = 1.0
    inner_steps: int = 1
    inner_learning_rate: float = 0.1
    inner_step: Literal["gradient", "natural"] = "gradient"
    inner_damping: float = 0.01
    inner_cg_steps: int = 20
    objective: Literal["likelihood", "lvc"] = "likelihood"
    reuse_batch: bool = False
    learn_rates: bool = False

    @property
    def batches(self) -> int:
        """How many batches of episodes the inner steps take."""
        return 1 if self.reuse_batch else self.inner_steps


@final
class MetaModel(AbstractModel):
    """MAML's initial parameters, from which every task's adaptation starts."""

    normaliser: Normaliser
    actor: Actor
    log_rates: Actor | None
    """With learned rates, the log of each parameter's multiple of the inner learning rate."""
    recipe: AdaptationRecipe = eqx.field(static=True)

    family: ClassVar[str] = "meta"

    @staticmethod
    def make(
        spec: EnvSpec,
        architecture: Architecture,
        recipe: AdaptationRecipe,
        *,
        normalise_observations: bool = True,
        initial_std: float = 1.0,
        key: PRNGKeyArray,
    ) -> "MetaModel":
        actor = Actor(spec, architecture, initial_std=initial_std, key=key)
        actor = eqx.tree_at(lambda old: old.network.hidden.layers, actor, replace_fn=_xavier)
        return MetaModel(
            **basics(spec, architecture, normalise_observations=normalise_observations),
            actor=actor,
            log_rates=jax.tree.map(jnp.zeros_like, actor) if recipe.learn_rates else None,
            recipe=recipe,
        )

    @staticmethod
    def of(model: AbstractModel) -> "MetaModel":
        """Convert any model that `takes_policy_gradients`, with the default recipe unless it has its own."""
        log_rates, recipe = getattr(model, "log_rates", None), getattr(model, "recipe", AdaptationRecipe())
        architecture = model.architecture.recorded(critic=False)
        return MetaModel(model.normaliser, model.actor, model.spec, architecture, log_rates, recipe)

    @property
    def takes_policy_gradients(self) -> bool:
        return True

    def details(self) -> dict[str, Any]:
        return {"recipe": dataclasses.asdict(self.recipe)}

    @staticmethod
    def from_details(
        spec: EnvSpec, architecture: Architecture, details: Mapping[str, Any], **common: Any
    ) -> "MetaModel":
        return MetaModel.make(spec, architecture, AdaptationRecipe(**details["recipe"]), **common)

    def adopting(self, arrays: dict[str, np.ndarray], family: str) -> dict[str, np.ndarray] | None:
        return arrays if family == "on-policy" else None

    @property
    def params(self) -> Array:
        """The actor's parameters, as one vector."""
        return ravel_pytree(self.actor)[0]

    @property
    def rate(self) -> Array:
        """The inner learning rate: a scalar, or one for each of `params`."""
        scale = 1.0 if self.log_rates is None else jnp.exp(ravel_pytree(self.log_rates)[0])
        return jnp.asarray(self.recipe.inner_learning_rate * scale)

    def actor_with(self, params: Array) -> Actor:
        return ravel_pytree(self.actor)[1](params)

    def adapted(self, actor: Actor) -> Model:
        """An ordinary model that holds one task's adapted actor."""
        return Model(self.normaliser, actor, self.spec, self.architecture, None)


def _xavier(layers: tuple[Dense, ...]) -> tuple[Dense, ...]:
    """With weights of variance 2/(inputs + outputs), and a first layer smaller still, or inner steps overshoot."""
    rescaled = []
    for index, layer in enumerate(layers):
        gain = _FIRST_GAIN if index == 0 else 1.0
        to_xavier = jnp.sqrt(2 / sum(layer.weight.shape) / jnp.mean(layer.weight**2))
        rescaled.append(Dense(gain * to_xavier * layer.weight, layer.bias))
    return tuple(rescaled)
