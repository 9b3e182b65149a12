"""A program as one step of eager mode: it runs on tensors, and goes on the tape like a single op."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

from refrt.core import Tensor, state
from refrt.core.dispatch import tensor_on
from refrt.core.tape import FREED, Step, Track
from refrt.ir import Program, Value
from refrt.jit.lowered import Lowered
from refrt.ops.lists import LIST_ZEROS, Items
from refrt.passes.split import Backward, differentiable_backward, needing_gradient, specialise
from refrt.runtime import CUDAGraphState, Executable

Attrs = tuple[dict[str, Any], dict[str, Any]]
AUTOMATIC: Attrs = {}, {"cuda_graph_state": None, "cuda_graph_dispatch_key": 0}
"""With no hook there is no state, and the executable moves through the states by itself."""

_program_ids = itertools.count(1)


class PartialProgram:
    """Named, as in Paddle, for being the static part of an otherwise eager computation."""

    def __init__(self, traced: Program, backend: str, device: str, tensor_count: int | None = None) -> None:
        self.lowered, self.backend, self.device = Lowered(traced), backend, device
        self.forward = Executable(self.lowered.forward, backend, device)
        self.result_count = len(traced.body.results)
        self.tensor_count = self.result_count if tensor_count is None else tensor_count
        """Only a hook gets the results after these as tensors. The caller just wants their buffers."""
        self.sources = needing_gradient(traced.body.arguments)
        self.tracked = needing_gradient(traced.body.results)
        self._backwards: dict[tuple[bool, ...], tuple[Backward, Executable]] = {}
        self._differentiable: dict[tuple[bool, ...], tuple[Backward, PartialProgram]] = {}

    def run_hooked(
        self, hook: Callable[..., Any], inputs: list[Tensor], parameters: list[Tensor]
    ) -> list[Any]:
        graph = {"cuda_graph_state": CUDAGraphState.DISABLE, "cuda_graph_dispatch_key": 0}
        outputs = hook(self.run_impl, inputs, parameters, (self.attributes, graph))
        _require_types("The run hook returned", outputs, self.lowered.traced.body.results)
        return [*outputs[: self.tensor_count], *(x._current()._data for x in outputs[self.tensor_count :])]

    def run_impl(self, inputs: list[Tensor], parameters: list[Tensor], attrs: Attrs) -> list[Any]:
        """Every call comes through here. Returns the outputs, then the new values of what is written to."""
        tensors, mode, key, count = inputs + parameters, None, 0, self.tensor_count
        if attrs is not AUTOMATIC:
            _require_types("run_impl was given", tensors, self.lowered.traced.body.arguments)
            mode, key = attrs[1]["cuda_graph_state"], attrs[1]["cuda_graph_dispatch_key"]
            count = self.result_count
        arguments, outputs = [], []
        for tensor in tensors:  # For a few tensors, a loop takes half the time of a comprehension.
            arguments.append(tensor._data)
        replay = attrs is AUTOMATIC and self.forward.steady
        results = replay(arguments) if replay else self.forward.run(arguments, mode, key)
        for result in results if count == len(results) else results[:count]:
            outputs.append(Tensor(result))
        if count < self.result_count:
            outputs += results[count : self.result_count]
        if self.tracked:
            step = ProgramStep(self, tensors, arguments, results, mode, key)
            for index, position in enumerate(self.tracked):
                outputs[position]._track = Track(step, index)
        return outputs

    @cached_property
    def attributes(self) -> dict[str, Any]:
        """What a hook may want to know. It is prepared once, when the first hook asks."""
        forward, backward = self.lowered.forward, self.lowered.backward

        def names(values: list[Value], stem: str) -> list[str]:
            return [value.name or f"{stem}_{position}" for position, value in enumerate(values)]

        return {
            "forward_program": forward,
            "backward_program": backward,
            "is_test": backward is None,
            "program_id": next(_program_ids),
            "fx_names": names(forward.arguments("input"), "input"),
            "fp_names": names(forward.arguments("parameter"), "parameter"),
            "fo_names": names(forward.body.results[: self.result_count], "output"),
            "fm_names": names(forward.results("saved"), "saved"),
            "bo_g_names": names(backward.arguments("gradient") if backward else [], "output_grad"),
            "bx_g_names": [
                f"{value.name}_grad" for value in forward.arguments("input") if not value.stop_gradient
            ],
            "bp_g_names": [
                f"{value.name}_grad" for value in forward.arguments("parameter") if not value.stop_gradient
            ],
        }

    def backward(self, received: tuple[bool, ...]) -> tuple[Backward, Executable]:
        if received not in self._backwards:
            assert self.lowered.general_backward is not None
            backward = specialise(self.lowered.general_backward, received)
            self._backwards[received] = backward, Executable(backward.program, self.backend, self.device)
        return self._backwards[received]

    def differentiable_backward(self, received: tuple[bool, ...]) -> tuple[Backward, PartialProgram]:
        if received not in self._differentiable:
            backward = differentiable_backward(self.lowered.traced, received)
            self._differentiable[received] = (
                backward,
                PartialProgram(backward.program, self.backend, self.device),
            )
        return self._differentiable[received]


class ProgramStep(Step):
    """One run, on the tape. Its backward run inherits its graph state and dispatch key."""

    def __init__(
        self, program: PartialProgram, tensors: list[Tensor], arguments: list[Any], results: list[Any],
        mode: Any, key: Hashable,
    ) -> None:  # fmt: skip
        super().__init__([tensors[position]._track for position in program.sources])
        self.program, self.arguments, self.mode, self.key = program, arguments, mode, key
        self.results: list[Any] | None = results

    def pull(self, arrived: dict[Track, Tensor], wanted: Sequence[bool]) -> list[Tensor | None]:
        if self.results is None:
            raise RuntimeError(FREED)
        program, gradients = self.program, {track.index: dy._current() for track, dy in arrived.items()}
        received = tuple(index in gradients for index in range(len(program.tracked)))
        for track in filter(None, self.inputs):
            track.is_compiled = program.backend == "numba"
        if state.grad_enabled:  # create_graph
            backward, runner = program.differentiable_backward(received)
            tracks = dict(zip(program.sources, self.inputs))
            arguments = [tensor_on(tracks.get(k), data) for k, data in enumerate(self.arguments)]
            found = runner.run_impl(arguments, [gradients[index] for index in sorted(gradients)], AUTOMATIC)
        else:
            backward, executable = program.backward(received)
            seeds = [
                gradients[index]._data if got else _unread(self.results[position])
                for index, (got, position) in enumerate(zip(received, program.tracked))
            ]
            saved = self.results[program.result_count :]
            found = list(map(Tensor, executable.run(saved + seeds, self.mode, self.key)))
        return [
            found[place[0]] if place and (place[1] is None or found[place[1]]) else None
            for place in backward.places
        ]

    def release(self) -> None:
        self.results, self.arguments = None, []


def _unread(result: Any) -> Any:
    """A stand-in for a gradient that did not come. Its flag is false, so only its shape matters."""
    return LIST_ZEROS.reference(result) if isinstance(result, Items) else result


def _require_types(subject: str, tensors: Any, values: list[Value]) -> None:
    """Kernels trust their arguments, so what a hook has touched is checked."""
    if not isinstance(tensors, list | tuple) or len(tensors) != len(values):
        got = f"{len(tensors)} values" if isinstance(tensors, list | tuple) else f"a {type(tensors).__name__}"
        raise ValueError(f"{subject} {got}, but the program has a list of {len(values)} tensors there")
    for position, (tensor, value) in enumerate(zip(tensors, values)):
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{subject} a {type(tensor).__name__} at position {position}, not a tensor")
        if not isinstance(tensor._current()._data, Items) and not value.type.admits(tensor.type):
            raise ValueError(
                f"{subject} {tensor.type} at position {position}, where the program has {value.type}"
            )
