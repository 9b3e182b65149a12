"""Showing that kernels are being compiled, once that has taken more than a moment."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator

MOMENT = 1.0
"""In seconds."""


def with_progress[Item](items: Iterator[Item], total: int) -> Iterator[Item]:
    """The bar is only for terminals and notebooks, and leaves no trace."""
    started = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if done < total and time.monotonic() - started >= MOMENT:
            yield from _with_bar(items, done, total)


def _with_bar[Item](items: Iterator[Item], done: int, total: int) -> Iterator[Item]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    is_watched = console.is_jupyter or sys.stderr.isatty()
    with Progress(console=console, transient=True, auto_refresh=False, disable=not is_watched) as bar:
        task = bar.add_task("Compiling kernels (once; they are cached)", total=total, completed=done)
        for item in items:
            yield item
            bar.update(task, advance=1, refresh=True)
