"""Setting runs up from their specs, training them, and cleaning up."""

import contextlib
import dataclasses
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from surefoot import trees
from surefoot.errors import SettingError, SurefootError, warn
from surefoot.evaluation.controllers import as_controller
from surefoot.evaluation.evaluate import Evaluator
from surefoot.experience.logged import Logged
from surefoot.experience.store import restore_blanks, with_rows, without_rows
from surefoot.networks.model import AbstractModel
from surefoot.options import EvalOptions, RayOptions, RunOptions
from surefoot.settings import idle
from surefoot.storage.arrays import filled
from surefoot.storage.folder import Saved, Totals
from surefoot.storage.migrations import upgraded_arrays
from surefoot.training.cache import use_cache
from surefoot.training.cluster.peers import Peers
from surefoot.training.fine_tuning import started_from
from surefoot.training.imitation import imitating
from surefoot.training.interrupts import Interrupts
from surefoot.training.loop import Loop
from surefoot.training.placement import open_program
from surefoot.training.programs.base import AbstractProgram
from surefoot.training.progress import Display, Watcher
from surefoot.training.recorder import Callback, Run, RunRecorder
from surefoot.training.reopen import how_to_resume
from surefoot.training.spec import RunSpec
from surefoot.updates.schedule import Schedule, with_horizon


class Trainer:
    """Trains runs that differ only in their seeds, side by side."""

    def __init__(self, specs: Sequence[RunSpec], ray: RayOptions | None = None, peers: Peers | None = None) -> None:
        self._specs, self._ray, self._peers = specs, ray or RayOptions(), peers or Peers(together=False)
        self._started, self.interrupts = time.monotonic(), Interrupts()
        self._report: Callable[[], None] = lambda: None

    def train(self, callback: Callback | None, progress: bool | Watcher) -> list[Run]:
        use_cache()
        first, *others = self._specs
        specs = [first.settled(parts=self._ray.collectors or first.options.devices or 1)]
        specs += [other.settled(like=specs[0]) for other in others]
        try:
            with contextlib.ExitStack() as stack:
                loop = self._set_up(specs, stack, watched=callback is not None)
                runs = self._see_through(specs[0], loop, callback, progress)
        except KeyboardInterrupt:
            if not others and isinstance(progress, bool) and first.folder and first.folder.saved_steps is not None:
                carry_on = how_to_resume(first.folder.path, specs[0].header)
                print(f"Saved at step {first.folder.saved_steps:,}. To carry on:\n  {carry_on}", file=sys.stderr)
            raise
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise SurefootError(
                "This process ran out of memory. Allow it more, or lower batch_steps, num_envs or replay_size."
            ) from None
        for key in specs[0].options.log_info:
            if all(np.isnan(run.metrics[f"info_{key}"]).all() and not run.failure for run in runs):
                warn(f"log_info has {key!r}, which no step's info held. Check its spelling.", stacklevel=4)
        if any(run.verdict and run.verdict.status == "not met" for run in runs):
            warn("The trained policy has not met its cost limits. See the run's verdict.", stacklevel=4)
        return runs

    def _pulse(self) -> None:
        self.interrupts.check()
        self._report()

    def _set_up(self, specs: Sequence[RunSpec], stack: contextlib.ExitStack, *, watched: bool) -> Loop:
        """Open and compile what the runs need. Signals are held from the moment that there is a run to keep."""
        options, resuming = specs[0].options, any(spec.saved for spec in specs)
        if len({spec.options.num_envs for spec in specs}) > 1:
            raise SettingError(
                "The saved seeds differ from the others in num_envs. Give it as they had it.", "num_envs"
            )
        if resuming:
            stack.enter_context(self.interrupts.held())
        program = open_program(specs[0], len(specs), self._ray, self._peers, self._pulse, stack, watched=watched)
        states, totals = map(list, zip(*(_first_state(program, spec, self._pulse) for spec in specs), strict=True))
        self._peers.agree(repr((totals[0].updates, specs[0].header["record"] | {"workers": None})))
        source, scoring = specs[0].environments.eval_source, _evaluation_options(options)
        evaluator = Evaluator(source, scoring, pulse=self._pulse, stream="training", watched=watched)
        stack.enter_context(evaluator)
        recorders = [
            RunRecorder(spec, program, evaluator.with_seed(spec.options.seed), start, self._started)
            for spec, start in zip(specs, zip(program.adopt(states), totals, strict=True), strict=True)
        ]
        if not resuming:
            stack.enter_context(self.interrupts.held())
        for spec in specs:
            if spec.folder and not spec.saved:
                # Only now, when everything has been checked, is anything made or replaced.
                spec.folder.make_ready(overwrite=spec.overwrite)
        return Loop(program, recorders, options.checkpoint_seconds)

    def _see_through(self, spec: RunSpec, loop: Loop, callback: Callback | None, progress: bool | Watcher) -> list[Run]:
        seeds, limits = len(loop.recorders), spec.algorithm.limits.by_column
        total = seeds * spec.options.steps
        with Display(total, loop.steps_so_far, limits=limits, enabled=progress is True) as display:
            watcher = display if isinstance(progress, bool) else progress
            self._report = lambda: watcher.show(loop.steps_so_far)
            try:
                loop.run(watcher, self._pulse, callback)
            finally:
                self._report = lambda: None
        return [recorder.conclude(loop.steps_per_second / seeds) for recorder in loop.recorders]


