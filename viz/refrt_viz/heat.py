"""Colouring boxes by a number that each node has, such as its time or its error."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from refrt.ir import Node
from refrt_viz import style
from refrt_viz.diagram import Frame, Item
from refrt_viz.markup import cell, table, text


@dataclass
class Heat:
    numbers: Mapping[Node, float]
    label: str
    combine: Callable[[list[float]], float]

    def of(self, item: Item) -> float | None:
        """A box that stands for several nodes, or hides a body, combines their numbers."""
        if item.kind in ("if", "while"):  # The box of its test shows the number.
            return None
        nodes = dict.fromkeys(item.nodes)
        if not isinstance(item, Frame) and item.kind != "test":
            nodes |= {inner: None for node in item.nodes for body in node.regions for inner in body.walk()}
        found = [float(self.numbers[node]) for node in nodes if node in self.numbers]
        return None if not found else math.nan if any(map(math.isnan, found)) else self.combine(found)


class Scale:
    """The colours of one picture. It is logarithmic if the numbers span more than two decades."""

    def __init__(self, heat: Heat, items: Iterable[Item]) -> None:
        self.label = heat.label
        self.numbers = {item: number for item in items if (number := heat.of(item)) is not None}
        finite = [number for number in self.numbers.values() if math.isfinite(number)]
        self.low, self.high = min(finite, default=0), max(finite, default=0)
        smallest = min((number for number in finite if number > 0), default=math.inf)
        self.is_log = self.low >= 0 and self.high > 100 * smallest
        self.low = smallest if self.is_log else self.low

    def colour(self, number: float) -> str:
        """NaN and infinity get the darkest colour, and so does a number that is the only one."""
        if number <= self.low or not number < self.high:
            return style.HEAT[0 if number <= self.low and (number < self.high or not number) else -1]
        at, low, high = (math.log(x) if self.is_log else x for x in (number, self.low, self.high))
        return style.HEAT[round((at - low) / (high - low) * (len(style.HEAT) - 1))]

    def words(self, number: float) -> str:
        return f"{self.label} {number:.3g}"

    def legend(self) -> str:
        name = f"{self.label} (log scale)" if self.is_log else self.label
        steps = "".join(cell(bgcolor=colour, width=16) for colour in style.HEAT)
        low, high = (
            text(words, style.MUTED, 9) for words in (f"{name}  {self.low:.3g} ", f" {self.high:.3g}")
        )
        return table([cell(low) + steps + cell(high)])
