"""The mathematical functions of CPU kernels.

A call to the C library stops a loop from being vectorised, and is then some fifty times slower.
So for float32 the functions that networks live on are written out here, without branches. The
written-out coefficients are minimax fits of the relative error. Everything else goes to the C library.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from numba import float32, float64, int32, types
from numba.extending import overload
from numpy import inf, nan

from refrt_kernels.cpu.intrinsics import (
    bits_of,
    float_function,
    fma,
    fractions,
    from_bits,
    polynomial,
    select,
)

Number = Any
OPTIONS = {"forceinline": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}

# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
LN2_HIGH, LN2_LOW = 0.693359375, -2.1219444005469057e-4
LOG2_E = 1.4426950408889634
ROUNDER = 1.5 * 2**23
"""Adding this to a small float32 rounds it to an integer, which is left in the low bits."""
ROOT_HALF_BITS = 0x3F3504F3

EXP = (1.0, 1.0, 0.499999935, 0.166665207, 0.0416683874, 0.00836870991, 0.00138146132)
TINY_EXP = tuple(coefficient * 2.0**-64 for coefficient in EXP)
SHORT_EXP = (1.0, 1.0, 0.499992318, 0.166671145, 0.0418901138, 0.00831252506)
LOG = (-0.5, 0.333333317, -0.25000821, 0.200012269, -0.166233572, 0.142017574, -0.131601833, 0.127615822,
       -0.0763450068)  # fmt: skip
TANH_ABOVE = (1.0, 0.13377501, 0.00349129194, 2.053412e-05, 1.32429035e-08)
TANH_BELOW = (1.0, 0.467108212, 0.0258609199, 0.000327842358, 7.73248077e-07)
ERF_ABOVE = (1.12837917, 0.19293534, 0.0530194828, 0.00385641848, 0.000283824184, 1.98987977e-06)
ERF_BELOW = (1.0, 0.504317314, 0.115096269, 0.0151539363, 0.00117875952, 3.74130497e-05)

EXPM1 = tuple(1 / math.factorial(n) for n in range(2, 12))
SINE = tuple((-1) ** (n // 2) * math.tau**n / math.factorial(n) for n in range(1, 15, 2))
"""Taylor's series, for an angle in turns."""
TURNS_PER_RADIAN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E4107
"""1 / (2 pi), to 196 binary places."""
TURN_PIECES = tuple((TURNS_PER_RADIAN >> (196 - end)) % 2**28 * 2.0**-end for end in range(28, 197, 28))
"""They are so short that their products with a float32 are exact in float64."""

FROM_LLVM = {name: float_function(f"llvm.{name}.{{}}") for name in ("floor", "ceil", "rint", "sqrt")}
FROM_C = {name: float_function(name) for name in ("asin", "acos", "atan")}
FROM_C |= {"atan2": float_function("atan2", 2), "power": float_function("pow", 2)}
fmod, copysign = float_function("fmod", 2), float_function("llvm.copysign.{}", 2)
float_maximum, float_minimum = float_function("llvm.maximum.{}", 2), float_function("llvm.minimum.{}", 2)
floor, rint = FROM_LLVM["floor"], FROM_LLVM["rint"]
c_exp, c_expm1, c_log, c_log1p = map(float_function, ("exp", "expm1", "log", "log1p"))
c_sin, c_cos, c_tan, c_tanh, c_erf = map(float_function, ("sin", "cos", "tan", "tanh", "erf"))


def inlined(choose: Callable[..., Callable[..., Any]]) -> Callable[..., Any]:
    """Make a function that kernels can call. `choose` gets the argument types, and returns the body."""
    overload(choose, jit_options=OPTIONS, strict=False)(choose)
    return choose


@inlined
def clamp(x: Number, low: Number, high: Number) -> Any:
    """NaN passes, since it compares false."""

    def body(x: Number, low: Number, high: Number) -> Number:
        x = float32(low) if x < float32(low) else x
        return float32(high) if x > float32(high) else x

    return body


@inlined
def exp(x: Number) -> Any:
    def single(x: Number) -> Number:
        """exp(x) = 2**n * exp(r), where n is the integer nearest to x / ln 2."""
        x = clamp(x, -150.0, 100.0)
        rounded = fma(x, LOG2_E, ROUNDER)
        n = rounded - float32(ROUNDER)
        r = fma(n, -LN2_LOW, fma(n, -LN2_HIGH, x))
        # 2**n goes in as two factors, so that the result overflows and underflows just where it should.
        biased = int32(bits_of(rounded) + 2 * 127)
        half = int32(biased >> 1)
        return polynomial(r, EXP) * from_bits(half << 23) * from_bits((biased - half) << 23)

    return single if x == float32 else lambda x: c_exp(x)


@inlined
def exp_of_negative(x: Number) -> Any:
    def single(x: Number) -> Number:
        """Nothing overflows, so 2**n can be one factor. Made 2**64 too large, it never vanishes."""
        x = float32(-110) if x < float32(-110) else x
        rounded = fma(x, LOG2_E, ROUNDER + 127 + 64)
        n = rounded - float32(ROUNDER + 127 + 64)
        r = fma(n, -LN2_LOW, fma(n, -LN2_HIGH, x))
        return polynomial(r, TINY_EXP) * from_bits(bits_of(rounded) << 23)

    return single if x == float32 else lambda x: c_exp(x)


