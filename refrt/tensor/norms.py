"""Norms and distances."""

from __future__ import annotations

import math
from typing import Any

from refrt.core import Tensor, composite
from refrt.core.dtypes import as_dtype
from refrt.core.operators import cast
from refrt.ir import FLOAT64
from refrt.tensor.arithmetic import sqrt, where
from refrt.tensor.factors import svdvals
from refrt.tensor.shaping import moveaxis
from refrt.tensor.sizes import (
    Axes,
    as_axes,
    as_number,
    is_known,
    one_of,
    require_matrices,
    require_shape,
)
from refrt.tensor.solving import inverse


@composite
def vector_norm(
    x: Tensor, p: float = 2.0, axis: Axes = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    x, p = x if dtype is None else cast(x, as_dtype(dtype)), as_number(p)
    if any(is_known(p, value) for value in (math.inf, -math.inf)):
        return abs(x).amax(axis, keepdim) if p > 0 else abs(x).amin(axis, keepdim)
    if is_known(p, 0) or is_known(p, 1):
        return (abs(x) if p else x != 0).sum(axis, x.dtype, keepdim)
    total = (x * x if is_known(p, 2) else abs(x) ** p).sum(axis, None, keepdim)
    is_zero = total == 0  # The root has no slope there, and Paddle takes it to be 0.
    safe = where(is_zero, 1, total)
    return where(is_zero, 0, sqrt(safe) if is_known(p, 2) else safe ** (1 / p))


def matrix_norm(x: Tensor, p: Any = "fro", axis: Axes = (-2, -1), keepdim: bool = False) -> Tensor:
    if len(axes := as_axes(axis, x.ndim)) != 2:
        raise ValueError(f"a matrix norm needs two axes of {x.type}, not {axis}")
    if one_of(p, ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf), "the matrix norm p") == "fro":
        return vector_norm(x, 2, axes, keepdim)
    if p in ("nuc", 2, -2):
        values = svdvals(moveaxis(x, axes, [-2, -1]))
        found = values.sum(-1) if p == "nuc" else values[..., 0 if p > 0 else -1]
        return found.unsqueeze(sorted(axes)) if keepdim else found
    sums = abs(x).sum(axes[abs(p) != 1], keepdim=True)
    return sums.amax(axes, keepdim) if p > 0 else sums.amin(axes, keepdim)


def norm(x: Tensor, p: Any = None, axis: Axes = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    x = x if dtype is None else cast(x, as_dtype(dtype))
    if isinstance(axis, list | tuple) and len(axis) == 2:
        return matrix_norm(x, 2 if p is None else p, axis, keepdim)  # As in Paddle: spectral, not "fro".
    if isinstance(p, str):
        one_of(p, ["fro"], "without two axes, a norm by name")
    return vector_norm(x, 2 if p is None or isinstance(p, str) else p, axis, keepdim)


def cond(x: Tensor, p: Any = None) -> Tensor:
    """The condition number."""
    if p in (None, 2, -2):
        values = svdvals(x)
        return (values[..., 0] / values[..., -1]) ** (-1 if p == -2 else 1)
    return matrix_norm(x, p) * matrix_norm(inverse(x), p)


def dist(x: Tensor, y: Tensor, p: float = 2) -> Tensor:
    return vector_norm(x - y, p)


def cdist(
    x: Tensor, y: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary"
) -> Tensor:
    """From each row of `x` to each row of `y`. A matrix product saves memory, but loses tiny distances."""
    modes = "donot_use_mm_for_euclid_dist", "use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist"
    require_matrices(x)
    require_shape(y.shape[-1:], x.shape[-1:], "a row of y")
    if one_of(compute_mode, modes, "compute_mode") == modes[0] or not is_known(p, 2):
        return vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, -1)
    a, b = cast(x, FLOAT64), cast(y, FLOAT64)
    squares = (a * a).sum(-1, keepdim=True) + (b * b).sum(-1).unsqueeze(-2) - 2 * a @ b.mT
    return cast(where(squares <= 0, 0, sqrt(where(squares <= 0, 1, squares))), x.dtype)
