"""Memory for results. New memory costs a page fault for every page, which can be more than the kernel."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import call
from sys import getrefcount
from typing import Any

import numpy as np

from refrt_kernels.views import View, aligned_bytes

SMALL_BYTES = 4096
"""NumPy allocates less than this quickly enough."""
MAX_KEPT_BYTES = 512 << 20
"""All shelves together hold no more than this."""
WARM_CALLS, DEPTH = 2, 3
"""A shelf keeps nothing from its first few calls, since many plans never run again. Then it keeps a few."""


def allocator(views: Sequence[View]) -> Callable[[], Iterable[np.ndarray]]:
    """A function that gives, for each view, an array which nobody else can see."""
    if sum(view.memory.nbytes for view in views) < SMALL_BYTES and all(view.is_dense for view in views):
        return partial(map, call, [partial(np.empty, view.shape, view.dtype) for view in views])
    return Shelf(views).take


class Shelf:
    """The outputs of a plan's last few calls. An array is used again only when all others have let go of it.

    A row has one call's arrays, and then the owners of their memory, to which NumPy's views refer.
    A training step has hundreds, so a row's references are counted in one go.
    """

    stocked: weakref.WeakKeyDictionary[Shelf, int] = weakref.WeakKeyDictionary()
    kept_bytes = 0
    """An upper bound, since it is not told when a shelf dies."""

    def __init__(self, views: Sequence[View]) -> None:
        self.views, self.calls = views, 0
        sizes = [view.memory.nbytes for view in views]
        self.nbytes, self.largest = sum(sizes), sizes.index(max(sizes))
        self.rows: tuple[list[np.ndarray], ...] = ()
        """The newest first. Rows are replaced and never changed, so threads need no lock."""

    def take(self) -> list[np.ndarray]:
        count = len(self.views)
        for row in self.rows:
            if getrefcount(row[self.largest]) == 2:  # The row and the argument.
                arrays = row[:count]  # Another thread that wants this row adds references of its own.
                # Now there is `arrays` too. An owner has its array instead.
                if sum(map(getrefcount, row)) == 3 * len(row):
                    return arrays
                return self.restock(row, arrays)
        return self.restock(None, [])

    def restock(self, old: list[np.ndarray] | None, arrays: list[np.ndarray]) -> list[np.ndarray]:
        """A new row, with those arrays of the old one that are free."""
        count, references = len(self.views), list(map(getrefcount, old or ()))
        arrays = [
            arrays[k] if old and references[k] == references[count + k] == 3 else new_array(view)
            for k, view in enumerate(self.views)
        ]
        row: list[Any] = [*arrays, *(array.base for array in arrays)]
        self.calls += 1
        if self.calls > WARM_CALLS and self.nbytes <= MAX_KEPT_BYTES:
            self.keep(row, old)
        return arrays

    def keep(self, row: list[np.ndarray], replaced: list[np.ndarray] | None) -> None:
        if replaced is None and len(self.rows) < DEPTH:
            Shelf.kept_bytes += self.nbytes
        if Shelf.kept_bytes > MAX_KEPT_BYTES:
            for reference in Shelf.stocked.keyrefs():  # A copy, made in one step, whatever other threads do.
                if shelf := reference():
                    shelf.rows = ()
            Shelf.kept_bytes = self.nbytes
        Shelf.stocked[self] = 0
        self.rows = (row, *(other for other in self.rows if other is not replaced))[:DEPTH]


def new_array(view: View) -> np.ndarray:
    nbytes = view.memory.nbytes
    memory = np.empty(nbytes, np.uint8) if nbytes < SMALL_BYTES else aligned_bytes(nbytes)
    return np.ndarray(view.shape, view.dtype, memory, 0, view.byte_strides)
