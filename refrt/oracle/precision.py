"""Floating-point formats, including those that NumPy has no dtype for."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np


class Format(NamedTuple):
    bits: int
    """Significant bits, the leading one included."""
    smallest: float
    """Anything nearer to zero may be lost. Hardware often flushes subnormals, except in float16."""
    largest: float

    @property
    def unit(self) -> float:
        """The largest relative error of one correct rounding."""
        return 2.0**-self.bits

    def round(self, x: np.ndarray) -> np.ndarray:
        """The nearest numbers that have this many bits, in the dtype of `x`."""
        fraction, exponent = np.frexp(x)
        with np.errstate(all="ignore"):
            return np.asarray(np.ldexp(np.rint(np.ldexp(fraction, self.bits)), exponent - self.bits), x.dtype)


FORMATS = {
    "float64": Format(53, 2.0**-1022, float(np.finfo(np.float64).max)),
    "float32": Format(24, 2.0**-126, float(np.finfo(np.float32).max)),
    "tfloat32": Format(11, 2.0**-126, 3.4e38),
    "float16": Format(11, 2.0**-24, 65504.0),
    "bfloat16": Format(8, 2.0**-126, 3.38e38),
}


class Arithmetic(NamedTuple):
    """How finely a backend says that it computes."""

    precision: str = "float32"
    """The format in which it holds a program's float32 values."""
    accumulator: str = "float32"
    """The format in which an op works, before it rounds its result to something narrower than float32."""

    def stored(self, dtype: np.dtype[Any]) -> Format:
        return FORMATS[self.precision if dtype == np.float32 else dtype.name]

    def working(self, dtype: np.dtype[Any]) -> Format:
        return max(self.stored(dtype), FORMATS[self.accumulator if dtype != np.float64 else "float64"])

    def held(self, x: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
        """`x` as an array of `dtype` that the backend can take in without rounding."""
        with np.errstate(all="ignore"):
            x = np.asarray(x, dtype, order="C")
        return self.stored(dtype).round(x) if dtype == np.float32 and self.precision != "float32" else x
