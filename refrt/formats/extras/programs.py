"""refrt's IR as JSON. Regions are closed, so each numbers its own values: arguments first, then results."""

from __future__ import annotations

import base64
import builtins
import dataclasses
import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from refrt.core.dtypes import as_dtype
from refrt.formats.document import MAX_DEPTH, MAX_RANK
from refrt.formats.errors import expect
from refrt.formats.regions import Raising
from refrt.ir import Builder, ListType, Location, Node, Op, Region, TensorType, Type
from refrt.ops import PRIMITIVES, Primitive, lists, marks, pointwise
from refrt.ops.control import IF, WHILE, Composite, PyLayer
from refrt.ops.effects import Callback, Check

Json = Any

_SHARED: dict[str, Op] = {
    op.name: op
    for op in (IF, WHILE, *(x for module in (pointwise, marks, lists) for x in vars(module).values()))
    if isinstance(op, Op)
}
"""The ops that have no attributes."""


def encode_region(region: Region) -> Json:
    numbers = {argument: k for k, argument in enumerate(region.arguments)}
    nodes = []
    for node in region.nodes:
        if not isinstance(node.op, Callback):  # It would be code.
            operands = node.operands[:1] if isinstance(node.op, Check) else node.operands
            nodes.append(_encode_node(node, [numbers[operand] for operand in operands]))
            numbers.update((result, len(numbers)) for result in list(node.results))
    return {
        "arguments": [[_encode_type(a.type), a.stop_gradient, a.name] for a in region.arguments],
        "nodes": nodes,
        "results": [numbers[result] for result in region.results],
    }


def _encode_node(node: Node, operands: list[int]) -> Json:
    """Source lines stay out of the file: their paths are private, and mean nothing elsewhere."""
    op = node.op
    if isinstance(op, Check):
        fields = _describe_check(node, op)
    else:
        fields = {field.name: _encode(getattr(op, field.name)) for field in dataclasses.fields(op)}
    optional = {
        "with": fields, "regions": list(map(encode_region, node.regions)), "layer": node.location.layer,
        "priority": node.priority, "grad": [k for k, y in enumerate(node.results) if not y.stop_gradient],
    }  # fmt: skip
    name = "composite" if isinstance(op, Composite) else op.name
    return {"op": name, "in": operands} | {key: value for key, value in optional.items() if value}


def _describe_check(node: Node, op: Check) -> Json:
    """The nearest built-in exception, and its text unless that quotes values."""
    if len(node.operands) > 1:
        kind = op.description if _is_exception(op.description) else "RuntimeError"
        at = node.location
        text = f"{op.description} raised at {os.path.basename(at.file)}, line {at.line}, in {at.function}"
        return {"error": kind, "message": text}
    error = op.error()
    kind = next(cls.__name__ for cls in type(error).__mro__ if cls.__module__ == "builtins")
    folder = os.path.dirname(node.location.file)
    text = str(error).replace(folder + os.sep, "") if folder and node.location.line else str(error)
    return {"error": kind if _is_exception(kind) else "RuntimeError", "message": text}


def _is_exception(name: str) -> bool:
    kind = getattr(builtins, name, None)
    return (
        isinstance(kind, type)
        and issubclass(kind, Exception)
        and not name.startswith(("Unicode", "ExceptionG"))
    )


def _encode(value: Any) -> Json:
    if isinstance(value, np.ndarray):
        data = base64.b64encode(value.tobytes()).decode()
        return {"type": _encode_type(TensorType(value.dtype, value.shape)), "bytes": data}
    if isinstance(value, Type):
        return _encode_type(value)
    if isinstance(value, tuple):
        return list(map(_encode, value))
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    return value if value is None or isinstance(value, int | float | str) else str(value)


def _encode_type(type: Type) -> Json:
    return [type.dtype.name, list(type.shape), type.depth if isinstance(type, ListType) else 0]


def decode_region(raw: Json, file: str, builder: Builder | None = None) -> Region:
    """Every node goes through its op's type rule, as if it were being traced."""
    builder = builder or Builder()
    if len(builder.open_regions) > 2 * MAX_DEPTH:
        raise RecursionError
    with builder.inside() as region:
        values = [
            region.add_argument(_type(type), bool(stops), expect(name, str, "a name"))
            for type, stops, name in raw["arguments"]
        ]
        for node in raw["nodes"]:
            op = _decode_op(node["op"], node.get("with", {}))
            regions = [decode_region(inner, file, builder) for inner in node.get("regions", ())]
            _require_regions(op, regions)
            builder.location = Location(file, 0, op.name, expect(node.get("layer", ""), str, "a layer"))
            builder.priority = _integer(node.get("priority", 0))
            results = builder.emit(op, [values[_natural(k)] for k in node["in"]], regions).results
            for k, result in enumerate(results):
                result.stop_gradient = k not in node.get("grad", ()) or not result.type.is_float
            values += results
        region.results = [values[_natural(k)] for k in raw["results"]]
    return region


