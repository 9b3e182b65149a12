"""Using a plan's output arrays again, instead of making new ones for every call."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from sys import getrefcount
from typing import Any

from refrt_kernels.views import View

MAX_KEPT_BYTES = 512 << 20
"""All shelves together hold no more than this."""
WARM_CALLS, DEPTH = 2, 3
"""A shelf keeps nothing from its first few calls, since many plans never run again. Then it keeps a few."""


class Shelf:
    """The outputs of a plan's last few calls. An array is used again only when all others have let go of it.

    A row has one call's arrays, and then the owners of their memory, if NumPy's views can refer to those.
    A training step has hundreds, so a row's references are counted in one go.
    """

    stocked: weakref.WeakKeyDictionary[Shelf, int] = weakref.WeakKeyDictionary()
    kept_bytes = 0
    """An upper bound, since it is not told when a shelf dies."""

    def __init__(self, views: Sequence[View], new_array: Callable[[View], Any]) -> None:
        self.views, self.new_array, self.calls = views, new_array, 0
        sizes = [view.memory.nbytes for view in views]
        self.nbytes, self.largest = sum(sizes), sizes.index(max(sizes))
        self.rows: tuple[list[Any], ...] = ()
        """The newest first. Rows are replaced and never changed, so threads need no lock."""

    def take(self) -> list[Any]:
        count = len(self.views)
        for row in self.rows:
            if getrefcount(row[self.largest]) == 2:  # The row and the argument.
                arrays = row[:count]  # Another thread that wants this row adds references of its own.
                # Now there is `arrays` too. An owner has its array instead.
                if sum(map(getrefcount, row)) == 3 * len(row):
                    return arrays
                return self.restock(row, arrays)
        return self.restock(None, [])

    def restock(self, old: list[Any] | None, arrays: list[Any]) -> list[Any]:
        """A new row, with those arrays of the old one that are free."""
        count, references = len(self.views), list(map(getrefcount, old or ()))
        arrays = [
            arrays[k] if old and set(references[k::count]) == {3} else self.new_array(view)
            for k, view in enumerate(self.views)
        ]
        row = [*arrays, *(array.base for array in arrays if hasattr(array, "base"))]
        self.calls += 1
        if self.calls > WARM_CALLS and self.nbytes <= MAX_KEPT_BYTES:
            self.keep(row, old)
        return arrays

    def keep(self, row: list[Any], replaced: list[Any] | None) -> None:
        if replaced is None and len(self.rows) < DEPTH:
            Shelf.kept_bytes += self.nbytes
        if Shelf.kept_bytes > MAX_KEPT_BYTES:
            Shelf.clear_all()
            Shelf.kept_bytes = self.nbytes
        Shelf.stocked[self] = 0
        self.rows = (row, *(other for other in self.rows if other is not replaced))[:DEPTH]

    @staticmethod
    def clear_all() -> None:
        for reference in Shelf.stocked.keyrefs():  # A copy, made in one step, whatever other threads do.
            if shelf := reference():
                shelf.rows = ()
