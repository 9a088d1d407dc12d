"""Everything that a policy file holds."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, final

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from surefoot import trees
from surefoot.envs.batch import Leaves, View
from surefoot.envs.goals import subtractable_goals
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.spaces import vector_space
from surefoot.errors import SurefootError
from surefoot.maths.distributions import Gaussian
from surefoot.networks.actor import Actor
from surefoot.networks.critic import Critic
from surefoot.networks.encoders import batch_shape, feature_size
from surefoot.networks.network import Architecture, Inputs
from surefoot.networks.normaliser import Normaliser


class PreviousStep(NamedTuple):
    """The outcome of the last action, in each environment. The arrays are NumPy's or JAX's."""

    reward: Any
    successor: Any
    """The leaves of the true next observation, from before any reset."""
    ended: Any


class AbstractModel(eqx.Module):
    """What a policy acts with. `start_from` replaces the one that it finds in a state."""

    normaliser: Any
    """Turns raw observations into the actor's inputs."""
    actor: Any
    """Unless the model overrides `act`, it has a `step` that gives a distribution, `blank_memory` and `to_env`."""
    spec: EnvSpec = eqx.field(static=True)
    architecture: Architecture = eqx.field(static=True)

    family: ClassVar[str]
    """The name under which a policy file records the class."""
    reads_previous_step: ClassVar[bool] = False
    """Whether `act` needs the last reward and the true successor, as a policy that infers its task does."""
    samples_actions_only: ClassVar[bool] = True
    """Whether sampling is one draw from the actor's distribution, which is all that an exported file can make."""
    values_need_masks: ClassVar[bool] = False
    """Whether an observation's value is that of its best allowed action."""

    @abc.abstractmethod
    def details(self) -> dict[str, Any]:
        """What a policy file must say, beyond the fields above, for `from_details` to make a model like this one."""

    @staticmethod
    @abc.abstractmethod
    def from_details(
        spec: EnvSpec, architecture: Architecture, details: Mapping[str, Any], **common: Any
    ) -> "AbstractModel":
        """Rebuild a model from its `details`. `common` holds `normalise_observations` and `key`."""

    def adopting(self, arrays: dict[str, np.ndarray], family: str) -> dict[str, np.ndarray] | None:
        """Convert the arrays of another family's model to this one's, or return None if that is impossible."""
        return None

    @property
    def remembers(self) -> bool:
        """Whether an action depends on more than the latest observation."""
        return self.architecture.memory_size > 0

    @property
    def reads_rewards(self) -> bool:
        return False

    @property
    def hints_read(self) -> tuple[str, ...]:
        """The privileged inputs ("task", "belief") that an oracle policy needs."""
        return ()

    def act(self, view: View, memory: Any, previous: PreviousStep | None, keys: Any) -> tuple[Leaves, Any]:
        """Each environment's action in its own units, sampled with its key or else greedy; and the new memory.

        `memory` and `previous` are None at a trial's first step.
        """
        blank = self.actor.blank_memory(view.observation[0].shape[0])
        if memory is not None and previous is not None:
            memory = trees.select(previous.ended, blank, memory)
        observation = self.normaliser(view.observation)
        distribution, memory = self.actor.step(observation, view.mask, blank if memory is None else memory)
        return self.actor.to_env(drawn(distribution, keys)), memory

    @property
    def flat_memory_size(self) -> int:
        return self.architecture.memory_size

    def act_with_flat_memory(self, view: View, memory: Any, previous: Any, keys: Any) -> tuple[Leaves, Any]:
        """`act`, as it is exported: any memory is one array of `flat_memory_size`, which starts as zeros."""
        return self.act(view, memory, previous, keys)

    def belief(self, memory: Any) -> Gaussian:
        raise SurefootError("This policy has no belief. VariBAD's has, with 'latent' among its inputs.")

    def expected_reward(self, belief: Gaussian, successor: Sequence[Any]) -> Array:
        """The reward that a `belief` predicts for arriving at `successor`. Only models with a belief have it."""
        raise NotImplementedError

    @property
    def takes_policy_gradients(self) -> bool:
        """Whether its actor is an `Actor` without memory, which `adapt` can take steps with."""
        return False

    @property
    def has_values(self) -> bool:
        return False

    def value(self, observation: Leaves, mask: Array | None = None) -> Float[Array, "*batch"]:
        """The estimated return from raw observations, in reward units, for a model that `has_values`."""
        raise NotImplementedError


