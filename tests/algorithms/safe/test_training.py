"""Whole runs on tasks whose constrained optimum is known."""

import json

import numpy as np
import pytest

import surefoot as sf
from tests.algorithms.safe.toys import Gamble, Throttles

SMALL = {"batch_steps": 640, "hidden_sizes": (8,), "critic_epochs": 2, "verdict_episodes": 128}
PID = sf.PIDMultiplier(kp=0.3, ki=0.05, kd=0, p_smoothing=0)


@pytest.mark.parametrize(
    "algorithm",
    [
        sf.CPO(cost_limit=(2, 4), headroom=0, **SMALL),
        sf.TRPOLagrangian(cost_limit=(2, 4), headroom=0, multiplier=PID, **SMALL),
        sf.PPOLagrangian(cost_limit=(2, 4), headroom=0, multiplier=PID, epochs=2, learning_rate=0.003, **SMALL),
    ],
    ids=lambda algorithm: type(algorithm).__name__,
)
def test_two_limits_are_each_spent_in_full(algorithm, capsys):
    run = sf.train(algorithm, Throttles, env_kwargs={"levers": 2}, steps=130_000, eval_episodes=0)
    late = {name: column[-30:].mean() for name, column in run.metrics.items() if name.startswith("episode_")}
    assert (late["episode_cost_0"], late["episode_cost_1"]) == pytest.approx((2, 4), rel=0.1)
    assert late["episode_return"] == pytest.approx(10 * (np.sqrt(0.2) + np.sqrt(0.4)), rel=0.1)
    assert run.metrics["cost_rate_0"][-1] == pytest.approx(run.metrics["episode_cost_0"].mean() / 10, rel=1e-3)
    shown = capsys.readouterr().err
    assert all(text in shown for text in ("cost_0 ", "/2 (rate", "cost_1 ", "/4 (rate"))


def test_a_limit_that_holds_only_when_sampling_is_saved_sampling(tmp_path):
    algorithm = sf.CPO(**SMALL | {"cost_limit": 0.8, "verdict_episodes": 512})
    run = sf.train(algorithm, Gamble, steps=15_000, out=tmp_path, eval_every=5000, eval_episodes=128, progress=False)
    assert (run.verdict.sampling.status, run.verdict.greedy.status, run.verdict.status) == ("met", "not met", "met")
    assert run.score.mean_return == pytest.approx(0.64, abs=0.08)
    assert json.loads((tmp_path / "verdict.json").read_text())["greedy"]["mean_costs"] == [1]
    for policy in (sf.load(tmp_path), sf.load(tmp_path / "best.safetensors")):
        assert 0.5 < policy.act(np.zeros(1000, int)).mean() < 0.8


def test_a_limit_that_cannot_be_reached_is_reported_and_no_policy_is_best(tmp_path):
    algorithm = sf.CPO(cost_limit=5, max_kl=0.05, **SMALL)
    with pytest.warns(UserWarning, match="not met"):
        run = sf.train(algorithm, Throttles, env_kwargs={"fixed_cost": 1}, steps=30_000, out=tmp_path, progress=False)
    assert run.verdict.status == "not met"
    assert run.verdict.out_of_reach == (0,)
    assert "limit of 5 on cost looks out of reach" in str(run.verdict)
    assert run.score.mean_costs[0] == pytest.approx(10, rel=0.02)
    assert not (tmp_path / "best.safetensors").exists()
