"""The words on a box."""

from __future__ import annotations

import functools
import inspect
import itertools
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import refrt
from refrt.ir import Node, Value
from refrt.ir.printer import print_attribute
from refrt.nn import functional
from refrt.ops.creation import Constant
from refrt.passes.fusion import Fused
from refrt_viz.diagram import Box, Frame, Row

WIDTH = 38
"""In characters. Lists of short phrases wrap at this width."""
MOST_LINES = 3


def constant_of(value: Value) -> Constant | None:
    return value.producer.op if value.producer and isinstance(value.producer.op, Constant) else None


def constant_text(value: Value) -> str:
    """The numbers if there are few, or else the type."""
    constant = constant_of(value)
    assert constant is not None
    array = constant.value
    if array.size > 4 or array.ndim > 1:
        return f"constant {value.type}"
    numbers = ", ".join(f"{x:.4g}" if isinstance(x, float) else str(x) for x in array.ravel().tolist())
    return f"[{numbers}]" if array.ndim else numbers


def op_name(node: Node) -> str:
    if isinstance(node.op, Fused):
        names = Counter(inner.name for inner in node.regions[0].nodes if not inner.op.is_constant)
        return f"fused {tally(names, 52)}"
    return node.name


def contents(frame: Frame) -> str:
    """Such as `12 ops: 3 conv2d, relu, …`, for one copy of the frame."""
    counts = Counter(node.name for box in sorted(frame.boxes, key=_dullness) for node in box.nodes)
    counts = Counter({name: count // frame.copies for name, count in counts.items()})
    return f"{count_of(counts.total(), 'op')}: {tally(counts)}" if counts else ""


def _dullness(box: Box) -> tuple[bool, bool]:
    """An op with parameters says the most about a Layer, and one with no gradient the least."""
    return box.kind == "no_grad", not any(row.kind == "parameter" for row in box.rows)


def tally(counts: Counter[str], width: int = WIDTH) -> str:
    """Such as `3 conv2d, relu, …`."""
    parts = [name if count == 1 else f"{count} {name}" for name, count in counts.items()]
    shown = wrapped(parts, width)[0] if parts else ""
    return shown if shown == ", ".join(parts) else f"{shown} …"


def wrapped(phrases: Sequence[str], width: int = WIDTH) -> list[str]:
    lines: list[str] = []
    for phrase in phrases:
        if lines and len(lines[-1]) + len(phrase) + 2 <= width:
            lines[-1] += f", {phrase}"
        else:
            lines[-1:] = [f"{line}," for line in lines[-1:]] + [phrase]
    return lines if len(lines) <= MOST_LINES else [*lines[: MOST_LINES - 1], f"{lines[MOST_LINES - 1]} …"]


def shortened(text: str, width: int = WIDTH + 10) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"


def width(words: str, per_letter: float) -> float:
    """An estimate, in points."""
    return per_letter * sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in words)


def settings(node: Node) -> dict[str, str]:
    """Files hold floats in single precision, so further digits are noise."""
    values = node.op.attributes.items()
    return {key: f"{key}={f'{x:.7g}' if isinstance(x, float) else print_attribute(x)}" for key, x in values}


def unusual_settings(node: Node) -> list[str]:
    """Those that the user would have had to write."""
    defaults, texts = _defaults(node.name), settings(node)

    def is_usual(key: str, value: object) -> bool:
        if key == "data_format":
            return str(value).startswith("NC")  # Channels first, at any rank.
        parts = value if isinstance(value, tuple) and value else (value,)
        return value is False or all(print_attribute(part) == defaults.get(key) for part in parts)

    # The result's type says what these would.
    attributes = {key: value for key, value in node.op.attributes.items() if key not in ("shape", "type")}
    unusual = (key for key, value in attributes.items() if not is_usual(key, value))
    return [shortened(texts[key]) for key in unusual if texts[key] != f"{key}={defaults.get(key)}"]


@functools.cache
def _defaults(name: str) -> dict[str, str]:
    function = vars(functional).get(name) or vars(refrt).get(name)
    parameters = inspect.signature(function).parameters if inspect.isfunction(function) else {}
    return {key: print_attribute(parameter.default) for key, parameter in parameters.items()}


def parameter_rows(parameters: Sequence[Value], layer: str) -> list[Row]:
    """Parameters of one type share a row, and do not repeat the name of their Layer."""
    by_type: dict[str, list[str]] = defaultdict(list)
    for value in dict.fromkeys(parameters):
        by_type[str(value.type)].append(inside_layer(value.name, layer) or "parameter")
    rows = []
    for type, names in by_type.items():
        *first, last = wrapped(_stemmed(names))
        rows += [*(Row("parameter", line) for line in first), Row("parameter", last, type)]
    return rows


def _stemmed(names: list[str]) -> list[str]:
    """`norm.w_0` and `norm.b_0` give `norm.w_0` and `b_0`."""
    stem = names[0][: names[0].rfind(".") + 1]
    is_shared = all(name.startswith(stem) for name in names)
    return [names[0], *(name.removeprefix(stem) for name in names[1:])] if is_shared else names


def inside_layer(name: str, layer: str) -> str:
    name = re.sub(r"_deepcopy_\d+", "", name).removeprefix("self.")  # Exporting from Paddle adds the first.
    return name.removeprefix(f"{layer}.") if layer else name


def span(first: str, last: str) -> str:
    """`blocks.0` and `blocks.11` give `blocks.0–11`."""
    a, b = (re.fullmatch(r"(.*?)(\d*)", title) for title in (first, last))
    is_numbered = a and b and a[1] == b[1] and a[2] and b[2]
    return first if first == last else f"{first}–{b[2]}" if b and is_numbered else f"{first} … {last}"


def shared_parts(paths: Iterable[str]) -> list[str]:
    """The names with which all these dotted paths begin."""
    columns = zip(*(path.split(".") for path in paths))
    return [names[0] for names in itertools.takewhile(lambda names: len(set(names)) == 1, columns)]


def layer_title(path: str, parent: str) -> str:
    """A path from where it leaves its parent's. An index alone says little, so it keeps its container."""
    parts = path.split(".")
    shared = len(shared_parts([path, parent]))
    is_index = 0 < shared < len(parts) and parts[shared][:1].isdigit()
    return ".".join(parts[shared - is_index :])


def caption(box: Box, parent: str) -> str:
    """The name of an op's Layer, unless that only repeats the op's."""
    is_op = box.number or (box.hidden and box.hidden.kind == "kernel")
    name = layer_title(box.layer, parent) if is_op else ""
    op = box.title.removesuffix("_grad").replace("_", "")
    return "" if re.fullmatch(rf"{re.escape(op)}(\dd)?", name.lower()) else name


def whereabouts(node: Node) -> str:
    location = node.location
    line = f"{os.path.basename(location.file)}:{location.line}  {location.text}" if location.text else ""
    return "\n".join(filter(None, [line, location.layer and f"in {location.layer}"]))


def count_of(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def byte_text(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"
