"""The table from Paddle's ops to refrt's functions, and the values that pass between them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from refrt import tensor
from refrt.core import Tensor, constant
from refrt.core.dtypes import DType, as_dtype
from refrt.formats.document import Operation

_TEXT_ATTRIBUTES = {
    "data_format", "dtype", "equation", "interp_method", "mode", "out_dtype", "padding_algorithm",
    "padding_mode", "pooling_type", "reduce", "reduction",
}  # fmt: skip
"""Settings end up in the source of kernels, so no others may be strings."""


@dataclass
class Sizes:
    """A shape, or one entry of it, that mixes known numbers with `Scalar`s.

    Paddle passes shapes as tensors. Keeping the entries apart keeps the known ones known.
    """

    items: list[Any]
    is_vector: bool = True


Held = Tensor | np.ndarray | Sizes | list[Any] | None
"""What stands for a value of the file. An array is a small constant, and a list is Paddle's vector."""


NOT_COMPUTED: Any = object()
"""A side result, such as a kernel's scratch space, that a rule left out."""


def as_tensor(x: Held) -> Any:
    if x is NOT_COMPUTED:
        raise NotImplementedError("it uses a side result of another op, which refrt does not compute")
    if isinstance(x, Sizes):
        return tensor.to_tensor(x.items if x.is_vector else x.items[0], "int64")
    if isinstance(x, list):
        return list(map(as_tensor, x))
    return constant(x) if isinstance(x, np.ndarray) else x


def as_numbers(x: Held) -> list[Any]:
    """Python numbers where they are known, and `Scalar`s where they are not."""
    if isinstance(x, Sizes):
        return list(x.items)
    if isinstance(x, list):
        return [number for item in x for number in as_numbers(item)]
    if isinstance(x, Tensor) and x.type.size is None:
        raise ValueError(f"a list of settings must have a known length, but is {x.type}")
    return [] if x is None else x.reshape([-1]).tolist()


def as_number(x: Held) -> Any:
    (number,) = as_numbers(x)
    return number


def as_operand(x: Held) -> Any:
    """A number if it is known. Otherwise a 0-d tensor, which unlike a `Scalar` can have a gradient."""
    return x.reshape([]) if isinstance(x, Tensor) else as_number(x)


_MARKS: dict[str, Callable[[Held], Any]] = {
    "*": as_numbers,
    "#": as_number,
    "~": as_operand,
    "!": lambda x: x,
}


def dtype_of(name: str) -> DType | None:
    return None if name.startswith("Undefined") else as_dtype(name)


class Rule(NamedTuple):
    function: Callable[..., Any]
    operands: list[str]
    attributes: list[str]

    def check(self, operation: Operation) -> None:
        if len(operation.operands) != len(self.operands) and "..." not in self.operands:
            raise ValueError(f"{operation} has {len(operation.operands)} operands, not {len(self.operands)}")
        for name in self.attributes:
            value = operation.attributes.get(name.rstrip("?"))
            if value is None and not name.endswith("?"):
                raise ValueError(f"{operation} lacks its attribute `{name}`")
            items = value if isinstance(value, list) else [] if value is None else [value]
            kind = str if name.rstrip("?") in _TEXT_ATTRIBUTES else int | float
            if not all(isinstance(item, kind) for item in items):
                raise ValueError(f"{operation} has {value!r:.40} for its attribute `{name}`")

    def apply(self, operation: Operation, operands: list[Held]) -> Any:
        if "..." not in self.operands:
            operands = [_MARKS.get(name[-1], as_tensor)(x) for name, x in zip(self.operands, operands)]
        return self.function(
            *operands, *(operation.attributes.get(name.rstrip("?")) for name in self.attributes)
        )


RULES: dict[str, Rule] = {}


def reads[Function: Callable[..., Any]](names: str, signature: str) -> Callable[[Function], Function]:
    """Register the function for these ops. It is called with the operands, then the attributes.

    `signature` is `operands | attributes`. An operand arrives as a tensor (or None if it is absent), unless
    it is marked: `*` as a list of numbers, `#` as one number, `~` by `as_operand`, and `!` as it is held.
    An attribute marked `?` may be missing. A function returns one value, or a tuple with the first results.
    """
    operands, _, attributes = signature.partition("|")

    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(names.split(), Rule(function, operands.split(), attributes.split())))
        return function

    return register


def reads_directly(module: Any, table: dict[str, str]) -> None:
    """Register functions that already take what their ops have. `op=function` says that the names differ."""
    for names, signature in table.items():
        for entry in names.split():
            name, _, function = entry.partition("=")
            reads(name, signature)(getattr(module, function or name))


def rule_for(name: str) -> Rule | None:
    """An in-place op computes what its plain twin does."""
    return RULES.get(name) or RULES.get(name.removesuffix("_"))
