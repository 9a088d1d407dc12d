"""`train_many`."""

import contextlib
import dataclasses
import inspect
import itertools
import sys
import time
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from surefoot.algorithms.algorithm import Algorithm
from surefoot.cluster.ray import Cluster
from surefoot.envs.sources import CompiledSource, module_changes
from surefoot.errors import SettingError, SurefootError, SurefootWarning, nearest
from surefoot.paths import Location
from surefoot.runs.folder import RunFolder, seed_folder
from surefoot.runs.options import RayOptions, RunOptions
from surefoot.runs.programs.cohort import NeedsHostError
from surefoot.runs.progress import Display
from surefoot.runs.recipe import Recipe
from surefoot.runs.seed_jobs import Job, Supervisor
from surefoot.runs.trainer import Run, Sitting, Trainer
from surefoot.runs.training import recipe_from, train
from surefoot.settings import changed

MOST_SEEDS = 512
"""Each holds a file open."""


class Many(NamedTuple):
    runs: list[Run]
    at_once: int
    """How many of them trained at the same time."""
    seconds: float = 0.0

    def reported(self) -> "Many":
        """These, once the user has heard of any that failed."""
        failed = [run for run in self.runs if run.failure]
        if len(failed) == len(self.runs):
            raise SurefootError(f"Every seed failed. Seed {failed[0].seed}: {failed[0].failure}")
        for run in failed:
            warnings.warn(
                f"Seed {run.seed} failed, and the others went on. {run.failure}", SurefootWarning, stacklevel=3
            )
        return self


def train_many(
    algorithm: Algorithm | type[Algorithm] | str,
    env: Any,
    *,
    seeds: Iterable[int],
    out: Location | None = None,
    **options: Any,
) -> list[Run]:
    """Train several seeds at once: vectorised on a compiled environment, and otherwise in processes.

    A seed that diverges ends with a warning and a `failure`, and the others go on. If all do, that is raised.

    Args:
        algorithm: As in `train`.
        env: As in `train`, but not an instance of a Python environment.
        seeds: Such as `range(16)`. The runs come back in this order.
        out: Where the run folders go: seed-0, seed-1 and so on. None writes nothing.
        options: Those of `train`, for each seed. The callback is called here, for one update at a time. With `ray`,
            it is the seeds that go to the cluster.
    """
    return train_seeds(algorithm, env, seeds=seeds, out=out, **options).reported().runs


def train_seeds(algorithm: Any, env: Any, *, seeds: Iterable[int], **options: Any) -> Many:
    given = _all_arguments(algorithm, env, options)
    first, parent = recipe_from(given), None if given["out"] is None else RunFolder(given["out"]).path
    recipes = [dataclasses.replace(first, options=changed(first.options, seed=n)) for n in _checked(seeds)]
    started = time.monotonic()
    try:
        many = _train(recipes, parent, given)._replace(seconds=time.monotonic() - started)
    except KeyboardInterrupt:
        if parent and parent.exists():
            advice = "To carry on, repeat this with resume_if_exists (--resume-if-exists)."
            print(f"The seeds that had begun are saved in {parent}. {advice}", file=sys.stderr)
        raise
    return many


def _train(recipes: list[Recipe], parent: Path | None, given: Mapping[str, Any]) -> Many:
    ray, resume, overwrite = RayOptions(ray=given["ray"]).ray, given["resume_if_exists"], given["overwrite"]
    with contextlib.ExitStack() as stack:
        sittings = []
        for recipe in recipes:
            folder = stack.enter_context(RunFolder(seed_folder(parent, recipe.options.seed))) if parent else None
            saved = folder.open_for_training(resume=resume, overwrite=overwrite) if folder else None
            sittings.append(Sitting(recipe, folder, saved))
        plan = sittings[0].plan()
        if ray is None and (len(recipes) == 1 or isinstance(plan.source, CompiledSource)):
            with contextlib.suppress(NeedsHostError):
                runs = Trainer(sittings, overwrite=overwrite).train(given["callback"], bool(given["progress"]))
                return Many(runs, len(runs))
        if plan.source.shared or plan.eval_source.shared:
            raise SettingError("Each seed needs an environment of its own. Pass an id, a class or a factory.", "env")
        for sitting in sittings[1:]:
            sitting.plan(like=plan)
        done = sum(sitting.saved[0]["totals"]["steps"] for sitting in sittings if sitting.saved)
        for folder in filter(None, (sitting.folder for sitting in sittings)):
            folder.claim(create=True)
    calls_back, outs = given["callback"] is not None, [sitting.out for sitting in sittings]
    changes = module_changes(plan.source)
    jobs = [
        Job(sitting.recipe, sitting.folder.root if sitting.folder else None, resume, overwrite, calls_back, changes)
        for sitting in sittings
    ]
    del sittings  # Their checkpoints may be large.
    total, limits = len(jobs) * plan.recipe.options.steps, plan.recipe.algorithm.limits.by_column
    with contextlib.nullcontext() if ray is None else Cluster(ray) as cluster:
        supervisor = Supervisor(jobs, cluster, given["callback"])
        with Display(total, done, limits=limits, enabled=given["progress"]) as display:
            runs = supervisor.run(display)
    return Many([dataclasses.replace(run, out=out) for run, out in zip(runs, outs, strict=True)], supervisor.at_once)


def _all_arguments(algorithm: Any, env: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    signature = inspect.signature(train)
    for name in options.keys() - signature.parameters.keys():
        raise SettingError(f"train_many has no argument {name!r}. {nearest(name, signature.parameters)}", name)
    if "seed" in options:
        raise SettingError("seed and seeds contradict each other. Leave seed out.", "seed")
    for name in ("devices", "collectors"):
        if options.get(name) is not None:
            raise SettingError(f"{name} spreads one run out, and seeds spread many. Leave one of them out.", name)
    arguments = signature.bind(algorithm, env, **options)
    arguments.apply_defaults()
    return arguments.arguments


def _checked(seeds: Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable) or isinstance(seeds, str):
        raise SettingError(f"seeds must be several numbers, such as range(16), but it is {seeds!r}.", "seeds")
    found = [RunOptions(seed=seed).seed for seed in itertools.islice(seeds, MOST_SEEDS + 1)]
    if not 0 < len(found) <= MOST_SEEDS:
        raise SettingError(f"seeds must hold from 1 to {MOST_SEEDS} numbers. Train more in several goes.", "seeds")
    for seed in (seed for seed in found if found.count(seed) > 1):
        raise SettingError(f"seeds holds {seed} twice, which would be the same run. Give each once.", "seeds")
    return found
