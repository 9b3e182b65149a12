"""Running on an NVIDIA GPU. These few functions are all that eager tensors need."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any, cast

from refrt.ir import Builder, TensorType
from refrt.ops import Primitive
from refrt.ops.layout import Reshape
from refrt.runtime.backend import Replay, load_backend
from refrt.runtime.compiled import CompiledBackend
from refrt.runtime.gpu.device import current_device
from refrt.runtime.gpu.memory import GpuArray, download, upload
from refrt.runtime.interpreter import Interpreter

__all__ = ["GpuArray", "download", "require", "run", "synchronize", "upload"]

_TYPE = operator.attrgetter("dtype", "shape")


def require() -> None:
    """Raise RuntimeError, saying what is missing, unless the GPU can be used."""
    current_device()


def synchronize() -> None:
    current_device().synchronize()


def run(op: Primitive, buffers: Sequence[Any]) -> GpuArray:
    """Compute one primitive, as the interpreter would if it were a node."""
    return _replay(op, *map(_TYPE, buffers))(buffers)[0]


@functools.lru_cache(maxsize=4096)
def _replay(op: Primitive, *types: tuple) -> Replay:
    builder, backend = Builder(), cast(CompiledBackend, load_backend("numba", "gpu"))
    node = builder.emit(op, [builder.region.add_argument(TensorType(*type)) for type in types])
    if isinstance(op, Reshape) and len(types) == 1:
        shape = node.results[0].type.shape
        return lambda buffers: [upload(buffers[0]).reshaped(cast(tuple[int, ...], shape))]
    if op.skeleton:
        return backend.node_replay(op, node.location, types)
    return lambda buffers: Interpreter(backend).run_node(node, list(map(upload, buffers)))
