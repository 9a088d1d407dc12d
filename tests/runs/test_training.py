"""Every argument of `train`."""

import os
import shutil
import signal
import tomllib

import numpy as np
import pytest

import surefoot as sf
from surefoot.storage.policy_file import read_policy
from tests.runs.toys import (
    TASK,
    Drift,
    Spot,
    Walk,
    assert_same_run,
    checkpoint,
    files_in,
    metrics_file,
    resume,
    stop_after,
    train,
)

FULL = {"eval_every": 96, "eval_episodes": 3, "keep_every": 128}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(out=tmp_path_factory.mktemp("runs") / "new" / "full", **FULL)


@pytest.fixture
def folder(run, tmp_path):
    return shutil.copytree(run.out, tmp_path / "copy")


def test_the_folder_holds_the_documented_files(run):
    assert set(files_in(run.out)) == {
        *("config.toml", "metrics.csv", "score.json", "events.out.tfevents.0.surefoot"),
        *("policy.safetensors", "best.safetensors", "checkpoint.safetensors"),
        *("snapshots/policy-000000000128.safetensors", "snapshots/policy-000000000256.safetensors"),
    }
    assert sf.load(run.out) == run.policy


def test_the_config_records_settings_choices_and_versions(run):
    config = tomllib.loads((run.out / "config.toml").read_text())
    assert config["env"] == "surefoot/CartPole-v0"
    assert (config["steps"], config["horizon"], config["num_envs"], config["rate"]) == (320, 320, 4, 0.1)
    assert {"surefoot", "jax", "threads"} <= config["versions"].keys()


def test_the_metrics_are_those_of_the_file(run):
    np.testing.assert_equal(run.metrics, metrics_file(run.out))
    assert run.metrics["steps"].tolist() == list(range(32, 321, 32))
    assert run.seconds >= run.metrics["seconds"][-1] > 0
    assert run.steps_per_second > 0


def test_steps_are_rounded_up_to_a_whole_update():
    assert train(steps=33, horizon=320).steps == 64


