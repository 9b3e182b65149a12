"""Eager mode on the GPU. An op is a short plan, and so is its gradient rule."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, cast

from refrt.ir import Builder, Program, TensorType
from refrt.ops import Primitive
from refrt.ops.layout import Reshape
from refrt.ops.term import pull_back
from refrt.runtime.backend import Replay, load_backend
from refrt.runtime.compiled import CompiledBackend
from refrt.runtime.gpu.memory import GpuArray, Kind, kind_of, upload
from refrt.runtime.interpreter import Interpreter


def run(op: Primitive, buffers: Sequence[Any]) -> GpuArray:
    """Compute one primitive, as the interpreter would if it were a node."""
    arrays, kinds = _uploaded(buffers)
    return _op_replay(op, *kinds)(arrays)[0]


def run_gradients(op: Primitive, wanted: tuple[bool, ...], buffers: Sequence[Any]) -> list[GpuArray | None]:
    """The gradient of each operand, or None. The buffers are `dy`, `y` and the operands.

    A rule such as `dy * y * (1 - y)` is one launch this way, and would be three if it ran op by op.
    """
    arrays, kinds = _uploaded(buffers)
    replay, has_gradient = _gradient_replay(op, wanted, *kinds)
    gradients = iter(replay(arrays))
    return [next(gradients) if has_one else None for has_one in has_gradient]


def _uploaded(buffers: Sequence[Any]) -> tuple[list[GpuArray], list[Kind]]:
    arrays, kinds = [], []
    for buffer in buffers:
        arrays.append(array := buffer if type(buffer) is GpuArray else upload(buffer))
        kinds.append(array.kind)
    return arrays, kinds


def _backend() -> CompiledBackend:
    return cast(CompiledBackend, load_backend("numba", "gpu"))


def _builder_on(kinds: Sequence[Kind]) -> Builder:
    builder = Builder()
    for kind in kinds:
        builder.region.add_argument(TensorType(kind.dtype, kind.shape))
    return builder


@functools.lru_cache(maxsize=4096)
def _op_replay(op: Primitive, *kinds: Kind) -> Replay:
    builder = _builder_on(kinds)
    node = builder.emit(op, builder.region.arguments)
    if isinstance(op, Reshape) and len(kinds) == 1:
        new = kind_of(kinds[0].dtype, node.results[0].type.shape)
        return lambda arrays: [arrays[0].reshaped(new)]
    if op.skeleton:
        return _backend().node_replay(op, node.location, tuple((kind.dtype, kind.shape) for kind in kinds))
    return lambda arrays: Interpreter(_backend()).run_node(node, list(arrays))


@functools.lru_cache(maxsize=4096)
def _gradient_replay(op: Primitive, wanted: tuple[bool, ...], *kinds: Kind) -> tuple[Replay, list[bool]]:
    if isinstance(op, Reshape):  # It needs no launch at all.
        return lambda arrays: [arrays[0].reshaped(kinds[2])], [k == 0 for k in range(len(wanted))]
    builder = _builder_on(kinds)
    dy, y, *operands = builder.region.arguments
    gradients = [
        pull_back(builder, op, index, dy, y, operands) if is_wanted else None
        for index, is_wanted in enumerate(wanted)
    ]
    builder.region.results = [gradient for gradient in gradients if gradient is not None]
    program = _backend().prepare(Program.of(f"{op.name}_grad", builder.region))
    return _backend().capture(program, kinds), [gradient is not None for gradient in gradients]
