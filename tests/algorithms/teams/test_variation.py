import jax
import numpy as np
import pytest

from surefoot.algorithms.teams.variation import crossover, mutate
from tests.algorithms.teams.toys import over_keys


@pytest.fixture(scope="module")
def children():
    """Of a parent of zeros and a parent of ones, with a trunk and five heads."""
    ones = {"weight": np.ones((3, 20), "f"), "heads": np.ones((5, 3, 4), "f"), "bias": np.ones((5, 4), "f")}
    zeros = {name: 0 * array for name, array in ones.items()}
    return over_keys(lambda key: crossover(zeros, ones, key), 4000)


@pytest.mark.parametrize("name", ["weight", "heads"])
def test_crossover_copies_whole_units_either_way_up_to_three_tenths_of_them(children, name):
    given, taken = children[0][name], 1 - children[1][name]
    assert set(np.unique([given, taken])) == {0, 1}
    assert not np.ptp([given, taken], axis=-2).any()
    assert not (given * taken).any()
    rows = (given + taken)[..., 0, :].reshape(-1, 20).sum(axis=1)
    assert set(rows) == set(range(7))
    assert rows.mean() == pytest.approx(np.mean(20 * (1 - 0.95 ** np.arange(7))), abs=0.1)
    assert given.sum() == pytest.approx(taken.sum(), rel=0.08)


def test_crossover_copies_one_entry_of_a_bias_a_fifth_of_the_time_though_heads_stack_theirs(children):
    entries = (children[0]["bias"] + 1 - children[1]["bias"]).sum(axis=(1, 2))
    assert set(entries) == {0, 1}
    assert entries.mean() == pytest.approx(0.2, abs=0.02)


@pytest.fixture(scope="module")
def mutants():
    weight = np.repeat(np.float32([0, 100, 100, 1e6]), 250).reshape(50, 20)
    genome = jax.device_put({"weight": weight, "bias": np.full((2, 100), 100, "f")})
    return weight, over_keys(lambda key: mutate(genome, key), 2000)


def test_mutation_touches_three_matrices_in_four_and_at_most_a_twentieth_of_their_entries(mutants):
    weight, after = mutants
    changed = after["weight"] != weight
    assert changed.sum(axis=(1, 2)).max() <= 50
    assert changed.any(axis=(1, 2)).mean() == pytest.approx(0.75 * 50 / 51, abs=0.04)
    assert changed[:, weight == 100].mean() == pytest.approx(0.75 * 0.025, rel=0.07)
    assert (after["bias"] != 100).any(axis=(1, 2)).mean() == pytest.approx(0.04 * 10 / 11, abs=0.012)


def test_most_mutations_are_small_and_a_few_leap_or_start_anew(mutants):
    weight, after = mutants
    moved, from_zero = after["weight"][:, weight == 100], after["weight"][:, weight == 0]
    moved = moved[moved != 100]
    reset, leapt = np.abs(moved) < 1, np.abs(moved - 100) > 101
    assert reset.mean() == pytest.approx(0.02, abs=0.004)
    assert leapt.mean() == pytest.approx(0.05 * 0.92, abs=0.006)
    assert moved[np.abs(moved - 100) < 50].std() == pytest.approx(10, rel=0.05)
    assert from_zero[from_zero != 0].std() == pytest.approx(0.1, rel=0.2)
    assert np.abs(after["weight"]).max() == 1e6
