"""Deferring Ctrl-C and SIGTERM to moments when it is safe to save. Nothing here imports JAX."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any, Self


@contextlib.contextmanager
def handling(handler: Any, *numbers: int) -> Iterator[None]:
    """Give these signals a handler within the block. Only the main thread can, so on any other this does nothing."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if on_main_thread}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, signal.SIG_DFL if earlier is None else earlier)


class Interrupts:
    """Holds a signal until `check` is called."""

    _heard = False

    def check(self) -> None:
        if self._heard:
            raise KeyboardInterrupt

    def hear(self) -> None:
        """Act as if a signal had arrived."""
        self._heard = True

    @contextlib.contextmanager
    def held(self, *, second_too: bool = False) -> Iterator[Self]:
        """Hold signals within the block. By default a second Ctrl-C does not wait, in case an environment has hung."""

        def on_signal(number: int, _: object) -> None:
            if number == signal.SIGINT and not second_too:
                self.check()
            self.hear()

        with handling(on_signal, signal.SIGINT, signal.SIGTERM):
            yield self
        self.check()  # A signal in a run's last moments must still stop the script around it.
