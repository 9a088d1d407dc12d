import jax
import pytest

import surefoot as sf
from examples import grid_belief, own_environment, safety_limit, task_family, team
from examples.own_off_policy import Averaged
from surefoot import testing
from surefoot.envs.resolve import resolve
from surefoot.tools.checkup import examine


@pytest.mark.parametrize(
    ("example", "says"),
    [
        (own_environment, "proportional <Score"),
        (safety_limit, "Cost limits"),
        (team, "'right': array"),
        (task_family, "after an update: ["),
    ],
)
def test_an_example_runs(example, says, capsys):
    example.main(steps=800)
    assert says in capsys.readouterr().out


@pytest.mark.parametrize("env", [own_environment.Tank, team.Meet])
def test_an_examples_environment_passes_the_check(env):
    assert [finding for finding in examine(resolve(env, {})[1], 200).findings if finding.level != "ok"] == []


def test_the_belief_is_drawn_at_every_step_of_a_trial(capsys):
    algorithm = sf.VariBAD(reward_decoder="per-state", reward_loss="binary", hidden_sizes=(4,), memory_size=4)
    spec = resolve("surefoot/GridGoal", {})[1].spec
    grid_belief.draw(sf.Policy(jax.jit(lambda: algorithm.init_model(spec, jax.random.key(0)))()), (1, 4))
    drawn = capsys.readouterr().out
    assert drawn.count("[") == drawn.count("*") == drawn.count("episode") == 60


@pytest.mark.exhaustive
def test_the_off_policy_example_learns(tmp_path):
    testing.learns_numbers(Averaged(), tmp_path)
