"""The few things that kernels need and Numba has no words for. Each is a line or two of LLVM."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

I32, I64 = ir.IntType(32), ir.IntType(64)


def instruction(result: Any, *operands: Any) -> Callable[[Callable[..., Any]], tuple[Any, Any]]:
    """Give an intrinsic its signature and its code, which is `emit(builder, *operands)`."""
    return lambda emit: (result(*operands), lambda context, builder, _, values: emit(builder, *values))


def call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    """Call a function of LLVM's or of the C library."""
    type = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, type, name), operands)


def suffix(type: Any) -> str:
    """LLVM's intrinsics are named after their types."""
    return f"v{type.count}{suffix(type.element)}" if isinstance(type, ir.VectorType) else type.intrinsic_name


def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    if isinstance(getattr(a.type, "element", a.type), ir.IntType):
        return builder.add(builder.mul(a, b), c)
    return call(builder, f"llvm.fmuladd.{suffix(a.type)}", a.type, a, b, c)


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` in the type of `a`, rounded once if the processor can."""
    return instruction(a, a, a, a)(multiply_add)


@intrinsic
def polynomial(typing: Any, x: Any, coefficients: Any) -> Any:
    """Horner's rule in the type of `x`. The constant term comes first."""

    def emit(builder: Any, x: Any, packed: Any) -> Any:
        total, *rest = (builder.fptrunc(c, x.type) for c in cgutils.unpack_tuple(builder, packed)[::-1])
        for coefficient in rest:
            total = multiply_add(builder, total, x, coefficient)
        return total

    return instruction(x, x, coefficients)(emit)


@intrinsic
def fractions(typing: Any, x: Any, factors: Any) -> Any:
    """The sum of `x * factor`, each less its nearest integer. As a loop, this would not be vectorised."""

    def emit(builder: Any, x: Any, packed: Any) -> Any:
        products = [builder.fmul(x, factor) for factor in cgutils.unpack_tuple(builder, packed)]
        parts = [builder.fsub(y, call(builder, "llvm.rint.f64", y.type, y)) for y in products]
        return functools.reduce(builder.fadd, parts)

    return instruction(x, x, factors)(emit)


@intrinsic
def bits_of(typing: Any, x: Any) -> Any:
    return instruction(types.int32, types.float32)(lambda builder, x: builder.bitcast(x, I32))


@intrinsic
def from_bits(typing: Any, bits: Any) -> Any:
    return instruction(types.float32, types.int32)(
        lambda builder, bits: builder.bitcast(bits, ir.FloatType())
    )


@intrinsic
def from_half(typing: Any, bits: Any) -> Any:
    return instruction(types.float32, types.uint16)(
        lambda builder, bits: builder.fpext(builder.bitcast(bits, ir.HalfType()), ir.FloatType())
    )


@intrinsic
def to_half(typing: Any, x: Any) -> Any:
    return instruction(types.uint16, types.float32)(
        lambda builder, x: builder.bitcast(builder.fptrunc(x, ir.HalfType()), ir.IntType(16))
    )


@intrinsic
def add_in_any_order(typing: Any, a: Any, b: Any) -> Any:
    """The one liberty taken with floats. Without it, a sum could not use vectors."""
    return instruction(a, a, a)(lambda builder, a, b: builder.fadd(a, b, flags=["reassoc"]))


@intrinsic
def larger_number(typing: Any, a: Any, b: Any) -> Any:
    """The maximum in one instruction. If an operand is NaN, it may be anything."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        larger = call(builder, f"llvm.maxnum.{suffix(a.type)}", a.type, a, b)
        larger.fastmath.add("nnan")
        larger.fastmath.add("nsz")
        return larger

    return instruction(a, a, a)(emit)


@intrinsic
def select(typing: Any, condition: Any, a: Any, b: Any) -> Any:
    """`a if condition else b`, without a branch."""
    common = typing.unify_types(a, b)
    return instruction(common, types.boolean, common, common)(
        lambda builder, *operands: builder.select(*operands)
    )


@intrinsic
def interleave(typing: Any) -> Any:
    """As a loop's last line, this asks for four vectors at a time. It is only a mark for `compiler`."""

    def emit(builder: Any) -> Any:
        call(builder, "llvm.donothing", ir.VoidType())
        return I64(0)

    return instruction(types.int64)(emit)


@intrinsic
def invert(typing: Any, a: Any) -> Any:
    return instruction(a, a)(lambda builder, a: builder.not_(a))


@intrinsic
def smaller(typing: Any, a: Any, b: Any) -> Any:
    """`min` of two indices. Numba's own is written in Python, and would be compiled in every process."""
    return instruction(*[types.int64] * 3)(lambda builder, a, b: call(builder, "llvm.smin.i64", I64, a, b))


def float_function(name: str, operands: int = 1) -> Any:
    """A function of one float, or of two, that keeps their type. `{}` in its name is that type."""

    def emit(builder: Any, *operands: Any) -> Any:
        type = operands[0].type
        is_single = isinstance(type, ir.FloatType)
        return call(
            builder, name.format(suffix(type)) if "{}" in name else name + "f" * is_single, type, *operands
        )

    def unary(typing: Any, a: Any) -> Any:
        return instruction(a, a)(emit)

    def binary(typing: Any, a: Any, b: Any) -> Any:
        return instruction(a, a, a)(emit)

    return intrinsic(unary if operands == 1 else binary)


@intrinsic(prefer_literal=True)
def on_stack(typing: Any, dtype: Any, count: Any) -> Any:
    """Room for `count` values, private to the thread."""

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        with builder.goto_entry_block():
            room = builder.alloca(context.get_data_type(dtype.instance_type), count.literal_value)
        room.align = 64
        return room

    return types.CPointer(dtype.instance_type)(dtype, count), emit


@intrinsic
def advanced(typing: Any, pointer: Any, count: Any) -> Any:
    return instruction(pointer, pointer, types.int64)(lambda builder, to, count: builder.gep(to, [count]))


@intrinsic(prefer_literal=True)
def prefetch(typing: Any, pointer: Any, index: Any, count: Any) -> Any:
    """Start bringing `count` elements into the cache. They need not exist."""

    def emit(builder: Any, start: Any, index: Any, _: Any) -> Any:
        first = builder.bitcast(builder.gep(start, [index]), ir.IntType(8).as_pointer())
        for line in range(0, count.literal_value * pointer.dtype.bitwidth // 8, 64):
            call(
                builder,
                "llvm.prefetch.p0",
                ir.VoidType(),
                builder.gep(first, [I64(line)]),
                *map(I32, (0, 3, 1)),
            )
        return index

    return instruction(types.int64, pointer, types.int64, count)(emit)
