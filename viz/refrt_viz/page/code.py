"""Source text and IR as HTML."""

from __future__ import annotations

from collections.abc import Iterator
from html import escape
from itertools import islice
from typing import TYPE_CHECKING

import pygments
from pygments.formatters.html import HtmlFormatter
from pygments.lexers.python import PythonLexer

from refrt.ir import Node, Program, Region
from refrt.ir.printer import Names, program_lines

if TYPE_CHECKING:
    from refrt_viz.page.origins import Origins

MOST_IR_LINES = 1500


def python_lines(text: str) -> list[str]:
    return pygments.highlight(text, PythonLexer(stripnl=False), HtmlFormatter(nowrap=True)).split("\n")


def python_block(text: str) -> str:
    return f'<div class="code">{"".join(f"<div>{line}</div>" for line in python_lines(text)[:-1])}</div>'


def program_block(program: Program, origins: Origins) -> str:
    nodes = list(_printed_nodes(program.body))
    rows = [
        f"<div {origins.attribute([node] if node else [])}>{escape(line)}</div>"
        for line, node in islice(zip(program_lines(program, Names()), nodes), MOST_IR_LINES)
    ]
    rest = f"<p>{len(nodes) - len(rows):,} more lines. Printing the program gives them all.</p>"
    return f'<div class="code">{"".join(rows)}</div>' + rest * (len(nodes) > len(rows))


def _printed_nodes(region: Region) -> Iterator[Node | None]:
    """The node on each line of a printed region. Its first and last lines have none."""
    yield None
    for node in region.nodes:
        yield node
        for inner in node.regions:
            yield from _printed_nodes(inner)
    yield None
