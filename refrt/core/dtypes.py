"""Element types, which are NumPy's, and Paddle's rules for mixing them."""

from __future__ import annotations

from typing import Any

import numpy as np

from refrt.core.settings import settings

DType = np.dtype[Any]
NAMES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
SUPPORTED = frozenset(map(np.dtype, NAMES))
_SPELLINGS = {key: dtype for dtype in SUPPORTED for key in (dtype, dtype.name, dtype.type)}

CATEGORY = {"b": 0, "u": 1, "i": 1, "f": 2}
"""Bools, integers, floats. A Python number or a 0-d tensor widens a dtype only across categories."""


def as_dtype(dtype: Any) -> DType:
    """From a name, a NumPy dtype or a Python type. None is the default float type."""
    if dtype is None:
        return settings.default_dtype
    try:
        return _SPELLINGS[dtype]
    except (KeyError, TypeError):
        pass
    if isinstance(dtype, type) and np.dtype(dtype) in SUPPORTED:
        return np.dtype(dtype)
    raise TypeError(f"refrt has no dtype {dtype!r:.60}; it has {', '.join(NAMES)}")


def wider(a: DType, b: DType) -> DType:
    """Unlike in NumPy, an integer never makes a float wider."""
    if CATEGORY[a.kind] != CATEGORY[b.kind]:
        return max(a, b, key=lambda dtype: CATEGORY[dtype.kind])
    return np.promote_types(a, b)


def get_default_dtype() -> str:
    return settings.default_dtype.name


def set_default_dtype(d: Any) -> None:
    if as_dtype(d).kind != "f":
        raise TypeError(f"the default dtype must be float16, float32 or float64, not {d}")
    settings.default_dtype = as_dtype(d)
