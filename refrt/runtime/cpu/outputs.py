"""Memory for results. New memory costs a page fault for every page, which can be more than the kernel."""

from __future__ import annotations

import functools
import sys
import weakref
from collections import deque
from collections.abc import Callable

import numpy as np

from refrt_kernels.views import View, aligned_bytes

SMALL_BYTES = 4096
"""NumPy allocates less than this quickly enough."""
MAX_KEPT_BYTES = 512 << 20
"""All shelves together hold no more than this."""
WARM_CALLS, DEPTH = 2, 3
"""A shelf keeps nothing from its first few calls, since many plans never run again. Then it keeps a few."""


def allocator(view: View) -> Callable[[], np.ndarray]:
    """A function that gives an array which nobody else can see."""
    if view.memory.nbytes < SMALL_BYTES:
        return functools.partial(np.empty, view.shape, view.dtype)
    return Shelf(view).take


class Shelf:
    """The last few arrays of one output. An array is used again only when all others have let go of it."""

    stocked: weakref.WeakKeyDictionary[Shelf, int] = weakref.WeakKeyDictionary()
    kept_bytes = 0
    """An upper bound, since it is not told when a shelf dies."""

    def __init__(self, view: View) -> None:
        self.view, self.calls = view, 0
        self.arrays: deque[np.ndarray] = deque(maxlen=DEPTH)

    def take(self) -> np.ndarray:
        for array in tuple(self.arrays):
            # The deque, the tuple, `array` and the argument; another thread that looks adds its own.
            # Views refer to the memory's owner, for which the array and the argument are all.
            if sys.getrefcount(array) == 4 and sys.getrefcount(array.base) == 2:
                return array
        array = np.ndarray(self.view.shape, self.view.dtype, aligned_bytes(self.view.memory.nbytes))
        self.calls += 1
        if self.calls > WARM_CALLS and array.nbytes * DEPTH <= MAX_KEPT_BYTES:
            self.keep(array)
        return array

    def keep(self, array: np.ndarray) -> None:
        if len(self.arrays) < DEPTH:
            Shelf.kept_bytes += array.nbytes
        if Shelf.kept_bytes > MAX_KEPT_BYTES:
            for reference in Shelf.stocked.keyrefs():  # A copy, made in one step, whatever other threads do.
                if shelf := reference():
                    shelf.arrays.clear()
            Shelf.kept_bytes = array.nbytes
        Shelf.stocked[self] = 0
        self.arrays.append(array)