def _evaluation_options(options: RunOptions) -> EvalOptions:
    episodes, workers = max(options.eval_episodes, 1), 0 if options.workers == 0 else None
    return EvalOptions(episodes=episodes, seed=options.seed, max_steps=options.eval_max_steps, workers=workers)


def _first_state(program: AbstractProgram, spec: RunSpec, pulse: Callable[[], None]) -> tuple[Any, Totals]:
    steps, horizon = spec.options.steps, spec.options.horizon
    assert horizon is not None
    decays = any(schedule.decay != "constant" for schedule in trees.find(program.skeleton, Schedule))
    if steps > horizon and decays and "schedule" not in idle(spec.algorithm):
        raise SettingError(
            f"The schedule falls to zero at step {horizon:,}, so nothing would be learned from there to {steps:,}. "
            f"Give it a new horizon: horizon={steps} (--horizon {steps}).",
            "horizon",
        )
    state, totals = _restored(program, spec, spec.saved) if spec.saved else (_fresh(program, spec, pulse), Totals())
    return with_horizon(state, horizon), totals


def _fresh(program: AbstractProgram, spec: RunSpec, pulse: Callable[[], None]) -> Any:
    seed, source = spec.options.seed, spec.environments.source
    state = program.start(seed)
    if logs := spec.environments.logs:
        state = trees.replace(state, Logged, lambda blank: blank.filled(logs, source.spec))
        state = with_rows(jax.jit(lambda filled: without_rows(spec.algorithm.with_data(filled)))(state), state)
    if spec.start_from is None:
        return state
    if not trees.find(state, AbstractModel):
        raise SettingError("start_from needs an algorithm whose state holds a surefoot.parts.Model.", "start_from")
    cls = type(spec.algorithm.policy(state).model)
    if not spec.imitates:
        return trees.replace(state, cls, lambda fresh: started_from(fresh, spec.start_from, idle(spec.algorithm)))
    controller, gamma = as_controller(spec.start_from, "start_from"), getattr(spec.algorithm, "gamma", 1.0)
    steps = spec.options.imitation_steps
    state = trees.replace(state, cls, lambda fresh: imitating(fresh, controller, source, steps, gamma, seed, pulse))
    return program.restarted(state, seed, 0) if source.shared else state  # The one instance has been played with.


def _restored(program: AbstractProgram, spec: RunSpec, saved: Saved) -> tuple[Any, Totals]:
    (header, arrays), skeleton = saved, program.skeleton
    remedy = "Resume with the environment and the algorithm that the run began with."
    restore_blanks(arrays, skeleton)
    upgraded = upgraded_arrays(arrays, header["format_version"], skeleton)
    state = filled(skeleton, upgraded, f"The checkpoint in {spec.out}", remedy)
    arrays.clear()  # The state has its own copy now, and a replay buffer is large.
    totals = Totals(**{**header["totals"], "costs": tuple(header["totals"]["costs"])})
    if spec.options.steps > header["record"]["steps"]:  # Asking for more overrules an algorithm that stopped itself.
        totals = dataclasses.replace(totals, stopped=False)
    return program.restarted(state, spec.options.seed, totals.updates), totals
