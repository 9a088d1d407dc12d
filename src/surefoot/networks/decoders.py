"""The networks that predict a trial from a belief about its task. Each gives its loss for every (belief, step) pair."""

import dataclasses
import math
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from surefoot.envs.batch import Leaves
from surefoot.envs.family import TaskSpec
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.spaces import Space
from surefoot.maths.distributions import Gaussian
from surefoot.networks.encoders import OwnEncoder, StandardEncoder, as_floats, batch_shape, feature_size, make_encoder
from surefoot.networks.inference import Step, action_size
from surefoot.networks.layers import MLP, Dense

Latents = Float[Array, "trial belief latent"]
Picks = Int[Array, "trial belief pick"] | None
"""The steps that each belief decodes. None is all of them."""
PairLosses = Float[Array, "trial belief pick"]

RewardDecoder = Literal["factored", "single", "per-state"]
RewardInputs = Literal["transition", "next-state"]
RewardLoss = Literal["squared", "binary", "softmax"]
StateLoss = Literal["squared", "gaussian"]
TaskTarget = Literal["description", "index"]


@dataclasses.dataclass(frozen=True)
class DecoderForm:
    """Which decoders there are. The names are VariBAD's settings."""

    decoder_sizes: tuple[int, ...]
    reward_decoder: RewardDecoder | None
    reward_inputs: RewardInputs
    reward_loss: RewardLoss
    state_decoder: StateLoss | None
    task_decoder: TaskTarget | None


class Head(eqx.Module):
    """A ReLU network with a linear output."""

    hidden: MLP
    out: Dense

    def __init__(
        self, inputs: int, sizes: tuple[int, ...], outputs: int, *, gain: float = 0.1, key: PRNGKeyArray
    ) -> None:
        hidden_key, out_key = jax.random.split(key)
        self.hidden = MLP((inputs, *sizes), "relu", key=hidden_key)
        self.out = Dense.make((inputs, *sizes)[-1], outputs, gain=gain, key=out_key)

    def __call__(self, x: Array) -> Array:
        return self.out(self.hidden(x))


class Paired(eqx.Module):
    """A network of a latent and a step together. Its first layer is a sum, so each part of that is computed once."""

    from_latent: Dense
    from_step: Dense
    rest: Head

    def __init__(self, latent: int, step: int, sizes: tuple[int, ...], outputs: int, *, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 3)
        self.from_latent = Dense.make(latent, sizes[0], key=keys[0])
        self.from_step = Dense.make(step, sizes[0], key=keys[1])
        self.rest = Head(sizes[0], sizes[1:], outputs, key=keys[2])

    def __call__(self, latents: Latents, steps: Array, picks: Picks) -> Float[Array, "trial belief pick output"]:
        return self.rest(jax.nn.relu(self.from_latent(latents)[:, :, None] + picked(self.from_step(steps), picks)))


class Rewards(eqx.Module):
    """The reward decoder. Factored, it is ψ(m)·φ(step): one matrix product for all pairs. Per state, φ = one-hot s′."""

    observations: StandardEncoder | OwnEncoder | None
    of_latent: Head | None
    of_step: Head | None
    of_both: Paired | None
    form: DecoderForm = eqx.field(static=True)
    space: Space = eqx.field(static=True)

    def __init__(self, spec: EnvSpec, form: DecoderForm, latent: int, *, encoder: Any, key: PRNGKeyArray) -> None:
        keys, sizes = jax.random.split(key, 3), form.decoder_sizes
        self.form, self.space = form, spec.observations
        self.observations = self.of_latent = self.of_step = self.of_both = None
        if form.reward_decoder == "per-state":
            self.of_latent = Head(latent, sizes, num_states(spec.observations), key=keys[0])
            return
        self.observations = make_encoder(encoder, spec.observations, key=keys[1])
        state = feature_size(self.observations)
        step = state if form.reward_inputs == "next-state" else 2 * state + action_size(spec.actions)
        if form.reward_decoder == "single":
            self.of_both = Paired(latent, step, sizes, 1, key=keys[0])
        else:
            self.of_latent = Head(latent, sizes, sizes[-1], key=keys[0])
            self.of_step = Head(step, sizes, sizes[-1], gain=1.0, key=keys[2])

    @property
    def reads_only_successors(self) -> bool:
        return self.observations is None or self.form.reward_inputs == "next-state"

    def __call__(self, latents: Latents, steps: Step, picks: Picks) -> PairLosses:
        output, reward = self._outputs(latents, steps, picks), picked(steps.reward, picks)
        if self.form.reward_loss == "squared":
            return (output - reward) ** 2
        return optax.sigmoid_binary_cross_entropy(output, reward == 1)

    def expected(self, latents: Latents, steps: Step) -> Float[Array, "trial belief step"]:
        """The reward, or with a binary loss the chance that it is 1."""
        output = self._outputs(latents, steps, None)
        return output if self.form.reward_loss == "squared" else jax.nn.sigmoid(output)

    def _outputs(self, latents: Latents, steps: Step, picks: Picks) -> Array:
        features = self._features(steps)
        if self.of_both is not None:
            return self.of_both(latents, features, picks)[..., 0]
        assert self.of_latent is not None
        weights = self.of_latent(latents)
        if self.form.reward_loss == "softmax":
            log_p = jnp.minimum(jax.nn.log_softmax(weights), -1e-7)
            weights = log_p - jnp.log(-jnp.expm1(log_p))
        every = weights @ (features if self.of_step is None else self.of_step(features)).mT
        return every if picks is None else jnp.take_along_axis(every, picks, axis=-1)

    def _features(self, steps: Step) -> Array:
        if self.observations is None:
            return jax.nn.one_hot(_state_index(self.space, steps.successor), num_states(self.space))
        parts = [self.observations(steps.successor)]
        if not self.reads_only_successors:
            parts += [self.observations(steps.observation), steps.action]
        return jnp.concatenate(parts, axis=-1)


