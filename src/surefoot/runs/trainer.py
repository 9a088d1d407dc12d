"""Setting runs up from their recipes, seeing them through, and tidying away."""

import contextlib
import dataclasses
import sys
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from surefoot import trees
from surefoot.algorithms.schedule import Schedule
from surefoot.cluster.peers import Peers
from surefoot.errors import SettingError, SurefootError, SurefootWarning
from surefoot.experience.score import Score
from surefoot.experience.store import restore_blanks
from surefoot.experience.verdict import Verdict
from surefoot.networks.model import AbstractModel
from surefoot.networks.policy import Policy
from surefoot.runs.arrays import filled
from surefoot.runs.best import Best
from surefoot.runs.evaluation import Evaluator
from surefoot.runs.fine_tuning import started_from
from surefoot.runs.folder import RunFolder, Saved, Totals
from surefoot.runs.interrupts import Interrupts
from surefoot.runs.ledger import Callback, Ledger
from surefoot.runs.loop import Loop
from surefoot.runs.migrations import upgraded_arrays
from surefoot.runs.options import EvalOptions, RayOptions, RunOptions
from surefoot.runs.placement import open_program
from surefoot.runs.plan import Plan, make_plan
from surefoot.runs.programs.base import AbstractProgram
from surefoot.runs.progress import Display, Watcher
from surefoot.runs.recipe import Recipe
from surefoot.runs.reopen import how_to_resume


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
    seed: int = 0
    failure: str | None = None
    """Why one of `train_many`'s seeds could not go on. Its policy is then the last sound one, and has no score."""
    best: Best | None = None
    """The best policy of the run, as in best.safetensors. With cost limits it has met them, or there is none."""


class Sitting(NamedTuple):
    """One seed's part in a call of `train`: from nothing, or from `saved`."""

    recipe: Recipe
    folder: RunFolder | None
    saved: Saved | None

    @property
    def out(self) -> Path | None:
        return self.folder.path if self.folder else None

    def plan(self, *, like: Plan | None = None, parts: int = 1) -> Plan:
        return make_plan(self.recipe, self.saved[0] if self.saved else None, self.out, like=like, parts=parts)


class Trainer:
    """Trains sittings that differ only in their seeds, side by side."""

    def __init__(
        self, sittings: Sequence[Sitting], *, overwrite: bool, ray: RayOptions | None = None, peers: Peers | None = None
    ) -> None:
        self._sittings, self._overwrite = sittings, overwrite
        self._ray, self._peers = ray or RayOptions(), peers or Peers(together=False)
        self._started, self.interrupts = time.monotonic(), Interrupts()
        self._report: Callable[[], None] = lambda: None

    def train(self, callback: Callback | None, progress: bool | Watcher) -> list[Run]:
        first, *others = self._sittings
        plans = [first.plan(parts=self._ray.collectors or first.recipe.options.devices or 1)]
        plans += [other.plan(like=plans[0]) for other in others]
        try:
            with contextlib.ExitStack() as stack:
                loop = self._set_up(plans, stack, watched=callback is not None)
                runs = self._see_through(plans[0], loop, callback, progress)
        except KeyboardInterrupt:
            if not others and isinstance(progress, bool) and first.folder and first.folder.saved_steps is not None:
                carry_on = how_to_resume(first.folder.path, plans[0].header)
                print(f"Saved at step {first.folder.saved_steps:,}. To carry on:\n  {carry_on}", file=sys.stderr)
            raise
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise SurefootError(
                "This process ran out of memory. Allow it more, or lower batch_steps, num_envs or replay_size."
            ) from None
        for key in plans[0].recipe.options.log_info:
            if all(np.isnan(run.metrics[f"info_{key}"]).all() and not run.failure for run in runs):
                warnings.warn(
                    f"log_info has {key!r}, which no step's info held. Check its spelling.",
                    SurefootWarning,
                    stacklevel=4,
                )
        if any(run.verdict and run.verdict.status == "not met" for run in runs):
            warnings.warn(
                "The trained policy has not met its cost limits. See the run's verdict.", SurefootWarning, stacklevel=4
            )
        return runs

    def _pulse(self) -> None:
        self.interrupts.check()
        self._report()

    def _set_up(self, plans: Sequence[Plan], stack: contextlib.ExitStack, *, watched: bool) -> Loop:
        """Open and compile what the runs need. Signals are held from the moment that there is a run to keep."""
        options, resuming = plans[0].recipe.options, any(sitting.saved for sitting in self._sittings)
        if len({plan.recipe.options.num_envs for plan in plans}) > 1:
            raise SettingError(
                "The saved seeds differ from the others in num_envs. Give it as they had it.", "num_envs"
            )
        if resuming:
            stack.enter_context(self.interrupts)
        program = open_program(plans[0], len(plans), self._ray, self._peers, self._pulse, stack, watched=watched)
        pairs = list(zip(self._sittings, plans, strict=True))
        states, totals = map(list, zip(*(_first_state(program, *pair) for pair in pairs), strict=True))
        self._peers.agree(repr((totals[0].updates, plans[0].header["record"] | {"workers": None})))
        evaluator = Evaluator(
            plans[0].eval_source, _evaluation_options(options), pulse=self._pulse, stream="training", watched=watched
        )
        stack.enter_context(evaluator)
        ledgers = [
            Ledger(plan, program, sitting.folder, evaluator.with_seed(plan.recipe.options.seed), start, self._started)
            for (sitting, plan), start in zip(pairs, zip(program.adopt(states), totals, strict=True), strict=True)
        ]
        if not resuming:
            stack.enter_context(self.interrupts)
        for sitting in self._sittings:
            if sitting.folder and not sitting.saved:
                # Only now, when everything has been checked, is anything made or replaced.
                sitting.folder.make_ready(overwrite=self._overwrite)
        return Loop(program, ledgers, options.checkpoint_seconds)

    def _see_through(self, plan: Plan, loop: Loop, callback: Callback | None, progress: bool | Watcher) -> list[Run]:
        seeds, limits = len(loop.ledgers), plan.recipe.algorithm.limits.by_column
        total = seeds * plan.recipe.options.steps
        with Display(total, loop.steps_so_far, limits=limits, enabled=progress is True) as display:
            watcher = display if isinstance(progress, bool) else progress
            self._report = lambda: watcher.show(loop.steps_so_far)
            try:
                loop.run(watcher, self._pulse, callback)
            finally:
                self._report = lambda: None
        return [_concluded(ledger, loop.steps_per_second / seeds) for ledger in loop.ledgers]


