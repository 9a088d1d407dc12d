"""A small family of tasks, and tiny belief models whose weights are all random."""

import functools
import types

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import surefoot as sf
from surefoot.envs.envs import Envs
from surefoot.envs.family import FIRST_HELD_OUT
from surefoot.envs.resolve import resolve
from surefoot.experience.trials import play_trials
from surefoot.maths.moments import Moments
from surefoot.settings import applicable, settings_of

KEY = jax.random.key(0)
TASKS = np.array([[0, 1, 2], [2, 1, 0]], np.int32)
"""Of the trials that `played` gives, in two waves."""
ROOM, LENGTHS = 6, np.array([4, 6, 6, 6, 6, 4])

SETTINGS = {"inputs": ("state", "latent"), "input_embedding": 3, "normalise_inputs": True, "sample_latent": False}
SETTINGS |= {"latent_relu": False, "hidden_sizes": (4,), "activation": "tanh", "normalise_observations": True}
SETTINGS |= {"learner": "ppo", "optimiser": "adam", "gamma": 0.9, "gae_lambda": 0.8, "bootstrap_trials": False}
SETTINGS |= {"clip": 0.1, "value_loss": "clipped-huber", "value_weight": 0.5, "entropy_weight": 0.01, "joint": False}
SETTINGS |= {"latent_size": 2, "memory_size": 4, "embedding_sizes": (3, 4, 3), "truncation": None, "vae_weight": 1.0}
SETTINGS |= {"reward_decoder": "factored", "reward_inputs": "next-state", "reward_loss": "squared"}
SETTINGS |= {"state_decoder": None, "task_decoder": None, "decoder_sizes": (6,), "sample_beliefs": True}
SETTINGS |= {"kl_weight": 0.25, "reward_weight": 1.0, "state_weight": 1.0, "task_weight": 1.0, "prior": "chained"}
SETTINGS |= {"decode": "trial", "elbo_means": None, "belief_samples": None, "step_samples": None}
SETTINGS |= {"vae_trials": 2, "replay_size": 100, "pretraining_updates": 0, "tasks": 6}
RL2 = {"inputs": ("latent",), "latent_relu": True, "normalise_inputs": False, "joint": True, "reward_decoder": None}


class Track(sf.Env):
    """Two episodes from 0, towards a goal at −1, 0 or 1. The observation is the position and the clock.

    Task 0 terminates after two steps and task 1 after three; task 2 meets the time limit.
    """

    observation_space = spaces.Box(-10.0, 10.0, (2,))
    action_space = spaces.Tuple((spaces.Discrete(3), spaces.Box(-2.0, 2.0, (1,))))
    max_episode_steps, trial_episodes, num_tasks = 3, 2, 3
    eval_tasks, prior_belief = (0, 1, 2), (0.0,)

    def sample_task(self, key):
        return jax.random.randint(key, (), 0, 3)

    def set_task(self, task):
        self.task = task

    def describe_task(self, task):
        return jnp.array([task - 1.0, task**2])

    def task_index(self, task):
        return task

    def update_belief(self, belief, action, reward, observation):
        return belief + reward

    def reset(self, key):
        return jnp.zeros(2), jnp.zeros(2)

    def step(self, state, action, key):
        state = state + jnp.array([0.3 * action[0] + 0.5 * action[1][0], 1.0])
        return state, sf.Outcome(state, 1 - jnp.abs(state[0] - (self.task - 1)), state[1] >= self.task + 2)


def envs_of(env=Track):
    return _envs_of(env)


@functools.cache
def _envs_of(env):
    """`model_of` makes them, since they cannot be made while a program is traced."""
    return Envs(resolve(env, {})[1], 3)


def varibad(**settings):
    return applicable(sf.VariBAD, **SETTINGS | settings)


def part(function, **settings):
    """One of variBAD's losses. It keeps even the settings that `applicable` would drop, to suit any model."""
    assert set(settings) <= set(settings_of(sf.VariBAD))
    return functools.partial(function, types.SimpleNamespace(**SETTINGS | settings))


@functools.cache
def model_of(env=Track, **settings):
    """No head is zero and no moments are 0 and 1, as they are in a new model, where they would hide mistakes."""
    random = np.random.default_rng(0)

    def fill(like):
        if isinstance(like, Moments):
            return Moments(np.array(10, np.float32), fill(like.mean) / 2, 1 + np.abs(fill(like.variance)))
        return np.asarray(random.normal(0, 0.5, like.shape), like.dtype)

    spec = envs_of(env).spec
    like = jax.eval_shape(lambda: varibad(**settings).init_model(spec, KEY))
    return jax.tree.map(fill, like, is_leaf=lambda node: isinstance(node, Moments))


def decisive(model):
    """The model with next to no chance in its actions, so that it samples greedy ones, and within their bounds."""
    scale = np.array([1e5, 1e5, 1e5, 0.2], np.float32)
    head = jax.tree.map(lambda array: scale * array, model.actor.network.head)
    return eqx.tree_at(lambda m: (m.actor.network.head, m.actor.log_std), model, (head, np.float32([-30])))


@jax.jit
def _play(model):
    batch = envs_of().batch()
    return play_trials(batch, model, batch.reset(KEY), FIRST_HELD_OUT + TASKS, ROOM, KEY)[1]


def played(model):
    """A trial of each of `TASKS`."""
    return jax.device_get(_play(model))


@jax.jit
def beliefs_in(model, trials):
    return model.inference.beliefs(trials.trajectory(model).steps(model))


def size_of(tree):
    return np.sqrt(sum(np.sum(np.square(leaf, dtype=float)) for leaf in jax.tree.leaves(jax.device_get(tree))))


def same(one, other):
    return all(jax.tree.leaves(jax.tree.map(np.array_equal, one, other)))


def with_junk(tree, valid):
    """Steps with other numbers wherever they are not `valid`."""

    def spoil(array):
        if array.dtype.kind != "f" or array.shape[:2] != valid.shape:
            return array
        return np.where(valid.reshape(valid.shape + (1,) * (array.ndim - 2)), array, array + 3)

    return jax.tree.map(spoil, tree)