def drawn(distribution: Any, keys: PRNGKeyArray | Callable[[Any], Leaves] | None) -> Leaves:
    """Each row's sample from its own key, or without keys its mode. A function of the distribution may stand in."""
    if callable(keys):
        return keys(distribution)
    return distribution.mode() if keys is None else jax.vmap(lambda row, key: row.sample(key))(distribution, keys)


def basics(
    spec: EnvSpec,
    architecture: Architecture,
    *,
    normalise_observations: bool,
    critic: bool = False,
    relative_goals: bool = False,
    **floors: float,
) -> dict[str, Any]:
    """The fields that every model makes in the same way. `floors` are those of `Normaliser.make`."""
    return {
        "normaliser": Normaliser.make(
            spec.observations,
            enabled=normalise_observations,
            images=architecture.encoder is None,  # The user's own network may rest on what the bytes mean.
            difference=subtractable_goals(spec.observations) if relative_goals else None,
            **floors,
        ),
        "spec": spec.for_policy(),
        "architecture": architecture.recorded(critic=critic),
    }


@final
class Model(AbstractModel):
    """A normaliser, an actor for any action space, and perhaps a state critic."""

    normaliser: Normaliser
    actor: Actor
    critic: Critic | None
    share_encoder: bool = eqx.field(static=True, default=False)
    """Whether critics read the actor's encoder. Only the actor trains it, so no critic's step can move the policy."""
    offline: bool = eqx.field(static=True, default=False)
    """Whether it learned from logs alone. An online method then starts from it as from any controller."""

    family: ClassVar[str] = "on-policy"

    @staticmethod
    def make(
        spec: EnvSpec,
        architecture: Architecture = Architecture(),  # noqa: B008 (frozen)
        *,
        critic: bool = True,
        normalise_observations: bool = True,
        initial_std: float = 1.0,
        bounded_mean: bool = False,
        range_share: float = 0.0,
        relative_goals: bool = False,
        share_encoder: bool = False,
        offline: bool = False,
        key: PRNGKeyArray,
    ) -> "Model":
        actor_key, critic_key = jax.random.split(key)
        common: dict[str, Any] = {"critic": critic, "range_share": range_share, "relative_goals": relative_goals}
        model = Model(
            **basics(spec, architecture, normalise_observations=normalise_observations, **common),
            actor=Actor(spec, architecture, initial_std=initial_std, bounded_mean=bounded_mean, key=actor_key),
            critic=None,
            share_encoder=share_encoder and critic,
            offline=offline,
        )
        return dataclasses.replace(model, critic=model.new_critic(architecture, critic_key)) if critic else model

    def new_critic(self, architecture: Architecture, key: PRNGKeyArray) -> Critic:
        """An untrained critic that reads what `for_critic` gives."""
        if not self.share_encoder:
            return Critic.make(self.spec.observations, architecture, key=key)
        features = vector_space(feature_size(self.actor.network.encoder))
        return Critic.make(features, dataclasses.replace(architecture, encoder=None), key=key)

    def for_critic(self, observation: Leaves) -> Leaves:
        """A critic's inputs, from raw observations."""
        normalised = self.normaliser(observation)
        return (self.actor.network.encoder(normalised),) if self.share_encoder else normalised

    def details(self) -> dict[str, Any]:
        return {
            "critic": self.has_values,
            "relative_goals": self.normaliser.difference is not None,
            "bounded_mean": self.actor.bounded_mean,
            "share_encoder": self.share_encoder,
            "offline": self.offline,
        }

    @staticmethod
    def from_details(spec: EnvSpec, architecture: Architecture, details: Mapping[str, Any], **common: Any) -> "Model":
        flags = {name: details[name] for name in ("relative_goals", "bounded_mean", "share_encoder", "offline")}
        return Model.make(spec, architecture, critic=details["critic"], **flags, **common)

    def adopting(self, arrays: dict[str, np.ndarray], family: str) -> dict[str, np.ndarray] | None:
        return arrays if family == "meta" else None

    @property
    def takes_policy_gradients(self) -> bool:
        return not self.remembers

    def inputs(self, view: View) -> Inputs:
        """The inputs of an actor that is not recurrent."""
        return Inputs(self.normaliser(view.observation), view.mask)

    @property
    def has_values(self) -> bool:
        return self.critic is not None

    def value(self, observation: Leaves, mask: Array | None = None) -> Float[Array, "*batch"]:
        """The critic's value of raw observations. A recurrent critic starts from a zero hidden state."""
        assert self.critic is not None
        network = self.critic.network
        batch = batch_shape(self.spec.observations, observation)
        outputs, _ = network.step(self.for_critic(observation), network.blank_memory(*batch))
        return self.critic.to_values(outputs)