def _concluded(ledger: Ledger, rate: float) -> Run:
    (policy, score, verdict), best = ledger.conclude()
    out, failure = ledger.folder.path if ledger.folder else None, str(ledger.failure) if ledger.failure else None
    figures = ledger.log.arrays(), ledger.totals.steps, ledger.seconds, rate
    return Run(policy, *figures, score, out, verdict, ledger.seed, failure, best)


def _first_state(program: AbstractProgram, sitting: Sitting, plan: Plan) -> tuple[Any, Totals]:
    options = plan.recipe.options
    assert options.horizon is not None
    _check_horizon(program.skeleton, options.steps, options.horizon)
    if not sitting.saved:
        return _with_horizon(_fresh(program, plan.recipe), options.horizon), Totals()
    state, totals = _restored(program, *sitting.saved, options, sitting.out)
    sitting.saved[1].clear()  # The state has its own copy now, and a replay buffer is large.
    return _with_horizon(state, options.horizon), totals


def _with_horizon(state: Any, horizon: int) -> Any:
    return trees.replace(state, Schedule, lambda old: Schedule(jnp.float32(horizon), old.decay))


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


def _fresh(program: AbstractProgram, recipe: Recipe) -> Any:
    state, start_from = program.start(recipe.options.seed), recipe.start_from
    if start_from is None:
        return state
    if not trees.find(state, AbstractModel):
        raise SettingError("start_from needs an algorithm whose state holds a surefoot.parts.Model.", "start_from")
    return trees.replace(
        state, type(recipe.algorithm.policy(state).model), lambda fresh: started_from(fresh, start_from)
    )


def _restored(
    program: AbstractProgram,
    header: Mapping[str, Any],
    arrays: dict[str, np.ndarray],
    options: RunOptions,
    folder: Path | None,
) -> tuple[Any, Totals]:
    remedy = "Resume with the environment and the algorithm that the run began with."
    restore_blanks(arrays, program.skeleton)
    arrays = upgraded_arrays(arrays, header["format_version"], program.skeleton)
    state = filled(program.skeleton, arrays, f"The checkpoint in {folder}", remedy)
    totals = Totals(**{**header["totals"], "costs": tuple(header["totals"]["costs"])})
    if options.steps > header["record"]["steps"]:  # Asking for more steps overrules an algorithm that stopped itself.
        totals = dataclasses.replace(totals, stopped=False)
    return program.restarted(state, options.seed, totals.updates), totals