def _require_regions(op: Op, regions: list[Region]) -> None:
    most = len(getattr(op, "region_names", ()))
    if len(regions) != most and not (isinstance(op, PyLayer) and len(regions) == 1):
        raise ValueError(f"{op.name} has {len(regions)} regions")


def _decode_op(name: str, fields: Json) -> Op:
    if name == "check":
        if not _is_exception(fields["error"]):
            raise ValueError(f"{fields['error']!r:.40} is not an exception")
        message = expect(fields["message"], str, "a message")
        return Check(fields["error"], Raising(getattr(builtins, fields["error"]), message))
    if name in _SHARED:
        return _SHARED[name]
    kind: type[Op] = {"composite": Composite, "pylayer": PyLayer}.get(name) or PRIMITIVES[name]
    values = {
        field.name: _BY_ANNOTATION[str(field.type)](fields[field.name])
        for field in dataclasses.fields(kind)
        if field.name in fields  # A later release may add a field, with a default.
    }
    for key in ("strides", "dilations", "kernel", "groups", "step"):
        if issubclass(kind, Primitive) and key in values and not np.all(values[key]):
            raise ValueError(f"{name} cannot have {values[key]} for its {key}")
    if values.get("length") is not None:
        _natural(values["length"])
    return kind(**values)


def _integer(raw: Json) -> int:
    if abs(expect(raw, int, "an attribute")) >= 2**63:
        raise ValueError(f"{raw} does not fit in 64 bits")
    return raw


def _natural(raw: Json) -> int:
    if _integer(raw) < 0:
        raise ValueError(f"a size or position cannot be {raw}")
    return raw


def _tuple_of(item: Callable[[Json], Any], length: int | None = None) -> Callable[[Json], tuple[Any, ...]]:
    def decode(raw: Json) -> tuple[Any, ...]:
        if length is not None and len(raw) != length:
            raise ValueError(f"{raw!r:.40} must have {length} items")
        return tuple(map(item, expect(raw, list, "an attribute")))

    return decode


def _shape(raw: Json) -> tuple[int | None, ...]:
    if len(raw) > 2 * MAX_RANK:
        raise ValueError(f"a tensor has {len(raw)} axes")
    return _tuple_of(lambda size: None if size is None else _natural(size))(raw)


def _dtype(raw: Json) -> np.dtype[Any]:
    return as_dtype(expect(raw, str, "a dtype"))


def _type(raw: Json) -> Type:
    dtype, shape, depth = raw
    if _natural(depth) > MAX_DEPTH:
        raise RecursionError
    return (
        ListType(_dtype(dtype), _shape(shape), depth) if depth else TensorType(_dtype(dtype), _shape(shape))
    )


def _array(raw: Json) -> np.ndarray:
    type = _type(raw["type"])
    array = np.frombuffer(base64.b64decode(raw["bytes"]), type.dtype).reshape(type.shape)  # type: ignore[arg-type]
    return array.view(np.uint8).astype(bool) if type.dtype.kind == "b" else array.copy()


def _setting(raw: Json) -> Any:
    """What a composite shows to people. No kernel ever sees it."""
    if isinstance(raw, list):
        return tuple(map(_setting, raw))
    return (float(raw["float"]) if "float" in raw else _array(raw)) if isinstance(raw, dict) else raw


_BY_ANNOTATION: dict[str, Callable[[Json], Any]] = {
    "int": _integer,
    "int | None": lambda raw: None if raw is None else _integer(raw),
    "bool": lambda raw: bool(raw),
    "float": lambda raw: float(_setting(raw)),
    "str": lambda raw: expect(raw, str, "a name"),
    "tuple[str, ...]": _tuple_of(lambda raw: expect(raw, str, "a name")),
    "tuple[int, ...]": _tuple_of(_natural),
    "Pair": _tuple_of(_natural, 2),
    "tuple[Pair, Pair]": _tuple_of(_tuple_of(_natural, 2), 2),
    "Shape": _shape,
    "np.dtype[Any]": _dtype,
    "np.ndarray": _array,
    "ListType": _type,
    "tuple[tuple[str, Any], ...]": _tuple_of(_tuple_of(_setting, 2)),
}
"""Attributes end up in the source of kernels, so each is read strictly as the type that its op declares."""
