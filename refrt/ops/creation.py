"""Ops that make a tensor out of nothing but sizes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from refrt.ir import INT64, Shape, TensorType, Type
from refrt.ops.primitive import INDEX, Primitive, fill_sizes

_BITS = 2**64 - 1
_BLOCK = 8192
"""Random numbers are made this many at a time, so that the steps between stay in the cache."""


@dataclass(frozen=True, eq=False)
class Constant(Primitive):
    name = "constant"
    skeleton = None
    is_constant = True
    value: np.ndarray

    def infer(self) -> Type:
        return TensorType(self.value.dtype, self.value.shape)

    def reference(self) -> np.ndarray:
        return self.value

    @cached_property
    def _bits(self) -> tuple[Any, ...]:
        # Comparing bits keeps 0.0 apart from -0.0, and lets NaN equal NaN.
        return self.value.dtype, self.value.shape, self.value.tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._bits == other._bits

    def __hash__(self) -> int:
        return hash(self._bits)


@dataclass(frozen=True)
class Arange(Primitive):
    """The integers 0, 1, ... below `length`, which is an operand if it is None here."""

    name = "arange"
    skeleton = "map"
    first_size = 0
    length: int | None

    def infer(self, *sizes: Type) -> Type:
        self.require_sizes((self.length,), sizes)
        return TensorType(INT64, (self.length,))

    def reference(self, *sizes: np.ndarray) -> np.ndarray:
        return np.arange(*fill_sizes((self.length,), sizes), dtype=INT64)


@dataclass(frozen=True)
class Uniform(Primitive):
    """Random numbers in [0, 1), as a pure function of a key and each element's position.

    The generator is SplitMix64 read at a position. With no hidden state, a draw is the same on
    every backend and in every schedule.
    """

    name = "uniform"
    skeleton = "map"
    first_size = 1
    shape: Shape
    dtype: np.dtype[Any]

    def infer(self, key: Type, *sizes: Type) -> Type:
        self.require(key == INDEX, f"needs an i64[] key, got {key}")
        self.require(self.dtype.kind == "f", f"makes floats, not {self.dtype}")
        self.require_sizes(self.shape, sizes)
        return TensorType(self.dtype, self.shape)

    def reference(self, key: np.ndarray, *sizes: np.ndarray) -> np.ndarray:
        shape = fill_sizes(self.shape, sizes)
        result = np.empty(math.prod(shape), self.dtype)
        start = _scramble(int(key) & _BITS)
        # Keeping only as many bits as the dtype holds means that nothing rounds up to 1.
        kept = np.finfo(self.dtype).nmant + 1
        for first in range(0, result.size, _BLOCK):
            positions = np.arange(first + 1, min(first + _BLOCK, result.size) + 1, dtype=np.uint64)
            bits = _scramble(positions * 0x9E3779B97F4A7C15 + start)
            np.multiply((bits >> (64 - kept)).view(INT64), 2.0**-kept, result[first : first + _BLOCK])
        return result.reshape(shape)


def _scramble(z: Any) -> Any:
    """Of an int, or of an array, whose products wrap around by themselves."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        z ^= z >> shift
        z *= factor
        z = z & _BITS if type(z) is int else z
    return z ^ (z >> 31)
