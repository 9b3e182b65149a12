"""The few switches that change what an op does. Each thread has its own."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from refrt.core.recorder import Recorder


class ThreadState(threading.local):
    def __init__(self) -> None:
        self.grad_enabled = True
        self.outer_grad_modes: list[bool] = []
        self.priority = 0
        self.trace: Recorder | None = None
        """While this is set, ops are recorded and not computed."""
        self.program: Any = None
        """In static-graph mode, the `static.Program` that owns the trace."""
        # Paddle gives NaN and infinity without a warning. NumPy keeps its error mode in a context
        # variable, and running in a saved context is far cheaper than entering `errstate` per op.
        with np.errstate(all="ignore"):
            self.quietly = contextvars.copy_context().run


state = ThreadState()


@contextmanager
def suspended() -> Iterator[None]:
    """Set the trace aside, to look at real tensors for a moment."""
    trace, state.trace = state.trace, None
    try:
        yield
    finally:
        state.trace = trace
