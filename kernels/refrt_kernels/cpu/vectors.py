"""A vector type for Numba. LLVM vectorises plain loops well, but not the tiles of a matrix product."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from refrt_kernels.cpu.intrinsics import I32, I64, call, instruction, multiply_add, suffix


class Vector(types.Type):
    """It may be wider than a register; LLVM then uses several."""

    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"Vector({element}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, type: Vector) -> None:
        super().__init__(
            manager, type, ir.VectorType(manager.lookup(type.element).get_value_type(), type.lanes)
        )


def _shuffle(builder: Any, a: Any, b: Any, picks: Any) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(I32, len(picks))(list(picks)))


def _spread(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, I32(0))
    return _shuffle(builder, first, first, [0] * lanes)


def _place(builder: Any, pointer: Any, index: Any, lanes: int) -> Any:
    return builder.bitcast(
        builder.gep(pointer, [index]), ir.VectorType(pointer.type.pointee, lanes).as_pointer()
    )


def _first(builder: Any, count: Any, lanes: int) -> Any:
    """The mask of the first `count` lanes."""
    numbers = ir.VectorType(I32, lanes)(list(range(lanes)))
    return builder.icmp_signed("<", numbers, _spread(builder, builder.trunc(count, I32), lanes))


@intrinsic(prefer_literal=True)
def spread(typing: Any, value: Any, lanes: Any) -> Any:
    """The same value in every lane."""
    count = lanes.literal_value
    return instruction(Vector(value, count), value, lanes)(lambda builder, x, _: _spread(builder, x, count))


@intrinsic(prefer_literal=True)
def load(typing: Any, pointer: Any, index: Any, lanes: Any) -> Any:
    count = lanes.literal_value
    return instruction(Vector(pointer.dtype, count), pointer, types.int64, lanes)(
        lambda builder, pointer, index, _: builder.load(_place(builder, pointer, index, count), align=1)
    )


@intrinsic(prefer_literal=True)
def load_first(typing: Any, pointer: Any, index: Any, lanes: Any, count: Any) -> Any:
    """Only `count` elements are read. The other lanes are 0."""

    def emit(builder: Any, pointer: Any, index: Any, _: Any, count: Any) -> Any:
        place = _place(builder, pointer, index, lanes.literal_value)
        type = place.type.pointee
        mask = _first(builder, count, type.count)
        return call(builder, f"llvm.masked.load.{suffix(type)}.p0", type, place, I32(1), mask, type(None))

    return instruction(Vector(pointer.dtype, lanes.literal_value), pointer, types.int64, lanes, types.int64)(
        emit
    )


@intrinsic
def store(typing: Any, pointer: Any, index: Any, vector: Any, count: Any) -> Any:
    """Write the first `count` lanes."""

    def emit(builder: Any, pointer: Any, index: Any, value: Any, count: Any) -> Any:
        place = _place(builder, pointer, index, vector.lanes)
        with builder.if_else(builder.icmp_signed(">=", count, I64(vector.lanes)), likely=True) as (
            whole,
            part,
        ):
            with whole:
                builder.store(value, place, align=1)
            with part:
                name, mask = (
                    f"llvm.masked.store.{suffix(value.type)}.p0",
                    _first(builder, count, vector.lanes),
                )
                call(builder, name, ir.VoidType(), value, place, I32(1), mask)
        return count

    return instruction(types.int64, pointer, types.int64, vector, types.int64)(emit)


@intrinsic
def add_product(typing: Any, total: Any, a: Any, b: Any) -> Any:
    """`total + a * b`, where `a` is a vector or one number."""

    def emit(builder: Any, total: Any, x: Any, b: Any) -> Any:
        return multiply_add(
            builder, x if isinstance(a, Vector) else _spread(builder, x, b.type.count), b, total
        )

    return instruction(total, total, a if isinstance(a, Vector) else total.element, total)(emit)


@intrinsic(prefer_literal=True)
def load_transposed(typing: Any, pointer: Any, index: Any, stride: Any, lanes: Any) -> Any:
    """Four vectors. Lane `j` of vector `k` is element `index + j * stride + k`.

    Processors shuffle quickly only within groups of four lanes, so each group is transposed by itself.
    """
    count = lanes.literal_value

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
        result = ir.ArrayType(p.type, 4)(ir.Undefined)
        for position, vector in enumerate(vectors):
            result = builder.insert_value(result, vector, position)
        return result

    four = types.UniTuple(Vector(pointer.dtype, count), 4)
    return instruction(four, pointer, types.int64, types.int64, lanes)(emit)
