"""The legend under a picture."""

from __future__ import annotations

from refrt_viz import style
from refrt_viz.markup import cell, label, table, text
from refrt_viz.style import LOOKS, Look


class Legend:
    """It explains only what its picture has used: boxes on one line, and signs on the next."""

    def __init__(self) -> None:
        self.kinds: set[str] = set()
        self.signs: dict[str, str] = {}

    def look(self, kind: str) -> Look:
        self.kinds.add(kind)
        return LOOKS[kind]

    def add(self, words: str, colour: str) -> None:
        self.signs[words] = colour

    def label(self, note: str, scale: str = "") -> str:
        """`scale` is the markup of a colour scale."""
        used = {look.meaning: kind for kind, look in LOOKS.items() if kind in self.kinds and look.meaning}
        signs = [cell(text(words, colour, 9)) for words, colour in sorted(self.signs.items())]
        rows = [*map("".join, ([_sample(kind) for kind in used.values()], signs))]
        lines = [table([row], cellspacing=3, cellpadding=3) for row in rows if row]
        lines += filter(None, [scale, *(text(line, style.MUTED, 9) for line in note.split("\n"))])
        # A table fills the cell that it is in, unless there are empty cells on either side to share with.
        return label(table(cell(table([cell() + cell(line) + cell()])) for line in lines)) if lines else ""


def _sample(kind: str) -> str:
    look = LOOKS[kind]
    line = "dashed" if "dashed" in look.style else "solid" if kind == "folded" else "rounded"
    return cell(text(look.meaning, size=9), bgcolor=look.fill, color=look.outline, border=1, style=line)
