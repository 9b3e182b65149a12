"""Running a program by hand, as in a debugger."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass

from refrt.ir import Node, Program, Region, Value
from refrt.ir.printer import Names, print_program
from refrt.ops.control import If, While
from refrt.runtime.backend import Buffer, each_array
from refrt.runtime.errors import blame
from refrt.runtime.interpreter import Interpreter

Walk = Generator[Node, None, list[Buffer]]
"""Pauses before each node, and in the end returns results."""


@dataclass
class Frame:
    """One run of a region. Nothing is freed, so that every value can still be looked at."""

    region: Region
    values: dict[Value, Buffer]


class Stepper:
    """Always stands before `node`, which is None once the program has ended and `results` is set."""

    def __init__(
        self, program: Program, arguments: Sequence[Buffer], interpreter: Interpreter | None = None
    ) -> None:
        self.interpreter = interpreter or Interpreter()
        self.names = Names()
        print_program(program, self.names)  # So that values have the names that `print(program)` shows.
        self.frames: list[Frame] = []
        self.node: Node | None = None
        self.results: list[Buffer] | None = None
        upload = self.interpreter.backend.upload
        self._walk = self._walk_region(program.body, [each_array(upload, x) for x in arguments])
        self._advance()

    @property
    def depth(self) -> int:
        """How many regions deep `node` is. The program's own nodes are at 0."""
        return len(self.frames) - 1

    def step(self) -> Node | None:
        """Run `node`, or enter it if it has a region. Returns the next node."""
        if self.node is None:
            raise RuntimeError("the program has ended, so there is no node to run")
        self._advance()
        return self.node

    def step_over(self) -> Node | None:
        """Run `node` with all that is inside it."""
        depth = self.depth
        self.step()
        while self.node and self.depth > depth:
            self.step()
        return self.node

    def finish(self) -> list[Buffer]:
        while self.results is None:
            self.step()
        return self.results

    def __iter__(self) -> Iterator[Node]:
        """Each node, just before it runs."""
        while self.node:
            yield self.node
            self.step()

    @property
    def values(self) -> dict[str, Value]:
        """By printed name, what has been computed in the regions that are running."""
        return {self.names[value]: value for frame in self.frames for value in frame.values}

    def __getitem__(self, value: Value | str) -> Buffer:
        """A value, or a name such as `"%h"`, as a NumPy array."""
        found = self.values.get("%" + value.removeprefix("%")) if isinstance(value, str) else value
        for frame in self.frames:
            if found in frame.values:
                return each_array(self.interpreter.backend.download, frame.values[found])
        raise KeyError(f"{value} has no value at this point; these do: {', '.join(self.values)}")

    def _advance(self) -> None:
        self.node = None  # If the node raises, the frames stay as they were, to be looked at.
        try:
            self.node = next(self._walk)
        except StopIteration as end:
            self.results = [each_array(self.interpreter.backend.download, x) for x in end.value]

    def _walk_region(self, region: Region, arguments: Sequence[Buffer]) -> Walk:
        values = dict(zip(region.arguments, arguments, strict=True))
        self.frames.append(Frame(region, values))
        for node, _ in self.interpreter.steps(region):
            yield node
            try:
                results = yield from self._walk_node(node, [values[operand] for operand in node.operands])
            except Exception as error:
                blame(error, node.location)
                raise
            values.update(zip(node.results, results))
        if len(self.frames) > 1:
            self.frames.pop()
        return [values[result] for result in region.results]

    def _walk_node(self, node: Node, operands: list[Buffer]) -> Walk:
        backend = self.interpreter.backend
        if not node.regions or backend.is_kernel(node):
            return self.interpreter.run_node(node, operands)
        if isinstance(node.op, If):
            taken = node.regions[0 if backend.download(operands[0]) else 1]
            return (yield from self._walk_region(taken, operands[1:]))
        if isinstance(node.op, While):
            count = 1 + len(node.results)
            while backend.download(operands[0]):
                operands[:count] = yield from self._walk_region(node.regions[0], operands[1:])
            return operands[1:count]
        return (yield from self._walk_region(node.regions[0], operands))
