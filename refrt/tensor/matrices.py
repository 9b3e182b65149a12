"""Triangles and diagonals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from refrt.core import Size, Tensor, apply, composite
from refrt.core.dtypes import as_dtype
from refrt.core.operators import cast
from refrt.ir import BOOL
from refrt.ops.layout import SetSlice
from refrt.tensor.arithmetic import where
from refrt.tensor.joining import concat
from refrt.tensor.shaping import atleast_2d, flatten, moveaxis
from refrt.tensor.sizes import (
    as_count,
    existing_axis,
    filled,
    larger,
    plus,
    positions,
    require_matrices,
    require_rank,
    sliced,
    smaller,
)


def _rows_and_columns(x: Tensor, diagonal: int) -> tuple[Tensor, Tensor]:
    require_matrices(x)
    return plus(positions(x.shape[-2], 0, 2), diagonal), positions(x.shape[-1])


@composite
def tril(x: Tensor, diagonal: int = 0) -> Tensor:
    rows, columns = _rows_and_columns(x, diagonal)
    return where(columns <= rows, x, False)


@composite
def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    rows, columns = _rows_and_columns(x, diagonal)
    return where(columns >= rows, x, False)


def diagonal(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """In the flattened matrix, the elements of a diagonal lie one more than a row apart."""
    *_, height, width = (matrices := moveaxis(x, [axis1, axis2], [-2, -1])).shape
    top, left = larger(-offset, 0), larger(offset, 0)
    length, start = larger(smaller(height - top, width - left), 0), top * width + left
    flat = flatten(matrices, -2)
    if type(width) is int:
        return sliced(flat, x.ndim - 2, start, length, width + 1)
    return flat[..., positions(length) * (width + 1) + start]


def trace(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return diagonal(x, offset, axis1, axis2).sum(-1, x.dtype)


def _on_diagonal(x: Tensor, offset: int, padding: float) -> Tensor:
    existing_axis(-1, x)
    *batch, length = x.shape
    size = plus(length, abs(offset))
    row = (
        apply(SetSlice(x.ndim - 1, max(offset, 0)), filled([*batch, size], padding, x.dtype), x)
        if offset
        else x
    )
    is_diagonal = plus(positions(size, 0, 2), offset) == positions(size)
    return where(is_diagonal, row.unsqueeze(-2), cast(padding, x.dtype))


def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return moveaxis(_on_diagonal(input, offset, 0), [-2, -1], [dim1, dim2])


def diag(x: Tensor, offset: int = 0, padding_value: float = 0) -> Tensor:
    require_rank(x, (0, 1, 2), "the input of diag")
    return diagonal(x, offset) if x.ndim == 2 else _on_diagonal(flatten(x), offset, padding_value)


def diagflat(x: Tensor, offset: int = 0) -> Tensor:
    return _on_diagonal(flatten(x), offset, 0)


def diagonal_scatter(x: Tensor, y: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    result = moveaxis(x, [axis1, axis2], [-2, -1]).clone()
    steps = positions(diagonal(x, offset, axis1, axis2).shape[-1])
    result[..., steps + larger(-offset, 0), steps + larger(offset, 0)] = y
    return moveaxis(result, [-2, -1], [axis1, axis2])


def block_diag(inputs: Sequence[Tensor]) -> Tensor:
    blocks, rows, left = [atleast_2d(block) for block in inputs], [], 0
    total = sum(block.shape[1] for block in blocks)
    for block in blocks:
        require_rank(block, 2, "each block")
        height, width = block.shape
        before, after = (filled([height, n], 0, block.dtype) for n in (left, total - left - width))
        rows.append(concat([before, block, after], 1))
        left += width
    return concat(rows)


def _indices_in(triangle: Any, row: Size, col: Size | None, offset: int, dtype: Any) -> Tensor:
    everywhere = filled([as_count(row, "row"), as_count(row if col is None else col, "col")], True, BOOL)
    return cast(triangle(everywhere, offset).nonzero().T, as_dtype(dtype))


def tril_indices(row: Size, col: Size | None, offset: int = 0, dtype: Any = "int64") -> Tensor:
    return _indices_in(tril, row, col, offset, dtype)


def triu_indices(row: Size, col: Size | None = None, offset: int = 0, dtype: Any = "int64") -> Tensor:
    return _indices_in(triu, row, col, offset, dtype)
