"""One method of a saved model: which arguments it takes, and how it is replayed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from refrt.core import Tensor, state
from refrt.core.grad_mode import GradMode
from refrt.formats import reader, regions
from refrt.formats.document import Document
from refrt.formats.errors import blamed_on
from refrt.formats.extras import Extras, structure
from refrt.formats.extras.structure import Structure


@dataclass
class Method:
    document: Document
    extras: Extras | None
    """None for a file that Paddle wrote."""
    missing: Path | None
    """The weights file, if it is needed and is not there."""

    def require_weights(self) -> None:
        if self.missing:
            raise FileNotFoundError(f"{self.missing} is missing, so this model can be drawn but not run")

    @property
    def arguments(self) -> list[tuple[str, Structure]]:
        if self.extras:
            return self.extras.arguments
        return [(name, ["tensor", position]) for position, (name, _) in enumerate(self.document.inputs)]

    def arguments_from(self, inputs: Sequence[Any]) -> list[Any]:
        return [structure.build(held, inputs) for _, held in self.arguments]

    def inputs_among(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Tensor]:
        """A call passes just the input tensors, as in Paddle, or arguments like the saved function's."""
        declared = self.document.inputs
        if not kwargs and len(args) == len(declared) and all(isinstance(x, Tensor) for x in args):
            found = dict(enumerate(args))
        else:
            found = self._matched(args, kwargs)
        for position, (name, wanted) in enumerate(declared):
            x = found[position]
            if not isinstance(x, Tensor):
                raise TypeError(f"input `{name}` must be a {wanted} tensor, not a {type(x).__name__}")
            if not wanted.admits(x.type):
                raise ValueError(f"input `{name}` of {self.document.path} must be {wanted}, not {x.type}")
        return [found[position] for position in range(len(declared))]

    def _matched(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[int, Any]:
        names = [name for name, _ in self.arguments]
        given = dict(zip(names, args)) | dict(kwargs)
        needed = {
            name for name, held in self.arguments if any(k == "tensor" for k, _ in structure.leaves(held))
        }
        if len(given) != len(args) + len(kwargs) or not needed <= given.keys() <= set(names):
            got = " and ".join(filter(None, [f"{len(args)} by position", ", ".join(kwargs)]))
            raise TypeError(f"{self.document.path} takes the arguments ({', '.join(names)}), but got {got}")
        pairs = (structure.match(held, given[name], name) for name, held in self.arguments if name in given)
        return {position: x for matches in pairs for position, x in matches}

    def replay(self, training: bool, parameters: Mapping[str, Tensor], inputs: Sequence[Tensor]) -> Any:
        """Record the method in the running trace, and return its result."""
        path = self.document.path
        if self.document.trainable:
            outputs, result = self._replay(training, parameters, inputs)
            return structure.build(result, outputs)
        problem = f'{path} is not trainable: its "base_code" does not have "trainable": true'
        if training:
            raise ValueError(f"{problem}. Call eval() on it")
        with GradMode(False):
            outputs, result = self._replay(training, parameters, inputs)
        return structure.build(result, _refusing_gradients(outputs, [*inputs, *parameters.values()], problem))

    def _replay(
        self, training: bool, parameters: Mapping[str, Tensor], inputs: Sequence[Tensor]
    ) -> tuple[list[Tensor], Structure]:
        if self.extras is None:
            outputs = reader.replay(self.document, parameters, inputs)
            listed = [["tensor", position] for position in range(len(outputs))]
            return outputs, listed[0] if len(outputs) == 1 else ["list", listed]
        variant = self.extras.train if training else self.extras.eval
        if isinstance(variant, str):
            raise ValueError(f"{self.document.path} is not trainable: {variant}")
        with blamed_on(self.document.path):
            return variant.replay(parameters, inputs), variant.result


def _refusing_gradients(outputs: list[Tensor], sources: list[Tensor], problem: str) -> list[Tensor]:
    trace = state.trace
    assert trace is not None
    wanting = [trace.value(x) for x in sources if state.grad_enabled and not x.stop_gradient]
    if not wanting:
        return outputs
    values = list(map(trace.value, outputs))
    inputs = list(dict.fromkeys(wanting))
    return list(
        map(
            Tensor,
            regions.without_backward(trace.at_user(), "not trainable", inputs, lambda: values, problem),
        )
    )
