import jax.numpy as jnp
import numpy as np
import pytest

from surefoot.errors import SettingError
from surefoot.updates.multipliers import AdamMultiplier, PIDMultiplier, ProjectedMultiplier, SoftplusMultiplier

LIMIT = jnp.array([25.0])
RULES = [PIDMultiplier(), ProjectedMultiplier(), AdamMultiplier(), SoftplusMultiplier()]


def history(rule, costs, limit=LIMIT):
    (_, state), values = rule.init(limit), []
    for cost in costs:
        value, state = rule.update(state, jnp.atleast_1d(jnp.array(cost, float)), limit)
        values.append(value)
    return np.squeeze(values), state


def test_pid():
    rule = PIDMultiplier(p_smoothing=0, d_smoothing=0, delay=1, initial=0)
    values, state = history(rule, (35, 40, 30, 20, 10))
    np.testing.assert_allclose(values, (1.1, 1.8, 0.8, 0, 0), atol=1e-6)
    assert state.integral[0] == pytest.approx(0.1)


def test_the_derivative_looks_back_by_its_delay_and_only_at_a_rise():
    rule = PIDMultiplier(kp=0, ki=0, kd=1, d_smoothing=0, delay=2, initial=0)
    np.testing.assert_allclose(history(rule, (30, 31, 35, 36, 20))[0], (0, 1, 5, 5, 0))


def test_projected_ascent_is_pid_with_the_integral_alone():
    costs = (35, 40, 0, 0, 30)
    projected = history(ProjectedMultiplier(rate=0.01), costs)[0]
    np.testing.assert_allclose(projected, (0.1, 0.25, 0, 0, 0.05), atol=1e-6)
    np.testing.assert_allclose(history(PIDMultiplier(kp=0, kd=0, initial=0), costs)[0], projected, atol=1e-6)


def test_adam_moves_by_its_rate_whatever_the_violation():
    for cost in (26, 1000):
        np.testing.assert_allclose(history(AdamMultiplier(), [cost] * 2)[0], (0.036, 0.071), atol=1e-5)


def test_softplus():
    assert SoftplusMultiplier().init(LIMIT)[1].position[0] == pytest.approx(0.541325, abs=1e-6)
    assert history(SoftplusMultiplier(), [30])[0] == pytest.approx(1.031895, abs=1e-5)
    assert history(SoftplusMultiplier(rate=1), [0] * 20)[1].position[0] == -5


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: type(rule).__name__)
def test_each_cost_has_its_own_multiplier_which_rises_only_over_the_limit(rule):
    over, under = history(rule, [(30, 1)] * 5, jnp.array([25.0, 2.0]))[0].T
    assert np.all(np.diff(over) > 0)
    assert np.all(np.diff(under) <= 0)
    assert under.min() >= 0


@pytest.mark.parametrize(
    ("rule", "initial", "bound"), [(SoftplusMultiplier, 1e-3, "floor"), (PIDMultiplier, 101, "cap")]
)
def test_a_first_value_that_the_rule_could_not_keep_is_refused(rule, initial, bound):
    with pytest.raises(SettingError, match=bound):
        rule(initial=initial)
