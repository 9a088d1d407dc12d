import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

from surefoot.maths.conjugate_gradient import Solution, conjugate_gradient
from surefoot.maths.constrained import constrained_search, constrained_step

H, G, DELTA = np.array([[2, 0.5], [0.5, 1]]), np.ones(2), 0.01
TRPO_STEP = (0.037796, 0.113389)


@pytest.fixture(autouse=True)
def _float64():
    with jax.enable_x64():
        yield


@jax.jit
def exact_step(h, g, rows, gap):
    reward, costs = Solution(jnp.linalg.solve(h, g), g, 0.0), Solution(jnp.linalg.solve(h, rows.T).T, rows, 0.0)
    return constrained_step(reward, costs, gap, DELTA)


def step(rows, gap, h=H, g=G, dtype=float):
    found = exact_step(*(np.array(x, dtype) for x in (h, g, np.atleast_2d(rows), np.atleast_1d(gap))))
    assert all(np.isfinite(leaf).all() for leaf in found)
    return jax.tree.map(np.asarray, found)


def random_problem(seed, count):
    random = np.random.default_rng([seed, count])
    m = random.normal(size=(5, 5))
    return m @ m.T + np.eye(5), random.normal(size=5), random.normal(size=(count, 5)), random.normal(0, 0.1, count)


def slsqp(objective, gradient, rows, gap, *others):
    limits = {"type": "ineq", "fun": lambda x: -gap - rows @ x, "jac": lambda x: -rows}
    options = {"ftol": 1e-15, "maxiter": 500}
    return optimize.minimize(
        objective, np.zeros(5), jac=gradient, constraints=[limits, *others], method="SLSQP", options=options
    ).x


@pytest.mark.parametrize(
    ("b", "c", "case", "x", "kl_multiplier", "nu"),
    [
        ((0, 0), -0.1, 4, TRPO_STEP, 7.559289, 0),
        ((1, 0), -0.5, 3, TRPO_STEP, 7.559289, 0),
        ((1, 0), -0.1, 2, TRPO_STEP, 7.559289, 0),
        ((1, 0), -0.01, 2, (0.01, 0.135801), 7.102208, 0.375711),
        ((1, 0), 0.05, 1, (-0.05, 0.15), 8, 1.2),
        ((-1, 0), 0.02, 1, TRPO_STEP, 7.559289, 0),
        ((1, 0), 0.5, 0, (-0.106904, 0.053452), 0, 0.187083),
    ],
)
def test_each_case(b, c, case, x, kl_multiplier, nu):
    found = step(b, c)
    assert found.case == case
    np.testing.assert_allclose(
        [*found.step, found.kl_multiplier, *found.cost_multipliers], [*x, kl_multiplier, nu], atol=1e-6
    )
    for scale in (1e-4, 1e4):
        np.testing.assert_allclose(step(np.multiply(b, scale), c * scale).step, x, atol=1e-6)


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_random_problems_agree_with_slsqp(count):
    cases = set()
    for seed in range(150):
        h, g, rows, gap = random_problem(seed, count)
        gap = gap - 0.3 * (seed % 10 == 0)  # Some are far inside every limit.
        found = step(rows, gap, h, g)
        x, nu = found.step, found.cost_multipliers
        cases.add(int(found.case))
        nearest = slsqp(lambda x, h=h: x @ h @ x / 2, lambda x, h=h: h @ x, rows, gap)
        least_kl = nearest @ h @ nearest / 2
        assert (found.case == 0) == (least_kl > DELTA)
        assert x @ h @ x / 2 == pytest.approx(DELTA)
        np.testing.assert_allclose(step(rows, gap, h, g, np.float32).step, x, atol=1e-3)
        if found.case == 0:
            np.testing.assert_allclose(x, np.sqrt(DELTA / least_kl) * nearest, atol=1e-6)
            continue
        region = {"type": "ineq", "fun": lambda x, h=h: DELTA - x @ h @ x / 2, "jac": lambda x, h=h: -h @ x}
        np.testing.assert_allclose(x, slsqp(lambda x, g=g: -g @ x, lambda x, g=g: -g, rows, gap, region), atol=1e-6)
        np.testing.assert_allclose(g - nu @ rows, found.kl_multiplier * h @ x, atol=1e-8)
        np.testing.assert_allclose(nu * (gap + rows @ x), 0, atol=1e-10)
        assert nu.min() >= -1e-10
    assert cases == {0, 1, 2, 3}


