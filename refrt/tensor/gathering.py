"""Reading and writing elements at positions that tensors give."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from refrt.core import Scalar, Tensor, apply
from refrt.core.control import require
from refrt.core.operators import cast
from refrt.ir import BOOL, INT64
from refrt.ops.indexing import Nonzero, Put, PutAlong, SearchSorted, Take, TakeAlong
from refrt.tensor.creation import to_tensor, zeros, zeros_like
from refrt.tensor.joining import concat, stack, unbind
from refrt.tensor.shaping import flatten, unsqueeze
from refrt.tensor.sizes import (
    Operand,
    Sizes,
    as_axis,
    as_count,
    as_index,
    broadcast_sizes,
    expanded,
    filled,
    fitted,
    larger,
    one_of,
    positions,
    product,
    replaced,
    require_rank,
    reshaped,
    same_size,
    sliced,
)
from refrt.tensor.subscript import locate, merge_indices


def _vector(index: Tensor) -> Tensor:
    """Paddle also takes a column."""
    is_column = index.ndim == 2 and index.type.shape[1] == 1
    index = flatten(index) if is_column else index
    require_rank(index, (0, 1), "the index")
    return as_index(index)


def gather(x: Tensor, index: Tensor, axis: int | None = None) -> Tensor:
    return apply(Take(as_axis(0 if axis is None else axis, x.ndim)), x, _vector(index))


def index_select(x: Tensor, index: Tensor, axis: int = 0) -> Tensor:
    return gather(x, index if index.ndim else flatten(index), axis)


def take(x: Tensor, index: Tensor, mode: str = "raise") -> Tensor:
    if one_of(mode, ("raise", "wrap", "clip"), "mode") != "raise":
        index = index % x.size if mode == "wrap" else index.clip(0, x.size - 1)
    return apply(Take(0), flatten(x), as_index(index))


def _by_coordinates(x: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    """`x` with its leading axes merged, and where in it the coordinates in `index` point."""
    coordinates = unbind(as_index(index), -1)
    if len(coordinates) > x.ndim:
        raise ValueError(f"{index.type} has more coordinates than {x.type} has axes")
    if len(coordinates) <= 1:
        return (x, coordinates[0]) if coordinates else (x[None], zeros(index.shape[:-1], INT64))
    merged, _, flat_index = merge_indices(x, dict(enumerate(coordinates)))
    return merged, flat_index


def gather_nd(x: Tensor, index: Tensor) -> Tensor:
    return apply(Take(0), *_by_coordinates(x, index))


def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    return reshaped(apply(Put(0, accumulate=True), *_by_coordinates(x, index), updates), x.shape)


def scatter_nd(index: Tensor, updates: Tensor, shape: Sizes) -> Tensor:
    return scatter_nd_add(zeros(shape, updates.dtype), index, updates)


def scatter(x: Tensor, index: Tensor, updates: Tensor, overwrite: bool = True) -> Tensor:
    """Replace rows. Without `overwrite`, a row that is named twice gets the sum of its updates."""
    index = _vector(index)
    if index.ndim and not same_size(updates.shape[0], index.shape[0]):
        updates = sliced(updates, 0, 0, index.shape[0])
    if overwrite:
        return apply(Put(0), x, index, updates)
    return apply(Put(0, accumulate=True), apply(Put(0), x, index, zeros_like(updates)), index, updates)


def index_add(x: Tensor, index: Tensor, axis: int, value: Tensor, alpha: float = 1) -> Tensor:
    scaled = value if type(alpha) is int and alpha == 1 else value * alpha
    return apply(Put(as_axis(axis, x.ndim), accumulate=True), x, _vector(index), scaled)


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


def _aligned(arr: Tensor, indices: Tensor, axis: int, broadcast: bool) -> tuple[Tensor, Tensor]:
    """A view of `arr` and indices that agree on all other axes: stretch the indices, or trim the view."""
    require_rank(indices, arr.ndim, "the indices")
    if broadcast:
        return arr, fitted(as_index(indices), replaced(arr.shape, axis, indices.shape[axis]))
    for other, (have, wanted) in enumerate(zip(arr.shape, indices.shape)):
        if other != axis and not same_size(have, wanted):
            arr = arr.narrow(other, 0, wanted)
    return arr, as_index(indices)


def take_along_axis(arr: Tensor, indices: Tensor, axis: int, broadcast: bool = True) -> Tensor:
    axis = as_axis(axis, arr.ndim)
    if broadcast and indices.ndim == arr.ndim:
        others = broadcast_sizes(replaced(arr.shape, axis, 1), replaced(indices.shape, axis, 1))
        arr = fitted(arr, replaced(others, axis, arr.shape[axis]))
    return apply(TakeAlong(axis), *_aligned(arr, indices, axis, broadcast))


take_along_dim = take_along_axis


def index_sample(x: Tensor, index: Tensor) -> Tensor:
    return take_along_axis(x, index, 1)


def put_along_axis(
    arr: Tensor,
    indices: Tensor,
    values: Operand,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> Tensor:
    one_of(reduce, ("assign", "add"), "reduce")
    axis, result = as_axis(axis, arr.ndim), arr.clone()
    part, indices = _aligned(result, indices, axis, broadcast)
    updates = cast(values, arr.dtype)
    if not broadcast and updates.ndim == indices.ndim and updates.type.size != 1:
        updates = updates[tuple(slice(size) for size in indices.shape)]
    updates, old = fitted(updates, indices.shape), part
    if reduce == "add" and not include_self:
        old = apply(PutAlong(axis), part, indices, zeros_like(updates))
    new = apply(PutAlong(axis, accumulate=reduce == "add"), old, indices, updates)
    if part is result:
        return new
    part[...] = new
    return result


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return put_along_axis(input, index, src, dim, "add", broadcast=False)


def nonzero(x: Tensor, as_tuple: bool = False) -> Any:
    flat, coordinates = apply(Nonzero(), cast(x, BOOL)), []
    for size in x.shape[:0:-1]:
        coordinates.append(flat % size)
        flat = flat // size
    coordinates = [flat, *reversed(coordinates)]
    return (
        tuple(coordinates) if as_tuple else stack(coordinates, 1) if x.ndim else zeros([flat.size, 0], INT64)
    )


def argwhere(input: Tensor) -> Tensor:
    return nonzero(input)


def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    sizes = broadcast_sizes(x.shape, mask.shape)
    return apply(Take(0), flatten(fitted(x, sizes)), apply(Nonzero(), fitted(mask, sizes)))


def masked_scatter(x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    places = apply(Nonzero(), fitted(mask, x.shape))
    return reshaped(apply(Put(0), flatten(x), places, sliced(flatten(value), 0, 0, places.size)), x.shape)


def repeat_interleave(x: Tensor, repeats: Operand, axis: int | None = None) -> Tensor:
    x, axis = (flatten(x), 0) if axis is None else (x, as_axis(axis, x.ndim))
    sizes = x.shape
    if isinstance(repeats, Tensor) and not isinstance(repeats, Scalar) and repeats.ndim:
        counts = fitted(as_index(repeats), [sizes[axis]])
        require((counts >= 0).all(), ValueError("a repeat count cannot be negative"))
        ends = counts.cumsum()[None]
        sources = apply(SearchSorted(right=True), ends, positions(counts.sum().item())[None])
        return apply(Take(axis), x, sources[0])
    count = as_count(repeats, "repeats")
    stretched = expanded(unsqueeze(x, axis + 1), replaced(sizes, axis, sizes[axis], count))
    return reshaped(stretched, replaced(sizes, axis, product([sizes[axis], count])))


def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    require_rank(x, 1, "the input of bincount")
    index = as_index(x)
    require((index >= 0).all(), ValueError("bincount cannot count negative numbers"))
    length = larger(concat([index, to_tensor([-1])]).max().item() + 1, as_count(minlength, "minlength"))
    updates = filled(x.shape, 1, INT64) if weights is None else weights
    return apply(Put(0, accumulate=True), zeros([length], updates.dtype), index, updates)
