"""A policy that acts on what it has inferred of its task, or on what an oracle tells it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Scalar

from surefoot import trees
from surefoot.envs.batch import Leaves, Transition, View
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.spaces import vector_space
from surefoot.errors import SurefootError
from surefoot.maths.average import Average
from surefoot.maths.distributions import Gaussian, Joint
from surefoot.maths.moments import Moments
from surefoot.networks.actor import Actor
from surefoot.networks.critic import Critic
from surefoot.networks.decoders import DecoderForm, Decoders
from surefoot.networks.encoders import OwnEncoder, StandardEncoder, feature_size, make_encoder
from surefoot.networks.inference import Step, TaskEncoder, action_features, action_size
from surefoot.networks.layers import Dense
from surefoot.networks.model import AbstractModel, PreviousStep, basics, drawn
from surefoot.networks.network import Architecture, Inputs
from surefoot.networks.normaliser import Normaliser

Input = Literal["state", "latent", "belief", "task"]
Context = dict[str, Array]
"""The inputs other than the state, by name, before they are standardised."""


@dataclasses.dataclass(frozen=True)
class BeliefForm:
    """What a policy file records of the model, beside its architecture. The names are VariBAD's settings."""

    inputs: tuple[Input, ...]
    input_embedding: int
    normalise_inputs: bool
    latent_size: int
    sample_latent: bool
    latent_relu: bool
    memory_size: int
    embedding_sizes: tuple[int, int, int]
    sample_beliefs: bool
    decoders: DecoderForm


class BeliefState(NamedTuple):
    """What a trial carries from step to step: the encoder's hidden state and the last action."""

    hidden: Float[Array, "env memory"]
    action: Float[Array, "env action"]


class InputEmbedding(eqx.Module):
    """Concatenates the inputs, each through an optional tanh layer. The actor and the critic both read this."""

    observations: StandardEncoder | OwnEncoder | None
    embeddings: dict[str, Dense]

    def __call__(self, observation: Leaves, boundary: Bool[Array, "*batch"], context: Context) -> Array:
        inputs = dict(context)
        if self.observations is not None:
            inputs["state"] = jnp.concatenate([self.observations(observation), boundary[..., None]], axis=-1)
        inputs |= {name: jnp.tanh(embed(inputs[name])) for name, embed in self.embeddings.items()}
        return jnp.concatenate([inputs[name] for name in sorted(inputs)], axis=-1)


