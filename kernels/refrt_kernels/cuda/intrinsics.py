"""What kernels need beyond Numba's CUDA dialect.

Each intrinsic writes a few LLVM instructions. `twins` has each of them again, in plain Python.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.cuda.cgutils import get_or_insert_function
from numba.cuda.extending import intrinsic

from refrt_kernels.cuda import names

cuda: Any = importlib.import_module("numba.cuda")  # A type checker would find the simulator's version.

OVERLAPS_FROM = 9, 0
"""The first compute capability at which a kernel can start before the one it follows has ended."""

_GLOBAL, _SHARED = 1, 3  # NVVM's numbers for two address spaces.
_I8, _I16, _I32, _I64 = map(ir.IntType, (8, 16, 32, 64))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(get_or_insert_function(builder.module, kind, name), arguments)


def _global_pointer(builder: Any, address: Any, element: Any) -> Any:
    """Naming the address space gets `ld.global`, which is faster than a generic load."""
    return builder.addrspacecast(builder.inttoptr(address, element.as_pointer(_GLOBAL)), element.as_pointer())


def _asm(builder: Any, text: str, registers: str, result: Any, *arguments: Any) -> Any:
    """Instructions that no access to memory may be moved across."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.asm(kind, text, f"{registers},~{{memory}}".lstrip(","), arguments, side_effect=True)


@intrinsic
def look_up(typing: Any, argument: Any) -> Any:
    """An argument as an address. A negative one is minus the address of a cell that holds the address."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = builder.block
        with builder.if_then(builder.icmp_signed("<", args[0], _I64(0))):
            found, lookup = builder.load(_global_pointer(builder, builder.neg(args[0]), _I64)), builder.block
        address = builder.phi(_I64)
        address.add_incoming(args[0], start)
        address.add_incoming(found, lookup)
        return address

    return types.int64(types.int64), generate


@intrinsic
def pointer(typing: Any, address: Any, dtype: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _global_pointer(builder, args[0], context.get_data_type(dtype.dtype))

    return types.CPointer(dtype.dtype)(types.int64, dtype), generate


@intrinsic
def from_bits(typing: Any, bits: Any, dtype: Any) -> Any:
    """The number that lies in the low bytes of an argument."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        low = builder.trunc(args[0], ir.IntType(dtype.dtype.bitwidth))
        return builder.bitcast(low, context.get_value_type(dtype.dtype))

    return dtype.dtype(types.int64, dtype), generate


@intrinsic
def shared(typing: Any, offset: Any, dtype: Any) -> Any:
    """A pointer to byte `offset` of the block's shared memory, whose size the launch gives."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        memory = builder.module.globals.get("block_memory")
        if memory is None:
            memory = ir.GlobalVariable(builder.module, ir.ArrayType(_I8, 0), "block_memory", _SHARED)
            memory.linkage, memory.align = "external", 16
        start = builder.gep(builder.addrspacecast(memory, _I8.as_pointer()), [args[0]])
        return builder.bitcast(start, context.get_data_type(dtype.dtype).as_pointer())

    return types.CPointer(dtype.dtype)(types.int64, dtype), generate


@intrinsic
def split(typing: Any, flat: Any, size: Any) -> Any:
    """`divmod` for numbers that are not negative, without Python's tests of signs."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        quotient = builder.udiv(*args)
        rest = builder.sub(args[0], builder.mul(quotient, args[1]))
        return context.make_tuple(builder, signature.return_type, [quotient, rest])

    return types.UniTuple(types.int64, 2)(types.int64, types.int64), generate


@intrinsic
def split_by_inverse(typing: Any, flat: Any, size: Any, inverse: Any) -> Any:
    """`split` by multiplying. `inverse` is 2**62 / size rounded up, which is exact below 2**31."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        quotient = _call(builder, "__nv_umul64hi", _I64, builder.shl(args[0], _I64(2)), args[2])
        rest = builder.sub(args[0], builder.mul(quotient, args[1]))
        return context.make_tuple(builder, signature.return_type, [quotient, rest])

    return types.UniTuple(types.int64, 2)(types.int64, types.int64, types.int64), generate


@intrinsic
def advance(typing: Any, job: Any, step: Any) -> Any:
    """A sum that NVVM cannot see through. It would unroll the loop, for no gain and many registers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_I64, [_I64, _I64])
        return builder.asm(kind, "add.s64 $0, $1, $2;", "=l,l,l", args, side_effect=False)

    return types.int64(types.int64, types.int64), generate


def _vector_at(builder: Any, base: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(base, [index]), ir.VectorType(base.type.pointee, 4).as_pointer())


