"""Tiny learners with random weights, one minibatch for them, and their networks written out in NumPy."""

import dataclasses

import jax
import numpy as np
from gymnasium import spaces

from surefoot.envs.simulator import EnvSpec
from surefoot.envs.spaces import Space
from surefoot.experience.replay import Minibatch
from tests.experience.walk import scrambled

ROWS = 6
TINY = {"hidden_sizes": (4,), "activation": "tanh", "tau": 0.25, "learning_rate": 0.02, "critic_learning_rate": 0.05}


def spec_of(actions=2, costs=0):
    observations, actions = spaces.Box(-9, 9, (2,)), spaces.Box(-1, 1, (actions,))
    return EnvSpec(Space.of(observations, "observation"), Space.of(actions, "action"), num_costs=costs)


def _normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


BATCH = Minibatch(
    observation=(_normal(1, ROWS, 2),),
    action=np.tanh(_normal(2, ROWS, 2)),
    reward=_normal(3, ROWS),
    costs=_normal(4, ROWS, 2) ** 2,
    successor=(_normal(5, ROWS, 2),),
    discount=np.float32([0.9, 0, 0.81, 0.9, 0.9, 0]),
    episode_return=_normal(6, ROWS),
    finished=np.array([True, True, False, True, False, True]),
)
NOISE = 2 * _normal(7, 2, ROWS, 2)
PRICES = np.float32([0.5, 2])


def made(algorithm, actions=2):
    return algorithm.init_learner(spec_of(actions, len(algorithm.limits.costs)), jax.random.key(0))


def learner_of(algorithm):
    """Every network has other weights than its target, so that using one for the other shows."""
    learner = made(algorithm)
    model, cost_critic, targets = scrambled((learner.model, learner.cost_critic, learner.targets), seed=3)
    budget = learner.budget and dataclasses.replace(
        learner.budget, lagrange=dataclasses.replace(learner.budget.lagrange, multipliers=PRICES)
    )
    return dataclasses.replace(learner, model=model, cost_critic=cost_critic, targets=targets, budget=budget)


def updated(algorithm, learner, batch=BATCH, noise=NOISE, decay=1.0):
    """One update, an operation at a time: every test then shares what little is compiled."""
    with jax.disable_jit():
        counted = dataclasses.replace(learner, updates=np.int32(learner.updates) + 1)
        return jax.device_get(algorithm.update(counted, batch, noise, decay))


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)]).astype(float)


def same(first, second):
    return np.array_equal(flat(first), flat(second))


def run(network, *inputs):
    network, x = getattr(network, "network", network), np.concatenate(inputs, axis=-1, dtype=float)
    for layer in network.hidden.layers:
        x = x @ np.asarray(layer.weight) + np.asarray(layer.bias)
        x = np.tanh(x) if network.hidden.activation == "tanh" else np.where(x > 0, x, np.expm1(np.minimum(x, 0)))
    return x @ np.asarray(network.head.weight) + np.asarray(network.head.bias)


def slope(loss, tree):
    """The gradient by central differences, flat."""
    tree = jax.tree.map(lambda leaf: np.array(leaf, float), tree)
    found = []
    for leaf in jax.tree.leaves(tree):
        for i in np.ndindex(leaf.shape):
            leaf[i] += 1e-6
            above = loss(tree)
            leaf[i] -= 2e-6
            found.append((above - loss(tree)) / 2e-6)
            leaf[i] += 1e-6
    return np.array(found)


def assert_descends(loss, before, after, moments, rate):
    """After Adam's first step its first moment is a tenth of the gradient, and each weight has moved by the rate."""
    gradient = slope(loss, before)
    np.testing.assert_allclose(10 * flat(moments), gradient, rtol=2e-3, atol=2e-5)
    clear = np.abs(gradient) > 1e-3
    np.testing.assert_allclose((flat(before) - flat(after))[clear], rate * np.sign(gradient[clear]), rtol=1e-3)
