"""The arithmetic primitives as Paddle's ops."""

from __future__ import annotations

from typing import Any

import numpy as np

from refrt.formats.writer.emitter import Emitter, writes
from refrt.ir import BOOL, INT64, Type
from refrt.ops import creation, linalg, marks, pointwise, reductions
from refrt.ops.layout import Concat, take_slice
from refrt.ops.pointwise import EQUAL, NOT_EQUAL, SQRT, WHERE, Cast
from refrt.ops.term import Term

INT32 = np.dtype("int32")
_RENAMED = {"pow": "elementwise_pow"}
_ON_BOOLS = {"maximum": "or", "minimum": "and"}


def sizes_of(shape: Any, unknown: Any) -> list[Any]:
    """A shape attribute, with an operand for each unknown size."""
    given = iter(unknown)
    return [next(given) if size is None else size for size in shape]


def is_narrow(x: Term) -> bool:
    """Paddle lacks many kernels for these. Computing in int32 and casting back wraps in the same way."""
    return x.type.dtype.kind in "iu" and x.type.dtype.itemsize < 4


def widened(op: Any, y: Type, *operands: Term) -> Term:
    result = op(*(Cast(INT32)(x) if is_narrow(x) or x.type.dtype == BOOL else x for x in operands))
    return result if result.type.dtype == y.dtype else Cast(y.dtype)(result)


@writes(creation.Constant)
def constant(out: Emitter, op: Any, y: Type) -> Term:
    value = op.value
    if (
        value.dtype == INT64 and np.abs(value.astype(float)).max(initial=0) >= 2**53
    ):  # The file holds doubles.
        high, low = (
            constant(out, creation.Constant(np.asarray(part)), y) for part in np.divmod(value, 2**32)
        )
        return high * 2**32 + low
    if value.size <= 1:
        return out.full(value.item() if value.size else 0, value.dtype, value.shape)
    blank = out.full(0, value.dtype, value.shape)
    return out.op(
        "assign_value_", y, blank, shape=value.shape, dtype=value.dtype, values=value.ravel().tolist()
    )


@writes(creation.Arange)
def arange(out: Emitter, op: Any, y: Type, *length: Term) -> Term:
    end = length[0].reshape([1]) if length else out.full(op.length, INT64)
    return out.op("arange", y, out.full(0, INT64), end, out.full(1, INT64), dtype=INT64)


@writes(creation.Uniform)
def uniform(out: Emitter, op: Any, y: Type, key: Term, *sizes: Term) -> Term:
    """Paddle draws from its own generator, so the key goes unused."""
    return out.op(
        "uniform", y, out.integers(sizes_of(op.shape, sizes)), out.full(0), out.full(1), dtype=y.dtype, seed=0
    )


@writes(marks.Mark)
def mark(out: Emitter, op: Any, y: Type, x: Term, *old: Term) -> Term:
    if old and out.grad_enabled and not old[0].item.stop_gradient:
        return marks.DETACH(x) + (old[0] - marks.DETACH(old[0]))
    if x.item.stop_gradient or (out.grad_enabled and op == marks.IDENTITY):
        return x
    result = out.term(y)
    out.append("assign", [result], [x], {})
    return result


@writes(pointwise.Pointwise)
def elementwise(out: Emitter, op: Any, y: Type, *operands: Term) -> Term:
    is_bool = operands[0].type.dtype == BOOL
    name = _ON_BOOLS.get(op.name, op.name) if is_bool else op.name
    if name in ("not", "and", "or", "xor"):
        return out.op(f"{'logical' if is_bool else 'bitwise'}_{name}", y, *operands)
    if is_narrow(operands[0]):
        return widened(op, y, *operands)
    if name == "negative":
        return out.op("scale", y, *operands, out.full(-1), bias=-0.0, bias_after_scale=True)
    if name == "relu" and not y.is_float:
        return pointwise.MAXIMUM(*operands, 0)
    if name == "round":
        return out.op("round", y, *operands, decimals=0)
    return out.op(_RENAMED.get(name, name), y, *(_broadcast(y, *operands) if name == "atan2" else operands))


