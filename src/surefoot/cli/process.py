"""What a command does to its process: signals, warnings and the standard streams. Nothing here imports JAX."""

import _thread
import contextlib
import ctypes
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from surefoot.errors import SurefootWarning
from surefoot.training.interrupts import handling


def say(text: str, stream: TextIO | None) -> None:
    """Print a line, whatever the stream's encoding, and whether or not anyone is still reading it."""
    if stream is None:
        return
    encoding = stream.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except BrokenPipeError:
        with Path(os.devnull).open("w") as nowhere:  # Or Python complains when it flushes the stream at exit.
            os.dup2(nowhere.fileno(), stream.fileno())


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Make SIGTERM act as Ctrl-C does, and keep either from being lost."""
    hook = sys.unraisablehook

    def raise_again(lost: Any) -> None:
        # Python drops an exception raised in a garbage-collection callback, and JAX has one.
        if isinstance(lost.exc_value, KeyboardInterrupt):
            threading.Timer(0.05, _thread.interrupt_main, [signal.SIGTERM]).start()
        else:
            hook(lost)

    sys.unraisablehook = raise_again
    try:
        with handling(signal.default_int_handler, signal.SIGTERM):
            yield
    finally:
        sys.unraisablehook = hook


@contextlib.contextmanager
def short_warnings() -> Iterator[None]:
    """Show each warning as one line. One that is not Surefoot's own begins with its kind and where it came from."""

    def show(message: object, category: type[Warning], filename: str, lineno: int, *_: object, **__: object) -> None:
        text = re.sub(r"\x1b\[\d*m", "", str(message)).removeprefix("WARN: ")  # Gymnasium colours and labels its own.
        is_ours = issubclass(category, SurefootWarning)
        source = "surefoot: warning" if is_ours else f"{filename}:{lineno}: {category.__name__}"
        say(f"{source}: {' '.join(text.split())}", sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield


@contextlib.contextmanager
def reserved_stdout(*, for_good: bool) -> Iterator[TextIO]:
    """Standard output for the caller alone. What Python, C or a child process prints goes to standard error.

    With `for_good` it is never handed back, so that what a simulator prints as the process exits is diverted too.
    """
    python_stdout = sys.stdout
    _flush()
    with os.fdopen(os.dup(1), "w") as original:
        os.dup2(2, 1)
        try:
            with contextlib.redirect_stdout(sys.stderr):
                yield original if _descriptor(python_stdout) == 1 else python_stdout
        finally:
            _flush()
            if not for_good:
                os.dup2(original.fileno(), 1)


def _descriptor(stream: TextIO) -> int | None:
    try:
        return stream.fileno()
    except (OSError, ValueError):
        return None


def _flush() -> None:
    for stream in filter(None, (sys.stdout, sys.__stdout__)):
        stream.flush()
    if os.name == "posix":
        ctypes.CDLL(None).fflush(None)
