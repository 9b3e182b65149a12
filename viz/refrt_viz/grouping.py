"""Giving a long diagram a structure that can be folded: Layers, repeats, and runs of ops.

Only neighbours in program order are grouped. So no path leaves a group and comes back into it, and
folding never makes a cycle.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby

from refrt_viz import wording
from refrt_viz.diagram import Box, Diagram, Frame, Item, Row, Wire, within

LONGEST_PERIOD = 400
"""In items, each of which may be a whole Layer."""
PERIODS_TRIED = 12
LEAST_SAVING = 12
"""In boxes. Loose ops that recur less than this, as for a query, a key and a value, are clearer in full."""
MOST_SIBLINGS = 48
MOST_RUNS = 16


def group_by_layer(frame: Frame) -> None:
    for child in frame.subframes:
        group_by_layer(child)
    if frame.kind != "kernel":
        frame.children = _by_layer(frame.children, frame.layer)


def _by_layer(items: Sequence[Item], parent: str) -> list[Item]:
    prefix = f"{parent}." if parent else ""

    def sublayer(item: Item) -> str:
        return item.layer[len(prefix) :].partition(".")[0] if item.layer.startswith(prefix) else ""

    grouped: list[Item] = []
    for name, run in groupby(items, sublayer):
        members = list(run)
        if name and _is_gradient_and_sum(members):
            members[1].layer = parent
        elif name and len(members) > 1:
            path = ".".join(wording.shared_parts(member.layer for member in members))
            id, title = f"{members[0].id}L{path.count('.')}", wording.layer_title(path, parent)
            members = [Frame(id, "layer", title, _by_layer(members, path), layer=path)]
        grouped += members
    return grouped


def _is_gradient_and_sum(members: Sequence[Item]) -> bool:
    """The `add` that joins two gradients has the place of the later one, but is no part of its Layer."""
    return len(members) == 2 and members[0].title.endswith("_grad") and members[1].title == "add"


def merge_repeats(diagram: Diagram) -> None:
    """Keep the first of several equal blocks in a row. Its boxes then stand for those of the others too."""
    repeats = _Repeats(diagram)
    repeats.merge_inside(diagram.root)
    diagram.wires = [
        wire._replace(source=repeats.kept(wire.source), target=repeats.kept(wire.target))
        for wire in diagram.wires
        if id(wire) not in repeats.inner_wires
    ]
    _add_entrances(diagram, repeats.chains)


def _add_entrances(diagram: Diagram, chains: list[Frame]) -> None:
    """Give each block of a sequence its own input, or a skip connection would seem to span them all."""
    incoming, rewired = diagram.incoming(), dict[int, Wire]()
    for frame in chains:
        inside = dict.fromkeys(frame.boxes)
        entering = [wire for box in inside for wire in incoming[box] if wire.source not in inside]
        if len(entering) > 1 and len({wire.value for wire in entering}) == 1 and (value := entering[0].value):
            row = Row("result", "each block's input", str(value.type))
            entrance = Box(f"{frame.id}E", "passed", "", [row], layer=frame.layer)
            frame.children.insert(0, entrance)
            rewired |= {id(wire): wire._replace(source=entrance) for wire in entering}
            incoming[entrance] = []
            diagram.wires.append(entering[0]._replace(target=entrance))
    diagram.wires = [rewired.get(id(wire), wire) for wire in diagram.wires]


class _Repeats:
    def __init__(self, diagram: Diagram) -> None:
        self.incoming, self.is_upward = diagram.incoming(), diagram.is_upward
        self.codes: dict[Hashable, int] = {}
        self.twin: dict[Box, Box] = {}
        self.chains: list[Frame] = []
        self.inner_wires: set[int] = set()
        """Those that the first block already shows, and those from one block to the next."""

    def kept(self, box: Box) -> Box:
        while box in self.twin:
            box = self.twin[box]
        return box

    def code(self, item: Item) -> int:
        key = item.signature if isinstance(item, Box) else (item.kind, *map(self.code, item.children))
        key = key, item.mark, isinstance(item, Box) and item.is_notable
        return self.codes.setdefault(key, len(self.codes))

    def merge_inside(self, frame: Frame) -> None:
        items, codes = frame.children, [self.code(child) for child in frame.children]
        frame.children, start = [], 0
        while start < len(items):
            found = (self.blocks(items, codes, start, period) for period in _periods(codes, start))
            blocks = max(found, key=lambda blocks: sum(map(len, blocks)), default=[])
            frame.children.append(self.merged(blocks, frame) if blocks else items[start])
            start += sum(map(len, blocks)) or 1
        for position, child in enumerate(frame.children):
            if isinstance(child, Frame):
                self.merge_inside(child)
                only, *others = child.children
                is_container = child.kind == "layer" and not child.repeats and not others
                if is_container and isinstance(only, Frame) and only.title.startswith(f"{child.title}."):
                    frame.children[position] = only  # Its title names the container too.

    def blocks(self, items: list[Item], codes: list[int], start: int, period: int) -> list[list[Item]]:
        """The equal blocks of one length that start here, if there are enough to be worth merging."""
        first, end = items[start : start + period], start + period
        if any(item.kind in _NEVER_MERGED for item in first):
            return []
        blocks, wiring, shared = [first], self.wiring(first), self.sources(first)
        while codes[end : end + period] == codes[start : start + period]:
            block = items[end : end + period]
            # The picture must tell the truth about each: it reads the one before, or what the first reads.
            if self.wiring(block) != wiring or self.sources(block).difference(shared, _boxes(blocks[-1])):
                break
            blocks.append(block)
            end += period
        is_one_layer = period == 1 and isinstance(first[0], Frame)
        return blocks if (len(blocks) - 1) * len(wiring) >= (2 if is_one_layer else LEAST_SAVING) else []

    def wiring(self, block: list[Item]) -> list[list[int | None]]:
        """For each box of a block, where in the block its operands come from."""
        places = {box: place for place, box in enumerate(_boxes(block))}
        return [[places.get(wire.source) for wire in self.incoming[box]] for box in places]

    def sources(self, block: list[Item]) -> set[Box]:
        boxes = _boxes(block)
        wires = (wire for box in boxes for wire in self.incoming[box] if wire.kind != "order")
        return {wire.source for wire in wires}.difference(boxes)

    def merged(self, blocks: list[list[Item]], parent: Frame) -> Frame:
        first, last = blocks[0], blocks[-1]
        block_of = {box: number for number, block in enumerate(blocks) for box in _boxes(block)}
        chained = set()
        for box, number in block_of.items():
            for wire in self.incoming[box]:
                if number and wire.source in block_of:
                    self.inner_wires.add(id(wire))
                    chained.add(number if block_of[wire.source] == number - 1 else None)
        for block in blocks[1:]:
            for kept, other in zip(_items(first), _items(block)):
                self.absorb(kept, other)
        if len(first) == 1 and isinstance(first[0], Frame) and isinstance(last[0], Frame):
            frame = first[0]
            frame.title = wording.span(frame.title, last[0].title)
        else:
            frame = Frame(f"{first[0].id}R{len(first)}", "layer", "repeated", first, layer=parent.layer)
            frame.copies = parent.copies
        for inner in frame.frames[1:]:
            inner.copies *= len(blocks)
        is_chain = len(chained - {None}) == len(blocks) - 1
        frame.repeats = f"×{len(blocks):,}" + " in sequence" * is_chain
        self.chains += [frame] if is_chain else []
        return frame

    def absorb(self, kept: Item, other: Item) -> None:
        kept.nodes += other.nodes
        if isinstance(kept, Box) and isinstance(other, Box):
            self.twin[other] = kept
            kept.copies += other.copies
            kept.saves += other.saves
            kept.reads += other.reads
            kept.parameters += other.parameters
            kept.gradients += other.gradients
            if self.is_upward:  # The last copy is the gradient of the one that stands beside it.
                kept.rows, kept.tooltip = other.rows, other.tooltip


_NEVER_MERGED = ("input", "output", "arm", "carried", "merge")


def _periods(codes: list[int], start: int) -> Iterator[int]:
    """Lengths of blocks that start here and recur at once. Each ends before one of the next equal items."""
    end = start
    for _ in range(PERIODS_TRIED):
        try:
            end = codes.index(codes[start], end + 1, start + 1 + LONGEST_PERIOD)
        except ValueError:
            return
        if codes[start:end] == codes[end : 2 * end - start]:
            yield end - start


def _items(block: list[Item]) -> list[Item]:
    return [inner for item in block for inner in within(item)]


def _boxes(block: list[Item]) -> list[Box]:
    return [item for item in _items(block) if isinstance(item, Box)]


def cut_into_runs(frame: Frame) -> None:
    """The last resort, for a long stretch of ops with no Layers and no repeats."""
    if len(frame.children) > MOST_SIBLINGS:
        # A Layer's name says more than a range of numbers, so a few Layers stay outside the runs.
        has_few_layers = sum(child.kind == "layer" for child in frame.children) <= MOST_RUNS
        apart = (*_NEVER_MERGED, "layer") if has_few_layers else _NEVER_MERGED
        groups = groupby(frame.children, lambda item: item.kind if item.kind in apart else "op")
        length = 10 * math.ceil(len(frame.children) / MOST_RUNS / 10)
        frame.children = [run for kind, its in groups for run in _runs(list(its), kind, length, frame.layer)]
    for child in frame.subframes:
        cut_into_runs(child)


def _runs(items: list[Item], kind: str, length: int, layer: str) -> list[Item]:
    if kind == "layer" or len(items) <= MOST_RUNS // 2:
        return items
    runs: list[Item] = []
    for start in range(0, len(items), length):
        members = items[start : start + length]
        numbers = [box.number for box in _boxes(members) if box.number]
        title = f"ops {numbers[0]}-{numbers[-1]}" if numbers else f"{len(members)} {kind} values"
        runs.append(Frame(f"{members[0].id}N{len(members)}", "run", title, members, layer=layer))
    return runs
