"""Running on an NVIDIA GPU. These few functions are all that eager tensors need."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from refrt.ir import Builder, Node, TensorType
from refrt.ops import Primitive
from refrt.runtime.backend import load_backend
from refrt.runtime.gpu.device import current_device
from refrt.runtime.gpu.memory import GpuArray, download, upload
from refrt.runtime.interpreter import Interpreter

__all__ = ["GpuArray", "download", "require", "run", "synchronize", "upload"]


def require() -> None:
    """Raise RuntimeError, saying what is missing, unless the GPU can be used."""
    current_device()


def synchronize() -> None:
    current_device().synchronize()


def run(op: Primitive, buffers: Sequence[Any]) -> GpuArray:
    """Compute one primitive, as the interpreter would if it were a node."""
    node = _node(op, *(TensorType(buffer.dtype, buffer.shape) for buffer in buffers))
    return Interpreter(load_backend("numba", "gpu")).run_node(node, [upload(x) for x in buffers])[0]


@functools.lru_cache(maxsize=4096)
def _node(op: Primitive, *types: TensorType) -> Node:
    """Reusing the node lets the backend reuse its plan."""
    builder = Builder()
    return builder.emit(op, [builder.region.add_argument(type) for type in types])
