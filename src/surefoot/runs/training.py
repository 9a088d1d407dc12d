"""`train` and `resume`."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from surefoot.algorithms.algorithm import Algorithm
from surefoot.envs.python.costed import CostFunction
from surefoot.errors import SettingError
from surefoot.networks.policy import Policy
from surefoot.runs.folder import RunFolder
from surefoot.runs.loop import Update
from surefoot.runs.options import RunOptions
from surefoot.runs.policy_file import Location
from surefoot.runs.recipe import Recipe
from surefoot.runs.reopen import algorithm_class, reopened
from surefoot.runs.trainer import Run, Trainer
from surefoot.settings import settings_of


def train(
    algorithm: Algorithm | type[Algorithm] | str,
    env: Any,
    *,
    steps: float = 100_000,
    seed: int = 0,
    out: Location | None = None,
    num_envs: int | None = None,
    workers: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    env_python: Location | None = None,
    cost: CostFunction | None = None,
    start_from: Policy | Location | None = None,
    horizon: float | None = None,
    eval_env: Any = None,
    eval_env_kwargs: Mapping[str, Any] | None = None,
    eval_every: float | None = None,
    eval_episodes: int = 10,
    eval_max_steps: int | None = None,
    log_info: Sequence[str] = (),
    keep_every: float | None = None,
    checkpoint_seconds: float = 30.0,
    resume_if_exists: bool = False,
    overwrite: bool = False,
    callback: Callable[[Update], object] | None = None,
    progress: bool = True,
) -> Run:
    """Train a policy. Ctrl-C or SIGTERM saves the run and raises KeyboardInterrupt.

    Args:
        algorithm: Such as `TRPO(max_kl=0.01)`. A class or a name stands for its defaults.
        env: An id, a `file.py:Name` reference, a class, a factory or an instance.
        steps: Real transitions over all copies, rounded up to a whole update.
        seed: Where all randomness starts.
        out: The run folder. None writes nothing.
        num_envs: Copies of the environment. The default suits the algorithm.
        workers: Processes for a Python environment. 0 keeps it in this one, and None chooses by timing it.
        env_kwargs: Arguments for the environment.
        env_python: Another interpreter for the workers, which needs only Gymnasium and the environment.
        cost: A function (observation, action, next_observation, info) that gives each step's cost, or costs.
        start_from: A policy, a policy file or a run folder to fine-tune.
        horizon: Steps over which schedules fall to zero, if that is not `steps`.
        eval_env: Where to evaluate, if not on copies of `env`.
        eval_env_kwargs: Arguments for `eval_env`; without one, changes to `env_kwargs` for evaluation.
        eval_every: Steps between evaluations during training.
        eval_episodes: Episodes in each evaluation. 0 skips the one at the end.
        eval_max_steps: Where evaluation cuts an episode. None is 10,000, unless the environment states a limit.
        log_info: Keys of `info` whose means are logged, as `info_<key>`.
        keep_every: Steps between numbered policy snapshots.
        checkpoint_seconds: Seconds between checkpoints.
        resume_if_exists: Carry on with the run in `out`, if there is one, as a requeued job needs.
        overwrite: Replace the run in `out`, if there is one.
        callback: Called with an `Update` after each update.
        progress: Show progress on standard error.
    """
    given = locals()
    if not isinstance(algorithm, Algorithm):
        algorithm = algorithm_class(algorithm)()
    for name in settings_of(type(algorithm)).keys() & {*given, "versions"}:
        raise SettingError(f"{type(algorithm).__name__} has a setting {name!r}, which is a name of train's. Rename it.")
    if resume_if_exists and overwrite:
        raise SettingError("resume_if_exists and overwrite contradict each other. Choose one.", "overwrite")
    if out is None and (resume_if_exists or keep_every):
        raise SettingError("resume_if_exists and keep_every need a folder. Pass out.", "out")
    _check_callback(callback)
    options = RunOptions(**{name: given[name] for name in settings_of(RunOptions) if given[name] is not None})
    with contextlib.nullcontext() if out is None else RunFolder(out) as folder:
        saved = None
        if folder:
            folder.claim(create=False)
            if resume_if_exists and folder.has_checkpoint:
                saved = folder.read_checkpoint()
            elif not overwrite:
                folder.require_unused()
        recipe = Recipe(algorithm, env, options, eval_env, start_from)
        return Trainer(recipe, folder, saved, overwrite=overwrite).train(callback, progress=progress)


def resume(
    run: Location,
    steps: float | None = None,
    *,
    horizon: float | None = None,
    env: Any = None,
    algorithm: Algorithm | type[Algorithm] | str | None = None,
    callback: Callable[[Update], object] | None = None,
    progress: bool = True,
    **again: Any,
) -> Run:
    """Carry on with the run in a folder, from its last checkpoint.

    Args:
        run: The run folder.
        steps: The new total. None finishes the run as it was planned.
        horizon: A new horizon, for extending a run past the point where its schedule reaches zero.
        env: The environment again, where it is your own code: a file never brings code with it.
        algorithm: The algorithm again, where it or one of its parts is your own code.
        callback: Called with an `Update` after each update.
        progress: Show progress on standard error.
        again: Other code of your own (`eval_env`, `encoder`, `step_rule`, `env_python`, `env_kwargs` that hold
            objects), and changes to `workers`, `checkpoint_seconds`, `keep_every`, `eval_every`, `eval_episodes` and
            `eval_max_steps`.
    """
    _check_callback(callback)
    given = {"steps": steps, "horizon": horizon, "env": env, "algorithm": algorithm, **again}
    with RunFolder(run) as folder:
        if folder.has_checkpoint:
            folder.claim(create=False)
        saved = folder.read_checkpoint()
        recipe = reopened(folder.path, saved[0], {name: value for name, value in given.items() if value is not None})
        return Trainer(recipe, folder, saved, overwrite=False).train(callback, progress=progress)


def _check_callback(callback: object) -> None:
    if callback is not None and not callable(callback):
        raise SettingError(f"callback must be a function that takes an Update, but it is {callback!r}.", "callback")
