"""Paddle's ways to give positions, brought into the forms that the primitives take."""

from __future__ import annotations

from refrt.core import Tensor
from refrt.ir import INT64
from refrt.tensor.creation import zeros
from refrt.tensor.joining import unbind
from refrt.tensor.shaping import flatten
from refrt.tensor.sizes import (
    as_index,
    fitted,
    replaced,
    require_rank,
    same_size,
)
from refrt.tensor.subscript import merge_indices


def as_vector(index: Tensor) -> Tensor:
    """Paddle also takes a column."""
    is_column = index.ndim == 2 and index.type.shape[1] == 1
    index = flatten(index) if is_column else index
    require_rank(index, (0, 1), "the index")
    return as_index(index)


def by_coordinates(x: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    """`x` with its leading axes merged, and where in it the coordinates in `index` point."""
    coordinates = unbind(as_index(index), -1)
    if len(coordinates) > x.ndim:
        raise ValueError(f"{index.type} has more coordinates than {x.type} has axes")
    if len(coordinates) <= 1:
        return (x, coordinates[0]) if coordinates else (x[None], zeros(index.shape[:-1], INT64))
    merged, _, flat_index = merge_indices(x, dict(enumerate(coordinates)))
    return merged, flat_index


def aligned(arr: Tensor, indices: Tensor, axis: int, broadcast: bool) -> tuple[Tensor, Tensor]:
    """A view of `arr` and indices that agree on all other axes: stretch the indices, or trim the view."""
    require_rank(indices, arr.ndim, "the indices")
    if broadcast:
        return arr, fitted(as_index(indices), replaced(arr.shape, axis, indices.shape[axis]))
    for other, (have, wanted) in enumerate(zip(arr.shape, indices.shape)):
        if other != axis and not same_size(have, wanted):
            arr = arr.narrow(other, 0, wanted)
    return arr, as_index(indices)