def test_the_papers_dual_gives_the_same_step():
    compared = 0
    for seed in range(100):
        h, g, (b,), (c,) = random_problem(seed, 1)
        v, w, found = np.linalg.solve(h, g), np.linalg.solve(h, b), step(b, c, h, g)
        if found.case in (1, 2):
            q, r, s = g @ v, b @ v, b @ w
            a, big_b = q - r**2 / s, 2 * DELTA - c**2 / s

            def dual(lam, q=q, r=r, s=s, c=c, a=a, big_b=big_b):
                tight = a / (2 * lam) + big_b * lam / 2 - r * c / s
                return tight if r + lam * c > 0 else q / (2 * lam) + DELTA * lam

            np.testing.assert_allclose([*found.spare_gain, *found.spare_kl], [a, big_b], atol=1e-10)
            lam = min([np.sqrt(a / big_b), np.sqrt(q / (2 * DELTA))], key=dual)
            np.testing.assert_allclose(found.step, (v - max(0, r + lam * c) / s * w) / lam, atol=1e-8)
            compared += 1
    assert compared > 30


def test_two_tight_constraints():
    found = step([(1, 0, 0), (1, 1, 0)], (-0.02, -0.05), np.diag([1, 2, 4]), (1, 1, 1))
    np.testing.assert_allclose(found.step, (0.02, 0.03, 0.066708), atol=1e-6)
    np.testing.assert_allclose(
        [*found.cost_multipliers, found.kl_multiplier], (0.149906, 0.775140, 3.747658), atol=1e-6
    )


