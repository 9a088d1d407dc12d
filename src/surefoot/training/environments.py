"""Where a run trains and evaluates, and the logged data that it has."""

from typing import TYPE_CHECKING, NamedTuple

from surefoot.algorithms.registry import require_fit
from surefoot.envs.family import no_tasks
from surefoot.envs.random_play import with_episode_room
from surefoot.envs.resolve import resolve
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.sources import Source, with_spec
from surefoot.envs.spaces_only import SpacesOnly
from surefoot.errors import SettingError, SurefootError
from surefoot.experience.logs.reading import read_data
from surefoot.experience.logs.steps import Logs
from surefoot.storage.policy_file import check_spaces, contents_of

if TYPE_CHECKING:
    from surefoot.training.spec import RunSpec

_MEASURED = ("origins", "episode_room", "logged_steps", "starts_from_controller")


class Environments(NamedTuple):
    """The sources, and the names under which a run records them. A resumed run's logs are in its checkpoint."""

    name: str | None
    source: Source
    eval_name: str | None
    eval_source: Source
    logs: Logs | None = None
    logs_digest: int | None = None

    @property
    def measured(self) -> dict[str, object]:
        """What a checkpoint records of the spec, because its arrays depend on it."""
        spec = self.source.spec
        measured = {name: getattr(spec, name) for name in _MEASURED} | {"logs_digest": self.logs_digest}
        return measured | ({} if self.name else {"spec": spec.to_json()})


def found_for(run: "RunSpec") -> Environments:
    options, algorithm, name, source = run.options, run.algorithm, None, None
    _check_data(run)
    if run.env is not None:
        name, source = resolve(run.env, options.env_kwargs, options.log_info, options.env_python, options.cost)
        require_fit(algorithm, source.spec)
    logs = None if run.data is None else _logs(run, source.spec if source else None)
    digest = run.saved[0]["measured"].get("logs_digest") if run.saved else logs.digest if logs else None
    if logs and logs.digest != digest:
        raise SettingError(f"The run in {run.out} began with other data, or none. Train in another folder.", "data")
    if source is None and run.saved:
        source = SpacesOnly(EnvSpec.from_json(run.saved[0]["measured"]["spec"]))
    elif source is None:
        assert logs
        source = SpacesOnly(logs.spec)
    eval_name, eval_source = _evaluation_source(run, source)
    return Environments(
        name, SpacesOnly(source.spec) if algorithm.offline else source, eval_name, eval_source, logs, digest
    )


def measured(found: Environments, run: "RunSpec") -> Source:
    """The source, with those fields of its spec filled in that the run's weights and arrays depend on."""
    algorithm, source = run.algorithm, found.source
    if algorithm.reads_team_state and source.spec.agents:
        source = with_spec(source, state_size=source.spec.team_state_size)
    if run.saved:
        saved = {name: run.saved[0]["measured"][name] for name in _MEASURED}
        return with_spec(source, **saved | {"origins": tuple(map(tuple, saved["origins"]))})
    source = with_spec(source, logged_steps=len(found.logs or ()), starts_from_controller=run.imitates)
    if run.start_from is not None and not run.imitates:
        spec = EnvSpec.from_json(contents_of(run.start_from)[0]["spec"])
        check_spaces(spec, source.spec, "start_from")
        source = with_spec(source, origins=spec.origins)
    elif not getattr(algorithm, "normalise_observations", True):
        source = with_spec(source, origins=())
    return with_episode_room(source) if algorithm.needs_episode_room else source


def _check_data(run: "RunSpec") -> None:
    algorithm, name, is_new = run.algorithm, type(run.algorithm).__name__, not run.saved
    if run.data is not None and not algorithm.takes_data:
        raise SettingError(
            f"{name} cannot learn from logged data. BC and IQL learn from it alone, and DQN, DDPG, TD3 and SAC beside "
            "an environment. Any method can then start_from a run of BC or IQL.",
            "data",
        )
    if algorithm.offline and run.data is None and is_new:
        raise SettingError(f"{name} learns from logged steps. Give them as data (--data log.csv).", "data")
    if run.env is None and not algorithm.offline:
        raise SettingError(f"{name} needs an environment. From logged data alone, BC and IQL can learn.", "env")
    if run.env is None and (run.options.env_kwargs or (run.options.eval_every and run.eval_env is None)):
        raise SettingError("env_kwargs and eval_every need an environment. Give one, or leave them out.", "env")
    if run.options.columns and run.data is None and is_new:
        raise SettingError("columns names those of a CSV log. Give it as data, or leave columns out.", "columns")
    if run.imitates and algorithm.offline:
        raise SettingError(
            f"{name} steps no environment, so no controller can play. Log its steps, as data.", "start_from"
        )
    if run.options.imitation_steps and not run.imitates and is_new:
        raise SettingError(
            "imitation_steps applies only where start_from is a controller. Leave it out.", "imitation_steps"
        )


def _logs(run: "RunSpec", spec: EnvSpec | None) -> Logs:
    algorithm, name = run.algorithm, type(run.algorithm).__name__
    if spec is None and run.start_from is not None:
        spec = EnvSpec.from_json(contents_of(run.start_from)[0]["spec"])
    if spec and spec.masked and not algorithm.offline:
        raise SettingError(
            f"{name} needs each step's action mask, which logs do not hold. Start from a run of IQL.", "data"
        )
    logs = read_data(run.data, run.options.columns, spec)
    if algorithm.reads_logged_rewards:
        logs.require_rewards(name)
    if (limits := len(algorithm.limits.costs)) and (logs.costs is None or logs.costs.shape[1] != limits):
        raise SettingError(
            f"With {limits} cost limit(s), the data needs a column for each: --columns cost=NAME.", "data"
        )
    return logs


def _evaluation_source(run: "RunSpec", training: Source) -> tuple[str | None, Source]:
    options, name, source = run.options, None, training
    if options.eval_every and not options.eval_episodes:
        raise SettingError("eval_every needs eval_episodes to be at least 1.", "eval_episodes")
    if run.eval_env is not None:
        name, source = resolve(run.eval_env, options.eval_env_kwargs, python=options.env_python, cost=options.cost)
    elif options.eval_env_kwargs:
        kwargs = options.env_kwargs | options.eval_env_kwargs
        _, source = resolve(run.env, kwargs, python=options.env_python, cost=options.cost)
    if options.eval_every and training.shared and (source is training or run.eval_env is run.env):
        raise SettingError(
            "Evaluating during training would disturb the one instance that was given. Pass a second as eval_env, "
            "or pass the environment's class or id.",
            "eval_every",
        )
    check_spaces(training.spec, source.spec, "With eval_env, the policy")
    if run.env is not None and source.spec.num_costs != training.spec.num_costs:
        raise SurefootError(
            f"The environment has {training.spec.num_costs} cost(s) but eval_env has {source.spec.num_costs}. Give "
            "them the same ones."
        )
    if run.algorithm.for_tasks and source.spec.tasks is None:
        raise no_tasks(f"For eval_env, {type(run.algorithm).__name__}")
    return name, source
