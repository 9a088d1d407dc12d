"""Checking a recipe against its environments and its saved run, before anything is compiled or written."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from surefoot.algorithms.registry import require_fit
from surefoot.envs.family import no_tasks
from surefoot.envs.random_play import with_episode_room
from surefoot.envs.resolve import resolve
from surefoot.envs.sources import Source, with_spec
from surefoot.errors import SettingError, SurefootError
from surefoot.networks.policy import Policy
from surefoot.runs.fine_tuning import contents
from surefoot.runs.migrations import with_former_defaults
from surefoot.runs.policy_file import check_spaces
from surefoot.runs.recipe import Recipe, differences, versions
from surefoot.settings import plain
from surefoot.withholding import withheld

IN_MEMORY = "a policy in memory"
"""What a run records as `start_from`, where that had no path."""

_FREE_TO_CHANGE = {
    *("steps", "horizon", "workers", "devices", "env_python", "checkpoint_seconds", "keep_every"),
    *("eval_every", "eval_episodes", "eval_max_steps"),
}


@dataclasses.dataclass(frozen=True)
class Plan:
    """A recipe with its open choices made, its environments found, and the header of its checkpoints."""

    recipe: Recipe
    source: Source
    eval_source: Source
    header: dict[str, Any]


def make_plan(
    recipe: Recipe,
    saved: Mapping[str, Any] | None = None,
    folder: Path | None = None,
    *,
    like: Plan | None = None,
    parts: int = 1,
) -> Plan:
    """The plan of a new run, or of the one in `folder`, whose checkpoint has the header `saved`.

    `like` is another seed's, whose environments it shares. The copies will be dealt out in `parts` equal shares.
    """
    options, start = recipe.options, recipe.start_from
    if like:
        name, source = like.header["record"]["env"], like.source
        eval_name, eval_source = like.header["record"]["eval_env"], like.eval_source
    else:
        name, source = resolve(recipe.env, options.env_kwargs, options.log_info, options.env_python, options.cost)
        require_fit(recipe.algorithm, source.spec)
        eval_name, eval_source = _evaluation_source(recipe, source)
    source = _measured(source, recipe, saved)
    recipe = _settled(recipe, source, saved, parts)
    record = recipe.record(name, eval_name)
    if saved:
        _require_same_settings(saved["record"], record, folder)
    start_name = IN_MEMORY if isinstance(start, Policy) else plain(start)
    header = {
        "record": record,
        "not_recorded": recipe.not_recorded(),
        "tuples": recipe.tuples(),
        "start_from": saved["start_from"] if saved else start_name,
        "versions": versions(),
        "measured": {"origins": source.spec.origins, "episode_room": source.spec.episode_room},
    }
    return Plan(recipe, source, eval_source, header)


def _evaluation_source(recipe: Recipe, training: Source) -> tuple[str | None, Source]:
    options, name, source = recipe.options, None, training
    if options.eval_every and not options.eval_episodes:
        raise SettingError("eval_every needs eval_episodes to be at least 1.", "eval_episodes")
    if recipe.eval_env is not None:
        name, source = resolve(recipe.eval_env, options.eval_env_kwargs, python=options.env_python, cost=options.cost)
    elif options.eval_env_kwargs:
        kwargs = options.env_kwargs | options.eval_env_kwargs
        _, source = resolve(recipe.env, kwargs, python=options.env_python, cost=options.cost)
    if options.eval_every and training.shared and (source is training or recipe.eval_env is recipe.env):
        raise SettingError(
            "Evaluating during training would disturb the one instance that was given. Pass a second as eval_env, "
            "or pass the environment's class or id.",
            "eval_every",
        )
    check_spaces(training.spec, source.spec, "With eval_env, the policy")
    if source.spec.num_costs != training.spec.num_costs:
        raise SurefootError(
            f"The environment has {training.spec.num_costs} cost(s) but eval_env has {source.spec.num_costs}. Give "
            "them the same ones."
        )
    if recipe.algorithm.for_tasks and source.spec.tasks is None:
        raise no_tasks(f"For eval_env, {type(recipe.algorithm).__name__}")
    return name, source


def _measured(source: Source, recipe: Recipe, saved: Mapping[str, Any] | None) -> Source:
    """With the origins and the room for an episode that the run's weights and arrays rest on."""
    algorithm = recipe.algorithm
    if saved:
        measured = saved["measured"]
        return with_spec(source, origins=tuple(map(tuple, measured["origins"])), episode_room=measured["episode_room"])
    if recipe.start_from is not None:
        spec = contents(recipe.start_from).spec
        check_spaces(spec, source.spec, "start_from")
        source = with_spec(source, origins=spec.origins)
    elif not getattr(algorithm, "normalise_observations", True):
        source = with_spec(source, origins=())
    return with_episode_room(source) if algorithm.for_tasks and not getattr(algorithm, "episode_steps", 1) else source


def _settled(recipe: Recipe, source: Source, saved: Mapping[str, Any] | None, parts: int) -> Recipe:
    """The recipe with its open choices made. A saved run keeps those that it made at first."""
    options, before = recipe.options, saved["record"] if saved else {}
    copies = (
        options.num_envs
        or before.get("num_envs")
        or source.fixed_size
        or parts * math.ceil(recipe.algorithm.default_num_envs(source.spec) / parts)
    )
    if copies % parts:
        raise SettingError(
            f"{copies} copies of the environment cannot be dealt out evenly to {parts} devices or collectors. Make "
            "num_envs a multiple of their number.",
            "num_envs",
        )
    chosen: dict[str, Any] = {"num_envs": copies, "horizon": options.horizon or before.get("horizon") or options.steps}
    if saved:
        # A run cannot be shortened to less than it has done, so its record goes on saying how it got there.
        chosen["steps"] = max(options.steps, min(before["steps"], saved["totals"]["steps"]))
        recipe = dataclasses.replace(recipe, algorithm=with_former_defaults(recipe.algorithm, before))
    return dataclasses.replace(recipe, options=dataclasses.replace(options, **chosen))


def _require_same_settings(before: Mapping[str, Any], now: Mapping[str, Any], folder: Path | None) -> None:
    fixed = {name: value for name, value in withheld(before).items() if name not in _FREE_TO_CHANGE}
    if changed := list(differences(fixed, now)):
        raise SurefootError(
            f"The run in {folder} has other settings: {'; '.join(changed[:5])}. Resume it as it was, or train in "
            "another folder with start_from to keep its weights."
        )
