"""Writing folded diagrams as DOT text, side by side, with one legend."""

from __future__ import annotations

from collections.abc import Sequence

import graphviz

from refrt_viz import saved, style, wording
from refrt_viz.diagram import Box, Diagram, Frame, Row, Saved, Wire
from refrt_viz.heat import Heat, Scale
from refrt_viz.markup import cell, label, table, text, tooltip
from refrt_viz.ranks import ends, ranks
from refrt_viz.style import LOOKS, SIGNS, WIRES, Look

MOST_BADGES = 3
"""A box that saves or reads more values than this gives their count and size."""


def new_graph(**attributes: str) -> graphviz.Digraph:
    font = {"fontname": style.FONT, "fontcolor": style.INK}
    return graphviz.Digraph(
        graph_attr={**font, "bgcolor": style.PAPER, "pad": "0.15", **attributes},
        node_attr={**font, "label": "", "width": "0.3", "height": "0.25"},
        edge_attr={"arrowsize": "0.6"},
    )


class Legend:
    """It explains only what its picture has used."""

    def __init__(self, width: int = 4) -> None:
        self.width = width
        self.entries: dict[str, str] = {}

    def look(self, kind: str) -> Look:
        look = LOOKS[kind]
        if look.meaning not in self.entries and look.meaning:
            line = "dashed" if "dashed" in look.style else "solid" if kind == "folded" else "rounded"
            words = cell(
                text(look.meaning, size=9), bgcolor=look.fill, color=look.outline, border=1, style=line
            )
            self.entries[look.meaning] = words
        return look

    def add(self, words: str, colour: str) -> None:
        self.entries[words] = cell(text(words, colour, 9))

    def label(self, *notes: str) -> str:
        """`notes` are further lines of markup."""
        cells = list(self.entries.values())
        per_row = len(cells) if len(cells) <= self.width else (len(cells) + 1) // 2
        rows = ["".join(cells[start : start + per_row]) for start in range(0, len(cells), per_row or 1)]
        lines = [*(table([row], cellspacing=3, cellpadding=3) for row in rows), *filter(None, notes)]
        return label(table(cell(table([cell(line)], align="center")) for line in lines)) if lines else ""


