"""The functions of formulas that neither the GPU nor libdevice has, by NumPy's rules."""

from __future__ import annotations

from typing import Any

from numpy import copysign, exp, floor, fmod  # On a card, these names are bound to libdevice's functions.

Number = Any


def float_remainder(a: Number, b: Number) -> Number:
    """It has the sign of `b`."""
    rest = fmod(a, b)
    if rest == 0:
        return copysign(rest, b)
    return rest + b if (rest < 0) != (b < 0) else rest


def float_floor_divide(a: Number, b: Number) -> Number:
    """`floor(a / b)` is one too many when the quotient rounds up to a whole number."""
    if b == 0:
        return a / b
    one, rest = type(a)(1), fmod(a, b)
    quotient = (a - rest) / b
    if rest != 0 and (rest < 0) != (b < 0):
        quotient -= one
    if quotient == 0:
        return copysign(quotient, a / b)
    whole = floor(quotient)
    return whole + one if quotient - whole > type(a)(0.5) else whole


def integer_floor_divide(a: Number, b: Number) -> Number:
    """The most negative integer over -1 wraps round to itself."""
    return type(a)(-a) if b == -1 else type(a)(a // b)


def integer_remainder(a: Number, b: Number) -> Number:
    return a % b


def bitwise_not(a: Number) -> Number:
    return ~a


def logical_not(a: Number) -> Number:
    return a == 0


def sigmoid(a: Number) -> Number:
    return type(a)(1) / (type(a)(1) + exp(-a))


FOR_FLOATS = {"floor_divide": "float_floor_divide", "remainder": "float_remainder", "power": "pow"}
FOR_INTEGERS = {
    "floor_divide": "integer_floor_divide",
    "remainder": "integer_remainder",
    "invert": "bitwise_not",
}
VARIANTS = {"f": FOR_FLOATS, "i": FOR_INTEGERS, "u": FOR_INTEGERS, "b": {"invert": "logical_not"}}
"""By the kind of a dtype, what to call in place of a function that a formula names."""
