"""Programs as text."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from refrt.ir.graph import Node, Program, Region, Value


class Names(dict["Value", str]):
    """A unique name for each value: the user's if it has one, else a number."""

    def __init__(self) -> None:
        self.taken: Counter[str] = Counter()
        self.numbers = itertools.count()

    def __missing__(self, value: Value) -> str:
        stem = value.name or str(next(self.numbers))
        self[value] = f"%{stem}#{self.taken[stem]}" if self.taken[stem] else f"%{stem}"
        self.taken[stem] += 1
        return self[value]

    def declare(self, values: list[Value]) -> str:
        marks = ("" if value.stop_gradient else " grad" for value in values)
        return ", ".join(f"{self[value]}: {value.type}{mark}" for value, mark in zip(values, marks))

    def use(self, values: list[Value]) -> str:
        return ", ".join(self[value] for value in values)


def print_attribute(value: object) -> str:
    if isinstance(value, np.ndarray):
        # The user's print options must not turn an epsilon into `0.`.
        with np.printoptions(precision=8, suppress=False, threshold=8, edgeitems=2):
            return " ".join(np.array2string(value, separator=", ").split())
    if isinstance(value, tuple):
        return f"[{', '.join(map(print_attribute, value))}]"
    return "?" if value is None else str(value)


def print_program(program: Program, names: Names | None = None) -> str:
    """Values that can receive a gradient are marked `grad`."""
    return "\n".join(program_lines(program, Names() if names is None else names))


def program_lines(program: Program, names: Names) -> Iterator[str]:
    return _region_lines(f"program {program.name}", program.body, names, "")


def _region_lines(title: str, region: Region, names: Names, indent: str) -> Iterator[str]:
    yield f"{indent}{title}({names.declare(region.arguments)}):"
    for node in region.nodes:
        yield f"{indent}  {_node_line(node, names)}"
        for title, inner in zip(getattr(node.op, "region_names", ()), node.regions):
            yield from _region_lines(title, inner, names, indent + "    ")
    yield f"{indent}  return {names.use(region.results)}".rstrip()


def _node_line(node: Node, names: Names) -> str:
    attributes = [f"{key}={print_attribute(value)}" for key, value in node.op.attributes.items()]
    if node.priority:
        attributes.append(f"priority={node.priority}")
    arguments = ", ".join(filter(None, [names.use(node.operands), *attributes]))
    results = f"{names.declare(node.results)} = " if node.results else ""
    return f"{results}{node.name}({arguments})"
