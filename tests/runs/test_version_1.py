"""Run folders that release 6e4d9c6 wrote. In each, known.json has what that release's policy did.

They are a promise to users. If a change breaks these tests, keep the old name with `trees.stored_as`, or raise the
format version and go on reading the old one.
"""

import csv
import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest

import surefoot as sf
from surefoot.cli.plan import plan
from surefoot.settings import describe, idle
from surefoot.storage.arrays import arrays_of, read_arrays
from surefoot.storage.migrations import upgraded_arrays

FOLDERS = {path.parent.name: path.parent for path in sorted(Path(__file__).parent.glob("version_1/*/known.json"))}
ALWAYS = ("sac", "ppo")
EVERY_FAMILY = [pytest.param(name, marks=() if name in ALWAYS else pytest.mark.exhaustive) for name in FOLDERS]


def settings_in(folder):
    return tomllib.loads((folder / "config.toml").read_text())


@pytest.mark.parametrize("name", FOLDERS)
def test_its_policy_acts_as_it_did(name, tmp_path):
    known, policy = json.loads((FOLDERS[name] / "known.json").read_text()), sf.load(FOLDERS[name])
    if name == "walker":
        assert sf.graph.evaluate(FOLDERS[name], merge="sum").walker.mrr == pytest.approx(known["mrr"])
        return
    settings = settings_in(FOLDERS[name])
    sf.evaluate(
        policy, settings["env"], episodes=2, env_kwargs=settings["env_kwargs"], trace=tmp_path / "t.csv", max_steps=8
    )
    rows = list(csv.DictReader((tmp_path / "t.csv").read_text().splitlines()))[:4]
    actions = [float(cell) for row in rows for column, cell in row.items() if column.startswith("action") and cell]
    assert actions == pytest.approx(known["actions"], abs=1e-4)
    if "value" in known:
        space = policy.model.spec.observations
        ones = space.join([np.clip(np.ones(leaf.shape, leaf.dtype), leaf.low, leaf.high) for leaf in space.leaves])
        assert policy.value(ones) == pytest.approx(known["value"], abs=1e-4, rel=1e-4)


@pytest.mark.parametrize("name", EVERY_FAMILY)
def test_it_resumes_from_where_it_was_and_every_array_keeps_its_name(name, tmp_path):
    out = shutil.copytree(FOLDERS[name], tmp_path / "run")
    (header, before), env = read_arrays(out / "checkpoint.safetensors", "checkpoint"), settings_in(out)["env"]
    steps, again = header["totals"]["steps"], {"env": env} if ":" in env else {}
    weights = arrays_of(sf.load(out).model)
    run = sf.resume(out, steps + 1, progress=False, **again)
    assert run.steps > steps
    assert len(run.metrics["steps"]) == header["totals"]["updates"] + 1
    kept = {array for array in before if name != "maddpg" or "critic" not in array}  # A team's critics are now stacked.
    assert kept <= read_arrays(out / "checkpoint.safetensors", "checkpoint")[1].keys()
    for part, array in arrays_of(run.policy.model).items():
        if part.endswith(("least_spread", "range_share")):
            assert array == weights[part]


def test_a_teams_critics_and_their_optimiser_are_stacked_in_the_order_of_its_agents(tmp_path):
    out = shutil.copytree(FOLDERS["maddpg"], tmp_path / "run")
    _, before = read_arrays(out / "checkpoint.safetensors", "checkpoint")
    agents = len(sf.load(out).model.spec.agents)
    for part in ("critics", "target_critics", "critic_moments.mu"):
        each = [before[f"{part}.{i}.0.head.weight"] for i in range(agents)]
        after = upgraded_arrays(before, 1, {f"{part}.0.head.weight": np.stack(each)})
        np.testing.assert_array_equal(after[f"{part}.0.head.weight"], each)
        assert f"{part}.1.0.head.weight" not in after


def test_the_program_that_began_a_run_resumes_it_although_a_default_has_changed(tmp_path):
    out = shutil.copytree(FOLDERS["sac-hindsight"], tmp_path / "run")
    settings = settings_in(out)
    given = "hidden_sizes", "batch_steps", "warmup_steps", "replay_size", "minibatch_size", "hindsight"
    algorithm = sf.SAC(**{name: settings[name] for name in (*given, "learning_rate", "critic_learning_rate")})
    sf.train(algorithm, settings["env"], steps=300, out=out, resume_if_exists=True, progress=False)
    assert settings_in(out)["n_step"] == 5


def test_it_can_be_fine_tuned():
    algorithm = sf.TD3(hidden_sizes=(4,), batch_steps=8, warmup_steps=0, updates_per_step=0.125, replay_size=64)
    run = sf.train(algorithm, "Pendulum-v1", steps=8, start_from=FOLDERS["td3"], eval_episodes=0, progress=False)
    assert run.policy.act([1, 0, 1]) == pytest.approx(sf.load(FOLDERS["td3"]).act([1, 0, 1]), abs=0.1)
    assert run.policy.value([1, 0, 1]) == pytest.approx(sf.load(FOLDERS["td3"]).value([1, 0, 1]), abs=0.5)


@pytest.mark.exhaustive
def test_a_policy_that_did_not_normalise_is_not_given_a_made_up_normaliser():
    with pytest.raises(sf.SurefootError, match="normalise_observations"):
        sf.train(sf.MAML(hidden_sizes=(4,)), "surefoot/Navigation2D", steps=1, start_from=FOLDERS["maml"])


@pytest.mark.parametrize("name", FOLDERS)
def test_its_config_is_still_read_although_it_lists_settings_that_do_nothing(name):
    recorded = settings_in(FOLDERS[name])
    found = plan(["--config", str(FOLDERS[name]), "--env", recorded["env"]]).algorithm
    applying = describe(found).keys() & recorded.keys() - idle(found).keys()
    assert len(applying) > 5
    assert all(describe(found)[key] in (recorded[key], None) for key in applying if not isinstance(recorded[key], dict))


def test_an_old_hindsight_config_keeps_its_absolute_goals():
    folder = FOLDERS["sac-hindsight"]
    assert plan(["--config", str(folder), "--env", settings_in(folder)["env"]]).algorithm.relative_goals is False


def test_an_old_ppo_run_that_set_max_kl_in_vain_does_not_begin_to_stop_early(tmp_path):
    config = tmp_path / "config.toml"
    config.write_text((FOLDERS["ppo"] / "config.toml").read_text().replace("max_kl = 0.01", "max_kl = 0.05"))
    found = plan(["--config", str(config), "--env", "CartPole-v1"]).algorithm
    assert (found.early_stop, found.max_kl) == (False, None)
    with pytest.raises(sf.SurefootError, match="max_kl does nothing here"):
        plan(["--config", str(config), "--env", "CartPole-v1", "--max-kl", "0.02"])
