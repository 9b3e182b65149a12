"""A program bound to a backend and a device, with its captured graphs."""

from __future__ import annotations

import contextlib
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from enum import IntEnum
from functools import cached_property

from refrt.ir import Program, TensorType
from refrt.runtime.backend import Buffer, Replay, each_array, load_backend, require_backend
from refrt.runtime.interpreter import Interpreter

MAX_GRAPHS = 64
"""How many pairs of dispatch key and shapes one program remembers. The least recently used goes first."""


class CUDAGraphState(IntEnum):
    """What a call does about capture. On the CPU the graph is a table of kernel pointers."""

    DISABLE = 0
    """Interpret."""
    WARMUP = 1
    """Interpret, which compiles the kernels that a capture will need."""
    CAPTURE = 2
    """Capture, unless this key has a graph already, and run the graph."""
    REPLAY = 3
    """Run this key's graph, or interpret if it has none."""


class Executable:
    """Building one does no work. The passes run on the first call, and only a call's state captures."""

    def __init__(self, program: Program, backend: str, device: str = "cpu") -> None:
        self.program, self.backend_name, self.device = program, require_backend(backend), device
        self.graphs: OrderedDict[Hashable, Replay] = OrderedDict()
        """By dispatch key and shapes, from the least recently used to the most."""
        self.steady: Replay | None = None
        """Key 0's graph, if shapes cannot vary. Most calls take it, and have nothing to look up."""

    @cached_property
    def interpreter(self) -> Interpreter:
        return Interpreter(load_backend(self.backend_name, self.device))

    @cached_property
    def prepared(self) -> Program:
        return self.interpreter.backend.prepare(self.program)

    @cached_property
    def _varying(self) -> list[int]:
        """The positions of the arguments whose shapes may differ between calls."""
        types = enumerate(argument.type for argument in self.program.body.arguments)
        return [index for index, type in types if isinstance(type, TensorType) and not type.is_static]

    def run(
        self, buffers: Sequence[Buffer], state: CUDAGraphState | None = None, key: Hashable = 0
    ) -> list[Buffer]:
        """With no `state`, the first call captures, and later ones with the same shapes replay."""
        if state is None and self.steady is not None and key == 0:
            return self.steady(buffers)
        if state is not None and CUDAGraphState(state) <= CUDAGraphState.WARMUP:
            return self.interpret(buffers)
        signature = (key, *[buffers[index].shape for index in self._varying])
        graph = self.graphs.get(signature)
        if graph is None and state == CUDAGraphState.REPLAY:
            return self.interpret(buffers)
        graph = graph or self.interpreter.backend.capture(self.prepared, buffers)
        if graph is None:
            return self.interpret(buffers)
        self._remember(signature, graph)
        if signature == (0,):
            self.steady = graph
        return graph(buffers)

    def interpret(self, buffers: Sequence[Buffer]) -> list[Buffer]:
        body = self.prepared.body
        if self.device == "cpu":
            return self.interpreter.run(body, buffers)
        # The reference backend computes on the host, even for tensors that live on the GPU.
        gpu = load_backend("numba", "gpu")
        if self.interpreter.backend is gpu:
            return self.interpreter.run(body, [each_array(gpu.upload, buffer) for buffer in buffers])
        results = self.interpreter.run(body, [each_array(gpu.download, buffer) for buffer in buffers])
        return [each_array(gpu.upload, result) for result in results]

    def _remember(self, signature: Hashable, graph: Replay) -> None:
        """Each step is atomic, so no lock is needed. At worst, two threads capture the same graph."""
        self.graphs[signature] = graph
        with contextlib.suppress(KeyError):
            self.graphs.move_to_end(signature)
        if len(self.graphs) > MAX_GRAPHS:
            self.graphs.popitem(last=False)