class States(eqx.Module):
    """The state decoder, which predicts the normalised s′ from m, s and a."""

    observations: StandardEncoder | OwnEncoder
    network: Paired
    gaussian: bool = eqx.field(static=True)

    def __init__(self, spec: EnvSpec, form: DecoderForm, latent: int, *, encoder: Any, key: PRNGKeyArray) -> None:
        keys, leaves = jax.random.split(key), spec.observations.leaves
        self.observations = make_encoder(encoder, spec.observations, key=keys[0])
        self.gaussian = form.state_decoder == "gaussian"
        size = sum(leaf.size if leaf.kind in ("Box", "MultiBinary") else int(leaf.nvec.sum()) for leaf in leaves)
        step = feature_size(self.observations) + action_size(spec.actions)
        self.network = Paired(latent, step, form.decoder_sizes, size * (1 + self.gaussian), key=keys[1])

    def __call__(self, latents: Latents, steps: Step, picks: Picks) -> PairLosses:
        inputs = jnp.concatenate([self.observations(steps.observation), steps.action], axis=-1)
        pairs = zip(self.observations.space.leaves, steps.successor, strict=True)
        target = jnp.concatenate([as_floats(*pair).reshape(*steps.reward.shape, -1) for pair in pairs], axis=-1)
        output, target = self.network(latents, inputs, picks), picked(target, picks)
        if not self.gaussian:
            return jnp.mean((output - target) ** 2, axis=-1)
        mean, log_std = jnp.split(output, 2, axis=-1)
        # Without a floor on the standard deviation, the loss of an exactly predictable entry would have no minimum.
        return -Gaussian(mean, jnp.logaddexp(log_std, math.log(0.01))).log_prob(target) / target.shape[-1]


class Identity(eqx.Module):
    """The task decoder, which predicts the task's index or description. Only training knows those."""

    network: Head
    tasks: TaskSpec = eqx.field(static=True)
    by_index: bool = eqx.field(static=True)

    def __init__(self, tasks: TaskSpec, form: DecoderForm, latent: int, *, key: PRNGKeyArray) -> None:
        self.tasks, self.by_index = tasks, form.task_decoder == "index"
        self.network = Head(latent, form.decoder_sizes, tasks.num_tasks if self.by_index else tasks.task_size, key=key)

    def __call__(self, latents: Latents, hints: Float[Array, "trial hint"]) -> Float[Array, "trial belief"]:
        output, truth = self.network(latents), self.tasks.split(hints[:, None])
        if self.by_index:
            return optax.softmax_cross_entropy(output, truth["index"] == jnp.arange(self.tasks.num_tasks))
        return jnp.mean((output - truth["task"]) ** 2, axis=-1)


class Decoders(eqx.Module):
    reward: Rewards | None
    state: States | None
    task: Identity | None

    def __init__(self, spec: EnvSpec, form: DecoderForm, latent: int, *, encoder: Any, key: PRNGKeyArray) -> None:
        assert spec.tasks is not None
        keys = jax.random.split(key, 3)
        self.reward = Rewards(spec, form, latent, encoder=encoder, key=keys[0]) if form.reward_decoder else None
        self.state = States(spec, form, latent, encoder=encoder, key=keys[1]) if form.state_decoder else None
        self.task = Identity(spec.tasks, form, latent, key=keys[2]) if form.task_decoder else None


def picked(steps: Array, picks: Picks) -> Array:
    """From (trial, step, ...) to (trial, belief, pick, ...), or to something that broadcasts to that."""
    return steps[:, None] if picks is None else jax.vmap(lambda own, chosen: own[chosen])(steps, picks)


def num_states(space: Space) -> int:
    """The number of distinct observations, or 0 if any part of the space is a Box."""
    if any(leaf.kind == "Box" for leaf in space.leaves):
        return 0
    return math.prod(int(count) for leaf in space.leaves for count in leaf.nvec)


def _state_index(space: Space, observation: Leaves) -> Array:
    batch, counts = batch_shape(space, observation), np.concatenate([leaf.nvec for leaf in space.leaves])
    digits = [
        (part - leaf.low.astype(np.int32)).reshape(*batch, -1)
        for leaf, part in zip(space.leaves, observation, strict=True)
    ]
    return jnp.concatenate(digits, axis=-1) @ (num_states(space) // np.cumprod(counts)).astype(np.int32)
