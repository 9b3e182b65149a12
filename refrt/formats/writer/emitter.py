"""Appending Paddle's ops to a block, as the JSON that Paddle reads."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from refrt.formats.document import ARRAY, ELEMENTS, TENSOR
from refrt.ir import BOOL, FLOAT32, INT64, ListType, TensorType, Type
from refrt.ops import Primitive
from refrt.ops.term import Term

Json = Any

_ELEMENT_TAGS = {name: tag for tag, name in ELEMENTS.items()}
_DIALECTS = {"combine": 0, "yield": 2}
_WITH_PLACE = {"data", "full", "full_int_array", "assign_value_", "arange", "uniform"}
_KINDS = {
    "data.shape": "intarray", "full.shape": "intarray", "full.value": "f64", "full_int_array.value": "i64",
    "assign_value_.values": "f64", "slice.axes": "i64", "slice.infer_flags": "i64",
    "slice.decrease_axis": "i64",
    "set_value_with_tensor.axes": "i64", "pool2d.strides": "i64", "pool2d.paddings": "i64", "all.axis": "i64",
    "any.axis": "i64", "amax.axis": "i64", "amin.axis": "i64", "embedding.padding_idx": "i64",
    "leaky_relu.negative_slope": "f64", "softplus.beta": "f64", "softplus.threshold": "f64",
    "group_norm.epsilon": "f64", "nearest_interp.scale": "f64", "bilinear_interp.scale": "f64",
}  # fmt: skip
"""Paddle insists on each attribute's exact kind. Those not listed are i32 or f32, or arrays of those."""

Rule = Callable[..., Term]
RULES: dict[type[Primitive], Rule] = {}
"""`rule(emitter, op, result type, *operands)` writes one primitive."""


@dataclass(eq=False)
class Ref:
    """A value of the program that is being written."""

    id: int
    type: Any
    """A `Type`, a list of them for a vector, or None for a result that is not computed."""
    stop_gradient: bool = True


