"""CartPoleBalance, LQR, and perturbed environments."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import surefoot as sf
from surefoot.envs.resolve import resolve
from surefoot.envs.tasks.cartpole_balance import CartPoleBalance
from surefoot.envs.tasks.lqr import LQR

KEY = jax.random.key(0)


@jax.jit
def after(state, action):
    return CartPoleBalance().step(state, action[None], KEY)[0]


@jax.jit
def lifetimes(starts, gains):
    def step(state, _):
        state, outcome = CartPoleBalance().step(state, (gains @ state)[None], KEY)
        return state, (outcome.reward, outcome.terminated)

    reward, ended = jax.vmap(lambda start: jax.lax.scan(step, start, length=1000)[1])(starts)
    return jnp.sum(reward * (jnp.cumsum(ended, axis=1) - ended == 0), axis=1)


@pytest.mark.parametrize(
    ("state", "action", "expected"),
    [
        ((0, 0, 0, 0), 1.0, (0.011230, -0.027848, 0.373702, -0.922854)),
        ((0, 0, 0, 0), 5.0, (0.011230, -0.027848, 0.373702, -0.922854)),
        ((0, 0.1, 0, 0), 0.0, (-0.000397, 0.103894, -0.013160, 0.129077)),
    ],
)
def test_one_step_of_the_cart(state, action, expected):
    assert_allclose(after(np.float32(state), action), expected, atol=2e-6)


def test_the_pole_is_unstable():
    moduli = np.abs(np.linalg.eigvals(jax.jit(jax.jacfwd(after))(np.zeros(4, np.float32), 0.0)))
    assert_allclose(np.sort(moduli), (0.752414, 0.997209, 1, 1.208919), atol=1e-4)


def test_it_falls_alone_to_either_side_and_a_controller_holds_it():
    corners = np.float32(list(itertools.product((-0.01, 0.01), repeat=4)))
    assert (lifetimes(corners * np.float32([0, 1, 0, 0]), np.zeros(4, np.float32)) == 19).all()
    assert (lifetimes(corners, np.float32([0.3, 3, 0.4, 0.6])) == 1000).all()


@pytest.mark.parametrize("side", [-1.0, 1.0])
def test_the_rail_stops_the_cart_and_lets_it_leave(side):
    at_end = np.float32([side, 0, 0, 0])
    assert after(at_end, side)[::2].tolist() == [side, 0]
    assert abs(after(at_end, -side)[0]) < 1


def test_a_fall_on_the_last_step_is_a_termination():
    copies = resolve("surefoot/CartPoleBalance", {})[1].vectorised(3)
    inner = {"state": np.float32([[0, 0.3, 0, 0], [np.nan, 0, 0, 0], [0, 0, 0, 0]]), "elapsed": np.full(3, 999)}
    result = jax.jit(copies.advance)(inner, (np.zeros((3, 1), np.float32),), jax.random.split(KEY, 3))[2]
    assert (result.terminated.tolist(), result.truncated.tolist()) == ([True, True, False], [True] * 3)


def test_lqr_clips_nothing_and_checks_its_shapes():
    state, outcome = LQR(noise_std=0).step(np.float32([100, 10]), np.float32([50]), KEY)
    assert_allclose([*state, outcome.reward], [101, 15, -10350])
    with pytest.raises(sf.SurefootError, match="shaped"):
        LQR(b=(0, 0.1))


def test_a_perturbation_draws_its_signs_from_its_seed_and_none_changes_nothing():
    real = resolve("surefoot/CartPoleBalance", {})[1]

    def factors(seed):
        env = real.perturbed(0.2, seed).env
        return env.cart_mass / 9.42477796, env.pole_mass / 4.8953899, env.hinge_damping

    assert_allclose(np.abs(np.array([factors(seed) for seed in range(3)]) - 1), 0.2)
    assert factors(0) == factors(0) != factors(1)


def test_perturbing_in_place_leaves_the_real_environment_alone():
    class InPlace(LQR):
        def perturb(self, scale):
            self.b[:] = scale(self.b)

    real = resolve(InPlace, {})[1]
    assert abs(real.perturbed(0.5, 0).env.b[1, 0] - 0.1) == pytest.approx(0.05)
    assert real.env.b[1, 0] == pytest.approx(0.1)


def test_mujoco_has_its_masses_and_only_its_hinges_perturbed():
    pytest.importorskip("mujoco")
    real = resolve("InvertedPendulum-v5", {})[1]
    true, wrong = (source.factory().unwrapped.model for source in (real, real.perturbed(0.2, 0)))
    assert_allclose(np.abs(wrong.body_mass[1:] / true.body_mass[1:] - 1), 0.2)
    assert_allclose(np.abs(wrong.dof_damping / true.dof_damping - 1), [0, 0.2])
