"""Driving an environment without an algorithm, from the host or from compiled code."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np

import surefoot as sf
from surefoot.envs.envs import Envs
from surefoot.envs.resolve import resolve
from surefoot.envs.sources import Need


def source_of(env, log_info=(), **kwargs):
    return resolve(env, kwargs, log_info)[1]


def opened(source, size=2, workers=0, **need):
    return contextlib.closing(source.open(Need(source.fixed_size or size, workers, **need)))


def first_allowed(records):
    return [records.mask.argmax(axis=1) if records.mask.size else np.zeros(len(records.table), int)]


def step(simulator, action=None):
    records = simulator.records
    simulator.step(first_allowed(records) if action is None else action, np.ones(len(records.table), bool))


def history(simulator, calls, seeds=None, action=None):
    """The records after a reset and after each call, shaped (1 + calls, env)."""
    simulator.reset(seeds or range(len(simulator.records.table)))
    tables = [simulator.records.table.copy()]
    for _ in range(calls):
        step(simulator, action)
        tables.append(simulator.records.table.copy())
    return np.stack(tables)


def real_steps(tables, env):
    """The observations that one environment acted on in its real transitions, and the records of those."""
    valid = tables["valid"][1:, env]
    return tables["observation0"][:-1, env][valid], tables[1:, env][valid]


def pairs(tables, env):
    before, after = real_steps(tables, env)
    return list(zip(before[:, 0].tolist(), after["successor0"][:, 0].tolist(), strict=True))


def rollouts(source, calls, *, size=2, seeds=(0,), pieces=1):
    """For each seed, (views, transitions) of a `Batch` under its first allowed actions, in `pieces` programs."""
    with Envs(source, source.fixed_size or size, workers=0) as envs:
        batch, leaf = envs.batch(), source.spec.actions.leaves[0]

        def one(state, key):
            mask = state.view.mask
            action = jnp.zeros((batch.size, *leaf.shape), leaf.narrow_dtype) if mask is None else mask.argmax(axis=1)
            after, transition = batch.step(state, (action,), key)
            return after, (state.view, transition)

        reset, scan = jax.jit(batch.reset), jax.jit(lambda state, keys: jax.lax.scan(one, state, keys))

        def run(seed):
            keys, parts = jax.random.split(jax.random.key(seed), 1 + calls), []
            state = reset(keys[0])
            for piece in keys[1:].reshape(pieces, -1):
                state, part = scan(state, piece)
                parts.append(part)
            return state, parts

        results = []
        for seed in seeds:
            state, parts = envs.run(lambda seed=seed: run(seed))
            state.faults.raise_earliest(source.spec)
            results.append(jax.tree.map(lambda *column: np.concatenate(column), *parts))
            assert state.steps.tolist() == results[-1][1].valid.sum(axis=0).tolist()
        assert envs.compiled or envs.steps_served == sum(transition.valid.sum() for _, transition in results)
        return results


def train_briefly(env, **options):
    algorithm = sf.A2C(hidden_sizes=(8,), batch_steps=32)
    return sf.train(algorithm, env, **{"steps": 128, "eval_episodes": 0, "progress": False, **options})
