"""`.json`: Paddle's program, parsed into plain objects and checked. Nothing here knows what an op does."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from refrt.formats.errors import blamed_on, expect, refuse_lfs_pointer
from refrt.ir import ListType, TensorType, Type

VERSION = 4
"""Older versions differ only in the widths of some attributes, which a Python number does not have."""
MAX_BYTES = 256 * 2**20
MAX_DEPTH = 64
MAX_RANK = 32

ELEMENTS = {
    "0.t_bool": "bool", "0.t_ui8": "uint8", "0.t_i8": "int8", "0.t_i16": "int16", "0.t_i32": "int32",
    "0.t_i64": "int64", "0.t_f16": "float16", "0.t_f32": "float32", "0.t_f64": "float64",
}  # fmt: skip
TENSOR, ARRAY = "0.t_dtensor", "1.t_dense_tensor_array"
OUTPUTS = {"fetch": "name", "builtin.shadow_output": "output_name"}
"""The ops that hand out a value, and the attribute that names it."""
_DIALECTS = {"0": "builtin.", "1": "", "2": "cf.", "3": "custom_op.", "4": "distributed."}
_PLAIN_ATTRIBUTES = {"0.a_bool": bool, "0.a_i32": int, "0.a_i64": int, "0.a_str": str, "1.a_dtype": str}
_NOT_FINITE = {"INF": math.inf, "-INF": -math.inf, "NAN": math.nan, "NaN": math.nan}


@dataclass(slots=True)
class Variable:
    id: int
    type: Type | None
    """As declared, which is not always the truth. None for a vector, or a result that is not computed."""
    stop_gradient: bool = True


@dataclass(slots=True)
class Operation:
    name: str
    """Ops of the main dialect go by their bare names: `tanh`, but `builtin.combine` and `cf.yield`."""
    operands: list[int]
    """An operand that is absent has id 0."""
    results: list[Variable]
    attributes: dict[str, Any]
    blocks: list[Block]
    layer: str = ""

    def __str__(self) -> str:
        return f"{self.name} (%{self.results[0].id})" if self.results else self.name


@dataclass(slots=True)
class Block:
    arguments: list[Variable]
    operations: list[Operation]

    def walk(self) -> Iterator[Operation]:
        for operation in self.operations:
            yield operation
            for block in operation.blocks:
                yield from block.walk()


@dataclass
class Document:
    path: Path
    body: Block
    trainable: bool
    inputs: list[tuple[str, Type]]
    outputs: list[str]
    parameters: dict[str, Variable]
    """Those that the weights file holds."""


def read_json(path: Path) -> dict[str, Any]:
    with blamed_on(path):
        if (size := path.stat().st_size) > MAX_BYTES:
            raise ValueError(f"it has {size:,} bytes, and a program may have at most {MAX_BYTES:,}")
        data = path.read_bytes()
        refuse_lfs_pointer(data)
        try:
            raw = json.loads(data)
        except ValueError as error:
            raise ValueError(f"it is not valid JSON: {error}") from None
        header = raw.get("base_code") if isinstance(raw, dict) else None
        if not isinstance(header, dict) or header.get("magic") != "pir":
            raise ValueError(
                'it is JSON, but not a Paddle program: it has no "base_code" with the magic "pir"'
            )
        if not 1 <= expect(header["version"], int, "the version") <= VERSION:
            raise ValueError(f"it has format version {header['version']}, and refrt reads 1 to {VERSION}")
        return raw


def parse(raw: dict[str, Any], path: Path) -> Document:
    with blamed_on(path):
        (region,) = raw["program"]["regions"]
        body = _Parser().block(region, 0)
        document = Document(path, body, raw["base_code"].get("trainable") is True, [], [], {})
        for operation in body.operations:
            _note_interface(document, operation)
        return document


def _note_interface(document: Document, operation: Operation) -> None:
    if operation.name in OUTPUTS:
        document.outputs.append(expect(operation.attributes[OUTPUTS[operation.name]], str, "a name"))
    if operation.name not in ("data", "builtin.parameter"):
        return
    name, variable = expect(operation.attributes["name"], str, "a name"), operation.results[0]
    if type(variable.type) is not TensorType:
        raise ValueError(f"`{name}` is not a tensor")
    elif operation.name == "data":
        document.inputs.append((name, variable.type))
    elif name in document.parameters:
        raise ValueError(f"two parameters are called `{name}`")
    elif operation.attributes["persistable"]:
        document.parameters[name] = variable


class _Parser:
    def __init__(self) -> None:
        self.defined: set[int] = {0}
        self.visible: set[int] = {0}

    def block(self, region: Any, depth: int) -> Block:
        if depth > MAX_DEPTH:
            raise ValueError(f"its branches and loops are nested more than {MAX_DEPTH} deep")
        (raw,) = region["blocks"]
        block = Block([Variable(argument["#"], _type(argument["TT"])) for argument in raw["args"]], [])
        own = self.define(block.arguments)
        for operation in expect(raw["ops"], list, "the ops of a block"):
            block.operations.append(
                _parameter(operation) if operation["#"] == "p" else self.op(operation, depth)
            )
            own += self.define(block.operations[-1].results)
        self.visible.difference_update(own)
        return block

    def define(self, variables: list[Variable]) -> list[int]:
        for variable in variables:
            if expect(variable.id, int, "a value's id") in self.defined and variable.id:
                raise ValueError(f"%{variable.id} is defined twice")
            self.defined.add(variable.id)
            self.visible.add(variable.id)
        return [variable.id for variable in variables if variable.id]

    def op(self, raw: Any, depth: int) -> Operation:
        dialect, dot, name = expect(raw["#"], str, "an op's name").partition(".")
        name = _DIALECTS.get(dialect, dialect + dot) + name
        operands = [operand["%"] for operand in raw["I"]]
        for operand in operands:
            if operand not in self.visible:
                raise ValueError(f"{name} uses %{operand}, which is not defined before it")
        results = [Variable(result["%"], _type(result["TT"])) for result in raw["O"]]
        for mark in raw.get("OA", ()):
            if mark["N"] == "stop_gradient" and isinstance(flags := _attribute(mark["AT"]), list):
                for result, flag in zip(results, flags):
                    result.stop_gradient = bool(flag)
        attributes = {attribute["N"]: _attribute(attribute["AT"]) for attribute in raw["A"]}
        layer = ".".join(re.findall(r"[^/]+", str(attributes.pop("struct_name", ""))))
        blocks = [self.block(region, depth + 1) for region in raw.get("regions", ())]
        return Operation(name, operands, results, attributes, blocks, layer)


def _parameter(raw: Any) -> Operation:
    """Its fields go by position. A file that is not trainable may lack the marks."""
    name = expect(raw["A"][3], str, "a parameter's name")
    persistable, stop_gradient, _ = raw.get("OA") or (not name.endswith("__non_persistable"), 0, 0)
    variable = Variable(raw["O"]["%"], _type(raw["O"]["TT"]), bool(stop_gradient))
    return Operation("builtin.parameter", [], [variable], {"name": name, "persistable": persistable}, [])


def _type(raw: Any) -> Type | None:
    if raw["#"] not in (TENSOR, ARRAY):
        return None
    element, sizes = raw["D"][0]["#"], raw["D"][1]
    if element not in ELEMENTS:
        if raw["#"] == ARRAY or element in ("NULL", "0.t_undefined"):
            return None
        raise ValueError(f"it has tensors of type {element.removeprefix('0.t_')}, which refrt does not have")
    if len(sizes) > MAX_RANK:
        raise ValueError(f"it has a tensor with {len(sizes)} axes, and the limit is {MAX_RANK}")
    shape = tuple(size if expect(size, int, "a size") >= 0 else None for size in sizes)
    return (TensorType if raw["#"] == TENSOR else ListType)(np.dtype(ELEMENTS[element]), shape)


def _attribute(raw: Any) -> Any:
    """None for a kind that no op of ours reads, such as a place."""
    match raw["#"]:
        case kind if kind in _PLAIN_ATTRIBUTES:
            return expect(raw["D"], _PLAIN_ATTRIBUTES[kind], f"an attribute of kind {kind}")
        case "0.a_f32" | "0.a_f64":
            return _NOT_FINITE[raw["VD"]] if "VD" in raw else _number(raw["D"]) * 1.0
        case "0.a_array":
            return [_attribute(item) for item in raw["D"]]
        case "1.a_intarray":
            return [expect(item, int, "an item of an int array") for item in raw["D"]]
        case "1.a_scalar":
            return _number(raw["D"][1])
    return None


def _number(value: Any) -> float:
    return value if isinstance(value, int) else expect(value, float, "a number")
