"""Deferring Ctrl-C and SIGTERM to moments when it is safe to save."""

import contextlib
import signal
import threading
from typing import Any, Self


class Interrupts(contextlib.AbstractContextManager["Interrupts"]):
    """Holds a signal until `check` is called. A second Ctrl-C does not wait, in case an environment has hung."""

    def __init__(self) -> None:
        self._heard = False
        self._before: dict[int, Any] = {}

    def check(self) -> None:
        if self._heard:
            raise KeyboardInterrupt

    def hear(self) -> None:
        """Act as if a signal had arrived."""
        self._heard = True

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._before = {number: signal.signal(number, self._hear) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if failure is None:
            self.check()  # A signal in a run's last moments must still stop the script around it.

    def _hear(self, number: int, _: object) -> None:
        if self._heard and number == signal.SIGINT:
            raise KeyboardInterrupt
        self._heard = True