@inlined
def log(x: Number) -> Any:
    def single(x: Number) -> Number:
        """log(x) = n * ln 2 + log(1 + f), where 1 + f lies within a factor of sqrt(2) from 1."""
        is_tiny = x < float32(2.0**-126)
        bits = int32(bits_of(x * float32(2.0**23) if is_tiny else x) - ROOT_HALF_BITS)
        n = float32(int32(bits >> 23)) - (float32(23) if is_tiny else float32(0))
        f = from_bits((bits & 0x7FFFFF) + ROOT_HALF_BITS) - float32(1)
        y = fma(n, LN2_HIGH, f + fma(f * f, polynomial(f, LOG), n * float32(LN2_LOW)))
        unusual = float32(-inf) if x == float32(0) else x if x > float32(0) else float32(nan)
        return y if (x > float32(0)) & (x < float32(inf)) else unusual

    return single if x == float32 else lambda x: c_log(x)


@inlined
def expm1(x: Number) -> Any:
    def single(x: Number) -> Number:
        """Only near 0 does the subtraction cancel."""
        near = copysign(fma(x * x, polynomial(x, EXPM1), x), x)
        return select(abs(x) < float32(1), near, exp(x) - float32(1))

    return single if x == float32 else lambda x: c_expm1(x)


@inlined
def log1p(x: Number) -> Any:
    def single(x: Number) -> Number:
        """What is lost in rounding `1 + x` comes back times the slope of the logarithm."""
        rounded = x + float32(1)
        lost = (x - (rounded - float32(1))) / rounded
        return copysign(log(rounded) + select(lost == lost, lost, float32(0)), x)

    return single if x == float32 else lambda x: c_log1p(x)


@inlined
def turns(x: Number) -> Any:
    def body(x: Number) -> Number:
        """The angle as a float64 from -1/2 to 1/2. Whole turns are dropped exactly, however many."""
        total = fractions(float64(x), TURN_PIECES)
        return total - rint(total)

    return body


@inlined
def sine(t: Number) -> Any:
    def body(t: Number) -> Number:
        t = select(abs(t) > 0.25, copysign(0.5, t) - t, t)
        return t * polynomial(t * t, SINE)

    return body


@inlined
def sin(x: Number) -> Any:
    return (lambda x: select(x == 0, x, float32(sine(turns(x))))) if x == float32 else lambda x: c_sin(x)


@inlined
def cos(x: Number) -> Any:
    return (lambda x: float32(sine(0.25 - abs(turns(x))))) if x == float32 else lambda x: c_cos(x)


@inlined
def tan(x: Number) -> Any:
    return (lambda x: sin(x) / cos(x)) if x == float32 else lambda x: c_tan(x)


@inlined
def saturating(x: Number, above: Any, below: Any) -> Any:
    """An odd rational function, cut off at 1. The fits keep rising once they are there."""

    def body(x: Number, above: Any, below: Any) -> Number:
        square = float32(256) if x * x > float32(256) else x * x
        return clamp(x * polynomial(square, above) / polynomial(square, below), -1.0, 1.0)

    return body


@inlined
def tanh(x: Number) -> Any:
    return (lambda x: saturating(x, TANH_ABOVE, TANH_BELOW)) if x == float32 else lambda x: c_tanh(x)


@inlined
def erf(x: Number) -> Any:
    return (lambda x: saturating(x, ERF_ABOVE, ERF_BELOW)) if x == float32 else lambda x: c_erf(x)


@inlined
def sigmoid(x: Number) -> Any:
    def single(x: Number) -> Number:
        """With a shorter `exp`, since beside the 1 nothing tiny counts. 2**128 has the bits of infinity."""
        x = clamp(x, -89.0, 40.0)
        rounded = fma(x, -LOG2_E, ROUNDER + 127)
        r = fma(rounded - float32(ROUNDER + 127), -(LN2_HIGH + LN2_LOW), -x)
        return float32(1) / fma(polynomial(r, SHORT_EXP), from_bits(bits_of(rounded) << 23), 1)

    return single if x == float32 else lambda x: 1 / (1 + c_exp(-x))


@inlined
def remainder(a: Number, b: Number) -> Any:
    """It has the sign of the divisor."""

    def of_floats(a: Number, b: Number) -> Number:
        rest = fmod(a, b)
        return copysign(rest, b) if rest == 0 else rest + b if (rest < 0) != (b < 0) else rest

    return of_floats if isinstance(a, types.Float) else lambda a, b: a % b


@inlined
def floor_divide(a: Number, b: Number) -> Any:
    number = a

    def of_floats(a: Number, b: Number) -> Number:
        """Taking the exact remainder off first keeps `1 // 0.1` from rounding up to 10."""
        if b == 0:
            return a / b
        rest = fmod(a, b)
        quotient = (a - rest) / b - number(rest != 0 and (rest < 0) != (b < 0))
        whole = floor(quotient)
        return copysign(quotient, a / b) if quotient == 0 else whole + number(quotient - whole > 0.5)

    return of_floats if isinstance(a, types.Float) else lambda a, b: -a if b == -1 else a // b
