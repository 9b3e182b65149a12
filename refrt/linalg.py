"""Paddle's linear algebra, as far as solving, determinants and the Cholesky factor reach."""

from refrt.tensor import (
    cholesky,
    cholesky_solve,
    cross,
    det,
    diagonal,
    matmul,
    matrix_norm,
    matrix_power,
    matrix_transpose,
    multi_dot,
    norm,
    solve,
    triangular_solve,
    vecdot,
    vector_norm,
)
from refrt.tensor import inverse as inv
from refrt.tensor.publishing import missing_names

__all__ = [
    "cholesky", "cholesky_solve", "cross", "det", "diagonal", "inv", "matmul", "matrix_norm", "matrix_power",
    "matrix_transpose", "multi_dot", "norm", "solve", "triangular_solve", "vecdot", "vector_norm",
]  # fmt: skip
__getattr__ = missing_names(__name__)
