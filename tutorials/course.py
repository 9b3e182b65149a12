"""What the chapters share: showing a picture, showing an error, and checking an exercise."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import graphviz
import numpy as np

from refrt_viz import Picture, style

np.set_printoptions(precision=3, suppress=True)

Check = Callable[[Any], None]
CHECKS: dict[str, Check] = {}
"""The exercises met so far, by the name of what the reader has to write."""


def show(picture: Picture, name: str) -> None:
    """A notebook displays the picture. A script saves it, and says where."""
    if "ipykernel" in sys.modules:
        from IPython.display import display

        display(picture)
        return
    path = Path("course-pictures", f"{name}.svg")
    path.parent.mkdir(exist_ok=True)
    picture.save(path)
    print(f"[picture: {path}]")


def sketch(edges: Iterable[tuple[str, str]]) -> Picture:
    """Boxes and arrows, for the graphs that the chapters build by hand."""
    graph = graphviz.Digraph(graph_attr={"rankdir": "LR", "bgcolor": style.PAPER, "pad": "0.15"})
    graph.attr("node", shape="box", style="rounded,filled", color=style.BLUE, fillcolor=style.BLUE_TINT)
    graph.attr("node", fontname=style.FONT, fontsize="11", fontcolor=style.INK, height="0.3")
    graph.attr("edge", color=style.LINE, arrowsize="0.6")
    for start, end in edges:
        graph.edge(start, end)
    return Picture(graph.source)


@contextmanager
def fails(kind: type[Exception]) -> Iterator[None]:
    """The block is meant to raise. Print the error, and go on."""
    try:
        yield
    except kind as error:
        print(f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ()), sep="\n")
    else:
        print(f"No {kind.__name__} this time.")


def exercise(answer: Any) -> Callable[[Check], None]:
    """Run the decorated check on `answer` now, and say how it went."""

    def run(check: Check) -> None:
        CHECKS[answer.__name__] = check
        print(f"{answer.__name__}: {verdict(check, answer)}")

    return run


def verdict(check: Check, answer: Any) -> str:
    try:
        check(answer)
    except NotImplementedError:
        return "not solved yet."
    except AssertionError as error:
        *_, frame = traceback.extract_tb(error.__traceback__)
        return f"not right yet. {error}" if str(error) else f"not right yet. This fails:\n  {frame.line}"
    except Exception as error:
        return f"not right yet. It raises {type(error).__name__}: {error}"
    return "correct."
