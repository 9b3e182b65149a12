"""What a backend must provide, and which one is used."""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refrt.ir import Node, Program
from refrt.ops.creation import Constant
from refrt.ops.lists import Items, ListOp

Buffer = Any
"""What holds a value while a program runs: an array on the backend's device, or `Items` of them."""

Replay = Callable[[Sequence[Buffer]], list[Buffer]]
"""A captured program: arguments in, results out."""


class Backend:
    """Computes single nodes for the interpreter, and may capture whole programs. Threads share one."""

    def prepare(self, program: Program) -> Program:
        """Run the passes that this backend needs."""
        return program

    def compute(self, node: Node, operands: Sequence[Buffer]) -> list[Buffer]:
        """The results of a primitive that has a kernel, or of a node that `is_kernel` accepts."""
        raise NotImplementedError

    def is_kernel(self, node: Node) -> bool:
        """Whether to `compute` a node that has a body as a whole, instead of interpreting the body."""
        return False

    def compute_list(self, op: ListOp, operands: Sequence[Buffer]) -> Buffer:
        """One of the list ops that touch elements: join, split, zeros and add."""
        return each_array(self.upload, op.reference(*(each_array(self.download, x) for x in operands)))

    def constant(self, op: Constant) -> Buffer:
        return self.upload(op.value)

    def upload(self, array: np.ndarray) -> Buffer:
        return array

    def download(self, buffer: Buffer) -> np.ndarray:
        return buffer

    def synchronize(self) -> None:
        """Wait until everything that was launched has run."""

    def capture(self, program: Program, buffers: Sequence[Buffer]) -> Replay | None:
        """Record a prepared program for these shapes, without running it. None if it cannot."""
        return None


def define_call(lines: Sequence[str], names: dict[str, Any]) -> Replay:
    """The function `call(buffers)` with this body, and these names for its globals."""
    exec(compile("\n    ".join(["def call(buffers):", *lines]), "<refrt call>", "exec"), names)
    return names.pop("call")  # Left in its own globals, it would keep its arrays until a full collection.


def each_array(change: Callable[[Any], Any], buffer: Buffer) -> Buffer:
    """Apply `change` to a tensor, or to every item of a list."""
    if isinstance(buffer, Items):
        return Items([each_array(change, item) for item in buffer])
    return change(buffer)


# Named by path, so that Numba and CUDA are imported only when they are used.
BACKENDS = {
    ("numba", "cpu"): "refrt.runtime.cpu:CpuBackend",
    ("numba", "gpu"): "refrt.runtime.gpu.backend:GpuBackend",
    ("reference", "cpu"): "refrt.runtime.reference:ReferenceBackend",
    ("reference", "gpu"): "refrt.runtime.reference:ReferenceBackend",
}
_default = "numba"


def require_backend(name: str) -> str:
    if (name, "cpu") not in BACKENDS:
        known = " and ".join(repr(known) for known, device in BACKENDS if device == "cpu")
        raise ValueError(f"unknown backend {name!r}; the backends are {known}")
    return name


def set_backend(name: str) -> None:
    """Choose the backend of converted functions that name none: `"numba"` or `"reference"`."""
    global _default
    _default = require_backend(name)


def get_backend() -> str:
    return _default


@functools.cache
def load_backend(name: str, device: str = "cpu") -> Backend:
    return pkgutil.resolve_name(BACKENDS[require_backend(name), device])()
