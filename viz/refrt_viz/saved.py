"""What a forward program saves for its backward program, and what that costs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from refrt.ir import ListType, Value
from refrt.ops.control import Call
from refrt.ops.layout import Size
from refrt.ops.marks import Mark
from refrt.runtime.scheduler import size_in_bytes
from refrt_viz import style, wording
from refrt_viz.diagram import Box, Diagram, Saved
from refrt_viz.markup import cell, table, text

FEW = 16
"""Up to this many saved values are known by their numbers."""
MOST_LINES = 3
"""For one box. If it saves more kinds of value than this, one line stands for them all."""
BAR_WIDTH, CHANNEL = 36, 44
"""In points. A channel is the room for wires on one side of the saved values."""


def storage(value: Value) -> Value:
    """The value whose memory this one is. A call may return an operand, or one value twice."""
    node = value.producer
    if node is None or not isinstance(node.op, Mark | Call):
        return value
    if isinstance(node.op, Mark):
        return storage(node.operands[0])
    body = node.regions[0]
    inner = storage(body.results[node.results.index(value)])
    return inner if inner.producer else storage(node.operands[body.arguments.index(inner)])


def is_size(value: Value) -> bool:
    """The length of an axis that only the run knows. These are many, and cost nothing."""
    producer = storage(value).producer
    return producer is not None and isinstance(producer.op, Size)


def held(values: Iterable[Value]) -> list[Value]:
    """The memory that saving these keeps alive. Arguments are alive anyway."""
    return [value for value in dict.fromkeys(map(storage, values)) if value.producer and not is_size(value)]


def size_text(values: list[Value]) -> str:
    """The run multiplies some sizes by the length of a list or of an unknown axis."""
    size = wording.byte_text(sum(map(size_in_bytes, values)))
    is_open = [isinstance(value.type, ListType) or not value.type.is_static for value in values]
    return f"{size} × ?" if values and all(is_open) else f"{size} + ?" if any(is_open) else size


def note(saved: Sequence[Value]) -> str:
    """What the joint view says below, about sizes that only the run knows."""
    lines = []
    if "?" in size_text(held(saved)):
        lines.append("In a figure with a ?, a list counts as one item and an unknown size as 1.")
    if sizes := sum(map(is_size, saved)):
        lines.append(f"Also saved, and not drawn: {wording.count_of(sizes, 'size')}.")
    return "\n".join(lines)


def name_of(value: Value) -> str:
    """The user's name for a value, or else the op that made it."""
    if not value.name and value.producer and isinstance(value.producer.op, Mark):
        return name_of(value.producer.operands[0])
    node = value.producer
    if value.name or node is None:
        return wording.inside_layer(value.name, "") or "input"
    return f"inside {node.name}" if node.regions and value is not node.results[0] else f"({node.name})"


def badge(values: Sequence[Saved], verb: str, are_numbered: bool) -> list[str]:
    """The lines on a box that saves or reads these, in a picture that shows only one of the programs."""
    values = sorted(dict.fromkeys(values), key=lambda one: one.number)
    tensors = [one for one in values if not is_size(one.value)]
    if len(tensors) > MOST_LINES:
        parts = [f"{len(tensors):,} values"]
    elif verb == "saves":
        parts = [f"#{number}" for number, _ in tensors]
    else:
        names = Counter(f"#{number} " * are_numbered + name_of(value) for number, value in tensors)
        parts = [f"{count} × " * (count > 1) + name for name, count in names.items()]
    parts += [wording.count_of(len(values) - len(tensors), "size")] * (len(values) > len(tensors))
    lines = wording.wrapped([f"{verb} {part}" for part in parts[:1]] + parts[1:])
    if verb == "saves" and (memory := held(one.value for one in values)):
        lines[-1] += f"  {size_text(memory)}"
    return lines


class Line(NamedTuple):
    """One of those that stand between the programs in the joint view."""

    saver: Box
    readers: list[Box]
    name: str
    type: str
    memory: list[Value]
    """What it keeps alive, and no earlier line does."""
    why_free: str
    """Said in place of a size if there is no such memory."""


def lines_between(forward: Diagram, backward: Diagram) -> list[Line]:
    readers: dict[int, list[Box]] = defaultdict(list)
    for box in backward.root.boxes:
        for inner in box.hidden.boxes if box.hidden else [box]:
            for one in inner.reads_of_one_copy:
                readers[one.number].append(box)
    lines, counted = [], set[Value]()
    for box in forward.root.boxes:
        for name, type, group in _kinds(box):
            memory = [value for value in held(one.value for one in group) if value not in counted]
            counted.update(memory)
            its_readers = dict.fromkeys(reader for one in group for reader in readers[one.number])
            why_free = "shared" if storage(group[0].value).producer else "input"
            lines.append(Line(box, list(its_readers), name, type, memory, why_free))
    return lines


def _kinds(box: Box) -> list[tuple[str, str, list[Saved]]]:
    """What a box saves, with a name and a type. The same result of each copy of a repeat is one kind."""
    values = [one for one in dict.fromkeys(box.saves) if not is_size(one.value)]
    kinds: dict[object, list[Saved]] = defaultdict(list)
    for one in values:
        node = one.value.producer
        kinds[node and (node.name, node.results.index(one.value)), one.value.type].append(one)
    if len(kinds) > (1 if box.hidden else MOST_LINES):
        return [(f"{len(values):,} values", "", values)]
    return [
        (f"{len(group):,} × " * (len(group) > 1) + name_of(group[0].value), str(group[0].value.type), group)
        for group in kinds.values()
    ]


class Column:
    """Writes lines as tables of one width, with a bar for each line's share of the memory."""

    def __init__(self, lines: Sequence[Line]) -> None:
        self.most = max((sum(map(size_in_bytes, line.memory)) for line in lines), default=0)
        self.words_width = max((wording.width(f"{x.name}  {x.type}", 5.5) for x in lines), default=0) + 8
        self.size_width = max([36, *(wording.width(size_text(x.memory), 5.5) for x in lines)]) + 4
        self.total = size_text([value for line in lines for value in line.memory])

    def heading(self) -> str:
        width = self.words_width + self.size_width + BAR_WIDTH + 2 * CHANNEL
        title = cell(text("saved for backward", style.PURPLE, 14, bold=True), width=round(width))
        return table([title, cell(text(f"{self.total} in all", style.PURPLE))])

    def table(self, lines: Sequence[Line]) -> str:
        look = {"style": "rounded", "color": style.PURPLE, "bgcolor": style.PURPLE_WASH}
        rows = (cell(table([self.cells(line)]), port=number) for number, line in enumerate(lines))
        return table(rows, border=1, cellborder=0, cellpadding=2, **look)

    def cells(self, line: Line) -> str:
        words = text(line.name) + text(line.type and f"  {line.type}", style.MUTED)
        size = text(size_text(line.memory), style.PURPLE) if line.memory else text(line.why_free, style.MUTED)
        length = round(BAR_WIDTH * sum(map(size_in_bytes, line.memory)) / (self.most or 1))
        bar = table([cell(bgcolor=style.PURPLE, width=length, height=8)], cellpadding=0, align="left",
                    fixedsize="true", width=length, height=8) if length > 1 else ""  # fmt: skip
        return (
            cell(words, align="left", width=round(self.words_width))
            + cell(size, align="right", width=round(self.size_width))
            + cell(width=3)
            + cell(bar, align="left", width=BAR_WIDTH + 4)
        )
