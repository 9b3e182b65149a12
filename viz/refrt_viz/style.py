"""How each kind of thing looks. The hues are Okabe and Ito's, which colour-blind readers can tell apart.

No meaning rests on hue alone: each kind also has its own outline, shape or words.
"""

from __future__ import annotations

from typing import NamedTuple

FONT = "Arial,Helvetica,sans-serif"


class Colour(NamedTuple):
    """DOT text has the light one. An SVG file swaps in the dark one when its reader prefers that."""

    light: str
    dark: str


_PALETTE: list[Colour] = []


def _colour(light: str, dark: str) -> str:
    _PALETTE.append(Colour(light, dark))
    return light


PAPER = _colour("#ffffff", "#14181f")
INK = _colour("#1b2330", "#e8edf4")
MUTED = _colour("#59636f", "#a4afbd")
LINE = _colour("#4a5565", "#aab4c2")
FAINT = _colour("#b3bbc6", "#525c6b")
GREY, GREY_TINT = _colour("#858e9a", "#7d8794"), _colour("#f1f2f4", "#22272f")
WASH, PLAIN = _colour("#f8f9fb", "#1a1f28"), _colour("#fefefe", "#1c222b")
BLUE, BLUE_TINT = _colour("#0072b2", "#56b4e9"), _colour("#e3f1fa", "#15324a")
DEEP_BLUE_TINT = _colour("#c9e3f5", "#1c4566")
GREEN, GREEN_TINT = _colour("#007a59", "#3fcfa4"), _colour("#dcf3eb", "#12392f")
GREEN_WASH = _colour("#f1faf7", "#152420")
ORANGE, ORANGE_TINT = _colour("#a86c00", "#f0b13c"), _colour("#fdeecb", "#46350f")
ORANGE_WASH = _colour("#fffaee", "#242117")
PURPLE, PURPLE_TINT = _colour("#a03f78", "#eba3cc"), _colour("#f8e3ef", "#46233a")
PURPLE_WASH = _colour("#fdf6fa", "#251c24")
RED, RED_TINT = _colour("#c24e00", "#ff9557"), _colour("#fde2d0", "#522812")

HEAT = ("#fff7d6", "#fee79a", "#fecf66", "#fead3b", "#f68522", "#e8650f")
HEAT_INK = "#1c1a17"
"""The scale darkens steadily, and is the same on a dark page."""


class Look(NamedTuple):
    outline: str
    fill: str
    meaning: str = ""
    """Its words in the legend, if it needs any."""
    style: str = "rounded"
    shape: str = "box"


LOOKS = {
    # Boxes
    "input": Look(GREEN, GREEN_TINT, "input or output", style="rounded,bold"),
    "output": Look(GREEN, GREEN_TINT, "input or output", style="rounded,bold"),
    "op": Look(BLUE, BLUE_TINT, "op"),
    "no_grad": Look(GREY, GREY_TINT, "no gradient", style="rounded,dashed"),
    "folded": Look(BLUE, DEEP_BLUE_TINT, "folded", style="solid", shape="box3d"),
    "test": Look(ORANGE, ORANGE_TINT, style="diagonals"),
    "merge": Look(ORANGE, ORANGE_TINT, "merged or carried"),
    "carried": Look(ORANGE, ORANGE_TINT, "merged or carried"),
    "passed": Look(FAINT, PLAIN),
    "saved": Look(PURPLE, PURPLE_TINT, "saved for backward"),
    # Marks
    "same": Look(FAINT, PLAIN, "unchanged"),
    "added": Look(BLUE, DEEP_BLUE_TINT, "+ added", style="rounded,bold"),
    "removed": Look(RED, RED_TINT, "− removed", style="rounded,dashed,bold"),
    "changed": Look(ORANGE, ORANGE_TINT, "≠ changed", style="rounded,bold"),
    # Frames
    "panel": Look(PAPER, PAPER),
    "layer": Look(FAINT, WASH),
    "run": Look(FAINT, WASH),
    "if": Look(ORANGE, ORANGE_WASH),
    "while": Look(ORANGE, ORANGE_WASH),
    "arm": Look(FAINT, PAPER),
    "pylayer": Look(GREEN, GREEN_WASH),
    "kernel": Look(BLUE, WASH),
}
SIGNS = {"added": "+ ", "removed": "− ", "changed": "≠ ", "": ""}


class Stroke(NamedTuple):
    colour: str
    style: str = "solid"
    meaning: str = ""


WIRES = {
    "data": Stroke(LINE),
    "no_grad": Stroke(GREY, "dashed"),
    "control": Stroke(ORANGE),
    "repeat": Stroke(ORANGE, "dashed", "next iteration"),
    "order": Stroke(GREY, "dotted", "order of effects"),
    "removed": Stroke(RED, "dashed"),
}


def dark_rules(scope: str) -> str:
    """CSS that recolours the pictures inside `scope`."""
    return "".join(
        f'{scope} [{paint}="{light}"]{{{paint}:{dark}}}'
        for light, dark in _PALETTE
        for paint in ("fill", "stroke")
    )