@final
class BeliefModel(AbstractModel):
    """variBAD's agent and its baselines. The decoders only train the encoder, and show what it believes."""

    normaliser: Normaliser
    actor: Actor
    critic: Critic
    embedding: InputEmbedding = eqx.field(metadata=trees.stored_as("senses"))
    moments: dict[str, Moments]
    largest_reward: Scalar
    """The largest absolute reward so far, by which the VAE's rewards are divided. If negative, they are not."""
    inference: TaskEncoder | None
    decoders: Decoders | None
    design: BeliefForm = eqx.field(static=True)

    family: ClassVar[str] = "belief"
    samples_actions_only: ClassVar[bool] = False
    reads_previous_step: ClassVar[bool] = True

    @staticmethod
    def make(
        spec: EnvSpec,
        architecture: Architecture,
        design: BeliefForm,
        *,
        normalise_observations: bool = True,
        initial_std: float = 1.0,
        key: PRNGKeyArray,
    ) -> "BeliefModel":
        assert spec.tasks is not None
        keys, latent = iter(jax.random.split(key, 9)), design.latent_size
        sizes = {"latent": latent * (2 - design.sample_latent), "belief": spec.tasks.belief_size}
        sizes = {name: size for name, size in (sizes | {"task": spec.tasks.task_size}).items() if name in design.inputs}
        moments = {name: Moments.empty((size,)) for name, size in sizes.items() if design.normalise_inputs}
        observations = inference = decoders = None
        if "state" in design.inputs:
            observations = make_encoder(architecture.encoder, spec.observations, key=next(keys))
            sizes["state"] = feature_size(observations) + 1
        width = design.input_embedding
        embeddings = {name: Dense.make(size, width, key=next(keys)) for name, size in sizes.items() if width}
        embedded = vector_space(sum(width or size for size in sizes.values()))
        if "latent" in design.inputs:
            shape = (spec.observations, spec.actions), design.embedding_sizes, design.memory_size, latent
            inference = TaskEncoder(*shape, encoder=architecture.encoder, key=next(keys))
            decoded = latent * (2 - design.sample_beliefs)
            decoders = Decoders(spec, design.decoders, decoded, encoder=architecture.encoder, key=next(keys))
        after_embedding = dataclasses.replace(architecture, encoder=None)
        fields = basics(spec, architecture, normalise_observations=normalise_observations, critic=True)
        return BeliefModel(
            **fields | {"spec": dataclasses.replace(fields["spec"], tasks=spec.tasks)},
            actor=Actor(EnvSpec(embedded, spec.actions), after_embedding, initial_std=initial_std, key=next(keys)),
            critic=Critic.make(embedded, after_embedding, key=next(keys)),
            embedding=InputEmbedding(observations, embeddings),
            moments=moments,
            largest_reward=jnp.zeros(()),
            inference=inference,
            decoders=decoders if jax.tree.leaves(decoders) else None,
            design=design,
        )

    def details(self) -> dict[str, Any]:
        return {"design": dataclasses.asdict(self.design)}

    @staticmethod
    def from_details(
        spec: EnvSpec, architecture: Architecture, details: Mapping[str, Any], **common: Any
    ) -> "BeliefModel":
        def frozen(fields: Mapping[str, Any]) -> dict[str, Any]:
            return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}

        design = frozen(details["design"])
        design["decoders"] = DecoderForm(**frozen(design["decoders"]))
        return BeliefModel.make(spec, architecture, BeliefForm(**design), **common)

    @property
    def remembers(self) -> bool:
        return True

    @property
    def hints_read(self) -> tuple[str, ...]:
        return tuple(name for name in ("task", "belief") if name in self.design.inputs)

    def act(
        self, view: View, memory: Any, previous: PreviousStep | None, keys: PRNGKeyArray | None
    ) -> tuple[Leaves, BeliefState]:
        num_envs = view.observation[0].shape[0]
        belief_state = self.initial_belief_state(num_envs) if previous is None else self.informed(memory, previous)
        noise = jnp.zeros((num_envs, self.design.latent_size))
        if keys is not None:
            keys, latent_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
            noise = jax.vmap(lambda key: jax.random.normal(key, noise.shape[1:]))(latent_keys)
        boundary = jnp.zeros(num_envs, bool) if previous is None else previous.ended
        action = drawn(self.distribution(view, belief_state, boundary, noise), keys)
        return self.actor.to_env(action), self.having_taken(belief_state, action)

    @property
    def flat_memory_size(self) -> int:
        return 1 + sum(part.shape[1] for part in self.initial_belief_state(1))

    def act_with_flat_memory(self, view: View, memory: Any, previous: Any, keys: Any) -> tuple[Leaves, Any]:
        """The memory is a flag that the trial has begun, the encoder's state, and the last action."""

        def flat(action: Leaves, state: BeliefState) -> tuple[Leaves, Array]:
            parts = (part for part in state if part.shape[1])
            return action, jnp.concatenate([jnp.ones_like(memory[:, :1]), *parts], axis=1)

        size = self.initial_belief_state(1).hidden.shape[1]
        later = self.act(view, BeliefState(memory[:, 1 : 1 + size], memory[:, 1 + size :]), previous, None)
        return trees.select(memory[:, 0] > 0, flat(*later), flat(*self.act(view, None, None, None)))

    def belief(self, memory: Any) -> Gaussian:
        if self.inference is None:
            return super().belief(memory)
        return self.inference.belief((memory or self.initial_belief_state(1)).hidden)

    def expected_reward(self, belief: Gaussian, successor: Sequence[Any]) -> Array:
        decoder = self.decoders.reward if self.decoders else None
        if decoder is None or not decoder.reads_only_successors:
            raise SurefootError(
                "This needs a reward decoder that reads only the next observation. Train with "
                "reward_inputs='next-state' or reward_decoder='per-state'."
            )
        latents = belief.mean if self.design.sample_beliefs else moments_of(belief)
        seen = self.normaliser(tuple(jnp.asarray(part)[None] for part in successor))
        return self.reward_unit * decoder.expected(latents[None], Step(None, None, None, seen, None))  # type: ignore[arg-type]

    @property
    def reads_rewards(self) -> bool:
        return self.inference is not None and "reward" in self.inference.embeddings

    def initial_belief_state(self, num_envs: int) -> BeliefState:
        size = 0 if self.inference is None else self.design.memory_size
        return BeliefState(jnp.zeros((num_envs, size)), jnp.zeros((num_envs, action_size(self.spec.actions))))

    @property
    def reward_unit(self) -> Scalar:
        """The divisor of the VAE's rewards. It is 1 for a binary loss, which asks whether the raw reward is 1."""
        is_scaled = (self.largest_reward > 0) & (self.design.decoders.reward_loss == "squared")
        return jnp.where(is_scaled, self.largest_reward, 1.0)

    def having_taken(self, belief_state: BeliefState, action: Leaves) -> BeliefState:
        return belief_state._replace(action=action_features(self.spec.actions, action))

    def informed(self, belief_state: BeliefState, previous: PreviousStep) -> BeliefState:
        """The belief state, updated with the reward and observation that followed the last action."""
        if self.inference is None:
            return belief_state
        reward, successor = previous.reward / self.reward_unit, self.normaliser(previous.successor)
        step = Step((), belief_state.action, reward, successor, previous.ended)
        return belief_state._replace(hidden=self.inference.after(belief_state.hidden, step))

    def distribution(self, view: View, belief_state: BeliefState, boundary: Bool[Array, " env"], noise: Array) -> Joint:
        """`boundary` marks the first step of each episode but a trial's first. `noise` is for a sampled latent."""
        belief = self.inference.belief(belief_state.hidden) if self.inference else None
        context = self.context(belief, noise, view.hints)
        return self.actor(self.embedded(self.normaliser(view.observation), view.mask, boundary, context))

    def context(self, belief: Gaussian | None, noise: Array, hints: Array | None) -> Context:
        assert self.spec.tasks is not None
        context = {name: self.spec.tasks.split(hints)[name] for name in self.hints_read}
        if belief is not None:
            latent = belief.shape_noise(noise) if self.design.sample_latent else moments_of(belief)
            context["latent"] = jax.nn.relu(latent) if self.design.latent_relu else latent
        return context

    def embedded(self, observation: Leaves, mask: Array | None, boundary: Array, context: Context) -> Inputs:
        """The actor's and the critic's inputs, from a normalised observation."""
        standard = {
            name: jnp.clip((context[name] - seen.mean) * jax.lax.rsqrt(seen.variance + 1e-8), -10, 10)
            for name, seen in self.moments.items()
        }
        return Inputs((self.embedding(observation, boundary, context | standard),), mask)

    def including(self, observation: Leaves, context: Context, taken: Transition) -> "BeliefModel":
        """The model, with its running statistics updated from raw inputs."""
        moments = {name: seen.including(context[name], Average(taken.valid)) for name, seen in self.moments.items()}
        return dataclasses.replace(self, normaliser=self._normaliser_with(observation, taken), moments=moments)

    def primed(self, observation: Leaves, taken: Transition) -> "BeliefModel":
        """The model with its reward scale updated, and its normaliser initialised if this is the first batch."""
        normaliser = self.normaliser.primed(self._normaliser_with(observation, taken))
        so_far = self.largest_reward
        largest = jnp.where(so_far < 0, so_far, jnp.abs(taken.reward).max(initial=so_far))
        return dataclasses.replace(self, normaliser=normaliser, largest_reward=largest)

    def _normaliser_with(self, observation: Leaves, taken: Transition) -> Normaliser:
        # The encoder also reads the observations that end episodes, and an entry may vary nowhere else.
        seen = self.normaliser.including(observation, Average(taken.valid))
        return seen.including(taken.successor, Average(taken.finished))


def moments_of(belief: Gaussian) -> Float[Array, "*batch 2*latent"]:
    """The mean, and then the log of the variance."""
    return jnp.concatenate([belief.mean, 2 * belief.log_std], axis=-1)
