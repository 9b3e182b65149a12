"""Writing folded diagrams as DOT text, side by side, with one legend."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

import graphviz

from refrt_viz import saved, style, wording
from refrt_viz.diagram import Box, Diagram, Frame, Row, Saved, Wire
from refrt_viz.heat import Heat, Scale
from refrt_viz.junctions import with_junctions
from refrt_viz.legend import Legend
from refrt_viz.markup import cell, label, table, text, tooltip
from refrt_viz.ranks import ends, level_ranks, ranks
from refrt_viz.style import LOOKS, SIGNS, WIRES


def new_graph(**attributes: str) -> graphviz.Digraph:
    font = {"fontname": style.FONT, "fontcolor": style.INK}
    return graphviz.Digraph(
        graph_attr={**font, "bgcolor": style.PAPER, "pad": "0.15", **attributes},
        node_attr={**font, "label": "", "width": "0.3", "height": "0.25"},
        edge_attr={"arrowsize": "0.6"},
    )


class Drawing:
    """One picture. `are_numbered` is whether saved values are few enough to be known by number."""

    def __init__(
        self, diagrams: Sequence[Diagram], heat: Heat | None = None, are_numbered: bool = True
    ) -> None:
        self.diagrams, self.are_numbered, self.legend = (
            list(map(with_junctions, diagrams)),
            are_numbered,
            Legend(),
        )
        self.graph = new_graph(compound="true", nodesep="0.22", ranksep="0.28", labelloc="b")
        self.bridges = graphviz.Digraph()
        """They are written last, since naming a box before its frame does would take it out of the frame."""
        self.scale = heat and Scale(heat, (item for diagram in self.diagrams for item in diagram.root.walk()))
        self.is_comparison = diagrams[0].is_comparison
        self.is_neutral = self.is_comparison or heat is not None
        """Colour is then kept for the marks or the numbers."""
        self.has_badges = not self.is_neutral

    def apart(self, note: str = "") -> str:
        """The DOT text, with each diagram laid out alone, two to a row."""
        if len(self.diagrams) > 1:
            self.graph.graph_attr.update(pack="12", packmode="array_it2")
        for diagram in self.diagrams:
            self.panel(diagram, ranks(diagram))
        return self.source(note)

    def side_by_side(self, note: str = "") -> str:
        """The DOT text of two diagrams that share their rows, with what one saves for the other between."""
        if len(self.diagrams) == 1:  # The inside of a folded box.
            return self.apart(note)
        left, right = self.diagrams
        rank, self.has_badges = level_ranks(left, right), False
        self.graph.graph_attr["newrank"] = "true"
        self.panel(left, rank)
        spine = self.spine(rank, [] if self.is_comparison else saved.lines_between(left, right))
        self.panel(right, rank)
        rows = [[name] for name in spine]
        for diagram in self.diagrams:  # So that both panels start at the top.
            with self.graph.subgraph(name=f"cluster_{diagram.root.id}") as panel:
                panel.node(f"{diagram.root.id}_top", shape="point", style="invis", width="0")
            rows[0].append(f"{diagram.root.id}_top")
        for box, row in rank.items():
            rows[row].append(box.id)
        self.graph.body += [f"\t{{rank=same {' '.join(row)}}}\n" for row in rows]
        self.graph.body += self.bridges.body
        return self.source(note)

    def source(self, note: str) -> str:
        self.graph.graph_attr["label"] = self.legend.label(note, self.scale.legend() if self.scale else "")
        return self.graph.source

    def spine(self, rank: Mapping[Box, int], lines: Sequence[saved.Line]) -> list[str]:
        """A node for each row. Those of the rows that save values show them."""
        column, by_row = saved.Column(lines), defaultdict[int, list[saved.Line]](list)
        # A box further to the right has a higher line, as the wires of the others pass under it.
        places = {box: place for place, box in enumerate(rank)}
        for line in sorted(lines, key=lambda line: -places[line.saver]):
            by_row[rank[line.saver]].append(line)
        names = [f"row{row}" for row in range(1 + max(rank.values(), default=0))]
        title = label(column.heading()) if lines else ""
        look = {"label": title, "labelloc": "t", "penwidth": "0", "margin": "8"}
        with self.graph.subgraph(name="cluster_between", graph_attr=look) as between:
            for row, name in enumerate(names):
                if its := by_row[row]:
                    between.node(name, label(column.table(its)), shape="plain", lines=str(len(its)))
                else:
                    between.node(name, shape="point", style="invis", width="0.01")
            for upper, lower in itertools.pairwise(names):
                between.edge(upper, lower, style="invis", weight="1000")
        for row, its in by_row.items():
            for port, line in enumerate(its):
                self.bridge(line.saver.id, names[row], headport=str(port))
                for reader in line.readers:
                    self.bridge(names[row], reader.id, tailport=str(port))
        return names

    def bridge(self, tail: str, head: str, **port: str) -> None:
        """`layout.add_bridge` routes these. It knows them by their keys."""
        look = {"color": style.PURPLE, "constraint": "false", "penwidth": "0.8"}
        self.bridges.edge(tail, head, key=f"bridge{len(self.bridges.body)}", **look, **port)

    def panel(self, diagram: Diagram, rank: Mapping[Box, int]) -> None:
        self.frame(self.graph, diagram.root, "")
        frames = {frame.id for frame in diagram.root.frames}
        # The wires that come first settle the order from left to right, so `then` stands before `else`.
        for wire in sorted(diagram.wires, key=lambda wire: wire.kind != "control"):
            upper, lower = ends(wire, diagram.is_upward)
            length = rank[lower] - rank[upper]
            attributes = self.stroke(wire) | (
                {"minlen": str(length)} if length > 0 else {"constraint": "false"}
            )
            if wire.target.kind == "junction":
                attributes["dir"] = "none"
            elif upper is not wire.source:
                attributes["dir"] = "back"
            if wire.into in frames:
                attributes["lhead" if upper is wire.source else "ltail"] = f"cluster_{wire.into}"
            self.graph.edge(upper.id, lower.id, **attributes)

    def frame(self, parent: graphviz.Digraph, frame: Frame, layer: str) -> None:
        look = LOOKS["layer" if self.is_neutral and frame.kind not in ("panel", "arm") else frame.kind]
        name = frame.kind if frame.kind in ("if", "while") else frame.title  # Its test says the rest.
        outline = self.legend.look(frame.mark).outline if frame.mark else look.outline
        colour = style.MUTED if outline == style.FAINT else style.INK if frame.kind == "panel" else outline
        fill = look.fill
        if self.scale and (number := self.scale.numbers.get(frame)) is not None:
            name, colour, fill = (
                f"{name}: {self.scale.words(number)}",
                style.HEAT_INK,
                self.scale.colour(number),
            )
        title = text(SIGNS[frame.mark] + name, colour, 14 if frame.kind == "panel" else 10.5, bold=True)
        title += text(frame.repeats and f"  {frame.repeats}", style.INK, 11, bold=True)
        # Room beside the title, so that `layout.move_titles` can get it out of the way of a wire.
        slack = 0 if frame.kind == "panel" else round(wording.width(f"{name}  {frame.repeats}", 5.5))
        title = table([cell(title) + cell(width=slack)], cellpadding=0) if slack else title
        attributes = {
            "id": frame.id, "class": f"frame {frame.kind}",
            "label": label(title), "slack": str(slack or ""), "labelloc": "t",
            "labeljust": "c" if frame.kind == "panel" else "l", "margin": "8", "color": outline,
            "fillcolor": fill, "penwidth": "2" if frame.repeats else "1",
            "style": "rounded,filled" + ",dashed" * (frame.mark == "removed"),
        }  # fmt: skip
        graph = graphviz.Digraph(f"cluster_{frame.id}", graph_attr=attributes)
        for child in frame.children:
            if isinstance(child, Frame):
                self.frame(graph, child, frame.layer or layer)
            elif child.kind == "junction":
                graph.node(child.id, shape="point", width="0.06", color=style.LINE)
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
            rows.append(Row("result", self.scale.words(number)))
        cells = []
        if box.title:
            caption, repeats = wording.caption(box, layer), box.hidden.repeats if box.hidden else ""
            title = f"{SIGNS[box.mark]}{box.title}  {repeats}".rstrip(" ")
            cells.append(cell(text(caption and f"{caption}  ", muted) + text(title, ink, 11, bold=True)))
        else:
            rows[0] = rows[0]._replace(name=SIGNS[box.mark] + rows[0].name)
        cells += [cell(self.row(row, ink, muted)) for row in rows]
        if self.has_badges:
            cells[1:1] = self.badges(box.reads_of_one_copy, "reads")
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
            return text(f"→ {row.name}", colour, bold=True) + text(gap + row.type, colour)
        self.legend.add("◆ parameter", style.GREEN)
        return text(f"◆ {row.name}{gap}{row.type}", colour, 9)

    def badges(self, values: Sequence[Saved], verb: str) -> list[str]:
        lines = saved.badge(values, verb, self.are_numbered)
        return [cell(text(line, style.PURPLE, 9), bgcolor=self.legend.look("saved").fill) for line in lines]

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
