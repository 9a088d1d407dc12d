"""Setting a run up from its recipe, seeing it through, and tidying away."""

import contextlib
import dataclasses
import sys
import time
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from surefoot import trees
from surefoot.algorithms.schedule import Schedule
from surefoot.envs.envs import Envs
from surefoot.envs.resolve import resolve
from surefoot.envs.sources import Source
from surefoot.errors import SettingError, SurefootError
from surefoot.experience.score import Score
from surefoot.networks.model import Model
from surefoot.networks.policy import Policy
from surefoot.runs.evaluation import Evaluator
from surefoot.runs.files import filled
from surefoot.runs.folder import RunFolder, Totals
from surefoot.runs.interrupts import Interrupts
from surefoot.runs.loop import Loop, Update
from surefoot.runs.options import EvalOptions
from surefoot.runs.policy_file import check_spaces, started_from
from surefoot.runs.program import Program
from surefoot.runs.progress import Display
from surefoot.runs.recipe import Recipe, differences, versions
from surefoot.runs.reopen import command_line, needed_again
from surefoot.settings import plain

Saved = tuple[dict[str, Any], dict[str, np.ndarray]]
"""The header and arrays of a checkpoint."""

_FREE_TO_CHANGE = {
    *("steps", "horizon", "workers", "env_python", "checkpoint_seconds", "keep_every"),
    *("eval_every", "eval_episodes", "eval_max_steps"),
}


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """A finished run."""

    policy: Policy
    metrics: dict[str, np.ndarray] = dataclasses.field(repr=False)
    """One array for each column of metrics.csv, with NaN where the file is blank."""
    steps: int
    seconds: float
    """Wall time, with compilation, over every part of a resumed run."""
    steps_per_second: float
    """The steady rate of this part, without compilation or evaluation."""
    score: Score | None
    """The last policy's evaluation, unless `eval_episodes` was 0."""
    out: Path | None


