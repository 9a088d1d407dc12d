"""Tasks whose gradients are known, with the policies and exact critics that go with them."""

import dataclasses

import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete

import surefoot as sf
from surefoot.envs.envs import Envs
from surefoot.envs.resolve import resolve
from surefoot.networks.layers import Dense
from surefoot.parts import Architecture, Model, Stream, collect

KEY, GAMMA = jax.random.key(0), 0.9
UP = 1 / (1 + np.exp([-0.3, 0.5]))
"""The chain's policy: the chance of action 1 in each state."""
TINY = {"hidden_sizes": (), "batch_steps": 32, "critic_epochs": 1, "minibatch_size": None}


class Chain(sf.Env):
    """Two states and three steps. With chance `p` the next state is the action. It shows (time, state), one-hot."""

    observation_space, action_space, max_episode_steps = Box(0, 1, (8,)), Discrete(2), 3

    def __init__(self, p=1.0):
        self.p = p

    def reset(self, key):
        return jnp.int32(0), jax.nn.one_hot(0, 8)

    def step(self, state, action, key):
        after = state // 2 * 2 + 2 + jnp.where(jax.random.uniform(key) < self.p, action, 1 - action)
        reward = jnp.where(state % 2 == action, 1.0 + action, 0.0)
        return after, sf.Outcome(jax.nn.one_hot(after, 8), reward, after >= 6)

    def state_of(self, observation):
        return jnp.argmax(observation)


class PythonLQR(gymnasium.Env):
    """It has the spaces of surefoot/LQR, and pays `pay` at every step."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(-np.inf, np.inf, (1,))
    steps_taken = 0

    def __init__(self, pay=7.0):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.np_random.normal(size=2).astype(np.float32), {}

    def step(self, action):
        self.time += 1
        PythonLQR.steps_taken += 1
        return self.np_random.normal(size=2).astype(np.float32), self.pay, self.time == 4, False, {}


def source(env, **kwargs):
    return resolve(env, kwargs)[1]


def linear(real, actor, critic, *, encoder=None):
    """A model of one layer each, from (weight, bias)."""

    def make():
        form = Architecture((), encoder=encoder)
        model = Model.make(real.spec, form, normalise_observations=False, initial_std=0.5, key=KEY)
        heads = [Dense(*(jnp.asarray(part, "float32") for part in head)) for head in (actor, critic)]
        return eqx.tree_at(lambda own: [own.actor.network.head, own.critic.network.head], model, heads)

    return jax.jit(make)()


def chain_model(values_for=1.0):
    """Its critic is exact where p is `values_for`."""
    values = np.zeros((4, 2))
    for time in (2, 1, 0):
        ahead = GAMMA * (values_for * values[time + 1] + (1 - values_for) * values[time + 1, ::-1])
        values[time] = np.sum(np.stack([1 - UP, UP], axis=1) * (np.diag([1, 2]) + ahead), axis=1)
    logits = np.tile([[0, 0.3], [0, -0.5]], (4, 1))
    return linear(source(Chain), (logits, [0, 0]), (values.reshape(8, 1), [0]))


def episodes(real, model, count):
    """A whole one in each column."""
    batch = Envs(real, count).batch()
    steps = real.spec.max_episode_steps
    return jax.jit(lambda: collect(batch, model, Stream.start(batch, model, KEY), steps, jax.random.key(1))[1])()


def each_gradient(estimator, model, rollout, simulator, gae_lambda=1.0):
    """Each episode's estimate, in the shape of the actor."""
    estimator = dataclasses.replace(estimator, discount_steps=True)

    def one(episode, key):
        reading = estimator.read(model, jax.tree.map(lambda array: array[:, None], episode), GAMMA, gae_lambda)
        total = estimator.parts(model, reading, simulator.vectorised(1), key).total
        return jax.flatten_util.ravel_pytree(model.actor)[1](total)

    keys = jax.random.split(jax.random.key(2), rollout.first.shape[1])
    return jax.device_get(jax.jit(jax.vmap(one, (1, 0)))(rollout, keys))
