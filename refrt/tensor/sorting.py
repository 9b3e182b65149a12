"""Sorting, and everything that follows from a sorted order."""

from __future__ import annotations

from typing import Any

from refrt.core import Size, Tensor, apply, composite
from refrt.core.control import require
from refrt.core.dtypes import as_dtype
from refrt.core.operators import cast, promote
from refrt.ir import BOOL, INT64
from refrt.ops.indexing import ArgSort, Nonzero, Put, SearchSorted, Take, TakeAlong
from refrt.tensor.creation import to_tensor
from refrt.tensor.joining import concat
from refrt.tensor.shaping import flatten, moveaxis, squeeze
from refrt.tensor.sizes import (
    as_axis,
    as_count,
    existing_axis,
    filled,
    one_of,
    positions,
    product,
    reshaped,
    sliced,
)


def argsort(x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """Always stable."""
    return apply(ArgSort(as_axis(axis, x.ndim), bool(descending)), x) if x.ndim else filled([], 0, INT64)


@composite
def sort(x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    return apply(TakeAlong(as_axis(axis, x.ndim)), x, argsort(x, axis, descending)) if x.ndim else x.clone()


@composite
def topk(
    x: Tensor, k: Size, axis: int | None = None, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    """Always sorted."""
    if not x.ndim:
        return x.clone(), argsort(x)
    axis, count = as_axis(-1 if axis is None else axis, x.ndim), as_count(k, "k")
    require(count <= x.shape[axis], ValueError(f"k is larger than axis {axis} of {x.type}"))
    chosen = sliced(argsort(x, axis, largest), axis, 0, count)
    return apply(TakeAlong(axis), x, chosen), chosen


def kthvalue(x: Tensor, k: Size, axis: int | None = None, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    axis = existing_axis(-1 if axis is None else axis, x)
    require((k >= 1) & (k <= x.shape[axis]), ValueError(f"k must be from 1 to the size of axis {axis}"))
    chosen = sliced(argsort(x, axis), axis, k - 1, 1)
    values = apply(TakeAlong(axis), x, chosen)
    return (values, chosen) if keepdim else (squeeze(values, axis), squeeze(chosen, axis))


def searchsorted(
    sorted_sequence: Tensor,
    values: Tensor,
    out_int32: bool = False,
    right: bool = False,
    *,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    right = right or one_of(side, (None, "left", "right"), "side") == "right"
    if sorter is not None:
        sorted_sequence = sorted_sequence.take_along_axis(sorter, -1)
    if not sorted_sequence.ndim:
        raise ValueError("searchsorted needs a sequence to search, not a 0-d tensor")
    edges, values = promote(sorted_sequence, values)
    *batch, length = edges.shape
    rows, per_row = product(batch), product(values.shape[len(batch) :])
    found = apply(
        SearchSorted(bool(right)), reshaped(edges, [rows, length]), reshaped(values, [rows, per_row])
    )
    return cast(reshaped(found, values.shape), as_dtype("int32" if out_int32 else "int64"))


def bucketize(x: Tensor, sorted_sequence: Tensor, out_int32: bool = False, right: bool = False) -> Tensor:
    return searchsorted(sorted_sequence, x, out_int32, right)


def _as_rows(x: Tensor, axis: int | None) -> tuple[Tensor, int, Tensor]:
    """The tensor and axis to take from, and a matrix with one row for each entry along that axis."""
    x, axis = (flatten(x), 0) if axis is None else (x, as_axis(axis, x.ndim))
    count, *rest = (moved := moveaxis(x.detach(), axis, 0)).shape
    return x, axis, reshaped(moved, [count, product(rest)])


def _runs(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Of the runs of equal rows: where each starts, which one each row is in, and how long each is."""
    count = rows.shape[0]
    is_new = concat([filled([1], True, BOOL), (rows[1:] != rows[:-1]).any(1)])[:count]
    starts = apply(Nonzero(), is_new)
    return starts, is_new.cumsum() - 1, concat([starts, to_tensor([count])])[1:] - starts


def _with_extras(values: Tensor, dtype: Any, *extras: tuple[bool, Tensor]) -> Any:
    wanted = [cast(extra, as_dtype(dtype)) for is_wanted, extra in extras if is_wanted]
    return (values, *wanted) if wanted else values


def unique(
    x: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: Any = "int64",
    sorted: bool = True,
) -> Any:
    x, axis, rows = _as_rows(x, axis)
    order = positions(rows.shape[0])
    for column in reversed(range(rows.shape[1])):  # Stable sorts, last column first, order whole rows.
        order = order[argsort(rows[:, column][order])]
    starts, run_numbers, counts = _runs(rows[order])
    firsts, inverse = order[starts], apply(Put(0), order, order, run_numbers)
    extras = (return_index, firsts), (return_inverse, inverse), (return_counts, counts)
    return _with_extras(apply(Take(axis), x.detach(), firsts), dtype, *extras)


def unique_consecutive(
    x: Tensor,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: Any = "int64",
) -> Any:
    x, axis, rows = _as_rows(x, axis)
    starts, inverse, counts = _runs(rows)
    extras = (return_inverse, inverse), (return_counts, counts)
    return _with_extras(apply(Take(axis), x.detach(), starts), dtype, *extras)


def isin(x: Tensor, test_x: Tensor, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """`assume_unique` is only a hint, which this has no use for."""
    members = sort(flatten(test_x.detach()))
    is_member = (searchsorted(members, x.detach(), right=True) > searchsorted(members, x.detach())) & (x == x)
    return ~is_member if invert else is_member