class Drawing:
    """With `is_comparison`, colour is kept for the marks."""

    def __init__(
        self, diagrams: Sequence[Diagram], heat: Heat | None = None, is_comparison: bool = False
    ) -> None:
        self.diagrams, self.is_comparison, self.legend = diagrams, is_comparison, Legend(4 * len(diagrams))
        self.scale = heat and Scale(heat, (box for diagram in diagrams for box in diagram.root.boxes))
        self.is_neutral = is_comparison or heat is not None

    def source(self, note: str = "", between: str = "", columns: int = 3) -> str:
        """`between` is markup that stands after the first diagram."""
        graph = new_graph(compound="true", nodesep="0.22", ranksep="0.28", labelloc="b")
        if len(self.diagrams) > 1:  # Each is laid out alone, which is also much the quickest.
            graph.graph_attr.update(pack="12", packmode=f"array_it{columns}")
        for position, diagram in enumerate(self.diagrams):
            if between and position == 1:
                with graph.subgraph(
                    name="cluster_between", graph_attr={"label": "", "penwidth": "0"}
                ) as middle:
                    middle.node("between", label(between), shape="plain")
            self.frame(graph, diagram.root, "")
            frames = {item.id for item in diagram.root.walk() if isinstance(item, Frame)}
            rank = ranks(diagram)
            for wire in diagram.wires:
                upper, lower = ends(wire, diagram.is_upward)
                attributes = self.stroke(wire) | {"minlen": str(max(1, rank[lower] - rank[upper]))}
                if upper is not wire.source:
                    attributes["dir"] = "back"
                if wire.into in frames:
                    attributes["lhead" if upper is wire.source else "ltail"] = f"cluster_{wire.into}"
                graph.edge(upper.id, lower.id, **attributes)
        notes = [text(line, style.MUTED, 9) for line in note.split("\n")]
        graph.graph_attr["label"] = self.legend.label(self.scale.legend() if self.scale else "", *notes)
        return graph.source

    def frame(self, parent: graphviz.Digraph, frame: Frame, layer: str) -> None:
        look = LOOKS["layer" if self.is_neutral and frame.kind not in ("panel", "arm") else frame.kind]
        name = frame.kind if frame.kind in ("if", "while") else frame.title  # Its test says the rest.
        outline = self.legend.look(frame.mark).outline if frame.mark else look.outline
        colour = style.MUTED if outline == style.FAINT else style.INK if frame.kind == "panel" else outline
        title = text(SIGNS[frame.mark] + name, colour, 14 if frame.kind == "panel" else 10.5, bold=True)
        title += text(frame.repeats and f"  {frame.repeats}", style.INK, 11, bold=True)
        attributes = {
            "id": frame.id, "class": f"frame {frame.kind}", "label": label(title), "labelloc": "t",
            "labeljust": "c" if frame.kind == "panel" else "l", "margin": "8", "color": outline,
            "fillcolor": look.fill, "penwidth": "2" if frame.repeats else "1",
            "style": "rounded,filled" + ",dashed" * (frame.mark == "removed"),
        }  # fmt: skip
        graph = graphviz.Digraph(f"cluster_{frame.id}", graph_attr=attributes)
        for child in frame.children:
            if isinstance(child, Frame):
                self.frame(graph, child, frame.layer or layer)
            else:
                self.box(graph, child, frame.layer or layer)
        parent.subgraph(graph)

    def box(self, graph: graphviz.Digraph, box: Box, layer: str) -> None:
        kind = "same" if self.is_comparison else "passed" if self.is_neutral else box.kind
        look, shape = self.legend.look(box.mark or kind), LOOKS[box.kind].shape
        number = self.scale.numbers.get(box) if self.scale else None
        attributes = {
            "id": box.id,
            "class": f"box {box.kind}",
            "shape": shape,
            "style": f"filled,{look.style if shape == 'box' else look.style.replace('rounded', 'solid')}",
            "margin": "0.12,0.08" if box.hidden else "0.1,0.04",
            "color": look.outline,
            "fillcolor": self.scale.colour(number) if self.scale and number is not None else look.fill,
            "tooltip": tooltip(box.tooltip),
        }
        graph.node(box.id, label(table(self.cells(box, layer, number))), **attributes)

    def cells(self, box: Box, layer: str, number: float | None) -> list[str]:
        """The lines of a box, top to bottom. `layer` is that of the frame round it."""
        ink, muted, rows = style.INK, style.MUTED, list(box.rows)
        if self.scale and number is not None:
            ink = muted = style.HEAT_INK
            rows.append(Row("result", f"{self.scale.label} {number:.3g}"))
        cells = []
        if box.title:
            caption, repeats = wording.caption(box, layer), box.hidden.repeats if box.hidden else ""
            title = f"{SIGNS[box.mark]}{box.title}  {repeats}".rstrip(" ")
            cells.append(cell(text(caption and f"{caption}  ", muted) + text(title, ink, 11, bold=True)))
        else:
            rows[0] = rows[0]._replace(name=SIGNS[box.mark] + rows[0].name)
        cells += [cell(self.row(row, ink, muted)) for row in rows]
        if not self.is_neutral:
            cells[1:1] = self.badges(box.reads, "reads")
            cells += self.badges(box.saves, "saves")
        return cells

    def row(self, row: Row, ink: str, muted: str) -> str:
        gap = "  " if row.name and row.type else ""
        if row.kind == "note":
            return text(row.name, muted, 9)
        if row.kind == "result":
            return text(row.name, ink) + text(gap + row.type, muted)
        colour = style.GREEN if ink == style.INK else ink
        if row.kind == "returned":
            self.legend.add("→ a result of the program", style.GREEN)
            return text(f"→ {row.name}", colour, bold=True) + text(f"  {row.type}", colour)
        self.legend.add("◆ parameter", style.GREEN)
        return text(f"◆ {row.name}{gap}{row.type}", colour, 9)

    def badges(self, values: Sequence[Saved], verb: str) -> list[str]:
        values = sorted(dict.fromkeys(values), key=lambda one: one.number)
        held = saved.held(one.value for one in values)
        size = saved.size_text(held) if held else ""
        if len(values) > MOST_BADGES:
            lines = [f"{verb} {len(values):,} values" + (size and f", {size}") + " in all"]
        else:
            names = [wording.inside_layer(value.name, "") if verb == "reads" else "" for _, value in values]
            parts = [f"#{number} {name}".strip() for (number, _), name in zip(values, names)]
            lines = wording.wrapped([f"{verb} {part}" for part in parts[:1]] + parts[1:])
            lines[-1:] = [f"{line}  {size}" for line in lines[-1:]]
        return [
            cell(text(line.strip(), style.PURPLE, 9), bgcolor=self.legend.look("saved").fill)
            for line in lines
        ]

    def stroke(self, wire: Wire) -> dict[str, str]:
        is_removed = "removed" in (wire.source.mark, wire.target.mark) and not wire.source.hidden
        stroke = WIRES[
            "removed" if is_removed and wire.kind == "data" and not wire.target.hidden else wire.kind
        ]
        if stroke.meaning:
            self.legend.add(
                f"- - ▸ {stroke.meaning}" if wire.kind == "repeat" else f"··· {stroke.meaning}", stroke.colour
            )
        return {"color": stroke.colour, "style": stroke.style}
