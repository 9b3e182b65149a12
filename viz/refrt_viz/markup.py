"""Graphviz's HTML-like labels. The user's text enters a picture only through `text` and `tooltip`."""

from __future__ import annotations

import html
from collections.abc import Iterable

import graphviz

from refrt_viz import style


def printable(words: str) -> str:
    """XML has no way to hold most control characters, so they show as Python would write them."""
    return words if words.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in words)


def _escaped(words: str) -> str:
    # Graphviz would read \N as the node's name.
    return html.escape(printable(words)).replace("\\", "\\\\")


def text(words: str, colour: str = style.INK, size: float = 10, bold: bool = False) -> str:
    if not words:
        return ""  # An empty font element is a syntax error.
    inner = f"<b>{_escaped(words)}</b>" if bold else _escaped(words)
    return f'<font color="{colour}" point-size="{size}">{inner}</font>'


def tooltip(words: str) -> str | None:
    return graphviz.nohtml("\\n".join(map(_escaped, words.split("\n")))) if words else None


def cell(content: str = "", **attributes: object) -> str:
    return f"<td{_attributes(attributes)}>{content}</td>"


def table(rows: Iterable[str], **attributes: object) -> str:
    """Each row is one or more cells."""
    attributes = {"border": 0, "cellspacing": 0, "cellpadding": 1} | attributes
    return f"<table{_attributes(attributes)}>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


def label(content: str) -> str:
    return f"<{content}>" if content else ""


def _attributes(attributes: dict[str, object]) -> str:
    return "".join(f' {name}="{value}"' for name, value in attributes.items())
