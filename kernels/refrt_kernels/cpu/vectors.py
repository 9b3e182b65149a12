"""A vector type for Numba. LLVM vectorises plain loops well, but not the tiles of a matrix product."""

from __future__ import annotations

import math
from itertools import repeat
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import pack_array, unpack_tuple
from numba.extending import intrinsic, models, register_model

from refrt_kernels.cpu.functions import inlined
from refrt_kernels.cpu.host import VECTOR_BYTES
from refrt_kernels.cpu.intrinsics import I32, I64, call, instruction, multiply_add, smaller, suffix


class Vector(types.Type):
    """Some lanes side by side, in a whole number of registers."""

    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        self.each = math.gcd(lanes, VECTOR_BYTES * 8 // element.bitwidth)
        self.starts = range(0, lanes, self.each)
        """The first lane of each register."""
        super().__init__(f"Vector({element}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, type: Vector) -> None:
        register = ir.VectorType(manager.lookup(type.element).get_value_type(), type.each)
        super().__init__(manager, type, ir.ArrayType(register, len(type.starts)))


def _shuffle(builder: Any, a: Any, b: Any, picks: Any) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(I32, len(picks))(list(picks)))


def _spread(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, I32(0))
    return _shuffle(builder, first, first, [0] * lanes)


def _place(builder: Any, pointer: Any, index: Any, lanes: int) -> Any:
    return builder.bitcast(
        builder.gep(pointer, [index]), ir.VectorType(pointer.type.pointee, lanes).as_pointer()
    )


def _places(builder: Any, pointer: Any, index: Any, type: Vector) -> list[Any]:
    return [_place(builder, pointer, builder.add(index, I64(start)), type.each) for start in type.starts]


def _masks(builder: Any, count: Any, type: Vector) -> list[Any]:
    """For each register, which of its lanes are among the vector's first `count`."""
    limit = _spread(builder, builder.trunc(count, I32), type.each)
    numbers = (limit.type(list(range(start, start + type.each))) for start in type.starts)
    return [builder.icmp_signed("<", lanes, limit) for lanes in numbers]


@intrinsic(prefer_literal=True)
def spread(typing: Any, value: Any, lanes: Any) -> Any:
    """The same value in every lane."""
    type = Vector(value, lanes.literal_value)
    return instruction(type, value, lanes)(
        lambda builder, x, _: pack_array(builder, [_spread(builder, x, type.each)] * len(type.starts))
    )


@intrinsic(prefer_literal=True)
def load(typing: Any, pointer: Any, index: Any, lanes: Any) -> Any:
    type = Vector(pointer.dtype, lanes.literal_value)

    def emit(builder: Any, pointer: Any, index: Any, _: Any) -> Any:
        places = _places(builder, pointer, index, type)
        return pack_array(builder, [builder.load(place, align=1) for place in places])

    return instruction(type, pointer, types.int64, lanes)(emit)


@intrinsic(prefer_literal=True)
def load_first(typing: Any, pointer: Any, index: Any, lanes: Any, count: Any) -> Any:
    """Only `count` elements are read. The other lanes are 0."""
    type = Vector(pointer.dtype, lanes.literal_value)

    def emit(builder: Any, pointer: Any, index: Any, _: Any, count: Any) -> Any:
        places, masks = _places(builder, pointer, index, type), _masks(builder, count, type)
        register = places[0].type.pointee
        name, zero = f"llvm.masked.load.{suffix(register)}.p0", register(None)
        parts = [
            call(builder, name, register, place, I32(1), mask, zero) for place, mask in zip(places, masks)
        ]
        return pack_array(builder, parts)

    return instruction(type, pointer, types.int64, lanes, types.int64)(emit)


@intrinsic
def store(typing: Any, pointer: Any, index: Any, vector: Any) -> Any:
    def emit(builder: Any, pointer: Any, index: Any, value: Any) -> Any:
        for part, place in zip(unpack_tuple(builder, value), _places(builder, pointer, index, vector)):
            builder.store(part, place, align=1)
        return index

    return instruction(types.int64, pointer, types.int64, vector)(emit)


@intrinsic
def store_first(typing: Any, pointer: Any, index: Any, vector: Any, count: Any) -> Any:
    """Only `count` elements are written."""

    def emit(builder: Any, pointer: Any, index: Any, value: Any, count: Any) -> Any:
        places, masks = _places(builder, pointer, index, vector), _masks(builder, count, vector)
        for part, place, mask in zip(unpack_tuple(builder, value), places, masks):
            call(
                builder, f"llvm.masked.store.{suffix(part.type)}.p0", ir.VoidType(), part, place, I32(1), mask
            )
        return index

    return instruction(types.int64, pointer, types.int64, vector, types.int64)(emit)


@intrinsic
def add_product(typing: Any, total: Any, a: Any, b: Any) -> Any:
    """`total + a * b`, where `a` is a vector or one number."""
    is_vector = isinstance(a, Vector)

    def emit(builder: Any, c: Any, a: Any, b: Any) -> Any:
        factors = unpack_tuple(builder, a) if is_vector else repeat(_spread(builder, a, total.each))
        operands = zip(factors, unpack_tuple(builder, b), unpack_tuple(builder, c))
        return pack_array(builder, [multiply_add(builder, *three) for three in operands])

    return instruction(total, total, a if is_vector else total.element, total)(emit)


@intrinsic(prefer_literal=True)
def load_transposed(typing: Any, pointer: Any, index: Any, stride: Any, lanes: Any) -> Any:
    """Four vectors. Lane `j` of vector `k` is element `index + j * stride + k`.

    Processors shuffle quickly only within groups of four lanes, so each group is transposed by itself.
    """
    count = lanes.literal_value
    type = Vector(pointer.dtype, count)

    def emit(builder: Any, pointer: Any, index: Any, stride: Any, _: Any) -> Any:
        def joined(first: int, size: int) -> Any:
            if size == 4:
                start = builder.add(index, builder.mul(stride, I64(first)))
                return builder.load(_place(builder, pointer, start, 4), align=1)
            halves = joined(first, size // 2), joined(first + size // 2, size // 2)
            return _shuffle(builder, *halves, range(size))

        def mixed(a: Any, b: Any, *picks: int) -> Any:
            lanes = [group + pick % 4 + pick // 4 * count for group in range(0, count, 4) for pick in picks]
            return _shuffle(builder, a, b, lanes)

        p, q, r, s = (joined(first, count) for first in range(4))
        pairs = [(mixed(p, q, *picks), mixed(r, s, *picks)) for picks in ((0, 4, 1, 5), (2, 6, 3, 7))]
        vectors = [mixed(*pair, *picks) for pair in pairs for picks in ((0, 1, 4, 5), (2, 3, 6, 7))]
        parts = [[_shuffle(builder, x, x, range(k, k + type.each)) for k in type.starts] for x in vectors]
        return pack_array(builder, [pack_array(builder, registers) for registers in parts])

    return instruction(types.UniTuple(type, 4), pointer, types.int64, types.int64, lanes)(emit)


@inlined
def transpose(source: Any, down: Any, target: Any, across: Any, rows: Any, columns: Any) -> Any:
    """Copy a matrix on to its side. `down` and `across` are the strides between the rows of each."""

    def body(source: Any, down: Any, target: Any, across: Any, rows: Any, columns: Any) -> None:
        if rows < 4 or columns < 4:
            for i in range(rows):
                for j in range(columns):
                    target[j * across + i] = source[i * down + j]
            return
        for top in range(0, rows, 4):
            for left in range(0, columns, 4):
                i, j = smaller(top, rows - 4), smaller(left, columns - 4)  # The last squares overlap others.
                a, b, c, d = load_transposed(source, i * down + j, down, 4)
                store(target, j * across + i, a)
                store(target, (j + 1) * across + i, b)
                store(target, (j + 2) * across + i, c)
                store(target, (j + 3) * across + i, d)

    return body
