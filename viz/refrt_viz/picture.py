"""A finished picture, and turning DOT text into files."""

from __future__ import annotations

import os
import pickle
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from refrt_viz import style

FORMATS = ("svg", "png", "pdf", "dot")
TIMEOUT = 30.0
"""In seconds."""
PNG_DPI, PNG_LONGEST_INCHES = 144, 100


class LayoutError(RuntimeError):
    """Graphviz failed, or took too long."""


@dataclass(frozen=True, repr=False)
class Picture:
    source: str
    """The DOT text. The same program always gives the same text."""
    timeout: float = TIMEOUT

    def render(self, format: str) -> bytes:
        if format not in FORMATS:
            raise ValueError(f"a picture is one of {', '.join(FORMATS)}, not {format!r}")
        if format == "dot":
            return self.source.encode()
        if format == "svg":
            (svg,) = render_svg([self.source], self.timeout)
            theme = (
                f"<style>@media (prefers-color-scheme:dark){{{style.dark_rules('.refrt-picture')}}}</style>"
            )
            return svg.replace(">", f">{theme}", 1).encode()
        # Sharp on a dense screen, but scaled down before it outgrows what an image viewer opens.
        bounds = f'{{\n\tgraph [dpi={PNG_DPI} size="{PNG_LONGEST_INCHES}"]' if format == "png" else "{"
        return _lay_out([self.source.replace("{", bounds, 1)], format, self.timeout)[0]

    def save(self, path: str | os.PathLike[str]) -> None:
        """The extension chooses the format."""
        data = self.render(Path(path).suffix.lower().removeprefix("."))
        Path(path).write_bytes(data)

    def _repr_svg_(self) -> str:
        return self.render("svg").decode()

    def __repr__(self) -> str:
        return "<Picture: show it in a notebook, or call .save(path)>"


def render_svg(sources: Sequence[str], timeout: float = TIMEOUT) -> list[str]:
    """Bare `svg` elements, without the titles in which Graphviz would show its ids as tooltips."""
    return [_tidied(file.decode()) for file in _lay_out(sources, "svg", timeout)]


def _tidied(svg: str) -> str:
    font = f' font-family="{style.FONT}"'
    svg = re.sub(r"<!--.*?-->\n|<title>.*?</title>\n", "", svg[svg.index("<svg") :])
    svg = svg.replace(font, "").replace(' text-anchor="start"', "")  # They are half of the file.
    return svg.replace("<svg", f'<svg class="refrt-picture"{font}', 1)


def _lay_out(sources: Sequence[str], format: str, timeout: float) -> list[bytes]:
    command = [sys.executable, "-P", str(Path(__file__).with_name("layout.py"))]
    try:
        done = subprocess.run(
            command, input=pickle.dumps((format, sources)), capture_output=True, timeout=timeout
        )
    except subprocess.TimeoutExpired:
        raise LayoutError(
            f"Graphviz did not finish the layout in {timeout:g} s. Show less, with a smaller depth or a "
            "focus on one Layer, or allow a longer timeout. A .dot file needs no layout."
        ) from None
    # Graphviz reports a malformed label only here, and draws the rest.
    if done.returncode or b"Error" in done.stderr:
        reason = done.stderr.decode(errors="replace").strip()[-600:] or f"exit code {done.returncode}"
        raise LayoutError(f"Graphviz failed: {reason}")
    return pickle.loads(done.stdout)
