import functools
import math
import sys
from functools import partial

import numpy as np
import optax
import pytest

from surefoot import SurefootError, own_code
from surefoot.training.reopen import command_line


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    yield tmp_path
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def test_a_file_is_imported_once_and_its_reference_leads_back(here):
    (here / "some_code.py").write_text("class Outer:\n    class Inner: ...\n")
    found = own_code.load("some_code.py:Outer.Inner")
    assert own_code.load("some_code:Outer.Inner") is found
    for thing in (found, found(), functools.partial(found)):
        assert own_code.reference_to(thing) == f"{here / 'some_code.py'}:Outer.Inner"
        assert own_code.load(own_code.reference_to(thing)) is found


@pytest.mark.parametrize("thing", [math.sqrt, np.tanh, SurefootError])
def test_a_reference_to_library_code_leads_back(thing):
    assert own_code.load(own_code.reference_to(thing)) is thing


def test_files_of_one_name_stay_apart_and_import_their_neighbours(here):
    for name in "ab":
        (here / name).mkdir()
        (here / name / f"near_{name}.py").write_text(f"which = {name!r}")
        (here / name / "twin.py").write_text(f"from near_{name} import which")
    assert [own_code.load(f"{name}/twin.py:which") for name in "aba"] == ["a", "b", "a"]


@pytest.mark.parametrize("name", ["random", "this", "ruff", "v1.2"])
def test_a_file_never_takes_the_place_of_an_installed_module(here, name):
    (here / f"{name}.py").write_text("mine = 1")
    assert own_code.load(f"{name}.py:mine") == 1
    assert not hasattr(sys.modules.get(name), "mine")


def test_loading_what_ships_leaves_the_working_folder_unimportable(here):
    own_code.load("surefoot.errors:nearest")
    assert str(here) not in sys.path


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("absent.py:Env", "There is no file"),
        ("absent.module:Env", "There is no module 'absent.module'"),
        ("some/folder:Env", "There is no module"),
        ("some_code.py:Myenv", "Did you mean 'MyEnv'?"),
        ("some_code.py:", "does not name any code"),
        ("some_code.py", "does not name any code"),
    ],
)
def test_mistakes(here, reference, message):
    (here / "some_code.py").write_text("class MyEnv: ...")
    with pytest.raises(SurefootError, match=message):
        own_code.load(reference)


@pytest.mark.parametrize("reference", ["failing.py:Env", "failing:Env"])
def test_an_error_inside_the_users_module_is_their_own(here, reference):
    (here / "failing.py").write_text("import a_missing_package")
    with pytest.raises(ModuleNotFoundError, match="a_missing_package"):
        own_code.load(reference)
    assert "failing" not in sys.modules


def test_a_partial_or_an_optimiser_is_named_by_its_values_too_and_a_command_does_not_offer_that_name():
    things = [optax.adam(1e-3), optax.adam(1e-2), optax.sgd(1e-3), partial(optax.adamw, weight_decay=0.1), optax.adamw]
    names = list(map(own_code.name_of, things))
    assert len(set(names)) == len(things)
    assert names[0] == own_code.name_of(optax.adam(1e-3))
    assert own_code.last_name(names[3]) == own_code.last_name(names[4]) == "adamw"
    assert command_line(["resume"], {"optimiser": names[3]}) == "surefoot resume --optimiser FILE.py:NAME"
