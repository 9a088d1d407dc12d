"""variBAD's loss for its encoder and decoders: every belief predicts the whole trial, and stays near the last."""

from typing import TYPE_CHECKING, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, Scalar

from surefoot.experience.trials import Trajectory
from surefoot.maths.descent import Values
from surefoot.maths.distributions import Gaussian
from surefoot.networks.belief_model import BeliefModel, moments_of
from surefoot.networks.decoders import Picks

if TYPE_CHECKING:
    from surefoot.algorithms.meta.varibad import VariBAD

Prior = Literal["chained", "fixed"]
Decoded = Literal["trial", "past"]
Means = Literal["beliefs", "steps", "both"]


def kl_terms(beliefs: Gaussian, prior: Prior) -> Float[Array, "trial belief"]:
    """KL(q_t ‖ q_{t−1}), with N(0, I) before q_0; or with a fixed prior, KL(q_t ‖ N(0, I))."""

    def earlier(part: Array) -> Array:
        return jnp.pad(part[:, :-1], ((0, 0), (1, 0), (0, 0))) if prior == "chained" else jnp.zeros_like(part)

    return beliefs.kl(jax.tree.map(earlier, beliefs))


def negative_elbo(
    varibad: "VariBAD", model: BeliefModel, trajectory: Trajectory, key: PRNGKeyArray
) -> tuple[Scalar, Values]:
    """The loss and its terms, summed over beliefs and steps, and averaged over trials.

    A sum that is subsampled is scaled up to estimate the whole, so that the KL keeps its weight.
    """
    assert model.inference is not None
    assert model.decoders is not None
    time_key, step_key, noise_key = jax.random.split(key, 3)
    steps, lengths = trajectory.steps(model), trajectory.valid.sum(axis=1, keepdims=True)
    beliefs = model.inference.beliefs(steps, varibad.truncation)
    kl, room = kl_terms(beliefs, varibad.prior), trajectory.valid.shape[1]
    over_beliefs, over_steps = (varibad.elbo_means in (axis, "both") for axis in ("beliefs", "steps"))
    times, weight = _terms(lengths + 1, room + 1, varibad.belief_samples, over_beliefs, time_key)
    if times is not None:
        beliefs, kl = jax.vmap(lambda own, chosen: jax.tree.map(lambda x: x[chosen], own))((beliefs, kl), times)
    latents = beliefs.shape_noise(beliefs.noise(noise_key)) if model.design.sample_beliefs else moments_of(beliefs)
    # Belief t has seen the steps before t.
    seen = jnp.broadcast_to(jnp.arange(room + 1) if times is None else times, weight.shape)
    reach = jnp.broadcast_to(lengths, weight.shape) if varibad.decode == "trial" else seen
    picks, share = _terms(reach[..., None], room, varibad.step_samples, over_steps, step_key)
    terms, decoders = {"belief_kl": kl}, model.decoders
    for name, decoder in (("reward_loss", decoders.reward), ("state_loss", decoders.state)):
        if decoder is not None:
            terms[name] = jnp.sum(share * decoder(latents, steps, picks), axis=-1)
    if decoders.task is not None:
        assert trajectory.hints is not None
        terms["task_loss"] = decoders.task(latents, trajectory.hints)
    values = {name: jnp.sum(weight * term) / len(lengths) for name, term in terms.items()}
    weights = varibad.kl_weight, varibad.reward_weight, varibad.state_weight, varibad.task_weight
    by_name = dict(zip(("belief_kl", "reward_loss", "state_loss", "task_loss"), weights, strict=True))
    return sum((by_name[name] * value for name, value in values.items()), start=jnp.zeros(())), values


def _terms(counts: Array, room: int, samples: int | None, mean: bool, key: PRNGKeyArray) -> tuple[Picks, Array]:
    """For sums over the first `counts` of `room` terms: the terms to take (None is all), and each one's weight."""
    scale = 1 / jnp.maximum(counts, 1) if mean else 1.0
    if samples is None or samples >= room:
        return None, scale * (jnp.arange(room) < counts)
    chosen = jax.random.randint(key, (*counts.shape[:-1], samples), 0, jnp.maximum(counts, 1))
    return chosen, jnp.broadcast_to(scale * counts / samples, chosen.shape)
