"""Values, nodes, regions and programs.

The IR is in SSA form and has no mutation: every value is defined once, as a region's argument or
a node's result. A region uses nothing from outside itself, so its edges are the whole story.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from refrt.ir.location import Location
from refrt.ir.printer import print_program
from refrt.ir.types import Type

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True)
class Op:
    """What a node does. The dataclass fields of a subclass are the op's attributes."""

    name: ClassVar[str]
    has_effects: ClassVar[bool] = False
    is_constant: ClassVar[bool] = False

    @property
    def attributes(self) -> dict[str, Any]:
        """The fields worth showing to a person."""
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.repr}

    def result_types(self, operands: Sequence[Type], regions: Sequence[Region]) -> list[Type]:
        """The type rule. Raises ValueError if the operands or regions do not suit the op."""
        raise NotImplementedError

    def sizes(self, operands: Sequence[Any]) -> Sequence[Any]:
        """The operands whose values, and not only whose shapes, decide the shape of the result."""
        return ()

    def require(self, condition: object, problem: str) -> None:
        if not condition:
            raise ValueError(f"{self.name} {problem}")


@dataclass(eq=False, slots=True)
class Value:
    type: Type
    stop_gradient: bool = True
    name: str = ""
    """The user's name for it, if there is one. Names need not be unique."""
    producer: Node | None = field(default=None, repr=False)
    """None for a region's argument."""
    region: Region | None = field(default=None, repr=False)


@dataclass(eq=False, slots=True)
class Node:
    op: Op
    operands: list[Value]
    results: list[Value]
    regions: list[Region]
    location: Location
    priority: int = 0

    @property
    def name(self) -> str:
        return self.op.name

    @property
    def has_effects(self) -> bool:
        """Must it run even if nobody uses its results, and in order with others like it?"""
        return self.op.has_effects or any(
            inner.has_effects for region in self.regions for inner in region.nodes
        )

    def add_result(self, like: Value, type: Type | None = None) -> Value:
        """Append a result that stands for `like`, a value of one of this node's regions."""
        region = self.results[0].region if self.results else None
        self.results.append(Value(type or like.type, like.stop_gradient, like.name, self, region))
        return self.results[-1]

    def __repr__(self) -> str:
        return f"<{self.name} at line {self.location.line}>"


@dataclass(eq=False, repr=False)
class Region:
    """A closed piece of program: arguments in, results out."""

    arguments: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    """In program order, which is one of the graph's topological orders."""
    results: list[Value] = field(default_factory=list)

    @cached_property
    def graph(self) -> nx.DiGraph:
        """The nodes as a DAG. An edge carries `values`, or has none and only orders two effects.

        It is built on first use. Passes make new regions and leave finished ones alone.
        """
        import networkx as nx  # Slow to import, and eager mode never needs it.

        graph: nx.DiGraph = nx.DiGraph()
        graph.add_nodes_from(self.nodes)
        for node in self.nodes:
            used: dict[Node, list[Value]] = {}
            for operand in node.operands:
                if operand.producer is not None:
                    used.setdefault(operand.producer, []).append(operand)
            graph.add_edges_from((producer, node, {"values": values}) for producer, values in used.items())
        effects = [node for node in self.nodes if node.has_effects]
        for earlier, later in zip(effects, effects[1:]):
            if not graph.has_edge(earlier, later):
                graph.add_edge(earlier, later, values=[])
        return graph

    def add_argument(self, type: Type, stop_gradient: bool = True, name: str = "") -> Value:
        self.arguments.append(Value(type, stop_gradient, name, None, self))
        return self.arguments[-1]

    def walk(self) -> Iterator[Node]:
        """Every node, with those of nested regions after the node that owns them."""
        for node in self.nodes:
            yield node
            for region in node.regions:
                yield from region.walk()


Role = Literal["input", "parameter", "output", "state", "saved", "gradient", "presence"]
"""What an argument or result of a program is for.

- `parameter`: a tensor that the function found by itself, such as a weight or a buffer.
- `state`: a new value for an input, parameter or attribute, written back after the run.
- `saved`: passed from a forward program to its backward program.
- `presence`: a bool that says whether a gradient exists. No gradient is not a zero gradient.
"""


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    name: str
    body: Region
    argument_roles: tuple[Role, ...]
    result_roles: tuple[Role, ...]

    @classmethod
    def of(cls, name: str, body: Region) -> Program:
        """A program with nothing but inputs and outputs."""
        inputs: tuple[Role, ...] = ("input",)
        outputs: tuple[Role, ...] = ("output",)
        return cls(name, body, inputs * len(body.arguments), outputs * len(body.results))

    @property
    def graph(self) -> nx.DiGraph:
        return self.body.graph

    def arguments(self, role: Role) -> list[Value]:
        return [value for value, its in zip(self.body.arguments, self.argument_roles) if its == role]

    def results(self, role: Role) -> list[Value]:
        return [value for value, its in zip(self.body.results, self.result_roles) if its == role]

    def with_body(self, body: Region) -> Program:
        return dataclasses.replace(self, body=body)

    def __str__(self) -> str:
        return print_program(self)

    __repr__ = __str__
