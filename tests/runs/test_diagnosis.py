"""`diagnose`."""

import numpy as np
import pytest

import surefoot as sf
from surefoot.errors import SettingError
from tests.algorithms.assisted.known import GAMMA, TINY, Chain, PythonLQR, chain_model, linear, source

FEW = {"episodes": 3, "reference_episodes": 3, "samples": (3, 3, 3)}


def test_the_errors_are_the_chains_variances_and_are_drawn(tmp_path):
    pytest.importorskip("matplotlib")
    estimators = {"$plain": sf.StateBaseline(discount_steps=True), "ours": sf.TrajectoryWise(discount_steps=True)}
    plot = tmp_path / "new" / "noise.svg"
    policy = sf.Policy(chain_model())
    found = sf.diagnose(
        policy,
        Chain,
        episodes=780,
        reference_episodes=780,
        estimators=estimators,
        gamma=GAMMA,
        time=1,
        samples=(30, 8, 4),
        plot=plot,
    )
    # These are the variances over all 8 paths, with a parameter for each logit at each time and state, and two biases.
    for name, variance in {"$plain": 2.9661, "ours": 0.5142}.items():
        assert abs(found.errors[name] - variance) < 4 * found.standard_errors[name] < 0.35 * variance
    assert found.reductions == {"$plain": 1 - found.errors["ours"] / found.errors["$plain"]}
    assert (found.survivors, found.notes) == (30, ())
    assert found.sigmas["action"] > found.sigmas["trajectory"] > 0
    assert "$plain" in plot.read_text()


def test_a_python_environment_gets_what_can_be_measured_and_the_reasons_for_the_rest():
    model = linear(source(PythonLQR), (np.zeros((2, 1)), [0]), (np.zeros((2, 1)), [0]))
    found = sf.diagnose(sf.Policy(model), PythonLQR, **FEW)
    assert found.sigmas is None
    assert list(found.errors) == ["no_baseline", "state"]
    assert found.errors["state"] == pytest.approx(found.errors["no_baseline"])  # Its critic is zero.
    assert "get_state" in found.notes[0]
    assert "restarted" in found.notes[1]


@pytest.mark.exhaustive
def test_a_run_or_its_snapshot_brings_the_simulator_that_it_learned(tmp_path):
    estimator = sf.StateActionBaseline(actions=2)
    algorithm = sf.VPG(**TINY, estimator=estimator, model_sizes=(), model_updates=1)
    sf.train(algorithm, PythonLQR, steps=32, out=tmp_path, keep_every=32, eval_episodes=0, progress=False)
    (snapshot,) = tmp_path.glob("snapshots/*")
    last, kept = (sf.diagnose(run, PythonLQR, estimators={"own": estimator}, **FEW) for run in (tmp_path, snapshot))
    assert last.errors["own"] == kept.errors["own"] > 0
    assert sf.load(snapshot) == sf.load(tmp_path)
    with pytest.raises(SettingError, match="no masses"):
        sf.diagnose(tmp_path, PythonLQR, simulator="learned", perturbation=0.1)


@pytest.fixture(scope="module")
def policy():
    return sf.Policy(chain_model())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"plot": "noise.gif"}, "must end in"),
        ({"simulator": "learned"}, "learned a simulator"),
        ({"simulator": "surefoot/LQR"}, "The simulator has"),
        ({"simulator_kwargs": {"p": 0.5}}, "simulator_kwargs needs"),
        ({"estimators": ["state"]}, "must be a dict"),
        ({"estimators": {"own": sf.TrajectoryWise(expectation="quadratic")}}, "all continuous"),
    ],
)
def test_refusals(policy, options, words):
    with pytest.raises(SettingError, match=words):
        sf.diagnose(policy, Chain, **options)
