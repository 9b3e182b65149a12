"""Sparing a short command the cost of Python's cycle collector."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from refrt.ir.collector import collector_paused


@contextmanager
def never_collected() -> Iterator[None]:
    """For work after which the process ends. Tidying a large program away would be a quarter of its time."""
    with collector_paused():
        yield
        gc.freeze()
