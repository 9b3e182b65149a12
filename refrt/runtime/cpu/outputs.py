"""Memory for results. New memory costs a page fault for every page, which can be more than the kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import call

import numpy as np

from refrt.runtime.shelf import Shelf
from refrt_kernels.views import View, aligned_bytes

SMALL_BYTES = 4096
"""NumPy allocates less than this quickly enough."""


def allocator(views: Sequence[View]) -> Callable[[], Iterable[np.ndarray]]:
    """A function that gives, for each view, an array which nobody else can see."""
    if sum(view.memory.nbytes for view in views) < SMALL_BYTES and all(view.is_dense for view in views):
        return partial(map, call, [partial(np.empty, view.shape, view.dtype) for view in views])
    return Shelf(views, new_array).take


def new_array(view: View) -> np.ndarray:
    nbytes = view.memory.nbytes
    memory = np.empty(nbytes, np.uint8) if nbytes < SMALL_BYTES else aligned_bytes(nbytes)
    return np.ndarray(view.shape, view.dtype, memory, 0, view.byte_strides)
