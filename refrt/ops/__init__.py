"""The ops. Each primitive lives in one place: its type rule, NumPy definition, gradient and kernel kind."""

from refrt.ops import (
    control,
    creation,
    effects,
    indexing,
    layout,
    linalg,
    lists,
    marks,
    pointwise,
    reductions,
    windows,
)
from refrt.ops.primitive import PRIMITIVES, Primitive, split_sizes

__all__ = [
    "PRIMITIVES", "Primitive", "control", "creation", "effects", "indexing", "layout", "linalg", "lists",
    "marks", "pointwise", "reductions", "split_sizes", "windows",
]  # fmt: skip
