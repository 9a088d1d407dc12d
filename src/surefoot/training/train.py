"""`train` and `resume`."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from surefoot.algorithms.algorithm import Algorithm
from surefoot.envs.python.modifiers import CostFunction
from surefoot.errors import SettingError, SurefootError
from surefoot.options import RayOptions, RunOptions
from surefoot.paths import Location
from surefoot.settings import from_arguments, settings_of
from surefoot.storage.folder import RunFolder
from surefoot.training.cluster.data_parallel import provide_cpu_devices
from surefoot.training.cluster.peers import Peers
from surefoot.training.recorder import Callback, Run, Update
from surefoot.training.reopen import algorithm_class, reopened
from surefoot.training.spec import RunSpec
from surefoot.training.trainer import Trainer


def train(
    algorithm: Algorithm | type[Algorithm] | str,
    env: Any = None,
    *,
    steps: float = 100_000,
    seed: int = 0,
    out: Location | None = None,
    num_envs: int | None = None,
    workers: int | None = None,
    devices: int | None = None,
    ray: str | None = None,
    collectors: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    env_python: Location | None = None,
    cost: CostFunction | None = None,
    start_from: Any = None,
    imitation_steps: float | None = None,
    data: Any = None,
    columns: Mapping[str, Any] | None = None,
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
        env: An id, a `file.py:Name` reference, a class, a factory or an instance. BC and IQL need none.
        steps: Environment steps over all environments, rounded up to a whole update. For BC and IQL, gradient steps.
        seed: The random seed.
        out: The run folder. None writes nothing.
        num_envs: The number of parallel environments. The default suits the algorithm.
        workers: Processes for a Python environment. 0 keeps it in this one, and None chooses by timing it.
        devices: Split each update of an on-policy or safe method over this many devices, of all JAX's processes.
        ray: Put the workers on Ray: "local" starts it here, and an address joins a cluster.
        collectors: With `ray`, actors that feed a replay actor while an off-policy method learns here.
        env_kwargs: Arguments for the environment.
        env_python: Another interpreter for the workers, which needs only Gymnasium and the environment.
        cost: A function (observation, action, next_observation, info) that gives each step's cost, or costs.
        start_from: A policy, a policy file or a run folder to fine-tune; or a controller to imitate first, which is a
            function of the observation, an object with Stable-Baselines3's `predict`, or `file.py:name`.
        imitation_steps: The environment steps for imitating a controller. They come before `steps`.
        data: Logged steps: a CSV file, a dict of arrays, an .npz file, or a Minari data set, its folder or `minari/ID`.
            BC and IQL learn from them alone, and a replay method draws half of each minibatch from them.
        columns: The CSV's columns for each of observation, action, reward, cost, episode, terminated and truncated,
            where they are not named as in a trace.
        horizon: Steps over which schedules decay to zero, if that is not `steps`.
        eval_env: The evaluation environment, if it is not `env`.
        eval_env_kwargs: Arguments for `eval_env`; without one, changes to `env_kwargs` for evaluation.
        eval_every: Steps between evaluations during training.
        eval_episodes: Episodes in each evaluation. 0 skips the one at the end.
        eval_max_steps: Where evaluation truncates an episode. None is 10,000, unless the environment states a limit.
        log_info: Keys of `info` whose means are logged, as `info_<key>`.
        keep_every: Steps between numbered policy snapshots.
        checkpoint_seconds: Seconds between checkpoints.
        resume_if_exists: Resume the run in `out`, if there is one, as a requeued job needs.
        overwrite: Replace the run in `out`, if there is one.
        callback: Called with an `Update` after each update.
        progress: Show progress on standard error.
    """
    spec, on_ray = spec_from(locals()), RayOptions(ray=ray, collectors=collectors)
    with _peers_for(spec) as peers, spec.opened(claim=peers.leads) as opened:
        return _train(opened, on_ray, peers, callback, progress=progress)


def spec_from(given: Mapping[str, Any]) -> RunSpec:
    """Check the arguments of `train`, and return their run spec."""
    algorithm = given["algorithm"]
    if not isinstance(algorithm, Algorithm):
        algorithm = algorithm_class(algorithm)()
    for name in settings_of(type(algorithm)).keys() & {*given, "versions"}:
        raise SettingError(f"{type(algorithm).__name__} has a setting {name!r}, which is a name of train's. Rename it.")
    if given["resume_if_exists"] and given["overwrite"]:
        raise SettingError("resume_if_exists and overwrite contradict each other. Choose one.", "overwrite")
    if given["out"] is None and (given["resume_if_exists"] or given["keep_every"]):
        raise SettingError("resume_if_exists and keep_every need a folder. Pass out.", "out")
    _check_callback(given["callback"])
    others = {name: given[name] for name in ("env", "eval_env", "start_from", "data", "resume_if_exists", "overwrite")}
    out = None if given["out"] is None else RunFolder(given["out"]).path
    return RunSpec(algorithm, options=from_arguments(RunOptions, given), out=out, **others)


def resume(
    run: Location,
    steps: float | None = None,
    *,
    horizon: float | None = None,
    env: Any = None,
    algorithm: Algorithm | type[Algorithm] | str | None = None,
    callback: Callable[[Update], object] | None = None,
    progress: bool = True,
    ray: str | None = None,
    collectors: int | None = None,
    **again: Any,
) -> Run:
    """Resume the run in a folder, from its last checkpoint.

    Args:
        run: The run folder.
        steps: The new total. None finishes the run as it was planned.
        horizon: A new horizon, for extending a run past the point where its schedule reaches zero.
        env: The environment again, where it is your own code: a file never brings code with it.
        algorithm: The algorithm again, where it or one of its parts is your own code.
        callback: Called with an `Update` after each update.
        progress: Show progress on standard error.
        ray: As in `train`. A run's folder does not record it.
        collectors: As in `train`. It must be given again with `ray`.
        again: Other code of your own (`eval_env`, a network, an optimiser, `step_rule`, `env_python`, or
            `env_kwargs` that hold objects), and changes to `workers`, `devices`, `checkpoint_seconds`, `keep_every`,
            `eval_every`, `eval_episodes` and `eval_max_steps`.
    """
    _check_callback(callback)
    given = {"steps": steps, "horizon": horizon, "env": env, "algorithm": algorithm, **again}
    on_ray = RayOptions(ray=ray, collectors=collectors)
    with RunFolder(run) as folder:
        if folder.has_checkpoint and not jax.distributed.is_initialized():
            folder.claim(create=False)
        spec = reopened(folder, {name: value for name, value in given.items() if value is not None})
        with _peers_for(spec) as peers:
            if peers.leads:
                folder.claim(create=False)
            return _train(spec, on_ray, peers, callback, progress=progress)


def _peers_for(spec: RunSpec) -> Peers:
    if devices := spec.options.devices:
        provide_cpu_devices(devices)
    return Peers(together=bool(devices))


def _train(spec: RunSpec, ray: RayOptions, peers: Peers, callback: Callback | None, *, progress: bool) -> Run:
    if not peers.leads:
        spec, callback, progress = dataclasses.replace(spec, folder=None), None, False
    (run,) = Trainer([spec], ray, peers).train(callback, bool(progress))
    if run.failure:
        raise SurefootError(run.failure)
    return run


def _check_callback(callback: object) -> None:
    if callback is not None and not callable(callback):
        raise SettingError(f"callback must be a function that takes an Update, but it is {callback!r}.", "callback")
