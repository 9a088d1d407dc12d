"""The model of off-policy actor-critics, and its networks for bounded continuous actions."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from surefoot import trees
from surefoot.envs.batch import Leaves
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.spaces import Leaf, Space
from surefoot.maths.bounded import AbstractBounded, Action, Jittered, Squashed
from surefoot.maths.gumbel import Mixed
from surefoot.maths.moments import Moments
from surefoot.networks.actor import as_sample, in_env_units, output_size
from surefoot.networks.categorical_critic import CategoricalCritic, ResidualSize
from surefoot.networks.discrete import DiscreteCritic, SoftmaxActor, value_of
from surefoot.networks.model import AbstractModel, basics
from surefoot.networks.network import Architecture, Network
from surefoot.networks.normaliser import RANGE_SHARE, Normaliser


@dataclasses.dataclass(frozen=True)
class ActionStd:
    """An actor's standard deviation: learned, with its log clipped to a range; or else fixed exploration noise."""

    log_std_range: tuple[float, float] | None = None
    std: float = 0.0

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "ActionStd":
        return ActionStd(data["log_std_range"] and tuple(data["log_std_range"]), data["std"])


class BoundedActor(eqx.Module):
    """An actor whose actions are one flat vector, on a scale where the bounds are ±1.

    In a team it may have discrete actions too. They are one-hot, and its observation's last leaf is their action mask.
    """

    network: Network = eqx.field(metadata=trees.stored_as(""))
    actions: Space = eqx.field(static=True)
    action_std: ActionStd = eqx.field(static=True)

    def __init__(
        self,
        spec: EnvSpec,
        architecture: Architecture,
        action_std: ActionStd,
        *,
        head_gain: float = 0.01,
        key: PRNGKeyArray,
    ) -> None:
        outputs = output_size(spec.actions) * (2 if action_std.log_std_range else 1)
        self.network = Network(spec.observations, architecture, outputs, head_gain=head_gain, key=key)
        self.actions, self.action_std = spec.actions, action_std

    def __call__(self, observation: Leaves, mask: Array | None = None) -> AbstractBounded:
        outputs, _ = self.network.step(observation, None)
        if choices := tuple(span for leaf, spans in self._entries() if leaf.is_discrete for span in spans):
            places = np.concatenate([np.arange(*span) for span in choices])
            allowed = jnp.ones(outputs.shape, bool).at[..., places].set(observation[-1] != 0)
            return Mixed(outputs, allowed, choices, self.action_std.std)
        if self.action_std.log_std_range is None:
            return Jittered(outputs, self.action_std.std)
        centre, log_std = jnp.split(outputs, 2, axis=-1)
        return Squashed(centre, jnp.clip(log_std, *self.action_std.log_std_range))

    def step(self, observation: Leaves, *_: Any) -> tuple[AbstractBounded, None]:
        """Like `Actor.step`, with no action mask and no hidden state."""
        return self(observation), None

    def blank_memory(self, *batch: int) -> None:
        return None

    def to_env(self, action: Action) -> Leaves:
        return tuple(map(in_env_units, self.actions.leaves, as_sample(self.actions, action)))

    def _entries(self) -> Iterator[tuple[Leaf, list[tuple[int, int]]]]:
        """Each leaf, with the span in the vector of its continuous values, or of each of its discrete entries."""
        start = 0
        for leaf in self.actions.leaves:
            edges = list(itertools.accumulate(leaf.nvec.tolist() if leaf.is_discrete else [leaf.size], initial=start))
            yield leaf, list(itertools.pairwise(edges))
            start = edges[-1]


class ActionCritic(eqx.Module):
    """Q(observation, action), with a column for each of its outputs. The action joins the encoder's features."""

    network: Network = eqx.field(metadata=trees.stored_as(""))

    def __init__(self, spec: EnvSpec, architecture: Architecture, outputs: int = 1, *, key: PRNGKeyArray) -> None:
        self.network = Network(
            spec.observations,
            architecture,
            outputs,
            is_critic=True,
            head_gain=0.1,
            extra_inputs=output_size(spec.actions),
            key=key,
        )

    def __call__(self, observation: Leaves, action: Action) -> Float[Array, "*batch output"]:
        return self.network.step(observation, None, extra=action)[0]

    def times(self, factor: Array) -> "ActionCritic":
        """The critic whose values are `factor` times these."""
        return eqx.tree_at(lambda critic: critic.network, self, self.network.times(factor))