@intrinsic
def load4(typing: Any, base: Any, index: Any) -> Any:
    """One 16-byte load. The address must be a multiple of 16."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = builder.load(_vector_at(builder, *args), align=16)
        lanes = [builder.extract_element(vector, _I32(lane)) for lane in range(4)]
        return context.make_tuple(builder, signature.return_type, lanes)

    return types.UniTuple(base.dtype, 4)(base, types.int64), generate


@intrinsic
def store4(typing: Any, base: Any, index: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place = _vector_at(builder, *args[:2])
        vector = place.type.pointee(ir.Undefined)
        for lane in range(4):
            vector = builder.insert_element(vector, builder.extract_value(args[2], lane), _I32(lane))
        builder.store(vector, place, align=16)

    return types.void(base, types.int64, types.UniTuple(base.dtype, 4)), generate


@intrinsic
def shuffle(typing: Any, value: Any, distance: Any) -> Any:
    """The value of the thread whose number differs in the bit `distance`. The whole warp must ask."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def exchange(word: Any) -> Any:
            answer, butterfly = ir.LiteralStructType([_I32, ir.IntType(1)]), _I32(3)
            settings = _I32(-1), butterfly, builder.trunc(word, _I32), args[1], _I32(31)
            result = _call(builder, "llvm.nvvm.shfl.sync.i32", answer, *settings)
            return builder.zext(builder.extract_value(result, 0), _I64)

        bits = ir.IntType(getattr(value, "bitwidth", 1))
        wide = builder.zext(builder.bitcast(args[0], bits), _I64)
        theirs = exchange(wide)
        if bits.width == 64:
            theirs = builder.or_(theirs, builder.shl(exchange(builder.lshr(wide, _I64(32))), _I64(32)))
        return builder.bitcast(builder.trunc(theirs, bits), args[0].type)

    return value(value, types.int32), generate


@intrinsic
def atomic_add(typing: Any, base: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place, bits = builder.gep(args[0], [args[1]]), base.dtype.bitwidth
        if isinstance(base.dtype, types.Float):
            _call(builder, f"llvm.nvvm.atomic.load.add.f{bits}.p0f{bits}", args[2].type, place, args[2])
        else:
            builder.atomic_rmw("add", place, args[2], "monotonic")

    return types.void(base, types.int64, base.dtype), generate


def _take_turn(capability: tuple[int, int]) -> Any:
    """Wait for the kernels before this one, and then let the next one start. Older cards never overlap."""
    text = "griddepcontrol.wait; griddepcontrol.launch_dependents;" if capability >= OVERLAPS_FROM else ""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _asm(builder, text, "", ir.VoidType())

    return intrinsic(lambda typing: (types.void(), generate))


@intrinsic
def arrive(typing: Any, counter: Any) -> Any:
    """Add 1 to the counter at this address, once the whole card can see what the block has written."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _asm(builder, "red.release.gpu.global.add.u64 [$0], 1;", "l", ir.VoidType(), *args)

    return types.void(types.int64), generate


@intrinsic
def arrivals(typing: Any, counter: Any) -> Any:
    """Read that counter. Later loads see what the blocks that it counts had written."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _asm(builder, "ld.acquire.gpu.global.u64 $0, [$1];", "=l,l", _I64, *args)

    return types.int64(types.int64), generate


@intrinsic
def set_condition(typing: Any, handle: Any, value: Any) -> Any:
    """Tell a graph's IF or WHILE node which way to go. The driver resolves the symbol."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _call(builder, "cudaGraphSetConditional", ir.VoidType(), args[0], builder.zext(args[1], _I32))

    return types.void(types.int64, types.boolean), generate


@intrinsic
def from_half(typing: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [_I16])
        return builder.asm(kind, "cvt.f32.f16 $0, $1;", "=f,h", args, side_effect=False)

    return types.float32(types.uint16), generate


@intrinsic
def to_half(typing: Any, value: Any) -> Any:
    """A float64 is rounded once, and not by way of float32."""
    source, register = (types.float64, "d") if value == types.float64 else (types.float32, "f")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind, text = ir.FunctionType(_I16, [args[0].type]), f"cvt.rn.f16.f{source.bitwidth} $0, $1;"
        return builder.asm(kind, text, f"=h,{register}", args, side_effect=False)

    return types.uint16(source), generate


def _libdevice(single: str, double: str, arity: int) -> Any:
    """One of NVIDIA's math functions, in the precision of its first argument."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = single if signature.return_type == types.float32 else double
        return _call(builder, f"__nv_{name}", args[0].type, *args)

    if arity == 1:
        return intrinsic(lambda typing, a: (a(a), generate))
    return intrinsic(lambda typing, a, b: (a(a, a), generate))


def device_function(function: Callable[..., Any]) -> Any:
    return cuda.jit(device=True, forceinline=True)(function)


@functools.cache
def card_namespace(capability: tuple[int, int]) -> dict[str, Any]:
    math = {name: _libdevice(f"{name}f", name, arity) for name, arity in names.MATH.items()}
    own: list[Any] = [pointer, shared, split, advance, load4, store4, shuffle, atomic_add, set_condition]
    own += [split_by_inverse, from_half, to_half, look_up, from_bits, arrive, arrivals]
    namespace = {"cuda": cuda, "inf": np.inf, "take_turn": _take_turn(capability), **names.TYPES, **math}
    namespace |= {function.__name__: function for function in own}
    namespace["rounded_product"] = _libdevice("fmul_rn", "dmul_rn", 2)
    helpers: dict[str, Any] = {}
    for function in names.HELPERS:  # Each may call those before it.
        rebound = FunctionType(function.__code__, function.__globals__ | math | helpers)
        helpers[function.__name__] = device_function(rebound)
    return namespace | helpers
