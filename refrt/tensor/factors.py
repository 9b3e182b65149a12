"""QR, eigenvalues and singular values, as loops over primitives. They work in float64.

They are slower than LAPACK, but need no kernels or gradient rules of their own.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from refrt.core import Size, Tensor
from refrt.core.control import while_loop
from refrt.core.operators import cast
from refrt.ir import BOOL, FLOAT64
from refrt.tensor.arithmetic import sqrt, where
from refrt.tensor.creation import eye
from refrt.tensor.joining import concat, stack
from refrt.tensor.loops import counted_loop, counter
from refrt.tensor.matrices import diagonal, tril, triu
from refrt.tensor.sizes import (
    filled,
    larger,
    one_of,
    positions,
    require_matrices,
    require_shape,
    select,
    smaller,
)
from refrt.tensor.solving import det

_MOST_SWEEPS = 40
"""Jacobi's method needs about ten."""


def _doubles(x: Tensor) -> Tensor:
    require_matrices(x)
    if x.dtype.kind != "f":
        raise TypeError(f"only floating-point matrices can be factored, not {x.type}")
    return cast(x, FLOAT64)


def _column_lengths(a: Tensor) -> Tensor:
    return a.vector_norm(axis=-2)


def _diagonals(a: Tensor) -> Tensor:
    return diagonal(a, 0, -2, -1)


def _with_gradient_of(value: Tensor, carrier: Tensor) -> Tensor:
    return value.detach() + (carrier - carrier.detach())


def _householder(a: Tensor, complete: bool) -> tuple[Tensor, Tensor]:
    """Each reflection `I - v v^T` clears one column below the diagonal."""
    *batch, height, width = a.shape
    count, rows = smaller(height, width), positions(height, 0, 2)

    def clear(j: Size, r: Tensor, mirrors: Tensor) -> tuple[Tensor, Tensor]:
        column = where(rows >= j, r[..., j, None], 0)
        length, head = _column_lengths(column)[..., None], column[..., j, None, :]
        v = column + where(rows == j, where(head < 0, -length, length), 0)
        v = v / sqrt(where(length == 0, 1, length * (length + where(head < 0, -head, head))))
        return r - v @ (v.mT @ r), where(positions(count) == j, v, mirrors)

    def gather(step: Size, q: Tensor) -> tuple[Tensor]:
        v = mirrors[..., count - 1 - step, None]
        return (q - v @ (v.mT @ q),)

    r, mirrors = counted_loop(count, clear, a, filled([*batch, height, count], 0, FLOAT64))
    kept = height if complete else count
    (q,) = counted_loop(count, gather, eye(height, kept, FLOAT64).expand([*batch, height, kept]))
    # LAPACK leaves a column alone if it is clear already. Such a reflection only changed one sign.
    is_undone = (tril(mirrors, -1) == 0).all(-2) & (_diagonals(mirrors) != 0)
    signs = _signs(is_undone, kept)
    return q * signs, triu(r[..., :kept, :] * signs.mT)


def _signs(is_negative: Tensor, width: Size) -> Tensor:
    """Rows of -1 and 1, filled up to `width` with ones."""
    *batch, given = is_negative.shape
    filler = filled([*batch, width - given], False, BOOL)
    return 1 - 2 * cast(concat([is_negative, filler], -1), FLOAT64)[..., None, :]


def qr(x: Tensor, mode: str = "reduced") -> Any:
    q, r = _householder(_doubles(x), one_of(mode, ("reduced", "complete", "r"), "mode") == "complete")
    return cast(r, x.dtype) if mode == "r" else (cast(q, x.dtype), cast(r, x.dtype))


def slogdet(x: Tensor) -> Tensor:
    """The determinant's sign and the logarithm of its size, stacked."""
    q, r = _householder(_doubles(x), complete=True)
    require_shape(r.shape[-1:], r.shape[-2:-1], "a row of a square matrix")
    pivots = _diagonals(r)
    sign = (det(q).sign() * pivots.sign().prod(-1)).detach()
    return cast(stack([sign, abs(pivots).log().sum(-1)]), x.dtype)


def _jacobi(a: Tensor) -> Tensor:
    """The orthogonal `v` that makes the columns of `a @ v` orthogonal, longest first. It has no gradient.

    Each round pairs up the columns and rotates each pair until it is at a right angle.
    """
    a = a.detach()
    *batch, height, width = a.shape
    a = a / (abs(a).amax([-2, -1], keepdim=True) + 1e-300)  # So that fourth powers do not overflow.
    own = positions(width)

    def rotate(step: Size, calm: Size, rows: Tensor) -> tuple[Any, ...]:
        partner = (step - own) % width
        others = rows[..., partner, :]
        squares = (rows[..., :height] ** 2).sum(-1)
        overlap = (rows[..., :height] * others[..., :height]).sum(-1)
        turns = (own != partner) & (abs(overlap) > 1e-14 * sqrt(squares * squares[..., partner]) + 1e-100)
        gap = squares[..., partner] - squares
        tangent = where(turns, 2 * overlap / (abs(gap) + sqrt(gap * gap + 4 * overlap * overlap)), 0)
        tangent = where(where(gap == 0, own < partner, gap > 0), tangent, -tangent)[..., None]
        rows = (rows - tangent * others) / sqrt(1 + tangent * tangent)
        return step + 1, select(turns.any().item(), 0, calm + 1), rows

    def goes_on(step: Size, calm: Size, rows: Tensor) -> Any:
        return (calm < width) & (step < _MOST_SWEEPS * width)

    # Each row holds a column of `a`, and beside it the column of `v` that undergoes the same rotations.
    start = concat([a.mT, eye(width, width, FLOAT64).expand([*batch, width, width])], -1)
    rows = while_loop(goes_on, rotate, [counter(), counter(), start])[2]
    order = (rows[..., :height] ** 2).sum(-1).argsort(descending=True)
    return rows[..., height:].take_along_axis(order[..., None], -2).mT