class Emitter:
    """It applies primitives too, so a rule may use terms to spell out an op that Paddle lacks."""

    def __init__(self) -> None:
        self.ops: list[Json] = []
        self.layer = ""
        self.grad_enabled = True
        self._ids, self._argument_ids = itertools.count(1), itertools.count(-1, -1)
        self._labels = itertools.count()

    def term(self, type: Any, stop_gradient: bool = True) -> Term:
        return Term(self, Ref(next(self._ids), type, stop_gradient))

    def argument(self, type: Type, stop_gradient: bool) -> Term:
        return Term(self, Ref(next(self._argument_ids), type, stop_gradient))

    def apply(self, op: Primitive, /, *operands: Ref) -> Ref:
        result = op.infer(*(operand.type for operand in operands))
        rule = next(RULES[cls] for cls in type(op).__mro__ if cls in RULES)
        return rule(self, op, result, *(Term(self, operand) for operand in operands)).item

    def op(self, name: str, type: Any, /, *operands: Term | None, **attributes: Any) -> Term:
        """An op with one result."""
        return self.ops_results(name, [type], *operands, **attributes)[0]

    def ops_results(
        self, name: str, types: Sequence[Any], /, *operands: Term | None, **attributes: Any
    ) -> list[Term]:
        stops = not self.grad_enabled or all(x is None or x.item.stop_gradient for x in operands)
        results = [self.term(type, stops or not _holds_floats(type)) for type in types]
        self.append(name, results, operands, attributes)
        return results

    def append(
        self, name: str, results: Sequence[Term], operands: Sequence[Term | None], attributes: dict[str, Any]
    ) -> Json:
        listed = [
            {"N": key, "AT": _attribute(x, _KINDS.get(f"{name}.{key}"))} for key, x in attributes.items()
        ]
        if name in _WITH_PLACE:
            listed.append(
                {"N": "place", "AT": {"#": "1.a_place", "D": [int(name == "full_int_array"), 0, ""]}}
            )
        if self.layer:
            listed.append({"N": "struct_name", "AT": _attribute(f"/{self.layer.replace('.', '/')}/", None)})
        self.ops.append({
            "#": f"{_DIALECTS.get(name, 1)}.{name}",
            "A": listed,
            "I": [{"%": 0 if x is None else x.item.id} for x in operands],
            "O": [{"%": y.item.id, "TT": encode_type(y.type)} for y in results],
            "OA": [{"N": "stop_gradient", "AT": _attribute([y.item.stop_gradient for y in results], None)}],
        })  # fmt: skip
        return self.ops[-1]

    def parameter(self, name: str, type: Type, stop_gradient: bool) -> Term:
        result = self.term(type, stop_gradient)
        marks = [1, int(stop_gradient), int(not stop_gradient)]
        declared = {"%": result.item.id, "TT": encode_type(type)}
        self.ops.append({"#": "p", "A": [0, 1, 1, name], "DA": [], "QA": [], "O": declared, "OA": marks})
        return result

    @contextmanager
    def region(self, arguments: Sequence[Term] = ()) -> Iterator[Json]:
        outer, self.ops, label = self.ops, [], next(self._labels)
        declared = [{"#": argument.item.id, "TT": encode_type(argument.type)} for argument in arguments]
        try:
            yield {
                "#": f"region_{label}",
                "blocks": [{"#": f"block_{label}", "args": declared, "ops": self.ops}],
            }
        finally:
            self.ops = outer

    # Paddle takes most settings as operands.

    def full(self, value: Any, dtype: Any = FLOAT32, shape: tuple[int, ...] = (1,)) -> Term:
        dtype = np.dtype(dtype)
        return self.op("full", TensorType(dtype, shape), shape=shape, value=float(value), dtype=dtype)

    def combine(self, parts: Sequence[Term]) -> Term:
        return self.op("combine", [part.type for part in parts], *parts)

    def integers(self, numbers: Sequence[int | Term]) -> Term:
        """A vector of sizes or positions."""
        type = TensorType(INT64, (len(numbers),))
        if not any(isinstance(number, Term) for number in numbers):
            return self.op("full_int_array", type, value=list(numbers), dtype=INT64)
        parts = [x if isinstance(x, Term) else self.full(x, INT64, ()) for x in numbers]
        return self.op("stack", type, self.combine(parts), axis=0)

    def copy(self, x: Term) -> Term:
        if x.type == TensorType(BOOL, ()):  # paddle2onnx would give its `assign` an axis.
            return self.op("logical_or", x.type, x, x)
        return self.op("assign_array" if isinstance(x.type, ListType) else "assign", x.type, x)


def writes(*kinds: Any) -> Callable[[Rule], Rule]:
    """Register the rule for these ops, or classes of ops."""

    def register(rule: Rule) -> Rule:
        RULES.update((kind if isinstance(kind, type) else type(kind), rule) for kind in kinds)
        return rule

    return register


def _holds_floats(type: Any) -> bool:
    return any(item.is_float for item in type) if isinstance(type, list) else bool(type and type.is_float)


def encode_type(type: Any) -> Json:
    if type is None:
        return {"#": "NULL"}
    if isinstance(type, list):
        return {"#": "0.t_vec", "D": list(map(encode_type, type))}
    described = [
        {"#": _ELEMENT_TAGS[type.dtype.name]},
        [-1 if size is None else size for size in type.shape],
        "NCHW",
    ]
    if not isinstance(type, ListType):
        return {"#": TENSOR, "D": [*described, [], 0]}
    if type.depth > 1:
        raise NotImplementedError(
            "Paddle's format has no lists of lists, which the gradient of nested loops needs"
        )
    return {"#": ARRAY, "D": described}


def _attribute(value: Any, kind: str | None) -> Json:
    if kind == "intarray":
        return {"#": "1.a_intarray", "D": list(value)}
    if isinstance(value, list | tuple):
        return {"#": "0.a_array", "D": [_attribute(item, kind) for item in value]}
    if isinstance(value, np.dtype):
        return {"#": "1.a_dtype", "D": "bool" if value == BOOL else value.name}
    kind = kind or {bool: "bool", int: "i32", float: "f32", str: "str"}[type(value)]
    if kind[0] == "f" and not math.isfinite(value):
        return {"#": f"0.a_{kind}", "VD": str(float(value)).upper()}
    return {"#": f"0.a_{kind}", "D": float(value) if kind[0] == "f" else value}
