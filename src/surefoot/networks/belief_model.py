"""A policy that acts on what it has inferred of its task, or on what an oracle tells it."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Scalar

from surefoot.envs.batch import Leaves, Transition, View
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.spaces import Leaf, Space
from surefoot.maths.average import Average
from surefoot.maths.distributions import Gaussian, Joint
from surefoot.maths.moments import Moments
from surefoot.networks.actor import Actor
from surefoot.networks.critic import Critic
from surefoot.networks.decoders import DecoderForm, Decoders
from surefoot.networks.encoders import OwnEncoder, StandardEncoder, feature_size, make_encoder
from surefoot.networks.inference import Step, TaskEncoder, action_features, action_size
from surefoot.networks.layers import Dense
from surefoot.networks.model import AbstractModel, News, basics, drawn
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


class Mind(NamedTuple):
    """What a trial carries from step to step."""

    hidden: Float[Array, "copy memory"]
    action: Float[Array, "copy action"]


class Senses(eqx.Module):
    """Each input, perhaps through a tanh layer of its own, side by side. The actor and the critic both read this."""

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
    senses: Senses
    moments: dict[str, Moments]
    largest_reward: Scalar
    """In size, so far. The encoder and the decoders read rewards as shares of it; or if it is negative, as they are."""
    inference: TaskEncoder | None
    decoders: Decoders | None
    design: BeliefForm = eqx.field(static=True)

    @staticmethod
    def make(
        spec: EnvSpec,
        form: Architecture,
        design: BeliefForm,
        *,
        encoder: Any = None,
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
            observations = make_encoder(encoder, spec.observations, key=next(keys))
            sizes["state"] = feature_size(observations) + 1
        width = design.input_embedding
        embeddings = {name: Dense.make(size, width, key=next(keys)) for name, size in sizes.items() if width}
        sensed = _numbers(sum(width or size for size in sizes.values()))
        if "latent" in design.inputs:
            shape = (spec.observations, spec.actions), design.embedding_sizes, design.memory_size, latent
            inference = TaskEncoder(*shape, encoder=encoder, key=next(keys))
            decoded = latent * (2 - design.sample_beliefs)
            decoders = Decoders(spec, design.decoders, decoded, encoder=encoder, key=next(keys))
        fields = basics(spec, form, encoder, normalise_observations=normalise_observations)
        return BeliefModel(
            **fields | {"spec": dataclasses.replace(fields["spec"], tasks=spec.tasks)},
            actor=Actor(EnvSpec(sensed, spec.actions), form, initial_std=initial_std, key=next(keys)),
            critic=Critic.make(sensed, form, key=next(keys)),
            senses=Senses(observations, embeddings),
            moments=moments,
            largest_reward=jnp.zeros(()),
            inference=inference,
            decoders=decoders if jax.tree.leaves(decoders) else None,
            design=design,
        )

    def details(self) -> dict[str, Any]:
        return {"design": dataclasses.asdict(self.design)}

    @staticmethod
    def from_details(spec: EnvSpec, form: Architecture, details: Mapping[str, Any], **common: Any) -> "BeliefModel":
        def frozen(fields: Mapping[str, Any]) -> dict[str, Any]:
            return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}

        design = frozen(details["design"])
        design["decoders"] = DecoderForm(**frozen(design["decoders"]))
        return BeliefModel.make(spec, form, BeliefForm(**design), **common)

    @property
    def remembers(self) -> bool:
        return True

    @property
    def hints_read(self) -> tuple[str, ...]:
        return tuple(name for name in ("task", "belief") if name in self.design.inputs)

    def act(self, view: View, memory: Any, news: News | None, keys: PRNGKeyArray | None) -> tuple[Leaves, Mind]:
        copies = view.observation[0].shape[0]
        mind = self.blank_mind(copies) if news is None else self.informed(memory, news)
        noise = jnp.zeros((copies, self.design.latent_size))
        if keys is not None:
            keys, latent_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
            noise = jax.vmap(lambda key: jax.random.normal(key, noise.shape[1:]))(latent_keys)
        action = drawn(
            self.distribution(view, mind, jnp.zeros(copies, bool) if news is None else news.ended, noise), keys
        )
        return self.actor.to_env(action), self.having_taken(mind, action)

    def blank_mind(self, copies: int) -> Mind:
        size = 0 if self.inference is None else self.design.memory_size
        return Mind(jnp.zeros((copies, size)), jnp.zeros((copies, action_size(self.spec.actions))))

    @property
    def reward_unit(self) -> Scalar:
        """A binary loss asks whether a reward is 1, which takes it as it is."""
        is_scaled = (self.largest_reward > 0) & (self.design.decoders.reward_loss == "squared")
        return jnp.where(is_scaled, self.largest_reward, 1.0)

    def having_taken(self, mind: Mind, action: Leaves) -> Mind:
        return mind._replace(action=action_features(self.spec.actions, action))

    def informed(self, mind: Mind, news: News) -> Mind:
        """Once it has heard what its last action came to."""
        if self.inference is None:
            return mind
        step = Step(
            (),
            mind.action,
            news.reward / self.reward_unit,
            self.normaliser(news.successor),
            news.ended,
        )
        return mind._replace(hidden=self.inference.after(mind.hidden, step))

    def distribution(self, view: View, mind: Mind, boundary: Bool[Array, " copy"], noise: Array) -> Joint:
        """`boundary` marks the first step of each episode but a trial's first. `noise` is for a sampled latent."""
        context = self.context(self.inference.belief(mind.hidden) if self.inference else None, noise, view.hints)
        return self.actor(self.sensed(self.normaliser(view.observation), view.mask, boundary, context))

    def context(self, belief: Gaussian | None, noise: Array, hints: Array | None) -> Context:
        assert self.spec.tasks is not None
        context = {name: self.spec.tasks.split(hints)[name] for name in self.hints_read}
        if belief is not None:
            latent = belief.shape_noise(noise) if self.design.sample_latent else moments_of(belief)
            context["latent"] = jax.nn.relu(latent) if self.design.latent_relu else latent
        return context

    def sensed(self, observation: Leaves, mask: Array | None, boundary: Array, context: Context) -> Inputs:
        """What the actor and the critic take, from a normalised observation."""
        standard = {
            name: jnp.clip((context[name] - seen.mean) * jax.lax.rsqrt(seen.variance + 1e-8), -10, 10)
            for name, seen in self.moments.items()
        }
        return Inputs((self.senses(observation, boundary, context | standard),), mask)

    def including(self, observation: Leaves, context: Context, taken: Transition) -> "BeliefModel":
        """The model once its running moments have seen raw inputs."""
        moments = {name: seen.including(context[name], Average(taken.valid)) for name, seen in self.moments.items()}
        return dataclasses.replace(self, normaliser=self._normaliser_with(observation, taken), moments=moments)

    def primed(self, observation: Leaves, taken: Transition) -> "BeliefModel":
        """Ready to learn from these steps: no reward is beyond its unit, and a first batch has set the scales."""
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


def _numbers(size: int) -> Space:
    return Space((Leaf((), "Box", (size,), "float32", (-np.inf,), (np.inf,)),))