def _as_eigenvectors(found: Tensor, a: Tensor) -> Tensor:
    """Give eigenvectors of the symmetric `a` their gradient.

    Ogita and Aishima's refinement converges quadratically, so two steps have three right derivatives.
    """
    v, identity = found, eye(a.shape[-1], a.shape[-1], FLOAT64)
    for _ in range(2):
        slack, turned = identity - v.mT @ v, v.mT @ a @ v
        values = (_diagonals(turned) / (1 - _diagonals(slack)))[..., None, :]
        gaps = values - values.mT
        is_apart = abs(gaps) > 1e-10 * abs(values).amax(-1, keepdim=True)
        v = v + v @ where(is_apart, (turned + values * slack) / where(is_apart, gaps, 1), slack / 2)
    return _with_gradient_of(found, v)


def eigh(x: Tensor, UPLO: str = "L") -> tuple[Tensor, Tensor]:
    """Ascending. One triangle is read, and the gradient is symmetric. A vector's sign is arbitrary."""
    a = _doubles(x) if one_of(UPLO, ("L", "U"), "UPLO") == "L" else _doubles(x).mT
    require_shape(a.shape[-1:], a.shape[-2:-1], "a row of a square matrix")
    a = _with_gradient_of(tril(a) + tril(a, -1).mT, (a + a.mT) / 2)
    # The eigenvalues of `bound - a` are positive, so they are its singular values.
    bound = a.vector_norm(axis=[-2, -1], keepdim=True) * eye(a.shape[-1], a.shape[-1], FLOAT64)
    vectors = _as_eigenvectors(_jacobi(bound - a), a)
    return cast((vectors * (a @ vectors)).sum(-2), x.dtype), cast(vectors, x.dtype)


def eigvalsh(x: Tensor, UPLO: str = "L") -> Tensor:
    return eigh(x, UPLO)[0]


def _is_wide(x: Tensor) -> bool:
    """Then its transpose has fewer columns to rotate. Where the sizes are not known, the slow way serves."""
    require_matrices(x)
    height, width = x.type.shape[-2:]
    return height is not None and width is not None and height < width


def _right_vectors(a: Tensor) -> tuple[Tensor, Tensor]:
    """All of `v`, and `u * s`."""
    _, triangle = _householder(a.detach(), complete=False)
    v = _as_eigenvectors(_jacobi(triangle), a.mT @ a)
    return v, a @ v[..., : triangle.shape[-2]]


def svd(x: Tensor, full_matrices: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """`u`, `s` and `vh`, with `s` descending. The sign of a pair of vectors is arbitrary."""
    if _is_wide(x):
        u, s, vh = svd(x.mT, full_matrices)
        return vh.mT, s, u.mT
    v, scaled = _right_vectors(_doubles(x))
    v = v if full_matrices else v[..., : scaled.shape[-1]]
    q, r = _householder(scaled, full_matrices)  # Unlike a division by `s`, this works where `s` is 0.
    u = q * _signs(_diagonals(r) < 0, q.shape[-1])
    return cast(u, x.dtype), cast(_column_lengths(scaled), x.dtype), cast(v.mT, x.dtype)


def svdvals(x: Tensor) -> Tensor:
    _, scaled = _right_vectors(_doubles(x.mT if _is_wide(x) else x))
    return cast(_column_lengths(scaled), x.dtype)


def pinv(x: Tensor, rcond: float = 1e-15, hermitian: bool = False) -> Tensor:
    """`hermitian` is only a hint, which this has no use for."""
    u, s, vh = svd(x)
    counts = s > rcond * s[..., :1]
    return (vh.mT * where(counts, 1 / where(counts, s, 1), 0)[..., None, :]) @ u.mT


def matrix_rank(
    x: Tensor, tol: float | None = None, hermitian: bool = False, atol: float | None = None,
    rtol: float | None = None,
) -> Tensor:  # fmt: skip
    s = abs(eigvalsh(x)) if hermitian else svdvals(x)
    atol = atol if tol is None else tol
    if rtol is None:
        rtol = float(np.finfo(x.dtype).eps) * larger(*x.shape[-2:]) if atol is None else 0
    floor = (s.amax(-1) * rtol).maximum(0 if atol is None else atol)
    return (s > floor[..., None]).sum(-1)