@pytest.mark.parametrize(
    ("rows", "gap", "g", "x", "unreachable"),
    [
        pytest.param((1, 0), 0, G, (0, 0.141421), False, id="on the boundary"),
        pytest.param((0, 0), 0, G, TRPO_STEP, False, id="no cost and a limit of zero"),
        pytest.param((0, 0), 0.1, G, (0, 0), True, id="broken, with no gradient"),
        pytest.param((1, 0), -1e25, G, TRPO_STEP, False, id="a limit whose square overflows"),
        pytest.param((1, 0), -0.05, (0, 0), (0, 0), False, id="no reward, feasible"),
        pytest.param((1, 0), 0.05, (0, 0), (-0.05, 0.025), False, id="no reward, infeasible"),
        pytest.param((1, 0), -0.05, (3, 0), (0.05, -0.025), False, id="reward along the cost"),
        pytest.param((1, 0), np.sqrt(0.08 / 7), G, (-0.106904, 0.053452), False, id="the plane touches the region"),
        pytest.param([(1, 0), (2, 0)], (0.05, 0.1), G, (-0.05, 0.15), False, id="duplicates"),
        pytest.param([(1, 0), (0, 0)], (0.05, -1), G, (-0.05, 0.15), False, id="a feasible one with no gradient"),
        pytest.param([(1, 0), (-1, 0)], (0.05, 0.01), G, (-0.106904, 0.053452), True, id="contradictory"),
    ],
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_degenerate_problems(rows, gap, g, x, unreachable, dtype):
    found = step(rows, gap, g=g, dtype=dtype)
    np.testing.assert_allclose(found.step, x, atol=1e-6 if dtype is np.float64 else 1e-4)
    assert found.unreachable == unreachable


def test_the_step_keeps_to_the_region_when_conjugate_gradient_stops_early():
    for seed in range(10):
        h, g, rows, gap = map(jnp.asarray, random_problem(seed, 2))
        x = early_step(h, g, rows, gap)
        assert x @ h @ x / 2 == pytest.approx(DELTA)


@jax.jit
def early_step(h, g, rows, gap):
    def solve(target):
        return conjugate_gradient(lambda v: h @ v, target, steps=2)

    return constrained_step(solve(g), jax.vmap(solve)(rows), gap, DELTA).step


@pytest.mark.parametrize(
    ("c", "gain", "rise", "backtracks"),
    [
        pytest.param(0.5, -1, [-0.001], 0, id="recovery gives up reward, and need not reach the limit"),
        pytest.param(0.05, -1, [-0.001], 0, id="so does a repair"),
        pytest.param(0.05, 1, [0.001], 10, id="but it must not get worse"),
        pytest.param(-0.01, -1, [0], 10, id="a feasible policy must not lose reward"),
        pytest.param(-0.01, 1, [0.015], 2, id="and may use up its slack"),
        pytest.param(-0.01, 1, [np.nan], 10, id="NaN is never accepted"),
    ],
)
def test_the_line_search(c, gain, rise, backtracks):
    proposal = step((1, 0), c)

    def measure(params):
        fraction = jnp.linalg.norm(params) / np.linalg.norm(proposal.step)
        return gain * fraction, 0.9 * DELTA * fraction**2, jnp.array(rise) * fraction

    search = constrained_search(jnp.zeros(2), proposal, measure, jnp.array([c]), DELTA)
    assert search.backtracks == backtracks
    assert search.params.any() == (backtracks < 10)


BACK, FORWARD = np.eye(3)[[0, 0, 1]], 0.8 * np.eye(3)[[1, 2, 2]] + 0.2 * np.eye(3)
MOVES = np.stack([BACK, FORWARD], axis=1)
REWARDS, COSTS = np.array([[0.1, 0], [0.3, 0.3], [1, 1]]), np.array([[0, 0], [0, 0.5], [0, 1]])


def chain(logits):
    """A three-state chain: the discounted return and cost, each state's share of the visits, and the policy."""
    policy = jnp.stack([jax.nn.sigmoid(-logits), jax.nn.sigmoid(logits)], axis=1)
    visits = jnp.linalg.inv(jnp.eye(3) - 0.9 * jnp.einsum("sa,sat->st", policy, MOVES))[0]
    return visits @ (policy * REWARDS).sum(1), visits @ (policy * COSTS).sum(1), visits / 10, policy


@jax.jit
def exact_cpo_update(logits, limit):
    gain, cost, weight, old = chain(logits)
    g, b = jax.jacobian(lambda at: chain(at)[:2])(logits)
    gap = (cost - limit)[None]

    def measure(at):
        new_gain, new_cost, _, new = chain(at)
        return new_gain - gain, weight @ (old * jnp.log(old / new)).sum(1), (new_cost - cost)[None]

    proposal = exact_step(jnp.diag(weight * old.prod(1) + 1e-3), g, b[None], gap)
    return constrained_search(logits, proposal, measure, gap, DELTA, tolerance=0.01).params


@pytest.mark.parametrize(("limit", "best"), [(2.0, 4.351814), (4.0, 5.925101)])
def test_exact_gradients_reach_the_linear_programs_optimum(limit, best):
    flow = np.repeat(np.eye(3), 2, axis=1) - 0.9 * MOVES.reshape(6, 3).T
    program = optimize.linprog(-REWARDS.ravel(), [COSTS.ravel()], [limit], flow, [1, 0, 0])
    assert -program.fun == pytest.approx(best, abs=1e-6)
    logits = jnp.zeros(3)
    for _ in range(40):
        logits = exact_cpo_update(logits, limit)
    np.testing.assert_allclose(chain(logits)[:2], (best, limit), atol=1e-5)