Critics = tuple[ActionCritic | CategoricalCritic | DiscreteCritic, ...]


def each_value(critics: Critics, observation: Leaves, action: Any) -> Float[Array, "*batch critic"]:
    return jnp.concatenate([critic(observation, action) for critic in critics], axis=-1)


def least_value(critics: Critics, observation: Leaves, action: Any) -> Float[Array, "*batch"]:
    """The minimum over the critics. For a distribution over discrete actions, it is the mean of each one's minimum."""
    if tables := [critic.table(observation) for critic in trees.find(critics, DiscreteCritic)]:
        return value_of(jnp.stack(tables).min(axis=0), action)[..., 0]
    return each_value(critics, observation, action).min(axis=-1)


def input_scaling(
    *, normalise_observations: bool = True, least_spread: float | None = None, relative_goals: bool = False
) -> dict[str, Any]:
    """The arguments of `basics` that an off-policy method's settings of these names come to."""
    floor = {"range_share": RANGE_SHARE} if least_spread is None else {"least_spread": least_spread}
    return {"normalise_observations": normalise_observations, "relative_goals": relative_goals, **floor}


@final
class QModel(AbstractModel):
    """A normaliser, an actor, one or two action critics, and perhaps a state critic.

    The critics predict in units of the rewards' root mean square, so no rate or temperature depends on their scale.
    """

    normaliser: Normaliser
    actor: BoundedActor | SoftmaxActor
    critics: Critics
    state_critic: Network | None
    rewards: Moments

    family: ClassVar[str] = "off-policy"
    values_need_masks: ClassVar[bool] = True

    @staticmethod
    def make(
        spec: EnvSpec,
        architecture: Architecture,
        action_std: ActionStd | None,
        *,
        critics: int,
        state_critic: bool = False,
        categorical: ResidualSize | None = None,
        key: PRNGKeyArray,
        **scaling: Any,
    ) -> "QModel":
        """Without an `action_std`, the actions are discrete. `scaling` are the arguments of `input_scaling`."""
        actor_key, state_key, *critic_keys = jax.random.split(key, 2 + critics)
        actor: Any = partial(BoundedActor, action_std=action_std) if action_std else SoftmaxActor
        critic: Any = partial(CategoricalCritic, size=categorical) if categorical else ActionCritic
        critic = critic if action_std else DiscreteCritic
        return QModel(
            **basics(spec, architecture, critic=True, **input_scaling(**scaling)),
            actor=actor(spec, architecture, key=actor_key),
            critics=tuple(critic(spec, architecture, key=own_key) for own_key in critic_keys),
            state_critic=(
                Network(spec.observations, architecture, 1, is_critic=True, head_gain=0.1, key=state_key)
                if state_critic
                else None
            ),
            rewards=Moments.empty(),
        )

    @property
    def is_discrete(self) -> bool:
        return isinstance(self.actor, SoftmaxActor)

    def with_critics(self, critics: Critics, state_critic: Network | None = None) -> "QModel":
        return dataclasses.replace(self, critics=critics, state_critic=state_critic or self.state_critic)

    def details(self) -> dict[str, Any]:
        return {
            "spread": dataclasses.asdict(self.actor.action_std) if isinstance(self.actor, BoundedActor) else None,
            "critics": len(self.critics),
            "state_critic": self.state_critic is not None,
            "categorical": next((list(own.size) for own in trees.find(self.critics, CategoricalCritic)), None),
            "relative_goals": self.normaliser.difference is not None,
        }

    @staticmethod
    def from_details(spec: EnvSpec, architecture: Architecture, details: Mapping[str, Any], **common: Any) -> "QModel":
        own = {name: details[name] for name in ("critics", "state_critic", "relative_goals")}
        own["categorical"] = details["categorical"] and ResidualSize(*details["categorical"])
        return QModel.make(
            spec, architecture, details["spread"] and ActionStd.from_json(details["spread"]), **own, **common
        )

    @property
    def has_values(self) -> bool:
        return True

    def value(self, observation: Leaves, mask: Any = None) -> Float[Array, "*batch"]:
        """The state critic's estimate, or else the action critics' mean for the greedy action."""
        seen = self.normaliser(observation)
        if self.state_critic is not None:
            return self.rewards.magnitude * self.state_critic.step(seen, None)[0][..., 0]
        return self.rewards.magnitude * each_value(self.critics, seen, self.actor(seen, mask).mode()).mean(axis=-1)
