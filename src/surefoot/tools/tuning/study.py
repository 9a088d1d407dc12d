"""A hyperparameter search, kept in a folder so that it can be resumed."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from surefoot.algorithms import registry
from surefoot.algorithms.algorithm import Algorithm
from surefoot.errors import SettingError, SurefootError, import_extra, warn
from surefoot.settings import changed, describe, idle, is_data, plain, settings_of
from surefoot.storage.files import replace_file
from surefoot.storage.folder import RunFolder
from surefoot.storage.migrations import upgraded_record, with_former_defaults
from surefoot.storage.records import differences, to_toml
from surefoot.tools.tuning.spaces import drawn, space_of
from surefoot.tools.tuning.trial import FAILED, Result, attempt
from surefoot.withholding import withheld

BEST, JOURNAL = "best.toml", "study.jsonl"
_NOT_SETTINGS = ("progress", "ray", "workers")
_STARTUP_TRIALS = 5


class Tried(NamedTuple):
    number: int
    settings: dict[str, Any]
    """The sampled settings. The first trial has none: it is the algorithm as it was given."""
    result: Result


def tune(
    algorithm: Algorithm,
    fixed: Collection[str],
    arguments: Mapping[str, Any],
    *,
    seeds: Sequence[int],
    trials: int,
    out: Path,
    tell: Callable[[Tried], None],
) -> list[Tried]:
    """Run the study in `out` until it has `trials` trials, and return them all. `arguments` are those of `train`."""
    optuna, space = import_extra("optuna", extra="tune", needed_by="Tuning"), space_of(algorithm, fixed)
    if not space:
        name = type(algorithm).__name__
        raise SurefootError(f"Every setting of {name} that could be searched is given. Leave some out.")
    options = {name: value for name, value in withheld(arguments).items() if name not in _NOT_SETTINGS}
    options = {name: value if is_data(value) else plain(value) for name, value in options.items()}
    record = {"algorithm": registry.name_of(algorithm), **options}
    with RunFolder(out) as folder:
        folder.claim(create=True)
        study = _open(optuna, folder.root)
        results = [trial.user_attrs["result"] for trial in study.trials if "result" in trial.user_attrs]
        tried = [Tried(number, settings, Result(*result)) for number, settings, result in results]
        asked = upgraded_record(record["algorithm"], withheld(study.user_attrs["question"])) if tried else {}
        algorithm = with_former_defaults(algorithm, asked) if asked else algorithm
        # A run takes any of the user's own code as its environment again. A study must be given the same name.
        question = {"environment": record["env"], "seeds": list(seeds), "searched": list(space)}
        question = json.loads(json.dumps(withheld(plain(record) | describe(algorithm) | question)))
        if asked and (other := _differences(asked, question, algorithm)):
            raise SurefootError(
                f"The study in {folder.root} is of other settings: {'; '.join(other[:5])}. Choose another --out."
            )
        study.set_user_attr("question", question)
        while True:
            if best := best_of(tried):
                folder.write_text(BEST, to_toml(withheld(record | describe(changed(algorithm, **best.settings)))))
            if len(tried) >= trials:
                return tried
            # Seeded by its number, a trial is the same whether or not the study was interrupted before it.
            study.sampler = optuna.samplers.TPESampler(seed=len(tried), n_startup_trials=_STARTUP_TRIALS)
            trial = study.ask()
            settings = drawn(space, trial) if tried else {}
            try:
                result = attempt(changed(algorithm, **settings), seeds, arguments, trial)
            except SettingError as error:
                if not tried:
                    raise
                warn(f"Trial {len(tried)} drew settings that cannot be used. {error}")
                result = FAILED
            trial.set_user_attr("result", [len(tried), settings, list(result)])
            if result.status == "pruned":
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
            else:
                study.tell(trial, result.merit)
            tried.append(Tried(len(tried), settings, result))
            tell(tried[-1])


def best_of(tried: Sequence[Tried]) -> Tried | None:
    scored = [each for each in tried if each.result.status == "scored"]
    return max(scored, key=lambda each: each.result.merit, default=None)


def _differences(asked: dict[str, Any], question: dict[str, Any], algorithm: Algorithm) -> list[str]:
    """How a saved study differs from this one. A setting that it lacks is newer than it, and had its default."""
    unused = idle(algorithm)
    defaults = {name: plain(each.default) for name, each in settings_of(type(algorithm)).items()}
    before = {name: defaults.get(name) for name in question} | asked
    before["searched"] = [name for name in asked["searched"] if name not in unused]
    return list(differences({name: value for name, value in before.items() if name not in unused}, question))


def _open(optuna: Any, root: Path) -> Any:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    journal, path = optuna.storages.journal, root / JOURNAL
    # The folder's lock is held, so a lock file of Optuna's was left by a kill; and so was any unfinished line.
    Path(f"{path}.lock").unlink(missing_ok=True)
    if path.exists() and not (content := path.read_bytes()).endswith(b"\n"):
        replace_file(path, content[: content.rfind(b"\n") + 1])
    lock = journal.JournalFileOpenLock(str(path))  # The default is a symbolic link, which Windows often forbids.
    study = optuna.create_study(
        study_name="surefoot",
        storage=journal.JournalStorage(journal.JournalFileBackend(str(path), lock)),
        direction="maximize",
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3),
        load_if_exists=True,
    )
    for trial in study.get_trials(states=[optuna.trial.TrialState.RUNNING]):
        study.tell(trial.number, state=optuna.trial.TrialState.FAIL)
    return study
