"""Showing that kernels are being compiled, once that has taken more than a moment."""

from __future__ import annotations

import sys
import time
from typing import Any, Self

MOMENT = 1.0
"""In seconds."""


class CompileProgress:
    """A bar over the launches of one plan. It is only for terminals and notebooks, and leaves no trace."""

    def __init__(self, total: int) -> None:
        self.total, self.done, self.started = total, 0, time.monotonic()
        self.bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.bar:
            self.bar.stop()

    def advance(self) -> None:
        self.done += 1

    def compiling(self) -> None:
        """Call it before compiling a kernel that is not in the cache."""
        if time.monotonic() - self.started < MOMENT:
            return
        if not self.bar:
            from rich.console import Console
            from rich.progress import Progress

            console = Console(stderr=True)
            is_watched = console.is_jupyter or sys.stderr.isatty()
            self.bar = Progress(console=console, transient=True, auto_refresh=False, disable=not is_watched)
            self.task = self.bar.add_task("Compiling kernels (once; they are cached)", total=self.total)
            self.bar.start()
        self.bar.update(self.task, completed=self.done, refresh=True)