def test_without_out_nothing_is_written_or_printed(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    run = train(eval_every=96, eval_episodes=3)
    assert (run.out, list(tmp_path.iterdir()), tuple(capfd.readouterr())) == (None, [], ("", ""))


def test_evaluations_come_when_they_are_due_and_the_best_policy_is_kept(run):
    scores = run.metrics["eval_return"]
    assert run.metrics["steps"][~np.isnan(scores)].tolist() == [96, 192, 288]
    merit = read_policy(run.out / "best.safetensors")[0]["merit"]
    assert merit == pytest.approx(max(np.nanmax(scores), run.score.mean_return))
    assert run.score.episodes == 3


def test_a_snapshot_is_the_policy_at_its_step(run):
    assert sf.load(run.out / "snapshots/policy-000000000128.safetensors") == train(steps=128, horizon=320).policy


def test_without_evaluation_the_best_policy_is_the_last(tmp_path):
    run = train(out=tmp_path)
    assert run.score is None
    assert sf.load(tmp_path / "best.safetensors") == run.policy


def test_seeds_give_different_runs(run):
    assert train(seed=1).policy != run.policy


def test_a_callback_gets_the_settings_the_seed_and_every_row():
    updates = []
    run = train(seed=1, callback=updates.append, eval_every=96, eval_episodes=3)
    assert {(update.seed, update.settings["rate"], update.settings["steps"]) for update in updates} == {(1, 0.1, 320)}
    for name, column in run.metrics.items():
        np.testing.assert_allclose([update.row[name] for update in updates], column, rtol=1e-8)
    assert updates[-1].policy == run.policy != updates[0].policy


def test_a_callback_can_stop_the_run_which_is_then_evaluated_and_saved(tmp_path):
    run = train(out=tmp_path, callback=stop_after(3), eval_episodes=3)
    assert (run.steps, run.score.episodes, checkpoint(tmp_path)[0]["totals"]["steps"]) == (96, 3, 96)


def test_a_callback_cannot_spoil_the_saved_settings(tmp_path):
    train(out=tmp_path, callback=lambda update: update.settings["env_kwargs"].update(spoiled=True))
    assert checkpoint(tmp_path)[0]["record"]["env_kwargs"] == {}


def test_the_folder_stays_put_when_the_working_folder_changes(tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    run = train(out="run", callback=lambda _: os.chdir(tmp_path / "elsewhere"), **FULL)
    assert sf.load(tmp_path / "run") == run.policy
    assert len(metrics_file(tmp_path / "run")["steps"]) == 10


@pytest.mark.parametrize("form", ["policy", "file", "folder"])
def test_start_from_takes_the_weights_and_normaliser_and_counts_afresh(run, form):
    start = {"policy": run.policy, "file": str(run.out / "policy.safetensors"), "folder": run.out}[form]
    tuned = train(Drift(rate=0.0), steps=32, start_from=start)
    before, after = run.policy.model, tuned.policy.model
    np.testing.assert_array_equal(after.actor.network.head.weight, before.actor.network.head.weight)
    assert (tuned.steps, after.normaliser.moments[0].count) == (32, 320 + 32)


def test_start_from_names_what_does_not_fit(run, tmp_path):
    with pytest.raises(sf.SurefootError, match=r"start_from is for observations .* but the environment has"):
        train(env=Spot, start_from=run.policy)
    with pytest.raises(sf.SurefootError, match=r"Train with hidden_sizes=\(\)"):
        train(Drift(hidden_sizes=(3,)), start_from=run.out)
    with pytest.raises(sf.SurefootError, match="There is no policy file"):
        train(start_from=tmp_path / "absent")
    with pytest.raises(sf.SurefootError, match="not Run"):
        train(start_from=run)


def test_a_folder_with_a_run_is_not_overwritten_unasked(run, folder):
    with pytest.raises(sf.SurefootError, match=r"already holds a run.*resume_if_exists.*overwrite"):
        train(out=folder)
    assert files_in(folder) == files_in(run.out)


def test_overwrite_removes_only_the_files_of_the_run(folder):
    mine = ["notes.txt", "snapshots/policy-favourite.safetensors"]
    for name in mine:
        (folder / name).write_text("mine")
    run = train(out=folder, overwrite=True, steps=64, horizon=320)
    assert [name for name in files_in(folder) if name.startswith("snapshots")] == mine[1:]
    assert (folder / mine[0]).read_text() == "mine"
    assert sf.load(folder / "best.safetensors") == run.policy
    assert metrics_file(folder)["steps"].tolist() == [32, 64]


@pytest.mark.parametrize(
    "mistake",
    [
        {"env": "surefoot/CartPol"},
        {"eval_env": Spot},
        {"steps": -1},
        {"workers": 2},
        {"start_from": "absent"},
        {"algorithm": Drift(schedule="linear"), "horizon": 320, "steps": 640},
    ],
    ids=lambda mistake: next(iter(mistake)),
)
def test_a_refused_run_neither_replaces_a_folder_nor_makes_one(run, folder, tmp_path, mistake):
    for out in (folder, tmp_path / "new"):
        with pytest.raises(sf.SurefootError):
            train(out=out, overwrite=True, **mistake)
    assert files_in(folder) == files_in(run.out)
    assert not (tmp_path / "new").exists()


def test_a_run_can_be_replaced_by_one_that_starts_from_it(run, folder):
    tuned = train(Drift(rate=0.0), steps=32, out=folder, start_from=folder, overwrite=True)
    assert tuned.policy.model.normaliser.moments[0].count == 320 + 32


def test_resume_if_exists_starts_carries_on_and_leaves_a_finished_run_as_it_is(run, tmp_path):
    job = {"out": tmp_path / "job", "resume_if_exists": True, **FULL}
    assert train(callback=stop_after(4), **job).steps == 128
    updates = []
    assert_same_run(train(callback=updates.append, **job), run)
    again = train(callback=updates.append, **job)
    assert_same_run(again, run)
    assert [update.row["update"] for update in updates] == [5, 6, 7, 8, 9, 10]
    np.testing.assert_array_equal(again.score.returns, run.score.returns)


def test_resume_if_exists_with_fewer_steps_keeps_the_run_and_its_record(run, folder):
    assert_same_run(train(out=folder, resume_if_exists=True, steps=64, **FULL), run)
    assert checkpoint(folder)[0]["record"]["steps"] == 320


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"algorithm": Drift(rate=0.2)}, "rate was 0.1 and is now 0.2"),
        ({"algorithm": sf.VPG()}, "algorithm was .*Drift.* and is now 'vpg'"),
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"num_envs": 2}, "num_envs was 4 and is now 2"),
        ({"env": "CartPole-v1"}, "env was 'surefoot/CartPole-v0' and is now 'CartPole-v1'"),
    ],
)
def test_resume_if_exists_refuses_changed_settings(run, folder, change, message):
    with pytest.raises(sf.SurefootError, match=message):
        train(out=folder, resume_if_exists=True, **change)
    assert files_in(folder) == files_in(run.out)


