"""The reference backend: each op's NumPy definition. It shares no code with the kernels, which it judges."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from refrt.ir import FLOAT64, Node
from refrt.ops import Primitive
from refrt.ops.pointwise import Cast
from refrt.runtime.backend import Backend, Buffer


class ReferenceBackend(Backend):
    """With `float64`, every float is widened and stays wide, whatever the program's types say."""

    def __init__(self, float64: bool = False) -> None:
        self.float64 = float64

    def compute(self, node: Node, operands: Sequence[Buffer]) -> list[Buffer]:
        op = node.op
        assert isinstance(op, Primitive)
        if self.float64 and isinstance(op, Cast) and op.dtype.kind == "f":
            op = dataclasses.replace(op, dtype=FLOAT64)
        with np.errstate(all="ignore"):  # Overflow and 0/0 give infinity and NaN, as they do in a kernel.
            return [self.upload(np.asarray(op.reference(*operands)))]

    def upload(self, array: np.ndarray) -> Buffer:
        return array.astype(FLOAT64, copy=False) if self.float64 and array.dtype.kind == "f" else array
