"""A traced program after its passes: what `lower()` returns."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from refrt.core import Tensor
from refrt.core.dispatch import Freed
from refrt.ir import Node, Program
from refrt.jit.dy2static.rewriting.convert import rewritten_text
from refrt.jit.dy2static.state.kinds import is_users_function
from refrt.jit.dy2static.tracing import underlying
from refrt.passes import optimise, prune_pylayer_operands, prune_pylayer_results, split
from refrt.passes.split import needing_gradient, specialise
from refrt.runtime import schedule
from refrt.runtime.capture.stretches import Obstacle, obstacles


class Lowered:
    """Each part is computed when it is first asked for. Nothing here compiles or runs a kernel."""

    def __init__(self, traced: Program, function: Any = None, inputs: Sequence[Tensor] = ()) -> None:
        self.traced, self.function, self.inputs = traced, function, list(inputs)
        """`inputs` has the tensor behind each argument of the program."""

    @property
    def arguments(self) -> list[np.ndarray]:
        """The arrays to run any stage on, for the stepper, the profile and the oracle."""
        if any(type(tensor._data) is Freed for tensor in self.inputs):
            raise ValueError("this program was lowered from InputSpecs, which have no numbers; pass tensors")
        return [tensor.numpy() for tensor in self.inputs]

    @cached_property
    def source(self) -> str:
        """The function's text, or "" if it has none."""
        try:
            return textwrap.dedent(inspect.getsource(underlying(self.function))) if self.function else ""
        except (OSError, TypeError):
            return ""

    @cached_property
    def converted_source(self) -> str:
        """The function with its control flow rewritten."""
        return converted_source(self.function) if self.function else ""

    @cached_property
    def _halves(self) -> tuple[Program, Program | None]:
        return split(self.traced)

    @property
    def general_backward(self) -> Program | None:
        """The backward program with a flag for each result that says whether it received a gradient."""
        return self._halves[1]

    @cached_property
    def _forward_stages(self) -> dict[str, Program]:
        forward = self._halves[0]
        fewer_results = prune_pylayer_results(forward)
        return {
            "traced": self.traced,
            "split": forward,
            "pylayer_results_pruned": fewer_results,
            "pylayer_operands_pruned": prune_pylayer_operands(fewer_results),
        }

    @cached_property
    def stages(self) -> dict[str, Program]:
        """The forward program after each pass, in order."""
        return self._forward_stages | optimise(self.forward)

    @property
    def forward(self) -> Program:
        """The outputs, the new values of what the function writes to, and what is saved for `backward`."""
        return self._forward_stages["pylayer_operands_pruned"]

    @cached_property
    def backward(self) -> Program | None:
        """The backward program for when every output receives a gradient, or None if none can."""
        received = [True] * len(needing_gradient(self.traced.body.results))
        return self.general_backward and specialise(self.general_backward, received).program

    @cached_property
    def schedule(self) -> list[Node]:
        """The nodes of `forward`, in the order in which they run."""
        return schedule(self.forward.body)

    @cached_property
    def obstacles(self) -> list[Obstacle]:
        """The nodes of the forward program that cannot be captured, each with its line and the reason."""
        return obstacles(self.stages["fused"])

    def __str__(self) -> str:
        return "\n\n".join(str(program) for program in (self.forward, self.backward) if program)


def converted_source(function: Any) -> str:
    plain = underlying(function)
    return rewritten_text(plain) if is_users_function(plain) else ""
