"""Running on an NVIDIA GPU. These few functions are all that eager tensors need."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, cast

from refrt.ir import Builder, TensorType
from refrt.ops import Primitive
from refrt.ops.layout import Reshape
from refrt.runtime.backend import Replay, load_backend
from refrt.runtime.compiled import CompiledBackend
from refrt.runtime.gpu.device import current_device
from refrt.runtime.gpu.memory import GpuArray, Kind, download, kind_of, upload
from refrt.runtime.interpreter import Interpreter

__all__ = ["GpuArray", "download", "require", "run", "synchronize", "upload"]


def require() -> None:
    """Raise RuntimeError, saying what is missing, unless the GPU can be used."""
    current_device()


def synchronize() -> None:
    current_device().synchronize()


def run(op: Primitive, buffers: Sequence[Any]) -> GpuArray:
    """Compute one primitive, as the interpreter would if it were a node."""
    arrays, kinds = [], []
    for buffer in buffers:
        arrays.append(array := buffer if type(buffer) is GpuArray else upload(buffer))
        kinds.append(array.kind)
    return _replay(op, *kinds)(arrays)[0]


@functools.lru_cache(maxsize=4096)
def _replay(op: Primitive, *kinds: Kind) -> Replay:
    builder, backend = Builder(), cast(CompiledBackend, load_backend("numba", "gpu"))
    types = tuple((kind.dtype, kind.shape) for kind in kinds)
    node = builder.emit(op, [builder.region.add_argument(TensorType(*type)) for type in types])
    if isinstance(op, Reshape) and len(kinds) == 1:
        new = kind_of(kinds[0].dtype, node.results[0].type.shape)
        return lambda arrays: [arrays[0].reshaped(new)]
    if op.skeleton:
        return backend.node_replay(op, node.location, types)
    return lambda arrays: Interpreter(backend).run_node(node, list(arrays))
