"""Two real JAX processes."""

import json
import signal

import numpy as np

import surefoot as sf
from tests.cluster.toys import surefoot, wait_for_rows
from tests.runs.toys import checkpoint

SMALL = "--hidden-sizes 4 --batch-steps 64 --num-envs 4 --critic-epochs 1 --eval-episodes 2 --json"


def both(port, *words):
    return [surefoot(*words, f"--coordinator 127.0.0.1:{port} --processes 2 --process-id {i}") for i in range(2)]


def finish(processes, status=0):
    outputs = [process.communicate(timeout=300) for process in processes]
    assert [process.returncode for process in processes] == [status] * 2, outputs
    return outputs


def test_two_processes_with_two_devices_each_train_one_policy(tmp_path):
    processes = both(7001, "train trpo surefoot/Pendulum --steps 256 --devices 4", SMALL, "--out", tmp_path)
    leader, follower = (json.loads(out) for out, _ in finish(processes))
    assert (leader["steps"], leader["out"]) == (256, str(tmp_path))
    assert (follower["steps"], follower["out"]) == (256, None)
    assert leader["eval"] == follower["eval"]
    arrays = checkpoint(tmp_path)[1]
    assert arrays["env.steps"].tolist() == [64] * 4
    assert len(np.unique(arrays["env.observation.0"][:, 0])) == 4


def test_a_signal_to_one_saves_the_run_and_stops_both_and_they_resume(tmp_path):
    processes = both(7002, "train a2c CartPole-v1 --steps 1e9 --devices 2", SMALL, "--out", tmp_path)
    wait_for_rows(tmp_path, 2, processes[0])
    processes[1].send_signal(signal.SIGTERM)
    finish(processes, 130)
    saved = checkpoint(tmp_path)[0]["totals"]["steps"]
    outputs = finish(both(7003, "resume", tmp_path, "--json --steps", saved + 128))
    assert [json.loads(out)["steps"] for out, _ in outputs] == [saved + 128] * 2
    assert checkpoint(tmp_path)[1]["env.steps"].sum() == saved + 128
    assert sf.load(tmp_path).act(np.zeros(4)) in (0, 1)
