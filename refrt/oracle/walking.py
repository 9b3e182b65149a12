"""Running a program in float64, while knowing which branch and which iteration each node is in."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

from refrt.ir import Node, Region
from refrt.ops.control import If, While
from refrt.runtime import Interpreter, ReferenceBackend
from refrt.runtime.backend import each_array
from refrt.runtime.interpreter import Step
from refrt.runtime.scheduler import last_uses

MAX_STEPS = 1_000_000
"""A run of more nodes than this is taken for an endless loop."""


class Turn(NamedTuple):
    """One level of nesting: a node, and which of its branches or iterations is meant, from 0."""

    node: Node
    number: int = 0

    def __str__(self) -> str:
        if isinstance(self.node.op, If):
            place = f"the {If.region_names[self.number]} branch of the if"
        elif isinstance(self.node.op, While):
            place = f"iteration {self.number + 1} of the loop"
        else:
            place = self.node.name
        return f"in {place} on line {self.node.location.line}" if self.node.location.line else f"in {place}"


Trail = tuple[Turn, ...]
"""The way to a node, outermost first."""


class Visit(NamedTuple):
    """One run of one node."""

    node: Node
    trail: Trail
    operands: list[Any]
    results: list[Any]
    turns: int = 0
    """For an `if` the branch that it took, and for a loop the number of iterations."""


class InOrder(Interpreter):
    """Runs nodes in program order, which is the order in which a reader looks for the first mistake."""

    def __init__(self, float64: bool = False, limit: int = MAX_STEPS) -> None:
        super().__init__(ReferenceBackend(float64))
        self.steps_left = limit

    def steps(self, region: Region) -> list[Step]:
        if region not in self._steps:
            self._steps[region] = list(zip(region.nodes, last_uses(region, region.nodes)))
        self.steps_left -= len(region.nodes) + 1
        if self.steps_left < 0:
            raise ValueError("the program seems to loop without end on these inputs")
        return self._steps[region]


Visits = Generator[Visit, None, list[Any]]


def visits(region: Region, arrays: Sequence[Any], trail: Trail = ()) -> Visits:
    """Each node once it has run, so a branch or a loop comes after its contents. A call is one node."""
    interpreter = InOrder(float64=True)
    return _visit(interpreter, region, [each_array(interpreter.backend.upload, x) for x in arrays], trail)


def _visit(interpreter: InOrder, region: Region, arguments: Sequence[Any], trail: Trail) -> Visits:
    values = dict(zip(region.arguments, arguments))
    for node, dead in interpreter.steps(region):
        operands, turns = [values[operand] for operand in node.operands], 0
        if isinstance(node.op, If):
            turns = 0 if operands[0] else 1
            results = yield from _visit(
                interpreter, node.regions[turns], operands[1:], (*trail, Turn(node, turns))
            )
        elif isinstance(node.op, While):
            again, *results = operands[: 1 + len(node.results)]
            while again:
                inputs = results + operands[1 + len(results) :]
                again, *results = yield from _visit(
                    interpreter, node.regions[0], inputs, (*trail, Turn(node, turns))
                )
                turns += 1
        else:
            results = interpreter.run_node(node, operands)
        yield Visit(node, trail, operands, results, turns)
        values.update(zip(node.results, results))
        for value in dead:
            del values[value]
    return [values[result] for result in region.results]