@writes(Cast)
def cast(out: Emitter, op: Any, y: Type, x: Term) -> Term:
    return out.op("cast", y, x, dtype=y.dtype)


@writes(pointwise.Where)
def where(out: Emitter, op: Any, y: Type, condition: Term, a: Term, b: Term) -> Term:
    if is_narrow(a):
        return widened(lambda a, b: WHERE(condition, a, b), y, a, b)
    return out.op("where", y, *_broadcast(y, condition, a, b))


def _broadcast(y: Type, *operands: Term) -> list[Term]:
    """For the ops whose kernels need operands of one shape."""
    sizes: list[Any] = list(y.shape)
    for axis in range(-y.rank, 0):
        for x in operands if sizes[axis] is None else ():
            if x.type.rank >= -axis and x.type.shape[axis] is None:
                size = x.size(x.type.rank + axis)
                sizes[axis] = size if sizes[axis] is None else WHERE(EQUAL(size, 1), sizes[axis], size)
    return [x.expand(sizes) for x in operands]


@writes(reductions.Reduction)
def reduce(out: Emitter, op: Any, y: Type, x: Term) -> Term:
    if not op.axes:  # To Paddle that means all of them.
        return x
    if is_narrow(x) or y.dtype == BOOL:
        return widened(op, y, x)
    more = {"sum": {"dtype": y.dtype}, "prod": {"reduce_all": False}}.get(op.name, {})
    return out.op(op.name, y, x, out.integers(op.axes), keepdim=op.keepdim, **more)  # type: ignore[arg-type]


@writes(reductions.SumTo)
def sum_to(out: Emitter, op: Any, y: Type, x: Term, *unknown: Term) -> Term:
    for axis, size in enumerate(sizes_of(op.shape, unknown)):
        if isinstance(size, Term):  # Offer both the axis and its sum, and let the size choose.
            old, both = x.size(axis), Concat(axis)(x, x.sum((axis,), keepdim=True))
            x = take_slice(both, axis, Cast(INT64)(NOT_EQUAL(size, old)) * old, size)
        elif size == 1:
            x = x.sum((axis,), keepdim=True)
    return x


@writes(reductions.ArgExtreme)
def position(out: Emitter, op: Any, y: Type, x: Term) -> Term:
    if is_narrow(x) or x.type.dtype == BOOL:
        return widened(op, y, x)
    return out.op(op.name, y, x, out.full(op.axis, INT64), keepdims=False, flatten=False, dtype=INT64)


@writes(reductions.Softmax, reductions.LogSoftmax)
def softmax(out: Emitter, op: Any, y: Type, x: Term) -> Term:
    return out.op(op.name, y, x, axis=op.axis)


@writes(reductions.Standardize)
def standardize(out: Emitter, op: Any, y: Type, x: Term) -> Term:
    centred = x - x.mean(op.axes)
    return centred / SQRT((centred * centred).mean(op.axes) + op.epsilon)


@writes(reductions.Scan)
def scan(out: Emitter, op: Any, y: Type, x: Term) -> Term:
    if is_narrow(x):
        return widened(op, y, x)
    if op.name == "cumprod":
        return out.op("cumprod", y, x, dim=op.axis, exclusive=False, reverse=False)
    return out.op("cumsum", y, x, out.full(op.axis, INT32), flatten=False, exclusive=False, reverse=False)


@writes(linalg.MatMul)
def matmul(out: Emitter, op: Any, y: Type, a: Term, b: Term) -> Term:
    if is_narrow(a):
        return widened(op, y, a, b)
    return out.op("matmul", y, a, b, transpose_x=bool(op.transpose_x), transpose_y=bool(op.transpose_y))


@writes(linalg.OnSquareMatrices)
def factor(out: Emitter, op: Any, y: Type, *operands: Term) -> Term:
    return out.op(op.name, y, *operands, **({"upper": False} if op.name == "cholesky" else {}))
