"""Showing how a run is going, on standard error."""

import contextlib
import datetime
import math
import sys
import time
from collections.abc import Mapping
from typing import Protocol, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

from surefoot.storage.rows import Row

_BAR_SECONDS, _LINE_SECONDS = 0.2, 5.0
_SHOWN = {
    "episode_return": "return",
    "episode_length": "length",
    "return_after": "adapted",
    "trial_return": "trial",
    "scorer_loss": "scorer",
    "success_rate": "success",
    "eval_return": "eval",
}


class Watcher(Protocol):
    """Receives progress reports from training."""

    def note(self, seed: int, row: Row) -> None: ...

    def show(self, steps: int) -> None:
        """Report the steps so far. It must be cheap enough to call at every step."""


class Display(contextlib.AbstractContextManager["Display"]):
    """A bar in a terminal or a notebook, and otherwise a plain line every few seconds. Seeds are averaged."""

    def __init__(self, total: int, steps: int, *, limits: Mapping[str, float], enabled: bool) -> None:
        self._total, self._limits, self._enabled = total, limits, enabled
        self._by_seed: dict[str, dict[int, float]] = {}
        self._steps = self._first_steps = steps
        self._started = time.monotonic()
        self._next = self._started + 1.0
        self._bar: Progress | None = None
        console = Console(stderr=True)
        if enabled and (console.is_jupyter or (console.is_terminal and not console.is_dumb_terminal)):
            # By default the text would be cropped to the terminal's width, and the time left with it.
            text = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=False))
            self._bar = Progress(BarColumn(20), text, console=console, auto_refresh=False, redirect_stdout=False)
            self._task = self._bar.add_task("", total=total, completed=steps)

    def note(self, seed: int, row: Row) -> None:
        for name, value in row.items():
            if not math.isnan(value):
                self._by_seed.setdefault(name, {})[seed] = value

    def show(self, steps: int) -> None:
        self._steps = steps
        if self._enabled and time.monotonic() >= self._next:
            self._next = time.monotonic() + (_BAR_SECONDS if self._bar else _LINE_SECONDS)
            self._draw()

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
            self._draw()
        return self

    def __exit__(self, *_: object) -> None:
        if self._enabled:
            self._draw()
        if self._bar:
            self._bar.stop()

    def _draw(self) -> None:
        latest = {name: sum(each.values()) / len(each) for name, each in self._by_seed.items()}
        parts = [f"{self._steps:,}/{self._total:,} steps"]
        parts += [f"{label} {latest[name]:.5g}" for name, label in _SHOWN.items() if name in latest]
        for name, value in latest.items():
            if name.startswith("episode_cost"):
                limit = f"/{self._limits[name]:g}" if name in self._limits else ""
                rate = latest[name.replace("episode_cost", "cost_rate")]
                parts.append(f"{name.removeprefix('episode_')} {value:.4g}{limit} (rate {rate:.3g})")
        if self._steps > self._first_steps:
            speed = (self._steps - self._first_steps) / (time.monotonic() - self._started)
            left = datetime.timedelta(seconds=round(max(0, self._total - self._steps) / speed))
            parts += [f"{speed:,.0f} steps/s", f"{left} left"]
        if self._bar:
            self._bar.update(self._task, completed=self._steps, description="  ".join(parts), refresh=True)
        else:
            with contextlib.suppress(OSError):  # A closed pipe is no reason to stop training.
                print("  ".join(parts), file=sys.stderr, flush=True)
