"""From the words after `surefoot train`, and the settings file that they name, to the arguments of `train`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple, final

from surefoot import own_code
from surefoot.algorithms import registry
from surefoot.algorithms.algorithm import Algorithm
from surefoot.cli import env_names, scale
from surefoot.cli.flags import Flags, flag, plain_flags, wants_help
from surefoot.cli.settings_file import SettingsFile
from surefoot.conversion import fold
from surefoot.errors import SettingError, SurefootError
from surefoot.experience.logs import reading
from surefoot.options import RunOptions
from surefoot.settings import About, Setting, Settings, applicable, settings_of, values_of
from surefoot.storage.migrations import upgraded_record
from surefoot.storage.records import own_code_in
from surefoot.training.reopen import algorithm_class, require_again
from surefoot.training.spec import IN_MEMORY

_CONFIG = plain_flags(str, config="A TOML file, a run folder, or a name from `surefoot list`.")
_EXAMPLE = "`surefoot train trpo CartPole-v1 --steps 1e5`"
_UNSAVED = {
    "data": (reading.IN_MEMORY, "That run's data was never saved."),
    "start_from": (IN_MEMORY, "That run started from a policy that was never saved."),
}


@final
class Subject(Settings):
    """The arguments of `train` that are neither options of the run nor settings of the algorithm."""

    algorithm: Annotated[str, About(f"ALGO: {', '.join(registry.ALGORITHMS)}, or my.py:MyAlgorithm.")]
    env: Annotated[str | None, About("ENV: an id such as CartPole-v1, or my_env.py:MyEnv. BC and IQL need none.")]
    eval_env: Annotated[str | None, About("The evaluation environment, if it is not ENV.")] = None
    out: Annotated[str | None, About("The run folder; none writes nothing.")] = "a new folder in runs/"
    start_from: Annotated[
        str | None, About("A policy file or a run folder to fine-tune, or a controller to imitate, as file.py:name.")
    ] = None
    data: Annotated[
        str | None, About("Logged steps: a CSV or .npz file, a Minari data set's folder, or minari/ID.")
    ] = None
    resume_if_exists: Annotated[bool, About("Resume the run in --out, if there is one.")] = False
    overwrite: Annotated[bool, About("Replace the run in --out, if there is one.")] = False
    progress: Annotated[bool, About("Show progress on standard error.")] = True


class Plan(NamedTuple):
    """What to call `train` with. `file` is left with only the values that no flag overrode."""

    algorithm: Algorithm
    arguments: dict[str, Any]
    file: SettingsFile
    chosen: frozenset[str]
    """The names of the algorithm's settings that were given."""
    flags: dict[str, Any]
    """The values of those of the form's `only_flags` that were typed."""


class Form(NamedTuple):
    """The usage and flags of a command that trains."""

    command: str = "train"
    usage: str = "ALGO ENV [--config FILE] [flags]"
    about: str = "Train a policy. With ALGO, this help lists that algorithm's settings too."
    positionals: tuple[str, ...] = ("algorithm", "env")
    own: Mapping[str, Setting] = {}
    hidden: tuple[str, ...] = ()
    """Settings that are not offered as flags, though a run's config.toml has them."""
    fixed: Mapping[str, str] = {}
    only_flags: Mapping[str, Setting] = {}
    """Flags that a settings file cannot set."""


_TRAIN = Form(only_flags=scale.SEEDS | scale.ONE_RUN)


def plan(words: Sequence[str], form: Form = _TRAIN) -> Plan:
    """Parse a training command, in stages: its flags depend on the algorithm, and then on the algorithm's parts."""
    flags = Flags(form.command, form.usage, form.about, _CONFIG, form.positionals)
    general = settings_of(Subject) | settings_of(RunOptions) | dict(form.own)
    flags.add("the run", {name: setting for name, setting in general.items() if name not in form.hidden})
    flags.add("beside the run", form.only_flags)
    file = SettingsFile(flags.peek(words).get("config"))
    cls = algorithm_class(form.fixed["algorithm"]) if form.fixed else _algorithm_class(form.command, flags, words, file)
    flags.add(f"settings of {cls.__name__}", settings_of(cls))
    flags.lacks = cls.lacks
    parts = [name for name, setting in flags.settings.items() if setting.about.parts is not None]
    for name in parts:
        file.open_part(name)
    require_again([*form.command.split(), *words], file.path, own_code_in(file.values, cls), flags.peek(words))
    for name in parts:
        _add_part(flags, name, flags.peek(words).get(name), file)
    beside, typed = {"config", "json", *form.only_flags}, flags.parse(words)
    known = general | {name: setting for name, setting in flags.settings.items() if name not in beside}
    only_typed = {name: typed.pop(name) for name in typed.keys() & form.only_flags}
    given = _merged(typed, file, known) | dict(form.fixed)
    if "seeds" in only_typed and "seed" not in typed:
        given.pop("seed", None)  # A run's config.toml has one.
    _check_envs(given, file)
    for name, (placeholder, problem) in _UNSAVED.items():
        if given.get(name) == placeholder:
            with file.blamed_for(name):
                raise SurefootError(f"{problem} Add {flag(name)} FILE, or {flag(name)} none.")
    for name in parts:
        _close_part(given, name)
    settings = {name: given.pop(name) for name in settings_of(cls) if name in given}
    for name, setting in settings_of(cls).items():
        if name not in settings and setting.default is dataclasses.MISSING:
            raise SettingError(f"{cls.__name__} needs {flag(name)}. {setting.about.help}".strip(), name)
    given.pop("algorithm", None)
    chosen, overridden = frozenset(settings), {key.partition(".")[0] for key in typed} & settings.keys()
    with file.blamed_for():
        if file.is_record:  # A record lists every setting, unused ones too. What was typed is still checked.
            recorded = applicable(cls, **upgraded_record(registry.name_of(cls), settings))
            settings = values_of(recorded) | {name: settings[name] for name in overridden}
        return Plan(cls(**settings), given, file, chosen, only_typed)


