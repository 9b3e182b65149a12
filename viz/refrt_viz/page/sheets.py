"""The pictures of one section. Layout needs Graphviz, so each state of folding is drawn beforehand."""

from __future__ import annotations

import re
from collections import deque
from dataclasses import dataclass, replace
from html import escape

from refrt_viz.diagram import Box, Diagram, Item, within
from refrt_viz.folding import excerpt
from refrt_viz.page.origins import Origins
from refrt_viz.views import View


@dataclass
class Sheet:
    title: str
    source: str
    diagrams: list[Diagram]

    def html(self, svg: str, origins: Origins) -> str:
        """Tell the script what each shape stands for. Ids recur in other sheets, so they become data."""
        items = {item.id: item for diagram in self.diagrams for item in diagram.root.walk()}

        def described(tag: re.Match[str]) -> str:
            if (item := items.get(tag[1])) is None:
                return "<g"
            return (
                f'<g data-id="{item.id}" {origins.attribute(item.nodes)} data-words="{escape(_words(item))}"'
            )

        shapes = re.sub(r'<g id="([^"]*)"', described, svg)
        return f'<div class="sheet" data-title="{escape(self.title)}" hidden>{shapes}</div>'


def sheets_of(view: View, most_boxes: int) -> list[Sheet]:
    """The whole view, the same with everything folded, and then the inside of each folded box."""
    view = view.structured()
    whole = view.fold()
    sheets = [Sheet("whole", view.write(whole, None), whole)]
    closed = view.fold(0)
    if (source := view.write(closed, None)) != sheets[0].source:
        sheets.append(Sheet("folded", source, closed))

    waiting = deque(zip(view.diagrams, whole))
    while waiting:
        diagram, shown = waiting.popleft()
        for box in shown.root.boxes:
            if box.hidden and most_boxes > 0:
                part = excerpt(diagram, set(box.hidden.boxes).__contains__)
                (inside,) = replace(view, diagrams=[part]).fold(opened=box.hidden)
                sheets.append(Sheet(box.title, view.write([inside], None), [inside]))
                waiting.append((part, inside))
                most_boxes -= len(inside.root.boxes)
    return sheets


def _words(item: Item) -> str:
    """What a search finds a shape by. A folded box is found by anything inside it."""
    items = within(item.hidden) if isinstance(item, Box) and item.hidden else [item]
    words = [word for one in items for word in (one.title, one.layer)]
    words += [f"{row.name} {row.type}".strip() for one in items if isinstance(one, Box) for row in one.rows]
    return "|".join(dict.fromkeys(filter(None, words))).lower()