def test_a_second_trainer_is_refused_until_the_first_is_done(tmp_path):
    def intrude(update):
        for options in ({"overwrite": True}, {"resume_if_exists": True}):
            with pytest.raises(sf.SurefootError, match="Another trainer"):
                train(out=tmp_path, **options)
        with pytest.raises(sf.SurefootError, match="Another trainer"):
            resume(tmp_path)
        update.stop()

    assert train(out=tmp_path, callback=intrude).steps == 32
    assert resume(tmp_path).steps == 320


def test_a_signal_in_the_last_update_is_not_lost(tmp_path, capsys):
    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        train(out=tmp_path, callback=lambda update: update.row["update"] == 10 and signal.raise_signal(signal.SIGINT))
    assert "Saved at step 320" in capsys.readouterr().err
    assert signal.getsignal(signal.SIGINT) is handler


def test_code_that_no_flag_can_name_is_resumed_from_python(tmp_path, capsys):
    with pytest.raises(KeyboardInterrupt):
        train(env=lambda: Spot(), out=tmp_path, callback=lambda _: signal.raise_signal(signal.SIGTERM))
    advice = f"Saved at step 32. To carry on:\n  surefoot.resume('{tmp_path}', algorithm=..., env=...)\n"
    assert capsys.readouterr().err == advice


def test_episodes_costs_and_info_are_logged_and_eval_env_is_where_it_evaluates():
    with pytest.warns(UserWarning, match="'hieght', which no step's info held"):
        run = train(
            Drift(batch_steps=12),
            Walk,
            steps=84,
            num_envs=3,
            log_info=["height", "hieght"],
            eval_env=Walk,
            eval_env_kwargs={"pay": 2.0},
            eval_every=84,
            eval_episodes=2,
        )
    metrics, ended = run.metrics, run.metrics["episodes"] > 0
    assert metrics["episodes"].tolist() == [0, 3, 0, 3, 0, 3, 3]
    for name, value in {"episode_return": 7, "episode_length": 7, "episode_cost": 1.75, "success_rate": 1}.items():
        np.testing.assert_array_equal(metrics[name], np.where(ended, value, np.nan))
    assert (set(metrics["cost_rate"]), set(metrics["info_height"])) == ({0.25}, {3.0})
    assert [metrics[name][-1] for name in ("eval_return", "eval_cost", "eval_success_rate")] == [14, 1.75, 1]
    assert run.score.mean_return == 14


def test_eval_env_kwargs_alone_change_the_training_environment_for_evaluation():
    run = train(env=Spot, eval_env_kwargs={"goal": None}, eval_episodes=1)
    assert (run.metrics["episode_return"][-1], run.score.mean_return) == (5, 0)


def test_an_instance_is_used_as_it_is_and_left_open():
    env = Walk(length=4)
    run = train(env=env, num_envs=None, steps=32, eval_episodes=2)
    assert (run.metrics["episodes"].tolist(), run.score.returns.tolist(), env.closed) == ([8], [4, 4], False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"algorithm": "trop"}, "Did you mean 'trpo'"),
        ({"algorithm": Walk}, "is not an algorithm"),
        ({"steps": 0.5}, "steps must be a whole number"),
        ({"seed": -1}, "seed must be"),
        ({"callback": 3}, "callback must be a function"),
        ({"keep_every": 10}, "need a folder"),
        ({"resume_if_exists": True}, "need a folder"),
        ({"resume_if_exists": True, "overwrite": True}, "contradict"),
        ({"eval_every": 10}, "eval_every needs eval_episodes"),
        ({"out": 3}, "given by its path"),
        ({"out": ""}, "given by its path"),
        ({"out": __file__}, "is a file"),
        ({"env": Walk(), "num_envs": 1, "eval_every": 10, "eval_episodes": 1}, "Pass a second as eval_env"),
        ({"env": Walk(), "num_envs": 4}, "num_envs=1, not 4"),
        ({"env": TASK, "eval_env": Spot}, "With eval_env, the policy is for observations"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(sf.SurefootError, match=message):
        train(**arguments)
