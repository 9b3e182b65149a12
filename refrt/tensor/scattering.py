"""Writing elements at positions that tensors give."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from refrt.core import Tensor, apply
from refrt.core.control import require
from refrt.core.operators import cast
from refrt.ir import INT64
from refrt.ops.indexing import Nonzero, Put, PutAlong, TakeAlong
from refrt.tensor.arithmetic import maximum, minimum, multiply, where
from refrt.tensor.creation import ones_like, to_tensor, zeros, zeros_like
from refrt.tensor.indices import aligned, as_vector, by_coordinates
from refrt.tensor.joining import concat, roll
from refrt.tensor.loops import scan
from refrt.tensor.shaping import flatten
from refrt.tensor.sizes import (
    Operand,
    Sizes,
    as_axis,
    as_count,
    as_index,
    filled,
    fitted,
    larger,
    one_of,
    positions,
    replaced,
    require_rank,
    reshaped,
    same_size,
    sliced,
)
from refrt.tensor.subscript import locate

_COMBINED_BY = {"mul": multiply, "multiply": multiply, "amax": maximum, "amin": minimum}


def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    return reshaped(apply(Put(0, accumulate=True), *by_coordinates(x, index), updates), x.shape)


def scatter_nd(index: Tensor, updates: Tensor, shape: Sizes) -> Tensor:
    return scatter_nd_add(zeros(shape, updates.dtype), index, updates)


def scatter(x: Tensor, index: Tensor, updates: Tensor, overwrite: bool = True) -> Tensor:
    """Replace rows. Without `overwrite`, a row that is named twice gets the sum of its updates."""
    index = as_vector(index)
    if index.ndim and updates.ndim and not same_size(updates.shape[0], index.shape[0]):
        updates = sliced(updates, 0, 0, index.shape[0])
    if overwrite:
        return apply(Put(0), x, index, updates)
    return apply(Put(0, accumulate=True), apply(Put(0), x, index, zeros_like(updates)), index, updates)


def index_add(x: Tensor, index: Tensor, axis: int, value: Tensor, alpha: float = 1) -> Tensor:
    scaled = value if type(alpha) is int and alpha == 1 else value * alpha
    return apply(Put(as_axis(axis, x.ndim), accumulate=True), x, as_vector(index), scaled)


def index_fill(x: Tensor, index: Tensor, axis: int, value: Operand) -> Tensor:
    return index_put(x, [slice(None)] * as_axis(axis, x.ndim) + [index], value)  # type: ignore[arg-type]


def index_put(x: Tensor, indices: Sequence[Tensor], value: Operand, accumulate: bool = False) -> Tensor:
    result = x.clone()
    if not accumulate:
        result[tuple(indices)] = value
        return result
    part, axis, index = locate(result, tuple(indices))
    if index is None:
        part.add_(value)
    else:
        updates = fitted(cast(value, x.dtype), replaced(part.shape, axis, *index.shape))
        part[...] = apply(Put(axis, accumulate=True), part, index, updates)
    return result


def put_along_axis(
    arr: Tensor,
    indices: Tensor,
    values: Operand,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> Tensor:
    one_of(reduce, ("assign", "add", "mean", *_COMBINED_BY), "reduce")
    axis, result = as_axis(axis, arr.ndim), arr.clone()
    part, indices = aligned(result, indices, axis, broadcast)
    updates = cast(values, arr.dtype)
    if not broadcast and updates.ndim == indices.ndim and updates.type.size != 1:
        updates = updates[tuple(slice(size) for size in indices.shape)]
    new = _merged(part, indices, fitted(updates, indices.shape), axis, reduce, include_self)
    if part is result:
        return new
    part[...] = new
    return result


def _merged(
    old: Tensor, indices: Tensor, updates: Tensor, axis: int, reduce: str, include_self: bool
) -> Tensor:
    put, add = PutAlong.of(axis), PutAlong.of(axis, True)
    if reduce == "assign":
        return apply(put, old, indices, updates)
    if reduce == "add":
        return apply(
            add, old if include_self else apply(put, old, indices, zeros_like(updates)), indices, updates
        )
    counts = apply(add, zeros_like(old, INT64), indices, ones_like(indices))
    if reduce == "mean":
        totals = _merged(old, indices, updates, axis, "add", include_self)
        counts = cast((counts + int(include_self)).maximum(1), old.dtype)
        return totals / counts if old.dtype.kind == "f" else totals // counts
    combine = _COMBINED_BY[reduce]
    indices = where(indices < 0, indices + old.shape[axis], indices)
    new = apply(add, zeros_like(old), *_one_per_index(indices, updates, axis, combine))
    return where(counts == 0, old, combine(old, new) if include_self else new)


def _one_per_index(indices: Tensor, updates: Tensor, axis: int, combine: Any) -> tuple[Tensor, Tensor]:
    """Sort by index, and combine each run of equal indices in its last update. The others become 0."""

    def within_runs(old_index: Tensor, old: Tensor, index: Tensor, new: Tensor) -> tuple[Tensor, Tensor]:
        return index, where(old_index == index, combine(old, new), new)

    order, count = indices.argsort(axis), indices.shape[axis]
    indices, totals = scan(
        within_runs, axis, *(apply(TakeAlong.of(axis), x, order) for x in (indices, updates))
    )
    is_last = (indices != roll(indices, -1, axis)) | (positions(count, axis, indices.ndim) == count - 1)
    return indices, where(is_last, totals, 0)


def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    one_of(reduce, ("sum", "prod", "mean", "amax", "amin"), "reduce")
    reduce = {"sum": "add", "prod": "mul"}.get(reduce, reduce)
    return put_along_axis(input, index, src, dim, reduce, include_self, broadcast=False)


def select_scatter(x: Tensor, values: Tensor, axis: int, index: int) -> Tensor:
    result = x.clone()
    result[(slice(None),) * as_axis(axis, x.ndim) + (index,)] = values
    return result


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return put_along_axis(input, index, src, dim, "add", broadcast=False)


def masked_scatter(x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    places = apply(Nonzero(), fitted(mask, x.shape))
    return reshaped(apply(Put(0), flatten(x), places, sliced(flatten(value), 0, 0, places.size)), x.shape)


def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    require_rank(x, 1, "the input of bincount")
    index = as_index(x)
    require((index >= 0).all(), ValueError("bincount cannot count negative numbers"))
    length = larger(concat([index, to_tensor([-1])]).max().item() + 1, as_count(minlength, "minlength"))
    updates = filled(x.shape, 1, INT64) if weights is None else weights
    return apply(Put(0, accumulate=True), zeros([length], updates.dtype), index, updates)
