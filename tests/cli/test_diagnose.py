"""`surefoot diagnose`."""

import numpy as np
import pytest

import surefoot as sf
from tests.algorithms.assisted.known import linear, source


@pytest.fixture
def command(here):
    model = linear(source("surefoot/CartPole"), (np.zeros((4, 2)), [0, 0]), (np.ones((4, 1)), [10]))
    sf.save(sf.Policy(model), here / "policy.safetensors")
    return "diagnose policy.safetensors --env surefoot/CartPole"


@pytest.mark.exhaustive
def test_it_compares_all_five_and_draws_them(surefoot, here, command):
    pytest.importorskip("matplotlib")
    result = surefoot(f"{command} --episodes 4 --reference-episodes 8 --time 2 --samples 4,4,3 --plot noise.png")
    assert result.status == 0, result.err
    for words in ("no_baseline", "state_action", "trajectory_wise", "dr_pg", "4 episodes got there", "noise.png"):
        assert words in result.out
    assert (here / "noise.png").read_bytes().startswith(b"\x89PNG")


def test_mistakes_are_one_line_errors(surefoot, command):
    assert "must end in" in surefoot(f"{command} --plot noise.gif").error
    assert "def perturb" in surefoot(f"{command} --perturbation 0.1").error
