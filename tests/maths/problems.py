"""Small problems whose answers are known exactly."""

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.maths.distributions import Categorical
from surefoot.maths.trust_region import LocalProblem

H = np.array([[2.0, 0.5], [0.5, 1.0]])
G = np.ones(2)
NATURAL_STEP = np.array([0.037796, 0.113389])

CHANCES = np.array([0.2, 0.3, 0.5])
PAYOUTS = np.array([1.0, 0.0, 2.0])


def close(actual, expected, tolerance=1e-6):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=False)


def identical(first, second):
    """Whether two trees hold the same bits."""
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return all(np.asarray(a).tobytes() == np.asarray(b).tobytes() for a, b in pairs)


def quadratic(gradient=G, params=(0.0, 0.0), fisher=H, max_kl=0.01, **more):
    """A linear gain under the KL ½·Δ·HΔ. For a rule that asks, the loss has Hessian H too."""
    gradient, params, fisher = jnp.asarray(gradient), jnp.asarray(params), jnp.asarray(fisher)

    def measure(candidate):
        step = candidate - params
        return gradient @ step, step @ fisher @ step / 2

    parts = {"measure": measure, "explicit_fisher": lambda: fisher} | more
    return LocalProblem(
        params,
        gradient,
        fisher_product=lambda v: fisher @ v,
        hessian_product=lambda v: -fisher @ v,
        max_kl=max_kl,
        **parts,
    )


def bandit_return(logits):
    return jax.nn.softmax(logits) @ PAYOUTS


def bandit_kl(logits):
    return Categorical(jnp.log(CHANCES)[None]).kl(Categorical(logits[None]))
