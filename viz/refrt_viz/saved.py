"""What a forward program saves for its backward program, and what that costs."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

from refrt.ir import ListType, Program, Value
from refrt.ops.control import Call
from refrt.ops.marks import Mark
from refrt.runtime.scheduler import size_in_bytes
from refrt_viz import style, wording
from refrt_viz.markup import cell, table, text

FEW = 16
"""Up to this many saved values are listed one by one."""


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


def held(values: Iterable[Value]) -> list[Value]:
    """The memory that saving these keeps alive. Arguments are alive anyway."""
    return [value for value in dict.fromkeys(map(storage, values)) if value.producer]


def size_text(values: list[Value]) -> str:
    """The run multiplies some sizes by the length of a list or of an unknown axis."""
    size = wording.byte_text(sum(map(size_in_bytes, values)))
    is_open = [isinstance(value.type, ListType) or not value.type.is_static for value in values]
    return f"{size} × ?" if values and all(is_open) else f"{size} + ?" if any(is_open) else size


def saved_table(forward: Program) -> str:
    saved = forward.results("saved")
    lines = _one_by_one(forward) if len(saved) <= FEW else _by_kind(saved)
    rows = [cell(text("saved for backward", style.PURPLE, 11, bold=True), colspan=4)]
    rows += [
        cell(text(first, style.PURPLE, bold=True), align="right")
        + cell(text(name), align="left")
        + cell(text(type, style.MUTED), align="left")
        + cell(text(size), align="right")
        for first, name, type, size in lines
    ]
    rows.append(cell(text(f"{size_text(held(saved))} in all", bold=True), colspan=4, align="right"))
    look = {"style": "rounded", "color": style.PURPLE, "bgcolor": style.PURPLE_WASH}
    return table(rows, border=1, cellborder=0, cellpadding=3, cellspacing=2, **look)


Line = tuple[str, str, str, str]


def _one_by_one(forward: Program) -> list[Line]:
    lines, numbers = [], dict[Value, int]()
    roles = dict(zip(forward.body.arguments, forward.argument_roles))
    for number, value in enumerate(forward.results("saved"), 1):
        first = numbers.setdefault(storage(value), number)
        size = roles.get(storage(value)) or (size_text([value]) if first == number else f"as #{first}")
        lines.append((f"#{number}", _name(value), str(value.type), size))
    return lines


def _by_kind(saved: list[Value]) -> list[Line]:
    """Values from the same place in numbered Layers share a line. The costliest come first."""
    kinds: dict[tuple[str, str], list[Value]] = defaultdict(list)
    for memory, value in {storage(value): value for value in saved[::-1]}.items():
        if memory.producer:
            layer = re.sub(r"(?<![^._])\d+\b", "*", memory.producer.location.layer)
            layer = layer if len(layer) < 36 else f"…{layer[-34:]}"
            kinds[f"{layer}  {_name(value)}".strip(), str(value.type)].append(memory)
    ranked = sorted(kinds.items(), key=lambda kind: -sum(map(size_in_bytes, kind[1])))
    if rest := [value for _, values in ranked[FEW:] for value in values]:
        ranked[FEW:] = [(("others", ""), rest)]
    return [(f"{len(values)} ×", name, type, size_text(values)) for (name, type), values in ranked]


def _name(value: Value) -> str:
    return (
        wording.inside_layer(value.name, "") or f"({value.producer.name if value.producer else 'argument'})"
    )
