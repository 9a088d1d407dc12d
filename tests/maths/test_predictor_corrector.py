"""PicCoLO's rules on L = ½(θ − 1)², with a model that believes in ½(θ − 3)². Gradients point uphill."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from surefoot.maths.base_learners import AdaGrad, Adam, Geometry, Natural, Pace, Rate
from surefoot.maths.predictor_corrector import PredictorCorrector

FISHER = np.array([2.0, 0.5])
CURVED = Geometry(lambda d: d / FISHER, lambda old, new: jnp.sum(FISHER * (new - old) ** 2) / 2)
D = np.array([1.0, -2.0])
Q = D @ (D / FISHER) / 2


class Plain:
    def init(self, params):
        return Pace.start()

    def move(self, pace, params, d, weight, geometry, adapt):
        return params + 0.1 * weight * d, pace


def biased(at, real):
    return 3 - at


def iterates(rule, model, learner=None, rounds=400, refinements=0):
    """θ₂, θ₃, … and the last θ̂."""
    method = PredictorCorrector(rule, learner or Plain())

    def one(at, _):
        params, course = at
        real = 1 - params
        anchor, course = method.correct(course, params, real, None)
        if model is None:
            return (anchor, course), (anchor, anchor)
        predicted = model(anchor, real)
        if refinements:
            predicted, _ = method.fixed_point(
                course, anchor, predicted, None, lambda at, *_: (model(at, real), None), None, steps=refinements
            )
        params, course = method.predict(course, anchor, predicted, None)
        return (params, course), (params, anchor)

    path, anchors = jax.jit(lambda at: jax.lax.scan(one, (at, method.init(at)), length=rounds)[1])(np.zeros(1))
    return np.ravel(path), np.ravel(anchors)[-1]


@pytest.mark.parametrize(
    ("rule", "model", "first", "limit"),
    [
        ("model-free", None, (0.1, 0.19, 0.271), 1),
        ("piccolo", None, (0.1, 0.19, 0.271), 1),
        ("model-based", biased, (0.3, 0.57, 0.813), 3),
        ("dyna", biased, (0.39, 0.7059, 0.961779), 39 / 19),
        ("piccolo", biased, (0.39, 0.4449, 0.494859), 1),
        ("piccolo", lambda at, real: 1 - at, (0.19, 0.2629, 0.329239), 1),
        ("piccolo", lambda at, real: real, (0.2, 0.26, 0.328), 1),
        ("piccolo", lambda at, real: -real / jnp.maximum(abs(real), 1e-5), (0, 0.1, 0.19), None),
        ("dyna", lambda at, real: -real / jnp.maximum(abs(real), 1e-5), (0, 0, 0), 0),
    ],
)
def test_each_rules_iterates_and_limit(rule, model, first, limit):
    path, _ = iterates(rule, model)
    assert_allclose(path[:3], first, atol=1e-6)
    if limit is None:  # The adversary keeps its length, so it throws θ about once the gradient is below 1e-5.
        assert abs(path[80] - 1) < 1e-3
    else:
        assert path[-1] == pytest.approx(limit, abs=1e-6)


def test_the_corrected_point_is_not_the_solution():
    assert iterates("piccolo", biased)[1] == pytest.approx(7 / 9)


def test_the_fixed_point_solved_exactly():
    path, anchor = iterates("piccolo", biased, refinements=40)
    assert_allclose([*path[:3], path[-1], anchor], [0.363636, 0.421488, 0.474080, 1, 0.8], atol=1e-6)


@pytest.mark.parametrize(
    ("rule", "model", "first", "limit"),
    [
        ("piccolo", biased, (0.3, 0.390512, 0.452277), 1),
        ("model-based", biased, (), 3),
        ("dyna", biased, (), 2.002632),
        ("model-free", None, (0.1, 0.199588, 0.298414), 1),
    ],
)
def test_with_adam(rule, model, first, limit):
    path, _ = iterates(rule, model, Adam(Rate(0.1, 0.0)), rounds=5000)
    assert_allclose([*path[: len(first)], path[-1]], [*first, limit], atol=1e-6)


@pytest.mark.parametrize(
    ("answer", "frozen", "expected"),
    [(3.0, False, (2, 2)), (3.0, np.array([True, False]), (1, 2)), (100.0, False, (1, 1)), (np.nan, False, (1, 1))],
)
def test_a_fixed_point_keeps_what_is_frozen_and_gives_up_on_what_runs_away(answer, frozen, expected):
    method, at = PredictorCorrector("piccolo", Plain()), jnp.zeros(2)
    solved, calls = method.fixed_point(
        method.init(at), at, jnp.ones(2), None, lambda at, _, calls: (answer, calls + 1), 0, steps=1, frozen=frozen
    )
    assert_allclose([*solved, calls], [*expected, 1])


def test_a_cold_fixed_point_first_asks_at_the_corrected_parameters():
    method, at = PredictorCorrector("piccolo", Plain()), jnp.full(2, 7.0)
    solved, asked = method.fixed_point(
        method.init(at), at, jnp.ones(2), None, lambda at, *_: (3.0, at), 0 * at, steps=1, cold=True
    )
    assert_allclose([*solved, *asked], [1.5, 1.5, 7, 7])


@pytest.mark.parametrize(("rule", "counts"), [("piccolo", [1, 2, 2]), ("dyna", [1, 2, 3]), ("model-based", [1, 1, 2])])
def test_which_steps_adapt_when_a_prediction_comes_first(rule, counts):
    method = PredictorCorrector(rule, Adam(Rate(0.1, 0.0)))
    params, course = D, method.init(D)
    for step, count in zip((method.predict, method.correct, method.predict), counts, strict=True):
        params, course = step(course, params, D, None)
        assert course.pace.adaptations == count


def test_a_prediction_has_the_next_rounds_weight():
    method = PredictorCorrector("piccolo", Plain(), weight_power=2)
    anchor, course = method.correct(method.init(D), 0 * D, D, None)
    params, course = method.predict(course, anchor, D, None)
    assert_allclose([anchor, params, method.correct(course, params, 0 * D, None)[0]], np.outer([0.1, 0.5, 0.1], D))


def test_the_schedule():
    pace = Pace.start().counting(1.0).counting(2.0).counting(3.0).counting(4.0)
    assert_allclose([Rate(0.3, 0.4)(pace, weight) for weight in (1, 2, 4)], [0.1, 0.2, 0.3])


@pytest.mark.parametrize(
    ("learner", "step"),
    [
        (AdaGrad(Rate(0.2, 1.0)), 0.1 * D / np.sqrt(0.0005 + D**2)),
        (Natural(Rate(1.0, 1.0), "natural"), 0.5 / np.sqrt(Q) * D / FISHER),
        (Natural(Rate(1.0, 1.0), "guarded-natural"), 0.125 / np.sqrt(Q) * D / FISHER),
        (Natural(Rate(100.0, 1.0), "trust-region"), D / FISHER),
    ],
)
def test_a_learners_first_step_and_one_that_does_not_adapt(learner, step):
    move = jax.jit(lambda pace, d, adapt: learner.move(pace, np.zeros(2), d, 1.0, CURVED, adapt))
    first, pace = move(learner.init(D), D, True)
    second, after = move(pace, 3 * D, False)
    assert_allclose([first, second], [step, 3 * step], rtol=1e-6)
    assert jax.tree.all(jax.tree.map(np.array_equal, pace, after))


@pytest.mark.parametrize(("steepness", "share"), [(0.9, 1), (1.1, 0.5), (1e7, 0)])
def test_a_trust_region_halves_until_the_true_kl_fits(steepness, share):
    learner = Natural(Rate(0.01, 0.0), "trust-region")
    geometry = CURVED._replace(kl=lambda old, new: steepness * CURVED.kl(old, new))
    step, _ = learner.move(learner.init(D), jnp.zeros(2), D, 1.0, geometry, True)
    assert_allclose(step, share * np.sqrt(0.01 / Q) * D / FISHER)


def test_a_prediction_is_shortened_to_its_kl_and_only_if_it_passes_that():
    method = PredictorCorrector("piccolo", Plain())
    within = jax.jit(lambda most: method.within(most, method.init(D), np.zeros(2), jnp.asarray(D), CURVED))
    assert_allclose([within(1.0), within(0.02 / 100)], [D, D / 10])


def test_a_prediction_after_an_error_of_zero_does_not_freeze_a_choice():
    """α is then enormous, and that far out the KL is no square."""
    coin = Geometry(lambda d: 4 * d, lambda old, new: jnp.sum(jnp.logaddexp(new / 2, -new / 2) - jnp.log(2)))
    method, at = PredictorCorrector("piccolo", Natural(Rate(0.1, 0.0), "guarded-natural")), jnp.zeros(1)
    _, course = method.correct(method.init(at), at, at, coin)
    params, _ = method.predict(course, at, method.within(0.05, course, at, jnp.ones(1), coin), coin)
    assert 0.04 < coin.kl(at, params) < 0.075
