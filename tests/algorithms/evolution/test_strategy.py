"""Our use of the `cma` package."""

import itertools
import sys

import numpy as np
import pytest

from surefoot.algorithms.evolution.strategy import Strategy
from surefoot.errors import SurefootError

SEED = np.array([3, 4], np.uint32)


def sphere(x):
    return -(x**2).sum(axis=1)


def generations(fitness, size, population=10, *, diagonal=False):
    """After each generation of a search from all ones: its candidates, the fitnesses so far, and the summary."""
    strategy, origin = Strategy(0.5, population, diagonal=diagonal), np.ones(size, np.float32)
    history = np.zeros((0, population), np.float32)
    while True:
        candidates = strategy.ask(origin, SEED, history)
        history = np.vstack([history, fitness(candidates).astype(np.float32)])
        yield candidates, history, strategy.summary(origin, SEED, history)


def after(count, *arguments, **options):
    return next(itertools.islice(generations(*arguments, **options), count - 1, None))


def test_the_first_candidates_are_drawn_around_the_origin_with_the_given_spread():
    origin = np.array([5, -5], np.float32)
    candidates = Strategy(0.2, 2000, diagonal=False).ask(origin, SEED, np.zeros((0, 2000), np.float32))
    np.testing.assert_allclose(candidates.mean(axis=0), origin, atol=0.02)
    np.testing.assert_allclose(candidates.std(axis=0), 0.2, rtol=0.06)


def test_the_mean_moves_to_the_weighted_best_half():
    candidates, history, summary = after(1, sphere, 10)
    weights = np.array([0.456273, 0.270753, 0.162231, 0.085234, 0.025510])
    np.testing.assert_allclose(summary.mean, weights @ candidates[np.argsort(-history[0])[:5]], atol=1e-5)


@pytest.mark.parametrize("diagonal", [False, True])
def test_the_sphere_takes_as_many_evaluations_as_it_should(diagonal):
    search = itertools.islice(generations(sphere, 10, diagonal=diagonal), 200)
    history, summary = next((history, summary) for _, history, summary in search if history.max() > -1e-8)
    assert 1000 <= history.size <= 1600
    assert np.abs(summary.mean).max() < 1e-3
    assert summary.std < 1e-3


@pytest.mark.parametrize("size", [10, 310])
def test_only_the_order_of_the_fitnesses_matters(size):
    plain, bent = (after(12, f, size) for f in (sphere, lambda x: 7 - np.sqrt(-sphere(x))))
    np.testing.assert_array_equal(plain[0], bent[0])
    np.testing.assert_array_equal(plain[2].mean, bent[2].mean)


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize(("size", "population"), [(3, 4), (10, 10), (310, 10)])
def test_the_fitnesses_are_enough_to_replay_a_search_whatever_numpys_global_seed(size, population, diagonal):
    """`cma` mirrors samples in small populations, and changes its step-size rule at 300 weights."""
    np.random.seed(0)
    candidates, history, summary = after(12, sphere, size, population, diagonal=diagonal)
    np.random.seed(1)
    again, origin = Strategy(0.5, population, diagonal=diagonal), np.ones(size, np.float32)
    np.testing.assert_array_equal(again.ask(origin, SEED, history[:-1]), candidates)
    np.testing.assert_equal(again.summary(origin, SEED, history), summary)


def test_what_it_remembers_of_one_search_does_not_leak_into_another():
    _, history, _ = after(4, sphere, 3)
    origin, used = np.ones(3, np.float32), Strategy(0.5, 10, diagonal=False)
    usual = used.ask(origin, SEED, history)
    others = (
        (origin, SEED, history[:2]),
        (origin, SEED, -history),
        (origin, SEED + 1, history),
        (-origin, SEED, history),
    )
    for other in others:
        asked = used.ask(*other)
        np.testing.assert_array_equal(asked, Strategy(0.5, 10, diagonal=False).ask(*other))
        assert not np.allclose(asked, usual)
        np.testing.assert_array_equal(used.ask(origin, SEED, history), usual)


@pytest.mark.parametrize(("size", "diagonal"), [(10, False), (310, True)])
def test_flat_fitness_does_not_look_like_convergence(size, diagonal):
    *_, summary = after(100, lambda x: np.zeros(len(x)), size, diagonal=diagonal)
    assert 0.05 < summary.std < 20
    assert not summary.degenerate


def test_on_a_ridge_the_mean_stays_among_the_candidates_until_the_covariance_is_degenerate():
    search = generations(lambda x: -((x.sum(axis=1) - 1) ** 2), 2, 6)
    for _, _, summary in itertools.islice(search, 5, 300):
        assert summary.mean.sum() == pytest.approx(1, abs=0.5)
        if summary.degenerate:
            break
    assert summary.degenerate
    assert summary.mean.sum() == pytest.approx(1, abs=1e-6)


def test_it_prints_nothing_and_writes_no_files(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    after(3, sphere, 4)
    assert capsys.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("module", ["cma", "threadpoolctl"])
def test_a_missing_package_names_the_extra(module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SurefootError, match=r"CMAES.*\[cma\]"):
        Strategy(0.5, 10, diagonal=False)
