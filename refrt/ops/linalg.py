"""Matrix ops. The last two axes hold the matrices; any before them are a batch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from refrt.ir import Type
from refrt.ops.pointwise import EQUAL, WHERE, Cast
from refrt.ops.primitive import Primitive, summed_in_float32

if TYPE_CHECKING:
    from refrt.ops.term import Term


@dataclass(frozen=True)
class MatMul(Primitive):
    """Both operands have at least two axes. Batches broadcast."""

    name = "matmul"
    skeleton = "matmul"
    transpose_x: bool = False
    transpose_y: bool = False

    def infer(self, a: Type, b: Type) -> Type:
        self.require_same_dtype(a, b)
        self.require(min(a.rank, b.rank) >= 2, f"needs matrices, got {a} and {b}")
        rows, inner = a.shape[:-3:-1] if self.transpose_x else a.shape[-2:]
        depth, columns = b.shape[:-3:-1] if self.transpose_y else b.shape[-2:]
        self.agree(inner, depth, a, b)
        return a.with_shape((*self.broadcast(a.shape[:-2], b.shape[:-2]), rows, columns))

    @summed_in_float32
    def reference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        a, b = a.mT if self.transpose_x else a, b.mT if self.transpose_y else b
        if a.ndim > 2 and b.ndim == 2 and a.size:  # One large product is faster than a batch of small ones.
            return (a.reshape(-1, a.shape[-1]) @ b).reshape(*a.shape[:-1], b.shape[1])
        return a @ b

    def grad(self, index: int, dy: Term, y: Term, a: Term, b: Term) -> Term:
        flip_a, flip_b = self.transpose_x, self.transpose_y
        if index == 0:
            return MatMul.of(flip_b, True)(b, dy) if flip_a else MatMul.of(False, not flip_b)(dy, b)
        if b.type.rank == 2 and not flip_a:  # Summing over the batch is part of the product.
            a, dy = a.as_matrix(), dy.as_matrix()
        return MatMul.of(True, flip_a)(dy, a) if flip_b else MatMul.of(not flip_a, False)(a, dy)


@dataclass(frozen=True)
class OnSquareMatrices(Primitive):
    """A matrix that cannot be factored raises `ValueError`, of which NumPy's `LinAlgError` is a kind."""

    skeleton = "factor"
    may_fail = True

    def require_square(self, a: Type) -> None:
        self.require(a.is_float and a.rank >= 2, f"needs floating-point matrices, got {a}")
        self.agree(a.shape[-2], a.shape[-1], a)


def _rows_and_columns(a: Term) -> tuple[Term, Term]:
    n = a.size(a.type.rank - 1)
    positions = a.arange(n)
    return positions.reshape([n, 1]), positions


def _inverse_transposed(a: Term) -> Term:
    identity = Cast(a.type.dtype)(EQUAL(*_rows_and_columns(a))).expand(a.sizes)
    return Solve()(a.transposed(), identity)


@dataclass(frozen=True)
class Solve(OnSquareMatrices):
    """The `x` for which `a @ x == b`. The two batches are equal."""

    name = "solve"

    def infer(self, a: Type, b: Type) -> Type:
        self.require_square(a)
        self.require_same_dtype(a, b)
        self.require(a.rank == b.rank, f"needs one rank, got {a} and {b}")
        for m, n in zip(a.shape[:-1], b.shape):
            self.agree(m, n, a, b)
        return b

    def reference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        self.require_fit(a, b)
        return np.linalg.solve(a, b)

    def grad(self, index: int, dy: Term, y: Term, a: Term, b: Term) -> Term:
        db = self(a.transposed(), dy)
        return db if index == 1 else -MatMul(transpose_y=True)(db, y)


@dataclass(frozen=True)
class Det(OnSquareMatrices):
    name = "det"

    def infer(self, a: Type) -> Type:
        self.require_square(a)
        return a.with_shape(a.shape[:-2])

    def reference(self, a: np.ndarray) -> np.ndarray:
        return np.linalg.det(a)

    def grad(self, index: int, dy: Term, y: Term, a: Term) -> Term:
        return (dy * y).reshape([*y.sizes, 1, 1]) * _inverse_transposed(a)


@dataclass(frozen=True)
class Cholesky(OnSquareMatrices):
    """The lower factor of a symmetric matrix. Only the lower triangle is read; the gradient is symmetric."""

    name = "cholesky"

    def infer(self, a: Type) -> Type:
        self.require_square(a)
        return a

    def reference(self, a: np.ndarray) -> np.ndarray:
        return np.linalg.cholesky(a)

    def grad(self, index: int, dy: Term, y: Term, a: Term) -> Term:
        rows, columns = _rows_and_columns(a)
        product = MatMul(transpose_x=True)(y, dy)
        lower = WHERE(rows > columns, product, WHERE(EQUAL(rows, columns), product * 0.5, 0))
        inverse = _inverse_transposed(y)
        one_sided = MatMul(transpose_y=True)(MatMul()(inverse, lower), inverse)
        return (one_sided + one_sided.transposed()) * 0.5
