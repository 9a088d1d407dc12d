import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.envs.compiled_source import CompiledSource
from surefoot.envs.python_sources import FactorySource
from surefoot.envs.resolve import resolve
from tests.envs import jax_toys, toys


@pytest.mark.parametrize(
    ("given", "recorded", "kind"),
    [
        ("CartPole-v1", "CartPole-v1", FactorySource),
        (" CartPole ", "CartPole-v1", FactorySource),
        ("surefoot/CartPole", "surefoot/CartPole-v0", CompiledSource),
        ("gymnasium.envs:CartPole-v1", "gymnasium.envs:CartPole-v1", FactorySource),
        (toys.Counter, "tests.envs.toys:Counter", FactorySource),
        (jax_toys.Counter(), "tests.envs.jax_toys:Counter", CompiledSource),
    ],
)
def test_the_recorded_name_and_the_kind(given, recorded, kind):
    name, source = resolve(given, {})
    assert (name, type(source)) == (recorded, kind)


def test_a_class_in_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "own_counter.py").write_text("from tests.envs.toys import Counter as Mine")
    assert resolve(f"{tmp_path}/own_counter.py:Mine", {"masked": True})[1].spec.masked


@pytest.mark.parametrize(
    ("env", "kwargs", "words"),
    [
        ("Cartpol-v1", {}, "Did you mean 'CartPole-v1'"),
        ("surefoot/Recal", {}, "Did you mean 'surefoot/Recall-v0'"),
        ("tests.envs.toys:Countr", {}, "Did you mean 'Counter'"),
        ("no_such_module:Env", {}, "no module 'no_such_module'"),
        ("no_such_file.py:Env", {}, "There is no file"),
        ("tests.envs.toys:MODES", {}, "not a class or a function"),
        ("Pendulum-v1", {"gg": 1}, "has 'gg', which Pendulum-v1 does not take. Did you mean 'g'"),
        ("surefoot/Recall", {"dealy": 1}, "Did you mean 'delay'"),
        (toys.Echo, {}, "missing a required argument: 'space'. Pass it in env_kwargs"),
        (toys.Counter(), {"length": 3}, "already made"),
        (42, {}, "int is not an environment"),
        (lambda: None, {}, "NoneType is not an environment"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(env, kwargs, words):
    with pytest.raises(sf.SurefootError, match=words):
        resolve(env, kwargs)


@pytest.mark.parametrize("library", ["gymnax", "brax", "envpool"])
def test_a_missing_library_gives_its_extra(library, monkeypatch):
    class Absent:
        def find_spec(self, name, *_):
            if name == library:
                raise ModuleNotFoundError(name=name)

    for name in [name for name in sys.modules if name.partition(".")[0] == library]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setattr(sys, "meta_path", [Absent(), *sys.meta_path])
    with pytest.raises(sf.SurefootError, match=rf"{library}/Any needs the '{library}' extra.*pip install"):
        resolve(f"{library}/Any", {})


def test_a_missing_simulator_gives_its_extra(monkeypatch):
    def without_box2d(*_, **__):
        raise gymnasium.error.DependencyNotInstalled

    monkeypatch.setattr(gymnasium, "make", without_box2d)
    with pytest.raises(sf.SurefootError, match="LunarLander-v3 needs the 'box2d' extra"):
        resolve("LunarLander-v3", {})


def test_no_optional_package_is_imported_unasked():
    program = (
        "import sys; from surefoot.envs.resolve import resolve; resolve('CartPole-v1', {});"
        "print({'brax', 'envpool', 'gymnax', 'mujoco'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=300) == "set()\n"


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"reset": lambda self: np.zeros(1)}, "old Gym API"),
        ({"reset": lambda self, seed=None: np.zeros(1)}, r"reset must return \(observation, info\)"),
        ({"step": lambda self, action: (np.zeros(1), 0.0, False, {})}, "old Gym's single `done`"),
        ({"observation_space": spaces.Box(0, 1, (3,))}, r"has shape \(1,\), but its space is Box"),
        ({"action_space": spaces.Text(3)}, "action space is a Text"),
    ],
)
def test_a_broken_contract_is_refused_before_training(members, words):
    with pytest.raises(sf.SurefootError, match=words):
        resolve(type("Broken", (toys.Counter,), members), {})


def test_an_error_inside_the_users_code_is_left_as_it_is():
    with pytest.raises(TypeError, match="has no len"):
        resolve(lambda: len(3), {})
