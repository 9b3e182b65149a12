"""Ops that the world can see. They always run, and in program order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from refrt.ir import BOOL, Op, Region, TensorType, Type


@dataclass(frozen=True)
class Check(Op):
    """Raise `error(*others)` unless the first operand is true. It is what `assert` and `raise` become."""

    name = "check"
    has_effects = True
    description: str
    error: Callable[..., BaseException] = field(repr=False)

    def result_types(self, operands: Sequence[Type], regions: Sequence[Region]) -> list[Type]:
        self.require(operands[0] == TensorType(BOOL, ()), f"needs a bool[] condition, got {operands[0]}")
        return []

    def reference(self, holds: np.ndarray, *others: Any) -> None:
        if not holds:
            raise self.error(*others)


@dataclass(frozen=True)
class Callback(Op):
    """Call Python with the operands as NumPy arrays. It is what `print` becomes."""

    name = "callback"
    has_effects = True
    description: str
    function: Callable[..., object] = field(repr=False)

    def result_types(self, operands: Sequence[Type], regions: Sequence[Region]) -> list[Type]:
        return []

    def reference(self, *operands: Any) -> None:
        self.function(*operands)
