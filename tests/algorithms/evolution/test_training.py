"""Whole runs, and what is refused before one starts."""

import jax
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

import surefoot as sf
from surefoot.errors import SettingError, SurefootError
from surefoot.networks.policy import Policy
from surefoot.testing.teams import team_of_one
from tests.algorithms.evolution.toys import Half, train
from tests.envs.toys import Drawn

ZERO = np.zeros(1, np.float32)
PLAIN = {"hidden_sizes": (), "episodes": 1, "normalise_observations": True}


@pytest.fixture(scope="module")
def ars():
    algorithm = sf.ARS(directions=4, top_directions=2, learning_rate=0.03, weight_std=0.05, schedule="linear", **PLAIN)
    return train(algorithm, Half, steps=800)


def test_ars_finds_the_best_action_and_counts_both_signs_of_every_direction(ars):
    assert ars.policy.act(ZERO) == pytest.approx(0.5, abs=0.01)
    assert set(ars.metrics["episodes"]) == {8}
    assert len(ars.metrics["episodes"]) == 100


def test_cmaes_starts_at_the_given_policy_finds_the_best_action_and_stops_once_converged(ars):
    start = Policy(ars.policy.model.with_weights(jax.numpy.array([0, -0.5])))
    algorithm = sf.CMAES(population=8, weight_std=0.05, diagonal=False, tolerance=1e-4, **PLAIN)
    run = train(algorithm, Half, steps=8000, start_from=start)
    assert run.metrics["episode_return"][0] == pytest.approx(-1, abs=0.15), "From zero it would be −0.25."
    assert run.policy.act(ZERO) == pytest.approx(0.5, abs=1e-3)
    assert run.steps < 8000
    spreads = run.metrics["weight_std"]
    assert spreads[-1] < 1e-4 <= spreads[:-1].min()


def test_the_default_population_grows_with_the_logarithm_of_the_weights():
    assert [sf.CMAES(population=None).candidates(weights) for weights in (2, 10, 1000)] == [6, 10, 24]


@pytest.mark.parametrize("algorithm", [sf.ARS, sf.CMAES])
def test_a_vector_environment_and_a_team_are_refused(algorithm):
    with pytest.raises(SurefootError, match=f"{algorithm.__name__} plays whole episodes"):
        train(algorithm, SyncVectorEnv([Drawn] * 2))
    with pytest.raises(SurefootError, match=r"(?s)trains one agent.*MERL"):
        train(algorithm, team_of_one(Half))


def test_too_many_weights_for_a_full_covariance_are_refused():
    with pytest.raises(SettingError, match=r"6,001 weights.*diagonal=True"):
        train(sf.CMAES(hidden_sizes=(2000,), diagonal=False), Half)
