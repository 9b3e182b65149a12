"""Ops that own regions. Whatever a region uses from outside is an operand of its node."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from refrt.ir import BOOL, Op, Region, TensorType, Type, join

CONDITION = TensorType(BOOL, ())


@dataclass(frozen=True)
class Structured(Op):
    region_names: ClassVar[tuple[str, ...]]

    def require_fit(self, region: Region, types: Sequence[Type]) -> None:
        declared = [argument.type for argument in region.arguments]
        if len(declared) != len(types) or not all(a.admits(b) for a, b in zip(declared, types)):
            expected, got = (", ".join(map(str, side)) for side in (declared, types))
            raise ValueError(f"{self.name} has a region that takes ({expected}) but is given ({got})")


@dataclass(frozen=True)
class If(Structured):
    """Operands: a condition, then the arguments of both regions. Results: those of the region that ran."""

    name = "if"
    region_names = ("then", "else")

    def result_types(self, operands: Sequence[Type], regions: Sequence[Region]) -> list[Type]:
        self.require(operands[0] == CONDITION, f"needs a bool[] condition, got {operands[0]}")
        for region in regions:
            self.require_fit(region, operands[1:])
        then, otherwise = regions
        types = [join(a.type, b.type) for a, b in zip(then.results, otherwise.results, strict=True)]
        self.require(None not in types, "has branches whose results differ in rank or dtype")
        return [type for type in types if type is not None]


@dataclass(frozen=True)
class While(Structured):
    """Repeat a body while a condition holds.

    operands:        first condition, *initial carried, *invariant
    body arguments:                           *carried, *invariant
    body results:     next condition,    *next carried
    results:                            *final carried
    """

    name = "while"
    region_names = ("body",)

    def result_types(self, operands: Sequence[Type], regions: Sequence[Region]) -> list[Type]:
        (body,) = regions
        again, *carried = (result.type for result in body.results)
        self.require(operands[0] == again == CONDITION, "needs bool[] conditions")
        self.require_fit(body, operands[1:])
        self.require_fit(body, [*carried, *operands[1 + len(carried) :]])
        return [argument.type for argument in body.arguments[: len(carried)]]


@dataclass(frozen=True)
class Call(Structured):
    """Run the first region on the operands."""

    def result_types(self, operands: Sequence[Type], regions: Sequence[Region]) -> list[Type]:
        self.require_fit(regions[0], operands)
        return [result.type for result in regions[0].results]


@dataclass(frozen=True)
class Composite(Call):
    """A function that users know by name, such as `gelu`, with its primitives as a body.

    Pictures, files and the oracle see the name. Kernels see the body, after the `inline` pass.
    """

    region_names = ("body",)
    function: str
    settings: tuple[tuple[str, Any], ...] = ()
    """The arguments that are not tensors, by parameter name."""
    inputs: tuple[str, ...] = ()
    """The parameter names of the first operands. The others are values that the body captured."""

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.function

    @property
    def attributes(self) -> dict[str, Any]:
        return {key: value for key, value in self.settings if value is not None}


@dataclass(frozen=True)
class PyLayer(Call):
    """A forward region with a hand-written backward region.

    forward arguments:  the operands
    forward results:    *outputs, *saved                     (these are the node's results too)
    backward arguments: *one gradient per output, *saved
    backward results:   one gradient for each operand listed in `graded`

    Once a program has been differentiated, the backward region is no longer needed and is dropped.
    """

    name = "pylayer"
    region_names = ("forward", "backward")
    label: str
    outputs: int = field(repr=False)
    graded: tuple[int, ...] = field(repr=False)


IF, WHILE = If(), While()
