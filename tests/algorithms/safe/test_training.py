"""Whole runs on tasks whose constrained optimum is known."""

import json
import warnings

import numpy as np
import onnxruntime
import pytest

import surefoot as sf
from tests.algorithms.safe.toys import Gamble, Mishap, Pulls, Reactor, Throttles

SMALL = {"batch_steps": 640, "hidden_sizes": (8,), "critic_epochs": 2}


@pytest.mark.parametrize(
    "algorithm",
    [
        sf.CPO(cost_limit=(2, 4), headroom=0, **SMALL),
        sf.TRPOLagrangian(cost_limit=(2, 4), headroom=0, **SMALL),
        sf.PPOLagrangian(cost_limit=(2, 4), headroom=0, epochs=2, learning_rate=0.003, **SMALL),
    ],
    ids=lambda algorithm: type(algorithm).__name__,
)
@pytest.mark.exhaustive
def test_two_limits_are_each_spent_in_full(algorithm, capsys):
    run = sf.train(algorithm, Throttles, env_kwargs={"levers": 2}, steps=130_000, eval_episodes=0)
    late = {name: column[-30:].mean() for name, column in run.metrics.items() if name.startswith("episode_")}
    assert (late["episode_cost_0"], late["episode_cost_1"]) == pytest.approx((2, 4), rel=0.1)
    assert late["episode_return"] == pytest.approx(10 * (np.sqrt(0.2) + np.sqrt(0.4)), rel=0.1)
    assert run.metrics["cost_rate_0"][-1] == pytest.approx(run.metrics["episode_cost_0"].mean() / 10, rel=1e-3)
    shown = capsys.readouterr().err
    assert all(text in shown for text in ("cost_0 ", "/2 (rate", "cost_1 ", "/4 (rate"))


@pytest.mark.exhaustive
def test_a_limit_that_holds_only_when_sampling_is_saved_judged_and_exported_sampling(tmp_path):
    run = sf.train(sf.CPO(cost_limit=0.8, **SMALL), Gamble, steps=15_000, out=tmp_path, progress=False)
    assert (run.verdict.sampling.status, run.verdict.greedy.status, run.verdict.status) == ("met", "not met", "met")
    assert 0.72 < run.score.mean_return < 0.8
    assert json.loads((tmp_path / "verdict.json").read_text())["greedy"]["mean_costs"] == [1]
    for policy in (sf.load(tmp_path), sf.load(tmp_path / "best.safetensors")):
        assert (policy.cost_limits, policy.verdict["status"], policy.deterministic) == ((0.8,), "met", False)
    assert sf.evaluate(tmp_path / "best.safetensors", Gamble, cost_limit=0.8).verdict.status == "met"

    seed, action_seed, costs = run.verdict.sampling.worst_episode
    assert sf.evaluate(run.policy, Gamble, episode_seed=seed, action_seed=action_seed).costs == costs == 1

    sf.export(tmp_path, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    (first,), (second,) = (session.run(None, {"observation": np.zeros(20_000, np.int32)}) for _ in range(2))
    assert first.mean() == pytest.approx(run.policy.act(np.zeros(20_000, int)).mean(), abs=0.02)
    assert (first != second).any()
    assert json.loads(session.get_modelmeta().custom_metadata_map["verdict"]) == run.verdict.to_json()


@pytest.mark.exhaustive
def test_by_default_nearly_all_of_the_limits_are_used():
    run = sf.train(sf.CPO(cost_limit=(2, 3)), Pulls, steps=100_000, progress=False)
    assert run.verdict.status == "met"
    assert run.score.mean_return > 4.6


@pytest.mark.exhaustive
def test_rare_costs_that_training_saw_keep_a_short_verdict_from_passing(tmp_path):
    algorithm = sf.CPO(cost_limit=0.1, verdict_episodes=32, **SMALL)
    with warnings.catch_warnings(action="ignore"):
        runs = sf.train_many(
            algorithm, Mishap, seeds=range(6), steps=1280, eval_every=640, out=tmp_path, progress=False
        )
    assert any(not run.verdict.greedy.score.costs.any() for run in runs)
    assert all(run.verdict.status != "met" and run.best is None for run in runs)
    assert not [*tmp_path.glob("*/best.safetensors"), *tmp_path.glob("*/candidate.safetensors")]


@pytest.mark.exhaustive
def test_a_limit_of_zero_still_learns_the_reward():
    run = sf.train(sf.CPO(cost_limit=0), Reactor, steps=100_000, progress=False)
    assert (run.verdict.status, run.score.mean_costs[0]) == ("met", 0)
    assert run.score.mean_return > -21  # Doing nothing earns −50, and the most within the limit is about −9.


REPLAYING = {"hidden_sizes": (8,), "warmup_steps": 200, "minibatch_size": 16, "replay_size": 2000}


@pytest.mark.parametrize(
    ("cls", "settings"),
    [
        (sf.CPO, SMALL),
        (sf.TRPOLagrangian, SMALL),
        (sf.PPOLagrangian, {"penalty": "reward", "learning_rate": 0.01, **SMALL}),
        (sf.TD3, REPLAYING),
        pytest.param(
            sf.SAC, {**REPLAYING, "initial_temperature": 0.01, "learning_rate": 0.01}, marks=pytest.mark.exhaustive
        ),
    ],
)
@pytest.mark.exhaustive
def test_the_units_of_cost_do_not_matter(cls, settings):
    def trained(unit):
        algorithm = cls(cost_limit=0.1 * unit, **settings)
        return sf.train(algorithm, Reactor, env_kwargs={"unit": unit}, steps=2000, eval_episodes=0, progress=False)

    small, large, seen = trained(2.0**-10), trained(2.0**10), np.linspace(0, 1, 5)[:, None]
    assert small.metrics["multiplier"].max() > 0.01
    np.testing.assert_allclose(*(run.policy.act(seen, deterministic=True) for run in (small, large)), atol=1e-3)


def test_a_limit_that_cannot_be_reached_is_reported_and_no_policy_is_best(tmp_path):
    algorithm = sf.CPO(cost_limit=5, max_kl=0.05, **SMALL)
    with pytest.warns(UserWarning, match="not met"):
        run = sf.train(algorithm, Throttles, env_kwargs={"fixed_cost": 1}, steps=30_000, out=tmp_path, progress=False)
    assert run.verdict.status == "not met"
    assert run.verdict.out_of_reach == (0,)
    assert "limit of 5 on cost looks out of reach" in str(run.verdict)
    assert run.score.mean_costs[0] == pytest.approx(10, rel=0.02)
    assert not (tmp_path / "best.safetensors").exists()
