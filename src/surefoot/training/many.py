"""`train_many`: training several seeds at once."""

import contextlib
import dataclasses
import inspect
import itertools
import sys
import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from surefoot.algorithms.algorithm import Algorithm
from surefoot.envs.sources import module_changes
from surefoot.errors import SettingError, SurefootError, nearest, warn
from surefoot.options import RayOptions, RunOptions
from surefoot.paths import Location
from surefoot.settings import changed
from surefoot.storage.outputs import SEED_FOLDER
from surefoot.training.cluster.ray import Cluster
from surefoot.training.progress import Display
from surefoot.training.recorder import Run
from surefoot.training.seed_jobs import Supervisor
from surefoot.training.spec import RunSpec
from surefoot.training.train import spec_from, train
from surefoot.training.trainer import Trainer

MOST_SEEDS = 512
"""The limit exists because each seed holds a file open."""


class Many(NamedTuple):
    runs: list[Run]
    at_once: int
    """How many of them trained at the same time."""
    seconds: float

    def reported(self) -> "Many":
        """Warn of each seed that failed, or raise if all did. Returns self."""
        failed = [run for run in self.runs if run.failure]
        if len(failed) == len(self.runs):
            raise SurefootError(f"Every seed failed. Seed {failed[0].seed}: {failed[0].failure}")
        for run in failed:
            warn(f"Seed {run.seed} failed, and the others went on. {run.failure}", stacklevel=3)
        return self


def train_many(
    algorithm: Algorithm | type[Algorithm] | str,
    env: Any = None,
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
            whole seeds are distributed over the cluster.
    """
    return train_seeds(algorithm, env, seeds=seeds, out=out, **options).reported().runs


def train_seeds(algorithm: Any, env: Any = None, *, seeds: Iterable[int], **options: Any) -> Many:
    given = _all_arguments(algorithm, env, options)
    spec, started = spec_from(given), time.monotonic()
    parent, specs = spec.out, []
    for seed in (chosen := _checked(seeds)):
        out = parent and parent / f"{SEED_FOLDER}{seed}"
        specs.append(dataclasses.replace(spec, options=changed(spec.options, seed=seed), out=out, seeds=len(chosen)))
    try:
        return Many(*_train(specs, given), time.monotonic() - started)
    except KeyboardInterrupt:
        if parent and parent.exists():
            advice = "To carry on, repeat this with resume_if_exists (--resume-if-exists)."
            print(f"The seeds that had begun are saved in {parent}. {advice}", file=sys.stderr)
        raise


def _train(specs: list[RunSpec], given: Mapping[str, Any]) -> tuple[list[Run], int]:
    """The runs, and how many of them trained at the same time."""
    ray, callback = RayOptions(ray=given["ray"]).ray, given["callback"]
    with contextlib.ExitStack() as stack:
        opened = [stack.enter_context(spec.opened()) for spec in specs]
        first = opened[0].settled()
        if ray is None and (len(specs) == 1 or first.algorithm.stays_compiled(first.environments.source)):
            runs = Trainer(opened).train(callback, bool(given["progress"]))
            return runs, len(runs)
        if first.environments.source.shared or first.environments.eval_source.shared:
            raise SettingError("Each seed needs an environment of its own. Pass an id, a class or a factory.", "env")
        for each in opened[1:]:
            each.settled(like=first)
        done = sum(each.saved[0]["totals"]["steps"] for each in opened if each.saved)
        for folder in filter(None, (each.folder for each in opened)):
            folder.claim(create=True)
    changes = module_changes(first.environments.source)
    roots = [each.folder.root if each.folder else None for each in opened]
    jobs = [dataclasses.replace(spec, out=root) for spec, root in zip(specs, roots, strict=True)]
    total, limits = len(jobs) * first.options.steps, first.algorithm.limits.by_column
    del opened, first  # Their checkpoints may be large.
    with contextlib.nullcontext() if ray is None else Cluster(ray) as cluster:
        supervisor = Supervisor(jobs, cluster, callback, changes)
        with Display(total, done, limits=limits, enabled=given["progress"]) as display:
            runs = supervisor.run(display)
    return [dataclasses.replace(run, out=spec.out) for run, spec in zip(runs, specs, strict=True)], supervisor.at_once


def _all_arguments(algorithm: Any, env: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    signature = inspect.signature(train)
    for name in options.keys() - signature.parameters.keys():
        raise SettingError(f"train_many has no argument {name!r}. {nearest(name, signature.parameters)}", name)
    if "seed" in options:
        raise SettingError("seed and seeds contradict each other. Leave seed out.", "seed")
    for name in ("devices", "collectors"):
        if options.get(name) is not None:
            raise SettingError(f"{name} distributes one run, and seeds distribute many. Leave one of them out.", name)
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
