import jax
import jax.numpy as jnp
import numpy as np
import pytest

from surefoot.maths.in_numpy import in_numpy

RANDOM = np.random.default_rng(0)
WEIGHT, X, NOISE = (RANDOM.normal(size=shape).astype(np.float32) for shape in [(6, 6), (5, 6), (2, 5, 6)])
FUNCTIONS = {
    "layers": lambda x, noise: jnp.tanh(jax.nn.relu(x @ WEIGHT + 1) @ WEIGHT.T) + jnp.exp(WEIGHT[0]) * noise,
    "weights on the left": lambda x, _: jax.nn.sigmoid(WEIGHT @ x),
    "rows": lambda x, _: x.reshape(3, 2) @ WEIGHT[:2],
    "a masked draw": lambda x, noise: jnp.argmax(jnp.where(x > -1, jax.nn.log_softmax(x), -jnp.inf) + noise),
    "rearranged": lambda x, _: jnp.concatenate([x[::-1], x.reshape(2, 3).T.ravel(), x[np.array([4, 4, 1])], x[1:3]]),
    "normalised": lambda x, _: jnp.clip((x - x.mean()) * jax.lax.rsqrt(jnp.square(x).mean()), -1, 1) ** 3,
    "broadcast": lambda x, noise: (x[:, None] * noise > x.max()).astype(jnp.int32),
    "several results": lambda x, noise: (x, noise.sum(), jnp.ones(2), *jnp.split(abs(x), 2)),
}


def translated(function, rows=slice(None)):
    """The results at time 1."""
    if (found := in_numpy(function, X[0], NOISE[:, rows])) is None:
        return None
    run = found.routine.bound(list(map(np.asarray, found.constants)), len(X[rows]))
    return run(X[rows], *(np.asarray(cue)[1] for cue in found.cues))


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_numpy_gives_what_jax_gives_and_a_row_does_not_depend_on_the_others(function):
    together, alone = translated(function), translated(function, slice(3, 4))
    for ours, one, theirs in zip(together, alone, jax.tree.leaves(jax.vmap(function)(X, NOISE[1])), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
        np.testing.assert_array_equal(one[0], ours[3])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, _: jnp.sort(x),
        lambda x, _: jax.lax.fori_loop(0, 3, lambda _, x: x * x, x),
        lambda x, _: jnp.asarray(WEIGHT)[jnp.argmax(x)],
        lambda x, _: x @ x,
        lambda x, _: x.at[np.array([1, 6])].get(mode="fill", fill_value=0),
        lambda x, _: (300 * x).astype(jnp.uint8),
        lambda x, _: jnp.dot(x.astype("float16"), WEIGHT.astype("float16"), preferred_element_type="float32"),
        lambda x, _: x @ jnp.ones((6, 50_000)),
        lambda x, _: jax.debug.print("{}", x) or x,
        lambda x, _: jax.lax.div((x > 0).astype(int), 2),
    ],
)
def test_what_numpy_cannot_do_is_declined(function):
    assert translated(function) is None