def _algorithm_class(command: str, flags: Flags, words: Sequence[str], file: SettingsFile) -> type[Algorithm]:
    typed = flags.peek(words)
    if "algorithm" in typed:
        return algorithm_class(typed["algorithm"])
    if "algorithm" not in file.values:
        if wants_help(words):
            flags.parse(words)
        file.suggest("algorithm")
        if file.path:
            raise SurefootError(f'{file.path} names no algorithm. Add `algorithm = "trpo"` to it, or --algorithm trpo.')
        raise SurefootError(f"Name an algorithm and an environment before the other flags, as in {_EXAMPLE}.")
    if own_code.is_reference(file.values["algorithm"]):
        needed = own_code_in(file.values)
        flags.add("", plain_flags(str, **dict.fromkeys(needed.keys() - flags.settings.keys(), "")))
        require_again([command, *words], file.path, needed, flags.peek(words))
    with file.blamed_for("algorithm"):
        return registry.shipped(fold(str(file.values["algorithm"])))


def _add_part(flags: Flags, name: str, typed: str | None, file: SettingsFile) -> None:
    """Add the flags of the part that was chosen. The file's settings for another part are dropped."""
    setting, written = flags.settings[name], file.values.get(name)
    if own_code.is_reference(written):
        replaced = not own_code.is_same(written, typed)
    else:
        with file.blamed_for(name):
            cls = _part_class(setting, written)
        replaced = typed is not None and _part_class(setting, typed) is not cls
    if replaced:
        file.values = {key: value for key, value in file.values.items() if not key.startswith(f"{name}.")}
    choice = typed or written
    known = settings_of(_part_class(setting, choice))
    if choice is None:  # The default part may differ from its class's own defaults.
        known = {key: dataclasses.replace(one, default=getattr(setting.default, key)) for key, one in known.items()}
    flags.add(f"settings of the chosen {flag(name)}", known, prefix=f"{name}.")


def _part_class(setting: Setting, choice: Any) -> type:
    """The class for a name, or for a reference that the user typed. None means the default's."""
    if choice is None:
        return type(setting.default)
    if own_code.is_reference(choice):
        found = own_code.load(choice)
        return found if isinstance(found, type) else object  # An instance takes no more settings.
    return type(None) if str(choice).lower() == "none" and type(None) in setting.options else setting.part_class(choice)


def _close_part(given: dict[str, Any], name: str) -> None:
    """Gather `name.setting` entries into the table that a part's setting takes."""
    table = {key.partition(".")[2]: given.pop(key) for key in list(given) if key.startswith(f"{name}.")}
    if table:
        given[name] = table | ({"name": given[name]} if name in given else {})


def _merged(typed: Mapping[str, Any], file: SettingsFile, known: Mapping[str, Setting]) -> dict[str, Any]:
    """The file's values with the flags laid over them. Tables merge by key."""
    typed = {name: value for name, value in typed.items() if name in known}
    for name in typed.keys() & own_code_in(file.values).keys():
        del file.values[name]
    written = file.checked(known)
    if "steps" in typed and written.get("horizon") == written.get("steps"):
        written.pop("horizon", None)  # A run records its horizon even where that only followed its steps.
    given = written | typed
    for name in typed.keys() & written.keys():
        if isinstance(written[name], dict) and isinstance(typed[name], dict):
            given[name] = written[name] | typed[name]
    file.values = {name: value for name, value in file.values.items() if name in written.keys() - typed.keys()}
    return given


def _check_envs(given: dict[str, Any], file: SettingsFile) -> None:
    if given.setdefault("env", None) is None and not given.get("data"):
        raise SurefootError(f"Name an environment after the algorithm, as in {_EXAMPLE}.")
    if given.get("env_python"):
        return  # Only that interpreter knows its ids.
    for name in ("env", "eval_env"):
        if given.get(name) is not None:
            with file.blamed_for(name):  # Importing the user's own environment may register more ids.
                given[name] = env_names.spelled_out(given[name], must_exist=not own_code.is_reference(given["env"]))
