"""Using a second core on small networks.

XLA runs the loops of one CPU program one after another, even independent ones, and a small matrix product gains
nothing from two threads. Separate programs do run at once. So code marks two independent jobs with `side_by_side`,
and the loop cuts the traced program around them. Under any other transformation the mark is an ordinary call.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax

First = TypeVar("First")
Second = TypeVar("Second")

MARK = "side_by_side"


def side_by_side(first: Callable[[], First], second: Callable[[], Second]) -> tuple[First, Second]:
    """The results of two jobs that do not depend on each other, and touch no environment."""

    def marked(job: Callable[[], Any]) -> Any:
        def call() -> Any:
            return job()

        call.__name__ = MARK
        return jax.jit(call)()

    return marked(first), marked(second)
