"""The list on the left of the page: the source lines that nodes came from, or a saved model's Layers."""

from __future__ import annotations

import ast
import linecache
import os
from collections.abc import Iterable
from html import escape

from refrt.ir import Location, Node
from refrt.jit import Lowered
from refrt_viz.page import code

MOST_LAYERS = 2000


class Origins:
    """Each origin has a number. Whatever shows nodes lists theirs, and so lights up with them."""

    def __init__(self, lowered: Lowered) -> None:
        self.locations = dict.fromkeys(node.location for node in lowered.traced.body.walk())
        lines = {location.text for location in self.locations if _is_python(location)}
        # The nodes of a plain `Sequential` all have one line, the one that lowered it.
        self.has_source = len(lines) > 1 or any(line in lowered.source for line in lines)
        self.numbers: dict[tuple[str, int] | str, int] = {}
        for location in self.locations:
            for key in self.keys(location):
                self.numbers.setdefault(key, len(self.numbers))

    def keys(self, location: Location) -> list[tuple[str, int] | str]:
        if self.has_source:
            return [(location.file, location.line)] if _is_python(location) else []
        parts = location.layer.split(".") if location.layer else []
        return [".".join(parts[:end]) for end in range(1, len(parts) + 1)]

    def attribute(self, nodes: Iterable[Node]) -> str:
        """`data-from` has the nodes' own origins. `data-under` has the Layers round those."""
        # A fused kernel does the work of several lines.
        inner = (
            x for node in nodes for x in [node, *(node.regions[0].nodes if node.name == "fused" else [])]
        )
        paths = [self.keys(location) for location in {x.location for x in inner if not x.op.is_constant}]
        own, outer = (
            {key for path in paths for key in path[-1:]},
            {key for path in paths for key in path[:-1]},
        )
        return f'data-from="{self.listed(own)}"' + (f' data-under="{self.listed(outer)}"' if outer else "")

    def listed(self, keys: set[tuple[str, int] | str]) -> str:
        return " ".join(map(str, sorted(self.numbers[key] for key in keys if key in self.numbers)))

    def html(self) -> str:
        if not self.has_source:
            paths = [path for path in self.numbers if isinstance(path, str)][:MOST_LAYERS]
            rows = (
                self.row(path, "  " * path.count(".") + escape(path.rpartition(".")[2])) for path in paths
            )
            return f'<h2>Layers</h2><div class="code">{"".join(rows) or "This program names none."}</div>'
        files: dict[str, set[int]] = {}
        for location in filter(_is_python, self.locations):
            files.setdefault(location.file, set()).add(location.line)
        return "".join(self.file(file, lines) for file, lines in files.items())

    def file(self, file: str, used: set[int]) -> str:
        text = "".join(linecache.getlines(file))
        lines, shown = code.python_lines(text), _lines_round(text, used)
        rows: list[str] = []
        for number in sorted(shown):
            gap = '<div class="gap"></div>' if rows and number - 1 not in shown else ""
            rows.append(gap + self.row((file, number), f"<i>{number}</i>{lines[number - 1]}"))
        return f'<h2>{escape(os.path.basename(file))}</h2><div class="code">{"".join(rows)}</div>'

    def row(self, key: tuple[str, int] | str, html: str) -> str:
        if key not in self.numbers:
            return f"<div>{html}</div>"
        return f'<div class="origin" data-from="{self.numbers[key]}" tabindex="0" role="button">{html}</div>'


def _is_python(location: Location) -> bool:
    return bool(location.text) and not location.file.endswith(".json")


def _lines_round(text: str, used: set[int]) -> set[int]:
    """The functions that hold the used lines, and the headings of their classes. The rest may be private."""
    shown = set(used)
    try:
        pending: list[ast.AST] = [ast.parse(text)]
    except SyntaxError:  # A notebook cell with a magic command, or a file edited since it ran.
        return shown
    while pending:
        for child in ast.iter_child_nodes(pending.pop()):
            if not isinstance(child, ast.FunctionDef | ast.ClassDef):
                pending.append(child)
            elif not used.isdisjoint(span := range(child.lineno, (child.end_lineno or child.lineno) + 1)):
                shown.update(span if isinstance(child, ast.FunctionDef) else [child.lineno])
                pending.append(child)
    return shown
