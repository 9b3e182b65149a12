"""Reading elements at positions that tensors give."""

from __future__ import annotations

from typing import Any

from refrt.core import Scalar, Tensor, apply
from refrt.core.control import require
from refrt.core.operators import cast
from refrt.ir import BOOL, INT64
from refrt.ops.indexing import Nonzero, SearchSorted, Take, TakeAlong
from refrt.tensor.creation import zeros
from refrt.tensor.indices import aligned, as_vector, by_coordinates
from refrt.tensor.joining import stack
from refrt.tensor.shaping import flatten, unsqueeze
from refrt.tensor.sizes import (
    Operand,
    as_axis,
    as_count,
    as_index,
    broadcast_sizes,
    expanded,
    fitted,
    one_of,
    positions,
    product,
    replaced,
    reshaped,
)


def gather(x: Tensor, index: Tensor, axis: int | None = None) -> Tensor:
    return apply(Take(as_axis(0 if axis is None else axis, x.ndim)), x, as_vector(index))


def index_select(x: Tensor, index: Tensor, axis: int = 0) -> Tensor:
    return gather(x, index if index.ndim else flatten(index), axis)


def take(x: Tensor, index: Tensor, mode: str = "raise") -> Tensor:
    if one_of(mode, ("raise", "wrap", "clip"), "mode") != "raise":
        index = index % x.size if mode == "wrap" else index.clip(0, x.size - 1)
    return apply(Take(0), flatten(x), as_index(index))


def gather_nd(x: Tensor, index: Tensor) -> Tensor:
    return apply(Take(0), *by_coordinates(x, index))


def take_along_axis(arr: Tensor, indices: Tensor, axis: int, broadcast: bool = True) -> Tensor:
    axis = as_axis(axis, arr.ndim)
    if broadcast and indices.ndim == arr.ndim:
        others = broadcast_sizes(replaced(arr.shape, axis, 1), replaced(indices.shape, axis, 1))
        arr = fitted(arr, replaced(others, axis, arr.shape[axis]))
    return apply(TakeAlong(axis), *aligned(arr, indices, axis, broadcast))


take_along_dim = take_along_axis


def index_sample(x: Tensor, index: Tensor) -> Tensor:
    return take_along_axis(x, index, 1)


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
