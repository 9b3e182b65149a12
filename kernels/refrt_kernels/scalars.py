"""The functions that formulas call and that Python lacks, for every target. Each follows NumPy."""

from __future__ import annotations

from typing import Any

from numpy import int64, uint64

Number = Any


def zero_like(a: Number) -> Number:
    return type(a)(0)


def sign(a: Number) -> Number:
    return type(a)(1) if a > 0 else type(a)(-1) if a < 0 else a


def maximum(a: Number, b: Number) -> Number:
    """NaN wins."""
    return a if (a > b) | (a != a) else b


def minimum(a: Number, b: Number) -> Number:
    return a if (a < b) | (a != a) else b


def integer_power(a: Number, b: Number) -> Number:
    """By squaring. A negative power is truncated, so only 1 and -1 leave anything."""
    base, exponent, result = int64(a), int64(b), int64(1)
    if exponent < 0:
        exponent, result = exponent & 1, int64(abs(base) == 1)
    while exponent:
        if exponent & 1:
            result *= base
        base, exponent = base * base, exponent >> 1
    return result


def scramble(a: Number) -> Number:
    """SplitMix64's mixing function."""
    z = uint64(a)
    z = (z ^ (z >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> uint64(27))) * uint64(0x94D049BB133111EB)
    return z ^ (z >> uint64(31))
