"""Fitting categorical critics: the distributional Bellman target (Bellemare et al., 2017), and the atoms' range."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Scalar

from surefoot import trees
from surefoot.envs.batch import Transition
from surefoot.experience.replay import Minibatch
from surefoot.maths.bounded import Action
from surefoot.maths.descent import Optimiser, Values
from surefoot.networks.categorical_critic import CategoricalCritic
from surefoot.updates.gradient_steps import td_errors, weighted_mean
from surefoot.updates.q_learning import Learner

_ROOM = 1.5
"""The atoms reach this many times the largest discounted return that an episode suggests."""


def projected(mass: Float[Array, "row atom"], place: Float[Array, "row atom"]) -> Float[Array, "row atom"]:
    """Share each mass between the two atoms around its place. The atoms are evenly spaced from −1 to 1."""
    last = mass.shape[1] - 1
    position = (jnp.clip(place, -1, 1) + 1) * last / 2
    below = jnp.minimum(position.astype(int), last - 1)
    upper, rows = mass * (position - below), jnp.arange(len(mass))[:, None]
    return jnp.zeros_like(mass).at[rows, below].add(mass - upper).at[rows, below + 1].add(upper)


def fit_categorical(
    learner: Learner, batch: Minibatch, next_action: Action, bonus: Float[Array, " row"], optimiser: Optimiser
) -> tuple[Learner, Values]:
    """One step of every critic towards reward + discount·(Z + `bonus`), with Z from the lower of the target critics."""
    before, rows = trees.find(learner.model.critics, CategoricalCritic), len(batch.reward)
    atoms, bound = before[0].atoms, before[0].bound
    # Both halves go through every critic together, so that they are normalised alike.
    halves = (batch.observation, batch.action), (batch.successor, next_action)
    both = jax.tree.map(lambda *parts: jnp.concatenate(parts), *halves)
    targets = trees.find(learner.targets.critics, CategoricalCritic)
    later = jnp.stack([jax.nn.softmax(own.head(own.features(*both, training=True)[0][rows:])) for own in targets])
    mass = later[jnp.argmin(later @ atoms, axis=0), jnp.arange(rows)]
    moved = batch.reward[:, None] + batch.discount[:, None] * (atoms + bonus[:, None])
    target = projected(mass, moved / bound)

    def loss(critics: Any) -> tuple[Scalar, dict[str, Any]]:
        features, seen = zip(*(critic.features(*both, training=True) for critic in critics), strict=True)
        logits = jnp.stack([critic.head(own[:rows]) for critic, own in zip(critics, features, strict=True)])
        total = weighted_mean(batch, -jnp.sum(target * jax.nn.log_softmax(logits), axis=-1).T).sum()
        q = jax.nn.softmax(logits) @ atoms
        values = {"critic_loss": total, "q": learner.reward_unit * q.mean(), "seen": seen}
        return total, values | td_errors(batch, jnp.abs(q - target @ atoms).mean(axis=0))

    learner, values = learner.fit_critics_by(loss, batch, next_action, optimiser)
    after = trees.find(learner.model.critics, CategoricalCritic)
    critics = tuple(map(CategoricalCritic.after_step, after, before, values.pop("seen")))
    learner = dataclasses.replace(learner, model=dataclasses.replace(learner.model, critics=critics))
    values["clipped_share"] = jnp.sum(mass * (abs(moved) > bound)) / rows
    # Relabelled rewards and the entropy bonus are in no episode. This never passes the largest reward over 1 − γ.
    return _reaching(learner, abs(jnp.sum(mass * moved, axis=1)).max()), values


def including_returns(learner: Learner, taken: Transition, gamma: float) -> Learner:
    """Widen the atoms' range to hold the discounted return of each episode so far, had it paid evenly."""
    length = jnp.maximum(taken.episode.length, 1)
    share = (1 - gamma**length) / ((1 - gamma) * length) if gamma < 1 else 1.0
    largest = jnp.max(jnp.maximum(share * abs(taken.episode.reward), abs(taken.reward)), where=taken.valid, initial=0)
    return _reaching(learner, _ROOM * largest / learner.reward_unit)


def _reaching(learner: Learner, least: Scalar) -> Learner:
    """With the atoms of every critic and target critic reaching at least that far."""
    bound = jnp.maximum(trees.find(learner.model.critics, CategoricalCritic)[0].bound, least)
    model, targets = trees.replace(
        (learner.model, learner.targets), CategoricalCritic, lambda own: own.with_bound(bound)
    )
    return dataclasses.replace(learner, model=model, targets=targets)
