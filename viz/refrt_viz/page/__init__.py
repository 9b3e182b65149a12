"""One offline HTML page that follows a program from its source to its kernels."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from html import escape
from importlib import resources
from string import Template
from typing import NamedTuple

from refrt.ir import Program, Value
from refrt.ir.collector import collector_paused
from refrt.jit import Lowered
from refrt.passes import optimise
from refrt_viz import style, views
from refrt_viz.page import code, kernels
from refrt_viz.page.origins import Origins
from refrt_viz.page.sheets import Sheet, sheets_of
from refrt_viz.picture import TIMEOUT, render_svg

BOXES_IN_FULL, BOXES_IN_BRIEF = 1000, 150
"""Folded boxes are given pictures of their own until a section has this many boxes in all.

The forward and backward programs get the larger share.
"""
SHEETS_IN_BATCH = 24
"""Enough to be worth starting a process for."""

STAGES = {
    "traced": "Running the function on symbolic tensors records each op, and both arms of each branch.",
    "split": "Differentiating makes a backward program. The forward one also returns what that will read.",
    "pylayer_results_pruned": "A PyLayer loses its backward region, and the results that nobody uses.",
    "pylayer_operands_pruned": "A PyLayer loses the operands that its forward does not need.",
    "inlined": "Named functions and PyLayers give way to the primitives inside them.",
    "simplified": "Constants are folded, equal nodes are merged, and unused ones go.",
    "decomposed": "Ops such as softmax become simpler ones, and what a loop does not change moves out of it.",
    "fused": "Neighbouring pointwise ops and reductions become single kernels.",
}


class Section(NamedTuple):
    group: str
    name: str
    about: str
    sheets: list[Sheet] = []
    text: str = ""
    """HTML. With sheets it is the other way to look at them."""


@collector_paused()
def explain(lowered: Lowered, title: str = "", timeout: float = 2 * TIMEOUT) -> str:
    """The page's HTML. Of the user's files it quotes only the functions that made nodes."""
    if not isinstance(lowered, Lowered):
        raise TypeError(f"explain needs what `.lower(...)` returns, not a {type(lowered).__name__}")
    origins = Origins(lowered)
    sections, svgs = _laid_out(_sections(lowered, origins), timeout)
    files = resources.files(__name__)
    return Template((files / "page.html").read_text("utf-8")).substitute(
        title=escape(title or views.name_of(lowered)),
        style=(files / "page.css").read_text("utf-8"),
        dark_pictures=style.dark_rules("[data-theme=dark]"),
        script=(files / "page.js").read_text("utf-8"),
        origins=origins.html(),
        tabs=_tabs(sections),
        sections="\n".join(_section(section, svgs, origins) for section in sections),
    )


def _laid_out(coming: Iterator[Section], timeout: float) -> tuple[list[Section], Iterator[str]]:
    """The sections, and the SVG of each sheet. Graphviz works on one batch while the next is being made."""
    sections, sources, batches = [], [], []
    with ThreadPoolExecutor() as threads:
        for section in coming:
            sections.append(section)
            sources += [sheet.source for sheet in section.sheets]
            if len(sources) >= SHEETS_IN_BATCH:
                batches.append(threads.submit(render_svg, sources, timeout))
                sources = []
        batches.append(threads.submit(render_svg, sources, timeout))
    return sections, itertools.chain(*(batch.result() for batch in batches))


def _sections(lowered: Lowered, origins: Origins) -> Iterator[Section]:
    if lowered.converted_source:
        about = (
            "Each branch and loop body is now a function, so the converter can run it in Python or trace it."
        )
        yield Section("Convert", "converted source", about, text=code.python_block(lowered.converted_source))
    yield from _passes(lowered.stages, origins)
    yield from _programs(lowered, origins)
    yield from _running(lowered, origins)


def _passes(stages: Mapping[str, Program], origins: Origins) -> Iterator[Section]:
    outlines = {name: _outline(program) for name, program in stages.items()}
    for before, name in itertools.pairwise(["", *stages]):
        if not before:
            sheets = sheets_of(views.program_view(stages[name], name), BOXES_IN_BRIEF)
        elif outlines[before] == outlines[name]:
            sheets = []
        else:
            view = views.diff_view(stages[before], stages[name], (before, name))
            has_news = any(item.mark for diagram in view.diagrams for item in diagram.root.walk())
            sheets = sheets_of(view, BOXES_IN_BRIEF) if has_news else []
        about = STAGES.get(name, "") + " It changes no op of this program." * (not sheets)
        text = code.program_block(stages[name], origins)
        yield Section("Passes", name.removeprefix("pylayer_").replace("_", " "), about, sheets, text)


def _outline(program: Program) -> list[object]:
    """Equal for two stages that have the same ops, wired alike. That is far quicker to tell than a diff."""
    numbers: dict[Value, int] = defaultdict(itertools.count().__next__)

    def described(values: list[Value]) -> list[object]:
        return [(numbers[value], value.type) for value in values]

    ops = [
        (node.op, node.priority, described(node.operands + node.results))
        + tuple(described(inner.arguments + inner.results) for inner in node.regions)
        for node in program.body.walk()
    ]
    return [*ops, described(program.body.arguments + program.results("output"))]


def _programs(lowered: Lowered, origins: Origins) -> Iterator[Section]:
    def in_full(name: str, about: str, view: views.View, program: Program) -> Section:
        text = code.program_block(program, origins)
        return Section("Programs", name, about, sheets_of(view, BOXES_IN_FULL), text)

    subject = views.name_of(lowered)
    about = "What a call runs, in the user's own ops."
    yield in_full("forward", about, views.forward_view(lowered, subject), lowered.forward)
    if lowered.backward is not None:
        about = "It reads saved values and the outputs' gradients. A loop's gradient is a reversed loop."
        yield in_full("backward", about, views.backward_view(lowered, subject), lowered.backward)
        about = "Each op stands beside its gradient. What is saved is held until backward has run."
        yield Section("Programs", "joint", about, sheets_of(views.joint_view(lowered), BOXES_IN_BRIEF))
    if any(node.name == "pylayer" for node in lowered.forward.body.walk()):
        about = "Once the backward program exists, a PyLayer can lose what its forward has no use for."
        yield Section("Programs", "pylayer", about, sheets_of(views.pylayer_view(lowered), BOXES_IN_BRIEF))


def _running(lowered: Lowered, origins: Origins) -> Iterator[Section]:
    fused = {"forward": lowered.stages["fused"]}
    if lowered.backward is not None:
        fused["backward"] = optimise(lowered.backward)["fused"]
    for name, program in fused.items():
        about = f"The fused {name} program in the order in which it runs."
        sheets = sheets_of(views.schedule_view(program, name), BOXES_IN_BRIEF)
        yield Section("Run", f"{name} schedule".removeprefix("forward "), about, sheets)
    about = "The Numba source of each launch. Launches with equal text share one compiled kernel."
    yield Section("Run", "kernels", about, text=kernels.listing(fused, origins))


def _id(section: Section) -> str:
    return section.name.replace(" ", "-")


def _tabs(sections: list[Section]) -> str:
    groups: dict[str, str] = {}
    for section in sections:
        link = f'<a href="#{_id(section)}">{escape(section.name)}</a>'
        groups[section.group] = groups.get(section.group, "") + link
    return "\n".join(f"<div><h2>{group}</h2>{links}</div>" for group, links in groups.items())


def _section(section: Section, svgs: Iterator[str], origins: Origins) -> str:
    sheets = "".join(sheet.html(next(svgs), origins) for sheet in section.sheets)
    return (
        f'<section data-name="{_id(section)}" data-about="{escape(section.about)}" hidden>'
        + (sheets and f'<div class="canvas">{sheets}</div>')
        + (section.text and f'<div class="text">{section.text}</div>')
        + "</section>"
    )
