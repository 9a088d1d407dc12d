"""Setting a run up from its recipe, seeing it through, and tidying away."""

import contextlib
import dataclasses
import sys
import time
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from surefoot import trees
from surefoot.algorithms.schedule import Schedule
from surefoot.envs.envs import Envs
from surefoot.errors import SettingError
from surefoot.experience.score import Score
from surefoot.experience.store import restore_blanks
from surefoot.experience.verdict import Verdict
from surefoot.networks.model import AbstractModel
from surefoot.networks.policy import Policy
from surefoot.runs.evaluation import Evaluator
from surefoot.runs.files import filled
from surefoot.runs.folder import RunFolder, Totals
from surefoot.runs.interrupts import Interrupts
from surefoot.runs.loop import Loop, Update
from surefoot.runs.options import EvalOptions, RunOptions
from surefoot.runs.plan import Plan, make_plan
from surefoot.runs.policy_file import started_from
from surefoot.runs.program import Program
from surefoot.runs.progress import Display
from surefoot.runs.recipe import Recipe
from surefoot.runs.reopen import how_to_resume

Saved = tuple[dict[str, Any], dict[str, np.ndarray]]
"""The header and arrays of a checkpoint."""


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
    """The steady rate of this part, without compilation, evaluation or a warm-up."""
    score: Score | None
    """The last policy's evaluation, unless `eval_episodes` was 0."""
    out: Path | None
    verdict: Verdict | None = None
    """Whether the last policy keeps its cost limits, where the algorithm has any."""


class Trainer:
    """One sitting of a run: from nothing, or from `saved`."""

    def __init__(self, recipe: Recipe, folder: RunFolder | None, saved: Saved | None, *, overwrite: bool) -> None:
        self._recipe, self._folder, self._saved, self._overwrite = recipe, folder, saved, overwrite
        self._started, self._interrupts = time.monotonic(), Interrupts()
        self._report: Callable[[], None] = lambda: None

    def train(self, callback: Callable[[Update], object] | None, *, progress: bool) -> Run:
        plan = make_plan(self._recipe, self._saved[0] if self._saved else None, self._out)
        try:
            with contextlib.ExitStack() as stack:
                run = self._see_through(plan, self._set_up(plan, stack), callback, progress=progress)
        except KeyboardInterrupt:
            if self._folder and self._folder.saved_steps is not None:
                carry_on = how_to_resume(self._folder.path, plan.header)
                print(f"Saved at step {self._folder.saved_steps:,}. To carry on:\n  {carry_on}", file=sys.stderr)
            raise
        for key in plan.recipe.options.log_info:
            if np.isnan(run.metrics[f"info_{key}"]).all():
                warnings.warn(f"log_info has {key!r}, which no step's info held. Check its spelling.", stacklevel=3)
        if run.verdict and run.verdict.status == "not met":
            warnings.warn("The trained policy has not met its cost limits. See the run's verdict.", stacklevel=3)
        return run

    @property
    def _out(self) -> Path | None:
        return self._folder.path if self._folder else None

    def _pulse(self) -> None:
        self._interrupts.check()
        self._report()

    def _set_up(self, plan: Plan, stack: contextlib.ExitStack) -> Loop:
        """Open and compile what the run needs. Signals are held from the moment that there is a run to keep."""
        options = plan.recipe.options
        assert options.num_envs is not None
        assert options.horizon is not None
        if self._saved:
            stack.enter_context(self._interrupts)
        envs = Envs(plan.source, options.num_envs, workers=options.workers, steps=options.steps, pulse=self._pulse)
        program = Program(plan.recipe.algorithm, stack.enter_context(envs), options.horizon, options.seed)
        _check_horizon(program.skeleton, options.steps, options.horizon)
        if self._saved:
            start = _restored(program, *self._saved, options, self._out)
            self._saved[1].clear()  # The state has its own copy now, and a replay buffer is large.
        else:
            start = _fresh(program, plan.recipe), Totals()
        evaluator = Evaluator(plan.eval_source, _evaluation_options(options), pulse=self._pulse, stream="training")
        loop = Loop(plan, program, self._folder, stack.enter_context(evaluator), start, self._started)
        if not self._saved:
            stack.enter_context(self._interrupts)
            if self._folder:
                # Only now, when everything has been checked, is anything made or replaced.
                self._folder.make_ready(overwrite=self._overwrite)
        return loop

    def _see_through(
        self, plan: Plan, loop: Loop, callback: Callable[[Update], object] | None, *, progress: bool
    ) -> Run:
        steps, limits = plan.recipe.options.steps, plan.recipe.algorithm.limits()
        with Display(steps, loop.totals.steps, limits=limits, enabled=progress) as display:
            self._report = lambda: display.show(loop.steps_so_far)
            try:
                loop.run(display, self._pulse, callback)
            finally:
                self._report = lambda: None
        policy, score, verdict = loop.conclude()
        return Run(
            policy, loop.log.arrays(), loop.totals.steps, loop.seconds, loop.steps_per_second, score, self._out, verdict
        )


def _evaluation_options(options: RunOptions) -> EvalOptions:
    return EvalOptions(
        episodes=max(options.eval_episodes, 1),
        seed=options.seed,
        max_steps=options.eval_max_steps,
        workers=0 if options.workers == 0 else None,
    )


def _check_horizon(state: Any, steps: int, horizon: int) -> None:
    if steps > horizon and any(schedule.decay != "constant" for schedule in trees.find(state, Schedule)):
        raise SettingError(
            f"The schedule falls to zero at step {horizon:,}, so nothing would be learned from there to {steps:,}. "
            f"Give it a new horizon: horizon={steps} (--horizon {steps}).",
            "horizon",
        )


def _fresh(program: Program, recipe: Recipe) -> Any:
    state, start_from = program.start(), recipe.start_from
    if start_from is None:
        return state
    if not trees.find(state, AbstractModel):
        raise SettingError("start_from needs an algorithm whose state holds a surefoot.parts.Model.", "start_from")
    return trees.replace(
        state, type(recipe.algorithm.policy(state).model), lambda fresh: started_from(fresh, start_from)
    )


def _restored(
    program: Program,
    header: Mapping[str, Any],
    arrays: dict[str, np.ndarray],
    options: RunOptions,
    folder: Path | None,
) -> tuple[Any, Totals]:
    remedy = "Resume with the environment and the algorithm that the run began with."
    restore_blanks(arrays, program.skeleton)
    state = filled(program.skeleton, arrays, f"The checkpoint in {folder}", remedy)
    state = trees.replace(state, Schedule, lambda old: Schedule(jnp.float32(options.horizon), old.decay))
    totals = Totals(**{**header["totals"], "costs": tuple(header["totals"]["costs"])})
    if options.steps > header["record"]["steps"]:  # Asking for more steps overrules an algorithm that stopped itself.
        totals = dataclasses.replace(totals, stopped=False)
    return program.restarted(state, totals.updates), totals
