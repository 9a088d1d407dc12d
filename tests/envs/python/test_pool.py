import os
import signal
import subprocess
import sys
import textwrap
import time
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import surefoot as sf
from surefoot.envs import python_sources
from surefoot.envs.python.pool import PooledSimulator
from surefoot.envs.python.serial import SerialSimulator
from surefoot.envs.python_sources import FactorySource
from surefoot.envs.resolve import resolve
from tests.envs import toys
from tests.envs.driving import history, opened, source_of, step

ROOT = Path(__file__).parents[3]


def is_running(pid):
    try:
        os.kill(pid, 0)
        stat = Path(f"/proc/{pid}/stat")
        return not (stat.exists() and stat.read_text().rpartition(")")[2].split()[0] == "Z")
    except (ProcessLookupError, FileNotFoundError):
        return False


def pids_of(simulator):
    return [int(pid) for pid in history(simulator, 0)["observation0"][0, :, 0]]


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(python_sources, "usable_cores", lambda: 2)


@pytest.mark.parametrize(("name", "workers", "exact"), [("Pendulum-v1", 2, False), ("Taxi-v4", None, True)])
def test_workers_give_the_records_of_this_process(name, workers, exact, two_cores):
    make = partial(gymnasium.make, name, max_episode_steps=4)
    source = FactorySource(make, source_of(make).spec, step_seconds=1.0, python=None)
    action = [np.linspace(-2, 2, 5, dtype=np.float32)[:, None]] if name == "Pendulum-v1" else None

    def play(simulator):
        tables = history(simulator, 9, action=action)
        simulator.reset([None, 8, None, None, 9])
        simulator.step(action or [np.zeros(5, int)], np.array([True, False, True, False, True]))
        return np.concatenate([tables, simulator.records.table[None]])

    with opened(source, 5, 0, exact=exact) as here, opened(source, 5, workers, steps=100, exact=exact) as pooled:
        assert isinstance(pooled, PooledSimulator)
        expected, found = play(here), play(pooled)
    for field in expected.dtype.names:
        np.testing.assert_array_equal(found[field], expected[field], field)


def test_a_slow_environment_is_shared_with_a_worker_that_has_no_jax(two_cores, tmp_path):
    with opened(source_of(toys.Witness, seconds=0.002, folder=tmp_path), 2, None, steps=10**5, exact=True) as simulator:
        (here, _), (there, has_jax) = history(simulator, 1)["observation0"][-1]
    assert here == os.getpid() != there
    assert not has_jax
    assert not is_running(int(there))
    assert (tmp_path / f"closed-{there:.0f}").exists()


@pytest.mark.parametrize(("seconds", "steps"), [(0, 10**9), (0.002, 10)])
def test_a_fast_environment_or_a_short_run_gets_no_workers(seconds, steps, two_cores):
    with opened(source_of(toys.Witness, seconds=seconds), 2, None, steps=steps) as simulator:
        assert isinstance(simulator, SerialSimulator)


def test_a_factory_that_cannot_travel_stays_here_unless_workers_were_asked_for(two_cores):
    numbers = (0.002 for _ in range(9))
    source = source_of(lambda: toys.Witness(next(numbers)))
    with opened(source, 2, None, steps=10**5) as simulator:
        assert isinstance(simulator, SerialSimulator)
    with pytest.raises(sf.SurefootError, match=r"cannot be sent to a worker.*workers=0"):
        opened(source, 2, 1)


def test_an_exception_arrives_as_itself_with_its_traceback():
    with opened(source_of(toys.Witness), workers=2, exact=True) as simulator:
        pids = pids_of(simulator)
        with pytest.raises(toys.SensorError, match="lidar read 7") as caught:
            step(simulator, [np.array([1, 0])])
    assert caught.value.sensor == "lidar"
    assert 'raise SensorError("lidar", 7)' in str(caught.value.__cause__)
    assert not any(map(is_running, pids))