class Trainer:
    """One sitting of a run: from nothing, or from `saved`."""

    def __init__(self, recipe: Recipe, folder: RunFolder | None, saved: Saved | None, *, overwrite: bool) -> None:
        self._recipe, self._folder, self._saved, self._overwrite = recipe, folder, saved, overwrite
        self._started, self._interrupts = time.monotonic(), Interrupts()
        self._report: Callable[[], None] = lambda: None

    def train(self, callback: Callable[[Update], object] | None, *, progress: bool) -> Run:
        with contextlib.ExitStack() as stack:
            if self._saved:
                stack.enter_context(self._interrupts)
            loop, header = self._prepare(stack)
            try:
                limits = self._recipe.algorithm.limits()
                with Display(self._recipe.options.steps, loop.totals.steps, limits=limits, enabled=progress) as display:
                    self._report = lambda: display.show(loop.steps_so_far)
                    loop.run(display, self._pulse, callback)
                self._report = lambda: None
                policy, judgement = loop.conclude()
            except KeyboardInterrupt:
                if self._folder and self._folder.has_checkpoint:
                    command = command_line("resume", self._folder.path, needed_again(header))
                    print(f"Saved at step {loop.totals.steps:,}. To carry on:\n  {command}", file=sys.stderr)
                raise
        metrics, out = loop.log.arrays(), self._folder and self._folder.path
        for key in self._recipe.options.log_info:
            if np.isnan(metrics[f"info_{key}"]).all():
                warnings.warn(f"log_info has {key!r}, which no step's info held. Check its spelling.", stacklevel=3)
        score = judgement and judgement.score
        return Run(policy, metrics, loop.totals.steps, loop.seconds, loop.steps_per_second, score, out)

    def _pulse(self) -> None:
        self._interrupts.check()
        self._report()

    def _prepare(self, stack: contextlib.ExitStack) -> tuple[Loop, dict[str, Any]]:
        options = self._recipe.options
        name, source = resolve(self._recipe.env, options.env_kwargs, options.log_info, options.env_python)
        eval_name, eval_source = self._evaluation_source(source)
        recipe = self._recipe = self._settled(source)
        options, header = recipe.options, self._header(name, eval_name)
        assert options.num_envs is not None
        assert options.horizon is not None
        envs = Envs(source, options.num_envs, workers=options.workers, steps=options.steps, pulse=self._pulse)
        program = Program(recipe.algorithm, stack.enter_context(envs), options.horizon, options.seed)
        self._check_horizon(program.skeleton)
        start = self._restored(program, *self._saved) if self._saved else (self._fresh(program), Totals())
        evaluation = EvalOptions(
            episodes=max(options.eval_episodes, 1),
            seed=options.seed,
            max_steps=options.eval_max_steps,
            workers=0 if options.workers == 0 else None,
        )
        evaluator = stack.enter_context(Evaluator(eval_source, evaluation, pulse=self._pulse, stream="training"))
        loop = Loop(recipe, header, program, self._folder, evaluator, start, self._started)
        if not self._saved:
            stack.enter_context(self._interrupts)
            if self._folder:
                # Only now, when everything has been checked, is anything made or replaced.
                self._folder.claim(create=True)
                self._folder.clear() if self._overwrite else self._folder.require_unused()
        return loop, header

    def _evaluation_source(self, source: Source) -> tuple[str | None, Source]:
        recipe, options, name, chosen = self._recipe, self._recipe.options, None, source
        if options.eval_every and not options.eval_episodes:
            raise SettingError("eval_every needs eval_episodes to be at least 1.", "eval_episodes")
        if recipe.eval_env is not None:
            name, chosen = resolve(recipe.eval_env, options.eval_env_kwargs, python=options.env_python)
        elif options.eval_env_kwargs:
            _, chosen = resolve(recipe.env, options.env_kwargs | options.eval_env_kwargs, python=options.env_python)
        if options.eval_every and source.shared and (chosen is source or recipe.eval_env is recipe.env):
            raise SettingError(
                "Evaluating during training would disturb the one instance that was given. Pass a second as eval_env, "
                "or pass the environment's class or id.",
                "eval_every",
            )
        check_spaces(source.spec, chosen.spec, "With eval_env, the policy")
        if chosen.spec.num_costs != source.spec.num_costs:
            raise SurefootError(
                f"The environment has {source.spec.num_costs} cost(s) but eval_env has {chosen.spec.num_costs}. Give "
                "them the same ones."
            )
        return name, chosen

    def _settled(self, source: Source) -> Recipe:
        """The recipe with its open choices made. A saved run keeps those that it made at first."""
        recipe, options = self._recipe, self._recipe.options
        before = self._saved[0]["record"] if self._saved else {}
        num_envs = (
            options.num_envs or before.get("num_envs") or source.fixed_size or recipe.algorithm.default_num_envs()
        )
        horizon = options.horizon or before.get("horizon") or options.steps
        return dataclasses.replace(recipe, options=dataclasses.replace(options, num_envs=num_envs, horizon=horizon))

    def _header(self, env_name: str, eval_env_name: str | None) -> dict[str, Any]:
        recipe, start = self._recipe, self._recipe.start_from
        record = recipe.record(env_name, eval_env_name)
        start_name = "a policy in memory" if isinstance(start, Policy) else plain(start)
        if self._saved:
            assert self._folder is not None
            before, start_name = self._saved[0]["record"], self._saved[0]["start_from"]
            fixed = {name: value for name, value in before.items() if name not in _FREE_TO_CHANGE}
            if changed := list(differences(fixed, record)):
                raise SurefootError(
                    f"The run in {self._folder.path} has other settings: {'; '.join(changed[:5])}. Resume it as it "
                    "was, or train in another folder with start_from to keep its weights."
                )
        return {
            "record": record,
            "not_recorded": recipe.not_recorded(),
            "start_from": start_name,
            "versions": versions(),
        }

    def _check_horizon(self, state: Any) -> None:
        options = self._recipe.options
        assert options.horizon is not None
        if options.steps > options.horizon and any(found.decay != "constant" for found in trees.find(state, Schedule)):
            raise SettingError(
                f"The schedule falls to zero at step {options.horizon:,}, so nothing would be learned from there to "
                f"{options.steps:,}. Give it a new horizon: horizon={options.steps} (--horizon {options.steps}).",
                "horizon",
            )

    def _fresh(self, program: Program) -> Any:
        state, start = program.start(), self._recipe.start_from
        if start is None:
            return state
        if not trees.find(state, Model):
            raise SettingError("start_from needs an algorithm whose state holds a surefoot.parts.Model.", "start_from")
        return trees.replace(state, Model, lambda fresh: started_from(fresh, start))

    def _restored(
        self, program: Program, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
    ) -> tuple[Any, Totals]:
        assert self._folder is not None
        remedy = "Resume with the environment and the algorithm that the run began with."
        state = filled(program.skeleton, arrays, f"The checkpoint in {self._folder.path}", remedy)
        state = trees.replace(state, Schedule, lambda old: Schedule(self._recipe.options.horizon, old.decay))
        totals = Totals(**{**header["totals"], "costs": tuple(header["totals"]["costs"])})
        return program.restarted(state, totals.updates), totals
