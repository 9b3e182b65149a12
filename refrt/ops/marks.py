"""Ops that compute nothing and only steer gradients. They go once the backward program exists."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from refrt.ir import Type
from refrt.ops.primitive import Primitive

if TYPE_CHECKING:
    from refrt.ops.term import Term


@dataclass(frozen=True)
class Mark(Primitive):
    """The result is the first operand."""

    skeleton = None

    def infer(self, x: Type, *others: Type) -> Type:
        return x

    def reference(self, x: Any, *others: Any) -> Any:
        return x


@dataclass(frozen=True)
class Identity(Mark):
    """The same numbers as a separate value, which can have a gradient of its own."""

    name = "identity"

    def grad(self, index: int, dy: Term, y: Term, x: Term) -> Term:
        return dy


@dataclass(frozen=True)
class Detach(Mark):
    """No gradient passes."""

    name = "detach"


@dataclass(frozen=True)
class Overwrite(Mark):
    """New numbers with the old gradient path: what an in-place write under `no_grad` leaves."""

    name = "overwrite"

    def grad(self, index: int, dy: Term, y: Term, new: Term, old: Term) -> Term | None:
        return dy if index == 1 else None


IDENTITY, DETACH, OVERWRITE = Identity(), Detach(), Overwrite()