def test_a_crash_is_reported_and_a_hung_worker_is_ended():
    with opened(source_of(toys.Witness), workers=2, exact=True) as simulator:
        pids = pids_of(simulator)
        with pytest.raises(sf.SurefootError, match=r"environments 0 to 0 crashed \(exit status 3\)"):
            step(simulator, [np.array([2, 3])])
    assert not any(map(is_running, pids))


def test_an_id_registered_here_is_known_to_workers(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec(
        "Brief-v0", gymnasium.spec("CartPole-v1").entry_point, max_episode_steps=2
    )
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    with opened(source_of(lambda: gymnasium.make("Brief-v0")), workers=1) as simulator:
        assert history(simulator, 2)["truncated"][1:, 0].tolist() == [False, True]


SCRIPT = """
import gymnasium, numpy as np
import surefoot as sf

print("started")

class Stuck(Exception):
    pass

class Own(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        if action:
            raise Stuck("in the mud")
        print("noise")
        return 1, 5.0, True, False, {}

gymnasium.register("Own-v0", "__main__:Own")
print(sf.evaluate(lambda _: 0, "Own-v0", episodes=2, workers=1).mean_return)
try:
    sf.evaluate(lambda _: 1, lambda: Own(), workers=1)
except Stuck as error:
    print(error)
"""


@pytest.mark.parametrize("where", ["script", "notebook"])
def test_classes_of_the_main_program_need_no_guard(where, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    command = [sys.executable, *(["train.py"] if where == "script" else ["-c", SCRIPT])]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300, check=False)
    # The only noise on standard output is from the two environments that were tried out in the trainer.
    tried_out = ["noise"] * 4
    assert done.stdout.splitlines() == ["started", *tried_out, "5.0", *tried_out, "in the mud"], done.stderr
    assert "noise" in done.stderr


def test_no_worker_outlives_a_killed_trainer():
    program = """
        import numpy as np
        from surefoot.envs.python.launch import Launch
        from surefoot.envs.python.pool import PooledSimulator
        from surefoot.envs.python.probe import probe
        from tests.envs.toys import Witness

        pool = PooledSimulator(Launch(Witness), probe(Witness(), ())[0], [0, 1], 2, exact=True)
        pool.reset([0, 1])
        print(*pool.records.observation[0][:, 0].astype(int), flush=True)
        pool.step([np.array([3, 0])], np.ones(2, bool))
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as trainer:
        try:
            pids = [int(pid) for pid in trainer.stdout.readline().split()]
            assert "hanging\n" in iter(trainer.stderr.readline, "")
            assert [is_running(pid) for pid in pids] == [True, True]
        finally:
            trainer.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 60
    while any(map(is_running, pids)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_running, pids))


@pytest.fixture(scope="module")
def other_python(tmp_path_factory):
    """An installation with Gymnasium and what that needs, but without Surefoot or JAX."""
    folder = tmp_path_factory.mktemp("other")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    [packages], ours = folder.glob("lib/*/site-packages"), Path(gymnasium.__file__).parents[1]
    for name in ("gymnasium", "numpy", "cloudpickle", "typing_extensions", "farama_notifications"):
        for path in ours.glob(f"{name}*"):
            (packages / path.name).symlink_to(path)
    (packages / "only_there.py").write_text(Path(toys.__file__).read_text())
    return str(folder / "bin" / "python")


def test_env_python_runs_an_environment_that_only_it_has(other_python):
    score = sf.evaluate(
        lambda _: 0, "only_there:Counter", episodes=2, env_kwargs={"length": 4}, env_python=other_python
    )
    assert score.returns.tolist() == [4, 4]
    assert score.mean_costs.tolist() == [2]


def test_env_python_refuses_what_it_cannot_run(other_python, tmp_path):
    with pytest.raises(sf.SurefootError, match=r"Cannot run .*missing.*path of a Python interpreter"):
        resolve("CartPole-v1", {}, python=str(tmp_path / "missing"))
    with pytest.raises(sf.SurefootError, match="give the environment by name"):
        resolve(toys.Counter, {}, python=other_python)
    for name in ("only_there:SixValueVector", "brax/ant"):
        with pytest.raises(sf.SurefootError, match="env_python runs single Gymnasium environments"):
            resolve(name, {}, python=other_python)
