"""Learners, and made-up rollouts to feed them."""

import dataclasses

import equinox as eqx
import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from surefoot.envs.batch import Episode, Transition, View
from surefoot.maths.moments import Moments
from surefoot.parts import Rollout, Samples
from surefoot.settings import applicable
from tests.experience.walk import COPIES, scrambled, walk

TINY = {"hidden_sizes": (3,), "memory_size": 2, "sequence_length": 4, "critic_epochs": 1, "minibatch_size": None}
TIME = 6


def tiny(cls, **settings):
    return applicable(cls, **TINY | settings)


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def learner_for(algorithm, kind="gaussian"):
    """A learner with random weights and running moments, and optimisers at rest."""

    def used(node):
        if isinstance(node, Moments):
            return jax.tree.map(lambda leaf: np.full(leaf.shape, 0.7, leaf.dtype), node)
        return node

    learner = jax.eval_shape(lambda: algorithm.init_learner(walk(kind), jax.random.key(0)))
    model = jax.tree.map(used, scrambled(learner.model), is_leaf=lambda node: isinstance(node, Moments))
    model = eqx.tree_at(lambda old: old.normaliser.least_spread, model, replace_fn=np.zeros_like)
    critic_state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), learner.critic_state)
    opt_state = jax.jit(lambda: algorithm.init_learner(walk(kind), jax.random.key(0)).opt_state)()
    return type(learner)(model, jax.device_get(opt_state), critic_state)


def rollout_for(model, seed=0, spread=1.0):
    """Random steps with both kinds of ending. Copies differ in their mean reward and in how many steps are valid."""
    rng, shape, dtype = np.random.default_rng(seed), (TIME, COPIES), model.actor.network.head.bias.dtype

    def numbers(*size):
        return rng.normal(0, spread, (*shape, *size)).astype(dtype)

    action = tuple(
        rng.integers(leaf.nvec, size=(*shape, leaf.size)) if leaf.is_discrete else numbers(leaf.size)
        for leaf in model.spec.actions.leaves
    )
    mask = (action[0] + rng.integers(1, 3, (*shape, 1))) % 3 != np.arange(3) if model.spec.masked else None
    terminated, truncated, first = rng.random((3, *shape)) < 0.25
    transition = Transition(
        successor=(numbers(2),),
        reward=numbers() + np.arange(COPIES, dtype=dtype),
        costs=numbers(1),
        extras=numbers(2),
        terminated=terminated,
        truncated=truncated,
        valid=np.arange(TIME)[:, None] < [6, 2, 5, 6],
        episode=Episode(numbers(), np.ones(shape, int), numbers(1)),
    )
    memory = numbers(model.architecture.memory_size) if model.architecture.memory_size else None
    return Rollout(View((numbers(2),), mask), first, memory, action, transition)


def changed(rollout, **fields):
    return dataclasses.replace(rollout, transition=dataclasses.replace(rollout.transition, **fields))


@eqx.filter_jit
def _update(algorithm, learner, rollout, decay, seed):
    return algorithm.update(learner, rollout, decay=decay, key=jax.random.key(seed))


def update(algorithm, learner, rollout, decay=1.0, seed=0):
    return jax.device_get(_update(algorithm, learner, rollout, np.array(decay), np.array(seed)))


@jax.jit
def values_of(model, observation):
    return model.critic.to_values(model.critic.network.step(model.normaliser(observation), None)[0])


def slow_advantages(model, rollout, gamma, gae_lambda):
    """The recursion as a plain loop, for a critic without memory, or none."""
    steps, advantage = rollout.transition, np.zeros((TIME + 1, COPIES))
    value = next_value = advantage[1:].copy()
    if model.critic is not None:
        value, next_value = (np.asarray(values_of(model, seen)) for seen in (rollout.view.observation, steps.successor))
    for t, copy in reversed(np.argwhere(steps.valid)):
        advantage[t, copy] = steps.reward[t, copy] - value[t, copy]
        if not steps.terminated[t, copy]:
            advantage[t, copy] += gamma * next_value[t, copy]
            if not steps.truncated[t, copy]:
                advantage[t, copy] += gamma * gae_lambda * advantage[t + 1, copy]
    return advantage[:-1]


def standardised(advantage, valid):
    return (advantage - advantage[valid].mean()) / advantage[valid].std()


@jax.jit
def textbook(model, rollout, advantage, entropy_weight=0.0):
    """The gradient of mean(log π·A + β·entropy), and the dense Hessian of the mean KL."""
    params, unflatten = ravel_pytree(model.actor)
    samples = Samples.of(rollout, model.normaliser, TINY["sequence_length"])
    old = model.actor(samples.inputs)

    def objective(params):
        new = unflatten(params)(samples.inputs)
        terms = new.log_prob(samples.action) * samples.arrange(advantage) + entropy_weight * new.entropy()
        return terms.mean(where=samples.valid)

    def kl(params):
        return old.kl(unflatten(params)(samples.inputs)).mean(where=samples.valid)

    return jax.grad(objective)(params), jax.hessian(kl)(params)


@jax.jit
def gain_and_kl(model, actor, rollout, advantage, entropy_weight=0.0):
    """What changing to `actor` comes to, with observations normalised as `model` saw them."""
    samples = Samples.of(rollout, model.normaliser, TINY["sequence_length"])
    old, new = model.actor(samples.inputs), actor(samples.inputs)
    ratio = jax.numpy.exp(new.log_prob(samples.action) - old.log_prob(samples.action))
    gain = (ratio - 1) * samples.arrange(advantage) + entropy_weight * (new.entropy() - old.entropy())
    return gain.mean(where=samples.valid), old.kl(new).mean(where=samples.valid)
