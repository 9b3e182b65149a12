"""The lists, tuples, dicts and constants around a method's tensors, as JSON.

A structure is a pair, such as `["tuple", [["tensor", 0], ["constant", null]]]`. A `tensor` or a
`number` holds its position among the program's inputs or results, and a `dict` holds pairs.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from refrt.core import Scalar, Tensor
from refrt.formats.errors import expect

Structure = list[Any]


def constant(value: Any) -> Structure:
    return ["float", repr(value)] if isinstance(value, float) else ["constant", value]


def leaves(structure: Structure) -> Iterator[Structure]:
    """Raises if the structure is not one."""
    kind, held = structure
    if kind in ("list", "tuple", "dict"):
        for item in expect(held, list, "a container's contents"):
            yield from leaves(item[1] if kind == "dict" else item)
    elif kind in ("tensor", "number", "float") or (kind == "constant" and not isinstance(held, list | dict)):
        yield structure
    else:
        raise ValueError(f"{structure!r:.40} describes no value")


def build(structure: Structure, tensors: Sequence[Any]) -> Any:
    kind, held = structure
    match kind:
        case "tensor":
            return tensors[held]
        case "number":
            return Scalar.of(tensors[held]) if isinstance(tensors[held], Tensor) else tensors[held]
        case "list" | "tuple":
            return (list if kind == "list" else tuple)(build(item, tensors) for item in held)
        case "dict":
            return {key: build(item, tensors) for key, item in held}
    return float(held) if kind == "float" else held


def match(structure: Structure, given: Any, path: str) -> Iterator[tuple[int, Any]]:
    """The position and the value of each tensor in `given`, which must have this structure."""
    kind, held = structure
    if kind == "tensor":
        yield held, given
    elif kind == "dict" and isinstance(given, dict) and given.keys() == dict(held).keys():
        for key, item in held:
            yield from match(item, given[key], f"{path}[{key!r}]")
    elif kind in ("list", "tuple") and isinstance(given, list | tuple) and len(given) == len(held):
        for position, item in enumerate(held):
            yield from match(item, given[position], f"{path}[{position}]")
    elif kind in ("list", "tuple", "dict"):
        wanted = f"the keys {list(dict(held))}" if kind == "dict" else f"{len(held)} items"
        raise TypeError(f"`{path}` must be a {kind} with {wanted}")
    elif constant(given) != structure:
        raise ValueError(f"`{path}` was {build(structure, ())!r} when the model was saved, and cannot change")
