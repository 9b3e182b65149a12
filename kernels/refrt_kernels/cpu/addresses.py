"""What the replay loop needs to reach memory by address, to call kernels and to talk to other threads."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from refrt_kernels.cpu.intrinsics import I64, call, instruction

WORDS = types.CPointer(types.int64)


def _at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, I64.as_pointer())


@intrinsic
def words(typing: Any, address: Any) -> Any:
    return instruction(WORDS, types.int64)(_at)


@intrinsic
def byte_at(typing: Any, address: Any) -> Any:
    return instruction(types.uint8, types.int64)(
        lambda builder, address: builder.load(builder.inttoptr(address, ir.IntType(8).as_pointer()))
    )


@intrinsic
def call_address(typing: Any, function: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Call a C function of up to four words."""
    type = ir.FunctionType(I64, [I64] * 4).as_pointer()
    return instruction(*[types.int64] * 6)(
        lambda builder, to, *rest: builder.call(builder.inttoptr(to, type), rest)
    )


@intrinsic(prefer_literal=True)
def call_python(typing: Any, name: Any, word: Any) -> Any:
    """Call a function of CPython's that takes at most one word, and returns at most one."""
    return instruction(types.int64, name, types.int64)(
        lambda builder, _, word: call(builder, name.literal_value, I64, word)
    )


@intrinsic
def atomic_load(typing: Any, address: Any) -> Any:
    return instruction(types.int64, types.int64)(
        lambda builder, address: builder.load_atomic(_at(builder, address), "seq_cst", 8)
    )


@intrinsic
def atomic_store(typing: Any, address: Any, value: Any) -> Any:
    """A thread that reads this value also sees all that was written before it."""

    def emit(builder: Any, address: Any, value: Any) -> Any:
        builder.store_atomic(value, _at(builder, address), "release", 8)
        return value

    return instruction(*[types.int64] * 3)(emit)


@intrinsic
def compare_and_swap(typing: Any, address: Any, old: Any, new: Any) -> Any:
    """Write `new` if `old` is there, and say whether it was."""
    return instruction(types.boolean, *[types.int64] * 3)(
        lambda builder, address, old, new: builder.extract_value(
            builder.cmpxchg(_at(builder, address), old, new, "seq_cst"), 1
        )
    )


@intrinsic
def clock(typing: Any) -> Any:
    """In processor cycles, roughly."""
    return instruction(types.int64)(lambda builder: call(builder, "llvm.readcyclecounter", I64))


@intrinsic
def relax(typing: Any) -> Any:
    """Tell the processor that this is a waiting loop."""

    def emit(builder: Any) -> Any:
        if builder.module.triple.startswith("x86"):
            call(builder, "llvm.x86.sse2.pause", ir.VoidType())
        return I64(0)

    return instruction(types.int64)(emit)
