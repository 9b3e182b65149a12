"""A program together with the arrays to run it on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from refrt.core import Tensor
from refrt.ir import Builder, ListType, Node, Program, Region, TensorType, Value
from refrt.jit import StaticFunction
from refrt.jit.loading import LoadedMethod
from refrt.ops import lists, pointwise
from refrt.ops.control import Composite, If, While
from refrt.ops.effects import Callback, Check
from refrt.ops.term import Term
from refrt.oracle.precision import Arithmetic
from refrt.oracle.walking import InOrder
from refrt.passes import remove_dead_code
from refrt.passes.rewrite import Rewriter
from refrt.passes.split import differentiable_backward, needing_gradient
from refrt.passes.structure import literal


@dataclass(frozen=True, eq=False)
class Case:
    program: Program
    arrays: Sequence[np.ndarray]
    """One for each argument of the program, parameters included."""
    model: Path | None = None
    """The prefix of the files that the program was read from, for backends that can run those."""

    def __post_init__(self) -> None:
        arguments = self.program.body.arguments
        if len(self.arrays) != len(arguments):
            raise ValueError(f"{self.program.name} takes {len(arguments)} arrays, not {len(self.arrays)}")
        for position, (argument, array) in enumerate(zip(arguments, self.arrays)):
            if not argument.type.admits(given := TensorType(array.dtype, array.shape)):
                raise ValueError(f"input {argument.name or position} must be {argument.type}, not {given}")

    @classmethod
    def of(cls, subject: Any, *inputs: Any) -> Case:
        """From a function or Layer and its arguments, or from a `Program` and an array for each argument."""
        if isinstance(subject, Case):
            if inputs:
                raise TypeError("a Case already has its inputs")
            return subject
        if isinstance(subject, Program):
            return cls(subject, [x.numpy() if isinstance(x, Tensor) else np.asarray(x) for x in inputs])
        tracing = _static(subject).trace(*(_tensor(x) if isinstance(x, np.ndarray) else x for x in inputs))
        return cls(tracing.traced.program, [tensor.numpy() for tensor in tracing.inputs])

    @property
    def size(self) -> int:
        """The number of nodes. Constants are not counted, and a composite or a PyLayer counts as one."""
        return len(own_nodes(self.program.body))

    @property
    def is_differentiable(self) -> bool:
        body = self.program.body
        return bool(needing_gradient(body.arguments) and needing_gradient(body.results))

    def plain(self, arithmetic: Arithmetic) -> Case:
        """Fit to be run often and anywhere: no effects, no lists among the results, no inputs to round."""
        program, arrays = self.program, [arithmetic.held(array, array.dtype) for array in self.arrays]
        if any(node.has_effects for node in program.body.nodes):
            # Inputs that fail an assertion say nothing about a backend, so that error is the caller's.
            InOrder()(_Without(Callback).program(program).body, arrays)
            program = remove_dead_code(_Without(Callback, Check).program(program))
        if any(isinstance(result.type, ListType) for result in program.body.results):
            program = _unpacked(program, InOrder(float64=True)(program.body, arrays))
        return Case(program, arrays, self.model)

    def seeds(self, arithmetic: Arithmetic) -> list[np.ndarray]:
        """A gradient for each result that takes one. Ones would hide faults: a softmax would ignore them."""
        body, rng = self.program.body, np.random.default_rng(0)
        types = [result.type for result in body.results]
        sized: Sequence[Any] = types
        if not all(type.is_static for type in types):
            sized = InOrder(float64=True)(body, self.arrays)
        tracked = needing_gradient(body.results)
        return [arithmetic.held(rng.standard_normal(sized[k].shape), types[k].dtype) for k in tracked]

    def backward(self, seeds: Sequence[np.ndarray]) -> Case:
        """The program from the arguments and `seeds` to one gradient for each argument that needs one."""
        joint, places = differentiable_backward(self.program, [True] * len(seeds))
        builder, body = Builder(), joint.body
        with builder.inside(body):
            found, body.results = body.results, []
            for position, place in zip(needing_gradient(self.program.body.arguments), places):
                source = Term(builder, body.arguments[position])
                gradient = Term(builder, found[place[0]]) if place else source.zeros_like()
                if place and place[1] is not None:
                    gradient = pointwise.WHERE(Term(builder, found[place[1]]), gradient, source.zeros_like())
                gradient.item.name = gradient.item.name or f"{source.item.name or 'input'}_grad"
                body.results.append(gradient.item)
        roles = self.program.argument_roles + Program.of("", body).argument_roles[: len(seeds)]
        program = replace(Program.of(joint.name, body), argument_roles=roles)
        return Case(remove_dead_code(_TrueToName(self.program).program(program)), [*self.arrays, *seeds])


def own_nodes(region: Region) -> list[Node]:
    """The nodes that the author wrote: those in branches and loops too, but no constants or bodies."""
    nodes = []
    for node in region.nodes:
        nodes += [node] * (not node.op.is_constant)
        if isinstance(node.op, If | While):
            nodes += (inner for nested in node.regions for inner in own_nodes(nested))
    return nodes


def is_copy(node: Node, original: Node) -> bool:
    """Edits make new nodes, but those keep their op's name and their line."""
    return (node.name, node.location) == (original.name, original.location)


def _static(subject: Any) -> StaticFunction:
    if not callable(subject):
        raise TypeError(f"the oracle checks a function, a Layer or a Program, not a {type(subject).__name__}")
    function = getattr(subject, "forward", subject)
    if isinstance(function, LoadedMethod):
        function.method.require_weights()
    return function if isinstance(function, StaticFunction) else StaticFunction(function)


def _tensor(array: np.ndarray) -> Tensor:
    tensor = Tensor(array.copy())
    tensor.stop_gradient = array.dtype.kind != "f"
    return tensor


class _Without(Rewriter):
    def __init__(self, *kinds: type) -> None:
        super().__init__()
        self.kinds = kinds

    def node(self, node: Node, operands: list[Value]) -> list[Value]:
        return [] if isinstance(node.op, self.kinds) else super().node(node, operands)


class _TrueToName(Rewriter):
    """Differentiating makes some composites return what they save, too. A backend's own `gelu` would not."""

    def __init__(self, forward: Program) -> None:
        super().__init__()
        self.known = {(node.name, len(node.results)) for node in forward.body.walk()}

    def node(self, node: Node, operands: list[Value]) -> list[Value]:
        if (
            isinstance(node.op, Composite)
            and node.op.inputs
            and (node.name, len(node.results)) not in self.known
        ):
            return self.region(node.regions[0], operands)
        return super().node(node, operands)


def _unpacked(program: Program, outputs: Sequence[Any]) -> Program:
    """Each list among the results becomes its length and its items."""
    builder = Builder()

    def unpack(value: Value, output: Any) -> list[Value]:
        if not isinstance(value.type, ListType):
            return [value]
        items = [builder.apply(lists.LIST_GET, value, literal(builder, k)) for k in range(len(output))]
        return [
            builder.apply(lists.LIST_LENGTH, value),
            *(x for pair in zip(items, output) for x in unpack(*pair)),
        ]

    with builder.inside(builder.copy_region(program.body)) as body:
        body.results = [x for pair in zip(body.results, outputs) for x in unpack(*pair)]
    return replace(Program.of(program.name, body), argument_roles=program.argument_roles)
