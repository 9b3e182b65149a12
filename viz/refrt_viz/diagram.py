"""What a picture shows, with nothing yet said about colours or positions.

A program is first sketched in full. Grouping, folding and comparing then work on the diagram alone.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from refrt.ir import Node, Value


class Row(NamedTuple):
    """A line of text under a box's title."""

    kind: str
    """`note`, `parameter`, `result`, or `returned` for a result that leaves the program."""
    name: str
    type: str = ""


class Saved(NamedTuple):
    """A value that goes from a forward program to its backward program. Both show the same number."""

    number: int
    value: Value


@dataclass(eq=False, slots=True)
class Box:
    id: str
    kind: str
    """A key of `style.LOOKS`."""
    title: str
    rows: list[Row] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    """All that it stands for. A folded or repeated box has many."""
    layer: str = ""
    number: int = 0
    """An op's place in the program, from 1."""
    signature: Hashable = None
    """Equal for boxes that do the same thing, whatever their names."""
    tooltip: str = ""
    saves: list[Saved] = field(default_factory=list)
    reads: list[Saved] = field(default_factory=list)
    parameters: list[Value] = field(default_factory=list)
    gradients: int = 0
    """How many of the gradients that the program returns are made here."""
    mark: str = ""
    """`added`, `removed` or `changed`."""
    is_notable: bool = False
    """In a comparison: it is marked, or stands where the other side has a mark."""
    hidden: Frame | None = None
    """What a folded box opens into."""
    copies: int = 1
    """How many equal boxes of a repeated block it stands for."""

    @property
    def reads_of_one_copy(self) -> list[Saved]:
        """Those of the last, which in a backward program is the gradient of the first."""
        return self.reads[-(len(self.reads) // self.copies) :]


@dataclass(eq=False, slots=True)
class Frame:
    id: str
    kind: str
    """A key of `style.LOOKS`."""
    title: str
    children: list[Box | Frame] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    """The node whose regions it shows, if any."""
    layer: str = ""
    repeats: str = ""
    """Such as `×12 in sequence`."""
    copies: int = 1
    """How many times the repeats round it have multiplied its nodes."""
    mark: str = ""

    def walk(self) -> list[Box | Frame]:
        items: list[Box | Frame] = [self]
        for child in self.children:
            if isinstance(child, Frame):
                items += child.walk()
            else:
                items.append(child)
        return items

    @property
    def frames(self) -> list[Frame]:
        """Itself, and all that are inside it."""
        return [item for item in self.walk() if isinstance(item, Frame)]

    @property
    def subframes(self) -> list[Frame]:
        return [child for child in self.children if isinstance(child, Frame)]

    @property
    def boxes(self) -> list[Box]:
        return [item for item in self.walk() if isinstance(item, Box)]


Item = Box | Frame


def within(item: Item) -> list[Item]:
    """An item and all that is inside it."""
    return item.walk() if isinstance(item, Frame) else [item]


def nodes_of(item: Item) -> list[Node]:
    return [node for inner in within(item) for node in inner.nodes]


class Wire(NamedTuple):
    source: Box
    target: Box
    kind: str = "data"
    """A key of `style.WIRES`."""
    value: Value | None = None
    into: str = ""
    """The id of a frame round the target, if the wire stops at that frame's edge."""


@dataclass
class Diagram:
    root: Frame
    wires: list[Wire]
    """Those into one box are in the order of its operands."""
    is_upward: bool = False
    """A backward program runs up the page when it stands beside its forward program."""
    is_comparison: bool = False

    def incoming(self) -> dict[Box, list[Wire]]:
        wires: dict[Box, list[Wire]] = {box: [] for box in self.root.boxes}
        for wire in self.wires:
            wires[wire.target].append(wire)
        return wires
