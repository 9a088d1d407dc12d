from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from surefoot.maths.descent import Optimiser, adam_init, descend, shuffle
from tests.maths.problems import close, identical

ROWS = 11


def visits(params, rows, average):
    """A loss that falls as the parameter rises, and reports which rows counted."""
    counted = (average.weight > 0).reshape(len(rows), -1).any(axis=1)
    values = {"visits": counted @ jax.nn.one_hot(rows, ROWS), "size": average.count, "params": params}
    return -params * average.weight.sum(), values


@partial(jax.jit, static_argnames=["minibatch_size", "limit"])
def run(valid, minibatch_size, opt_state=None, limit=None):
    params = jnp.zeros(())
    stop = limit and (lambda values: values["params"] > limit)
    options = {
        "optimiser": Optimiser(1.0),
        "epochs": 3,
        "minibatch_size": minibatch_size,
        "stop": stop,
        "key": jax.random.key(0),
    }
    return descend(visits, params, opt_state or adam_init(params), jnp.arange(ROWS), valid, **options)


@pytest.mark.parametrize(
    ("valid", "minibatch_size", "per_epoch"),
    [
        (np.ones(ROWS, bool), 5, 3),
        (np.arange(ROWS) % 2 == 0, 5, 2),
        (np.arange(ROWS) == 7, 5, 1),
        (np.arange(ROWS) > 2, None, 1),
        (np.arange(4) < np.arange(ROWS)[:, None], 13, 4),
    ],
    ids=["ragged", "half valid", "one valid", "whole batch", "sequences"],
)
def test_each_valid_row_is_seen_once_an_epoch(valid, minibatch_size, per_epoch):
    end = run(valid, minibatch_size)
    assert end.steps == 3 * per_epoch
    close(end.values["visits"] * per_epoch, valid.reshape(ROWS, -1).any(axis=1))
    close(end.values["size"] * per_epoch, valid.sum())


@pytest.mark.parametrize("minibatch_size", [5, None])
def test_an_empty_batch_takes_no_step_even_with_momentum(minibatch_size):
    moving = run(np.ones(ROWS, bool), minibatch_size).opt_state
    end = run(np.zeros(ROWS, bool), minibatch_size, moving)
    assert identical((end.params, end.opt_state), (0.0, moving))


def test_a_stop_freezes_the_parameters_and_the_moments():
    end = run(np.ones(ROWS, bool), 5, limit=1.5)
    assert end.steps == end.opt_state.count == 2
    close([end.params, end.opt_state.mu], [2, -0.19])


def test_shuffles_differ_by_epoch_are_even_and_put_valid_rows_first():
    order = np.asarray(jax.jit(shuffle, static_argnums=1)(np.arange(8) % 2 == 1, 4000, jax.random.key(0)))
    assert (np.sort(order[:, :4]) == [1, 3, 5, 7]).all()
    assert (np.sort(order[:, 4:]) == [0, 2, 4, 6]).all()
    _, counts = np.unique(order[:, :4], axis=0, return_counts=True)
    close(counts / 4000, np.full(24, 1 / 24), 0.015)


def test_long_gradients_are_shortened_as_a_whole_before_adam():
    reference = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam())
    gradients = [(np.array(3.0), np.array(-4.0)), (np.array(0.1), np.array(0.2))]
    ours, theirs = adam_init(gradients[0]), reference.init(gradients[0])
    for gradient in gradients:
        direction, ours = jax.jit(Optimiser(-1.0, max_norm=1.0).apply)(gradient, (0.0, 0.0), ours)
        expected, theirs = jax.jit(reference.update)(gradient, theirs)
        close(direction, expected, 1e-12)


FALLING = optax.linear_schedule(0.4, 0.0, 4)


@pytest.mark.parametrize(
    ("optimiser", "reference"),
    [
        (Optimiser(0.2, "sgd"), optax.sgd(0.1)),
        (Optimiser(0.2, optax.adamw), optax.adamw(0.1)),
        (Optimiser(FALLING), optax.adam(FALLING)),
        (Optimiser(FALLING, optax.lion), optax.lion(FALLING)),
        (Optimiser(0.2, optax.sgd(0.3, momentum=0.5)), optax.sgd(0.3, momentum=0.5)),
    ],
    ids=["name", "function", "schedule", "function and schedule", "finished"],
)
def test_an_optimiser_steps_as_optax_does_and_a_decay_scales_only_a_rate_that_is_a_number(optimiser, reference):
    ours = theirs = jnp.array([1.0, -2.0])
    state, their_state = optimiser.init(ours), reference.init(theirs)
    for _ in range(3):
        ours, state = optimiser.decayed(0.5).apply(ours**3, ours, state)
        change, their_state = reference.update(theirs**3, their_state, theirs)
        theirs += change
    close(ours, theirs, 1e-9)
