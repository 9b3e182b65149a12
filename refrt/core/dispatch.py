"""The one function through which every op passes, eager or traced."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from refrt.core import devices
from refrt.core.settings import settings
from refrt.core.tape import FREED, Step, Track
from refrt.core.tensor import Tensor
from refrt.core.thread import state
from refrt.ir import Value
from refrt.ops import Primitive
from refrt.ops.creation import Constant
from refrt.ops.primitive import check_types
from refrt.ops.term import pull_back
from refrt_kernels.views import aligned_bytes


def apply(op: Primitive, /, *operands: Tensor) -> Tensor:
    """Apply a primitive: record it if a trace is active, else compute it and put it on the tape."""
    if state.trace is not None:
        return state.trace.apply(op, operands)

    buffers: list[Any] = []
    signature: list[Any] = []
    on_cpu, is_tracked = bool(operands) or settings.device == "cpu", False
    for operand in operands:
        if operand._view is not None:
            operand._view.refreshed(operand)
        buffer = operand._data
        if type(buffer) is not np.ndarray:
            _require_numbers(buffer)
            on_cpu = False
        buffers.append(buffer)
        signature += buffer.dtype, buffer.shape
        if operand._track is not None:
            is_tracked = True

    check_types(op, *signature)  # Eager mode obeys the same rules as the IR.
    data = np.asarray(state.quietly(op.reference, *buffers)) if on_cpu else devices.gpu().run(op, buffers)
    result = Tensor(data)
    if is_tracked and state.grad_enabled and data.dtype.kind == "f":
        result._track = Track(PrimitiveStep(op, [operand._track for operand in operands], buffers, data))
    return result


def constant(value: Any, dtype: np.dtype[Any] | None = None) -> Tensor:
    """A tensor with a copy of these numbers, on the default device."""
    if type(value) is np.ndarray and value.size >= 4096:  # Kernels read it faster if it is aligned.
        dtype = np.dtype(value.dtype if dtype is None else dtype)
        array = np.ndarray(value.shape, dtype, aligned_bytes(value.size * dtype.itemsize))
        array[...] = value
    else:
        array = np.array(value, dtype, order="C")
    if state.trace is not None:
        return state.trace.apply(Constant(array), ())
    return Tensor(array if settings.device == "cpu" else devices.to_device(array, settings.device))


def _require_numbers(buffer: object) -> None:
    if type(buffer) is Freed:
        raise RuntimeError(FREED)
    if type(buffer) is Value:
        raise RuntimeError("this tensor was made while a function was being converted, and has no numbers")


class Freed(NamedTuple):
    """What is left of a saved buffer. A gradient rule that needs only its shape can still run again."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]


_freed = functools.lru_cache(maxsize=4096)(Freed)  # Looking one up is faster than making it.


def tensor_on(track: Track | None, data: Any) -> Tensor:
    tensor = Tensor(data)
    tensor._track = track
    return tensor


class Eager:
    """Lets gradient rules apply ops to tensors."""

    @staticmethod
    def apply(op: Primitive, /, *operands: Tensor) -> Tensor:
        return Tensor(op.value) if type(op) is Constant else apply(op, *operands)


class PrimitiveStep(Step):
    """It keeps buffers, not handles, so a later in-place write cannot change what it saved."""

    __slots__ = ("buffers", "op", "result")

    def __init__(self, op: Primitive, inputs: list[Track | None], buffers: list[Any], result: Any) -> None:
        super().__init__(inputs)
        self.op, self.buffers, self.result = op, buffers, result

    def pull(self, arrived: dict[Track, Tensor], wanted: Sequence[bool]) -> list[Tensor | None]:
        ((track, dy),) = arrived.items()
        saved = [self.result, *self.buffers]
        wanted = [is_wanted and x.dtype.kind == "f" for is_wanted, x in zip(wanted, self.buffers)]
        is_on_gpu = type(self.result) is not np.ndarray and Freed not in map(type, saved)
        if is_on_gpu and not state.grad_enabled:  # The rule's ops need not go on the tape, so they can fuse.
            gradients = devices.gpu().run_gradients(self.op, tuple(wanted), [dy._current()._data, *saved])
            return [None if gradient is None else Tensor(gradient) for gradient in gradients]
        y, *operands = map(tensor_on, [track, *self.inputs], saved)
        return [
            pull_back(Eager, self.op, index, dy, y, operands) if is_wanted else None
            for index, is_wanted in enumerate(wanted)
        ]

    def release(self) -> None:
        self.result, *self.buffers = [
            _freed(buffer.dtype, buffer.shape) if buffer.shape else buffer
            for buffer in (self.result, *self.buffers)
        ]
