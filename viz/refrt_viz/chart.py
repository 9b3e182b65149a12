"""Writing a schedule as DOT text. Time runs down the page, and every position is fixed in advance."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from refrt_viz import style, wording
from refrt_viz.diagram import Box, Frame, Item
from refrt_viz.dot import new_graph
from refrt_viz.heat import Heat, Scale
from refrt_viz.legend import Legend
from refrt_viz.markup import cell, label, table, text, tooltip
from refrt_viz.timeline import INTERPRETED, Step

# In points.
LINE_HEIGHT, INDENT, BRANCH_WIDTH, BAR_WIDTH, GAP = 19, 12, 13, 110, 12


class Chart:
    def __init__(self, title: str, steps: Sequence[Step], heat: Heat | None) -> None:
        self.title, self.steps, self.legend = title, steps, Legend()
        self.scale = heat and Scale(heat, (step.item for step in steps if isinstance(step.item, Box)))
        self.graph = new_graph(layout="nop2", outputorder="nodesfirst", labelloc="b")
        self.y = {step: -LINE_HEIGHT * line for line, step in enumerate(steps, 1)}
        self.peak = max((step.live_bytes or 0 for step in steps), default=0)
        self.names = (f"part{number}" for number in itertools.count())

        branches = 1 + max((step.branch for step in steps), default=0)
        columns = {
            "stretch": 62,
            "op number": 30,
            "branch": max(44, BRANCH_WIDTH * branches),
            "what runs": max(map(_width, steps), default=0) + 10,
            "result": max((wording.width(_result(step), 5.3) for step in steps), default=0),
            "priority": 40,
            "live memory": BAR_WIDTH + 48,
        }
        if not any(node.priority for step in steps for node in step.item.nodes):
            del columns["priority"]
        self.widths = {name: max(width, 34) + GAP for name, width in columns.items()}
        self.left = dict(zip(self.widths, itertools.accumulate(self.widths.values(), initial=0.0)))
        self.right = sum(self.widths.values())

    def source(self, note: str) -> str:
        self.words(text(self.title, size=14, bold=True), 0, 1.5 * LINE_HEIGHT, self.right)
        for name in self.left:
            self.column(name, 0, text(name.removesuffix(" number"), style.MUTED, 9, bold=True))
        for stretches, steps in itertools.groupby(self.steps, lambda step: step.stretches):
            self.band(stretches, list(steps))
        for step in self.steps:
            self.line(step)
        self.branches()
        self.shape(0, -LINE_HEIGHT * (len(self.steps) + 1), 1, 1, style="invis")  # Room above the note.
        self.graph.graph_attr["label"] = self.legend.label(note, self.scale.legend() if self.scale else "")
        return self.graph.source

    def band(self, stretches: list[int], steps: list[Step]) -> None:
        if not stretches:
            return
        is_captured = INTERPRETED not in stretches
        name = f"captured {stretches[0]}" if is_captured else "interpreted"
        name = name if len(stretches) == 1 else "several"
        colour, fill = (style.GREEN, style.GREEN_TINT) if is_captured else (style.ORANGE, style.ORANGE_TINT)
        top, bottom = self.y[steps[0]], self.y[steps[-1]]
        size = self.widths["stretch"] - GAP, top - bottom + LINE_HEIGHT - 3
        self.shape(
            0, (top + bottom) / 2, *size, label=label(text(name, size=9)), color=colour, fillcolor=fill
        )

    def branches(self) -> None:
        """Like a commit graph: the first branch is the trunk, which the others leave and rejoin."""
        runs = dict.fromkeys(step.run for step in self.steps if step.run)
        tracks = [track for run in runs for track in self.tracks(run)]
        if heights := [y for track in tracks for _, y in track]:
            tracks.append([(0, max(heights)), (0, min(heights))])
        left = self.left["branch"] + 3.5
        for track in tracks:
            # A Bezier curve whose control points are its ends is a straight line.
            points = [track[0], *(point for a, b in itertools.pairwise(track) for point in (a, b, b))]
            pos = " ".join(f"{left + x:.1f},{y:.1f}" for x, y in points)
            self.graph.edge("part0", "part0", pos=pos, color=style.BLUE, arrowhead="none")

    def tracks(self, run: Sequence[Step]) -> Iterator[list[tuple[float, float]]]:
        """A fork starts at the step that it waits for, and a join ends at the step that waits for it."""
        top, bottom = self.y[run[0]], self.y[run[-1]]
        awaited = {earlier for step in run for earlier in step.after}
        for step in run:
            x, y = BRANCH_WIDTH * step.branch, self.y[step]
            yield [(x, y), (x, y)] if step.after or not x else [(0, top + LINE_HEIGHT / 2), (x, top), (x, y)]
            if x and step not in awaited:
                yield [(x, y), (x, bottom), (0, bottom - LINE_HEIGHT / 2)]
            for earlier in step.after:
                lane, start = BRANCH_WIDTH * earlier.branch, self.y[earlier]
                is_free = not any(other.branch == step.branch and y < self.y[other] < start for other in run)
                turn = (x, start - LINE_HEIGHT) if lane < x and is_free else (lane, y + LINE_HEIGHT)
                yield [(lane, start), turn, (x, y)]

    def line(self, step: Step) -> None:
        item, y, left = step.item, self.y[step], self.left["op number"]
        fill, ink, result = style.PAPER, style.INK, _result(step)
        if self.scale and isinstance(item, Box) and (number := self.scale.numbers.get(item)) is not None:
            fill, ink = self.scale.colour(number), style.HEAT_INK
        muted = style.MUTED if ink == style.INK else ink
        kind = f"frame {item.kind}" if isinstance(item, Frame) else f"box {item.kind}"
        hint = item.tooltip if isinstance(item, Box) else ""
        attributes = {"id": item.id, "class": f"line {kind}", "tooltip": tooltip(hint)}
        self.shape(left - 4, y, self.right - left, LINE_HEIGHT - 2, color=fill, fillcolor=fill, **attributes)
        is_control = isinstance(item, Frame) and item.kind in ("if", "while", "arm")
        is_op = isinstance(item, Box) and bool(item.number)
        what = text(item.title, style.ORANGE if is_control else ink, bold=not is_op)
        what = text(step.caption and f"{step.caption}  ", muted) + what + text(_contents(item), muted)
        self.column("what runs", y, what, INDENT * step.indent)
        self.column("result", y, text(result, style.ORANGE if step.reason else muted, 9))
        if isinstance(item, Box):
            self.column("op number", y, text(str(_number(item) or ""), muted, 9))
        if isinstance(item, Box) and "priority" in self.left:
            priorities = sorted({node.priority for node in item.nodes})
            shown = " to ".join(map(str, dict.fromkeys([priorities[0], priorities[-1]])))
            self.column(
                "priority", y, text(shown, ink if any(priorities) else muted, 9, bold=any(priorities))
            )
        if step.run:
            x = self.left["branch"] + BRANCH_WIDTH * step.branch
            self.shape(x, y, 7, 7, shape="circle", color=style.BLUE, fillcolor=style.BLUE)
        if step.live_bytes is not None:
            is_peak = step.live_bytes == self.peak
            width = max(1.0, BAR_WIDTH * step.live_bytes / (self.peak or 1))
            colour = style.PURPLE if is_peak else style.PURPLE_TINT
            self.shape(
                self.left["live memory"],
                y,
                width,
                11,
                color=style.PURPLE,
                fillcolor=colour,
                style="filled",
                penwidth="0.5",
            )
            self.column(
                "live memory", y, text(wording.byte_text(step.live_bytes), muted, 9, is_peak), width + 5
            )

    def column(self, name: str, y: float, content: str, indent: float = 0) -> None:
        self.words(content, self.left[name] + indent, y, self.widths[name] - indent)

    def words(self, content: str, left: float, y: float, width: float) -> None:
        if content:
            words = table([cell(content, align="left", width=round(width))], cellpadding=0)
            self.graph.node(
                next(self.names), label(words), shape="plain", pos=f"{left + width / 2:.1f},{y:.1f}"
            )

    def shape(self, left: float, y: float, width: float, height: float, **attributes: str | None) -> None:
        size = {
            "width": f"{width / 72:.3f}",
            "height": f"{height / 72:.3f}",
            "fixedsize": "shape",
            "margin": "0",
        }
        attributes = {"shape": "box", "style": "filled,rounded", **size, **attributes}
        self.graph.node(next(self.names), pos=f"{left + width / 2:.1f},{y:.1f}", **attributes)


def _number(box: Box) -> int:
    """A folded box goes by the number of its first op."""
    return next((inner.number for inner in (box.hidden.boxes if box.hidden else [box]) if inner.number), 0)


def _contents(item: Item) -> str:
    """What follows the title of a folded box."""
    return f"  {wording.contents(item.hidden)}" if isinstance(item, Box) and item.hidden else ""


def _width(step: Step) -> float:
    return INDENT * step.indent + wording.width(step.caption + step.item.title + _contents(step.item), 5.6)


def _result(step: Step) -> str:
    if step.reason and not (isinstance(step.item, Box) and step.item.hidden):
        return step.reason
    rows = step.item.rows if isinstance(step.item, Box) else []
    results = [f"{row.name}  {row.type}".strip() for row in rows if row.kind in ("result", "returned")]
    return wording.shortened(
        f"{results[0]} and {len(results) - 1} more" if len(results) > 2 else ", ".join(results)
    )
