"""Cutting a traced program around two jobs that `side_by_side` marked, so that they run at once."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
from jax.extend import core

from surefoot.maths.side_by_side import MARK

Compile = Callable[[jax.stages.Lowered], jax.stages.Compiled]

_HELPER = ThreadPoolExecutor(1, thread_name_prefix="surefoot-stage")


def first_mark(traced: jax.stages.Traced) -> int | None:
    """The index of the first pair of marked jobs, or None if there is none outside loops and branches."""
    marks = [equation.params.get("name") == MARK for equation in traced.jaxpr.eqns]
    return next((i for i in range(len(marks) - 1) if marks[i] and marks[i + 1]), None)


class Stages:
    """A function as four programs: what comes before two marked jobs, each of those, and what comes after.

    It takes and gives leaves.
    """

    def __init__(self, traced: jax.stages.Traced, mark: int, compile_: Compile) -> None:
        self._jaxpr = traced.jaxpr.jaxpr
        self._constants = dict(zip(self._jaxpr.constvars, map(jax.device_put, traced.jaxpr.consts), strict=True))
        equations = self._jaxpr.eqns
        last = _Stage(self._jaxpr, equations[mark + 2 :], self._jaxpr.outvars)
        second, first = (_Stage.feeding(self._jaxpr, [equations[i]], last.inputs) for i in (mark + 1, mark))
        opening = _Stage.feeding(self._jaxpr, equations[:mark], [*first.inputs, *second.inputs, *last.inputs])
        self._stages = opening, first, second, last
        with ThreadPoolExecutor(2) as pool:
            self.programs = [job.result() for job in [pool.submit(compile_, s.lower()) for s in self._stages]]

    def __call__(self, *leaves: Any) -> list[jax.Array]:
        known = self._constants | dict(zip(self._jaxpr.invars, leaves, strict=True))

        def launch(index: int) -> list[jax.Array]:
            return self.programs[index](*[known[variable] for variable in self._stages[index].inputs])

        def finish(index: int) -> None:
            outputs = launch(index)
            jax.block_until_ready(outputs[:1])
            known.update(zip(self._stages[index].outputs, outputs, strict=True))

        finish(0)
        # Programs launched from one thread would queue.
        elsewhere = _HELPER.submit(_at_precision, jax.enable_x64.value, finish, 2)
        finish(1)
        elsewhere.result()
        return launch(3)


def _at_precision(x64: bool, job: Callable[[int], None], index: int) -> None:
    with jax.enable_x64(x64):  # This setting applies only to the thread that entered it.
        job(index)


class _Stage:
    """Some of a program's equations, with the variables that they need from outside."""

    def __init__(self, whole: core.Jaxpr, equations: Sequence[core.JaxprEqn], outputs: Sequence[Any]) -> None:
        made = {variable for equation in equations for variable in equation.outvars}
        read = [*(variable for equation in equations for variable in equation.invars), *outputs]
        self.inputs = list(dict.fromkeys(v for v in read if isinstance(v, core.Var) and v not in made))
        self.outputs = list(outputs)
        self._jaxpr = whole.replace(
            constvars=[],
            invars=self.inputs,
            outvars=self.outputs,
            eqns=list(equations),
            effects={effect for equation in equations for effect in equation.effects},
            debug_info=whole.debug_info.with_unknown_names(),
        )

    @staticmethod
    def feeding(whole: core.Jaxpr, equations: Sequence[core.JaxprEqn], wanted: Sequence[core.Var]) -> "_Stage":
        later = set(wanted)
        return _Stage(whole, equations, [v for equation in equations for v in equation.outvars if v in later])

    def lower(self) -> jax.stages.Lowered:
        avals: list[Any] = [variable.aval for variable in self.inputs]
        shapes = [jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type) for aval in avals]
        return jax.jit(core.jaxpr_as_fun(core.ClosedJaxpr(self._jaxpr, []))).lower(*shapes)
