import dataclasses
import json
import random
import re
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pytest

import surefoot as sf
from surefoot.algorithms import registry
from surefoot.conversion import fold
from surefoot.errors import SettingError, nearest
from surefoot.settings import About, Settings, describe, settings_of

Count = Annotated[int, About("A count.", at_least=1, below=10**7)]


class Sample(Settings):
    count: Count = 1
    share: Annotated[float, About(above=0, at_most=1)] = 0.5
    maybe: Count | None = None
    on: bool = False
    mode: Literal["first_kind", "second"] = "second"
    level: Literal[0, 1] = 0
    sizes: Annotated[tuple[int, ...], About(at_least=1)] = ()
    limit: float | tuple[float, ...] = 0.0
    pair: tuple[int, str] = (0, "")
    names: tuple[str, ...] = ()
    path: str = ""
    table: dict[str, Any] | None = None


class Needy(Settings):
    first: int = 0
    limit: Annotated[float, About("The most.")]


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        *(("count", given, 10**6) for given in (1e6, "1e6", "1_000_000", np.int32(10**6), np.array(1e6))),
        *(("share", given, 0.25) for given in (np.float32(0.25), np.float64(0.25), " .25 ")),
        ("share", 1, 1.0),
        ("maybe", "None", None),
        ("maybe", "3", 3),
        *(("on", given, True) for given in (np.True_, 1, "YES")),
        ("mode", "First-Kind", "first_kind"),
        ("level", "1", 1),
        *(("sizes", given, (1, 2)) for given in ([1, 2.0], np.array([1, 2]), range(1, 3), "1,2", "(1, 2)", "1 2")),
        ("sizes", 64, (64,)),
        ("limit", "25", 25.0),
        ("limit", [25], (25.0,)),
        ("limit", "1,0.5", (1.0, 0.5)),
        ("pair", ["1", "a"], (1, "a")),
        ("names", "a b, x[0]", ("a b", "x[0]")),
        ("path", Path("a"), "a"),
    ],
)
def test_conversion(name, given, expected):
    assert repr(getattr(Sample(**{name: given}), name)) == repr(expected)


@pytest.mark.parametrize(
    ("name", "given", "wanted"),
    [
        *(("count", given, "a whole number at least 1 and below 10,000,000") for given in (0, 10**7, 1.5, True, None)),
        ("count", "100.000", "a whole number"),
        *(("share", given, "a finite number above 0 and at most 1") for given in (0, 1.01, np.nan, "inf", "snan", [1])),
        ("maybe", 0, "a whole number at least 1 and below 10,000,000, or none"),
        ("on", 2, "true or false"),
        *(("mode", given, "one of first_kind, second") for given in ("third", np.arange(2))),
        ("level", True, "one of 0, 1"),
        ("sizes", (64, 0), "a list in which each entry is a whole number at least 1"),
        ("limit", "0,05", "a finite number, or a list"),
        ("pair", [1], "a list of 2 entries"),
        ("path", 3, "text"),
        ("table", {1: 2}, "a table"),
    ],
)
def test_refusal(name, given, wanted):
    with pytest.raises(SettingError, match=re.escape(f"{name} must be {wanted}")) as caught:
        Sample(**{name: given})
    assert caught.value.setting == name


def test_settings_are_frozen_and_checked_again_when_replaced():
    with pytest.raises(dataclasses.FrozenInstanceError):
        Sample().count = 2
    with pytest.raises(SettingError, match="count must be"):
        dataclasses.replace(Sample(), count=0)


def test_a_function_for_a_rate_that_must_be_a_number_points_to_schedule():
    with pytest.raises(SettingError, match='schedule="linear"'):
        sf.NPG(learning_rate=lambda progress: 3e-4 * progress)


def test_names_that_are_wrong_or_missing():
    with pytest.raises(SettingError, match=r"TRPO has no setting 'maxkl'\. Did you mean 'max_kl'"):
        sf.TRPO(maxkl=0.1)
    with pytest.raises(SettingError, match=r"Needy needs the setting limit\. The most\."):
        Needy()
    with pytest.raises(SettingError, match="by name"):
        Sample(3)


def test_nearest():
    assert nearest("CARTPOL", ["CartPole", "Hopper"]) == "Did you mean 'CartPole'?"
    assert nearest("x", ["CartPole", "Hopper"]) == "Choose from: CartPole, Hopper."
    assert nearest("x", ["CartPole"], otherwise="Look it up.") == "Look it up."


@pytest.mark.parametrize("given", ["adam-direction", "AdamDirection", sf.AdamDirection, {"name": "adam_direction"}])
def test_a_part_by_name_class_or_table(given):
    assert sf.TRPO(step_rule=given).step_rule == sf.AdamDirection()


@pytest.mark.parametrize(
    ("given", "setting", "message"),
    [
        ("trust_regoin", "step_rule", "Did you mean 'trust_region'"),
        ("os:system", "step_rule", "There is no step_rule named"),
        ({"shrink": 2}, "step_rule.shrink", "In step_rule: shrink must be"),
        ({"shrnk": 0.5}, "step_rule.shrnk", "Did you mean 'shrink'"),
        (None, "step_rule", "an object with the methods of StepRule"),
    ],
)
def test_a_bad_part(given, setting, message):
    with pytest.raises(SettingError, match=message) as caught:
        sf.TRPO(step_rule=given)
    assert caught.value.setting == setting


def test_a_reference_is_never_loaded_by_a_setting():
    with pytest.raises(SettingError, match="a class or a function"):
        sf.TRPO(encoder="equinox.nn:MLP")


@pytest.mark.parametrize("name", registry.ALGORITHMS)
def test_every_algorithm_is_described_in_full(name):
    cls = registry.shipped(name)
    required = {"cost_limit": 1} if "cost_limit" in settings_of(cls) else {}
    algorithms = [cls(**required)]
    for key, setting in settings_of(cls).items():
        assert setting.about.help, key
        algorithms += [cls(**required | {key: part}) for part in setting.about.parts or ()]
    for algorithm in algorithms:
        assert cls(**json.loads(json.dumps(describe(algorithm), allow_nan=False))) == algorithm


def test_numbers_survive_being_written_as_text():
    rng = random.Random(0)
    for _ in range(200):
        count, share, sizes = rng.randrange(1, 10**7), 10 ** -rng.uniform(0, 300), rng.sample(range(1, 5000), 3)
        found = Sample(
            count=f"{count:.7e}", share=repr(share), sizes=rng.choice([",", " ", ", "]).join(map(str, sizes))
        )
        assert (found.count, found.share, found.sizes) == (count, share, tuple(sizes))


def test_any_text_is_converted_for_good_or_refused_by_name():
    rng, accepted = random.Random(0), 0
    pieces = [*"0123456789.,-+e_ []()", "none", "nan", "true", "²", "٣", "1e999", "\0"]
    for _ in range(500):
        text = "".join(rng.choices(pieces, k=rng.randrange(5)))
        assert fold(fold(text)) == fold(text)
        for setting in settings_of(Sample).values():
            try:
                value = setting.convert(text)
            except SettingError as error:
                assert str(error).startswith(f"{setting.name} must be")
            else:
                assert setting.convert(value) == value
                accepted += 1
    assert accepted > 500
