"""Linear systems, inverses and determinants."""

from __future__ import annotations

from refrt.core import Tensor, apply, composite
from refrt.core.operators import cast
from refrt.ir import FLOAT32
from refrt.ops import Primitive
from refrt.ops import linalg as ops
from refrt.tensor.creation import eye
from refrt.tensor.matrices import tril, triu
from refrt.tensor.products import matmul
from refrt.tensor.sizes import (
    broadcast_sizes,
    fitted,
    require_matrices,
)


def _factored(op: Primitive, x: Tensor, *others: Tensor) -> Tensor:
    """Elimination would lose every digit of a float16."""
    if x.dtype == "float16":
        return cast(apply(op, *(cast(each, FLOAT32) for each in (x, *others))), x.dtype)
    return apply(op, x, *others)


def solve(x: Tensor, y: Tensor, left: bool = True) -> Tensor:
    """The `z` for which `x @ z == y`, or `z @ x == y`."""
    if not left:
        return solve(x.mT, y.mT).mT
    if y.ndim == 1:
        return solve(x, y.unsqueeze(1)).squeeze(-1)
    batch = broadcast_sizes(x.shape[:-2], y.shape[:-2])
    return _factored(ops.Solve(), fitted(x, batch + x.shape[-2:]), fitted(y, batch + y.shape[-2:]))


def _identity(like: Tensor) -> Tensor:
    require_matrices(like)
    return eye(like.shape[-2], like.shape[-1], like.dtype)


@composite
def inverse(x: Tensor) -> Tensor:
    return solve(x, _identity(x))


def det(x: Tensor) -> Tensor:
    return _factored(ops.Det(), x)


def cholesky(x: Tensor, upper: bool = False) -> Tensor:
    return _factored(ops.Cholesky(), x.mT).mT if upper else _factored(ops.Cholesky(), x)


def cholesky_solve(x: Tensor, y: Tensor, upper: bool = False) -> Tensor:
    lower = tril(y.mT if upper else y)
    return solve(lower.mT, solve(lower, x))


def triangular_solve(
    x: Tensor, y: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Tensor:
    triangle = triu(x, int(unitriangular)) if upper else tril(x, -int(unitriangular))
    triangle = triangle + _identity(x) if unitriangular else triangle
    return solve(triangle.mT if transpose else triangle, y)


def matrix_power(x: Tensor, n: int) -> Tensor:
    if n <= 1:
        return matrix_power(inverse(x), -n) if n < 0 else x.clone() if n else _identity(x).expand_as(x)
    squared = matrix_power(matmul(x, x), n // 2)
    return matmul(squared, x) if n % 2 else squared


def cholesky_inverse(x: Tensor, upper: bool = False) -> Tensor:
    return cholesky_solve(_identity(x), x, upper)
