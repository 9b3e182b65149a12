"""What every primitive provides: a type rule, a NumPy definition and a gradient rule."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np

from refrt.ir import INT64, Op, Region, Shape, TensorType, Type

if TYPE_CHECKING:
    from refrt.ops.term import Term


PRIMITIVES: dict[str, type[Primitive]] = {}
"""Every primitive by name. Defining the class registers it."""

INDEX = TensorType(INT64, ())
"""The type of a size or position that is passed as an operand."""


@dataclass(frozen=True)
class Primitive(Op):
    """An op with one result and no regions. Subclasses spell out their operands in each method."""

    skeleton: ClassVar[str | None]
    """The kind of kernel that computes it, or None if it only passes values around."""
    may_fail: ClassVar[bool] = False
    """Whether it can raise even though every shape fits."""
    first_size: ClassVar[int | None] = None
    """The position from which on the operands are sizes, if any are."""

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            PRIMITIVES[cls.name] = cls

    @classmethod
    @functools.lru_cache(maxsize=4096)
    def of(cls, *attributes: Any) -> Any:
        """`cls(*attributes)`, remembered. In eager mode, making an op costs as much as a small addition."""
        return cls(*attributes)

    if TYPE_CHECKING:

        def infer(self, *operands: Any, **_: Any) -> Type:
            """The result's type, from the operands' types."""

        def reference(self, *operands: Any, **_: Any) -> Any:
            """The definition, in NumPy. It never writes to an operand."""

    def grad(self, *terms: Any, **_: Any) -> Term | None:
        """`grad(index, dy, y, *operands)` is the gradient of operand `index`, or None if it gets none.

        It is asked only about float operands that need a gradient. It may return one that is
        still broadcast; the caller sums that down to the operand's shape.
        """
        return None

    def result_types(self, operands: Sequence[Type], regions: Sequence[Region]) -> list[Type]:
        return [self.infer(*operands)]

    def sizes(self, operands: Sequence[Any]) -> Sequence[Any]:
        return () if self.first_size is None else operands[self.first_size :]

    def __call__(self, *operands: Term | float) -> Term:
        """Use this op inside a gradient rule."""
        for operand in operands:
            if not isinstance(operand, (int, float)):
                return operand.apply(self, operands)
        raise TypeError(f"{self.name} needs a term among its operands")

    def require_fit(self, *operands: Any) -> None:
        """The type rule again, on the arrays: NumPy may broadcast unknown sizes that had to be equal."""
        check_types(self, *[fact for x in operands for fact in (x.dtype, x.shape)])

    def require_axis(self, axis: int, x: Type) -> None:
        if not 0 <= axis < x.rank:
            raise ValueError(f"{self.name}: axis {axis} is out of range for {x}")

    def require_same_dtype(self, *operands: Type) -> None:
        if any(operand.dtype != operands[0].dtype for operand in operands):
            raise ValueError(f"{self.name} needs one dtype, got {_listed(operands)}")

    def require_sizes(self, shape: Shape, sizes: Sequence[Type]) -> None:
        """Each `None` in a shape attribute is filled, in order, by one operand."""
        self.require(list(sizes) == [INDEX] * shape.count(None), "needs one i64[] for each unknown size")

    def agree(self, a: int | None, b: int | None, *operands: Type) -> int | None:
        """The common value of two sizes that must be equal."""
        if a is not None and b is not None and a != b:
            raise ValueError(f"{self.name}: sizes {a} and {b} must be equal, in {_listed(operands)}")
        return b if a is None else a

    def broadcast(self, *shapes: Shape) -> Shape:
        """NumPy's rule. An unknown size beside a known one must turn out to be the same, or 1."""
        shapes = tuple(dict.fromkeys(shape for shape in shapes if shape)) or ((),)
        if len(shapes) == 1:
            return shapes[0]
        rank = max(map(len, shapes))
        result: list[int | None] = []
        for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes)):
            known = set(sizes) - {1, None}
            if len(known) > 1:
                raise ValueError(f"{self.name} cannot broadcast shapes {_listed(list(map(list, shapes)))}")
            result.append(known.pop() if known else None if None in sizes else 1)
        return tuple(result)


@functools.lru_cache(maxsize=4096)
def check_types(op: Primitive, *signature: Any) -> None:
    """The type rule, for operands given as dtype, shape, dtype, ... A loop meets the same ones often."""
    op.infer(*map(TensorType, signature[::2], signature[1::2]))


def summed_in_float32[Definition: Callable[..., Any]](reference: Definition) -> Definition:
    """For a definition that adds up many numbers. Like the kernels, it rounds to float16 only at the end."""

    @functools.wraps(reference)
    def widened(op: Any, x: np.ndarray, *others: np.ndarray) -> Any:
        if x.dtype.char != "e":
            return reference(op, x, *others)
        operands = [a.astype(np.float32) if a.dtype == x.dtype else a for a in (x, *others)]
        return reference(op, *operands).astype(x.dtype)

    return cast(Definition, widened)


def fill_sizes(shape: Shape, sizes: Sequence[Any]) -> tuple[int, ...]:
    """A shape attribute with its unknown sizes read from the operands."""
    if not sizes:
        return shape  # type: ignore[return-value]
    given = iter(sizes)
    return tuple(int(next(given)) if size is None else size for size in shape)


def split_sizes(sizes: Sequence[Any]) -> tuple[Shape, list[Any]]:
    """Numbers go into a shape attribute; the other sizes become operands."""
    shape, unknown = list(sizes), []
    for axis, size in enumerate(shape):
        if not isinstance(size, int):
            shape[axis] = None
            unknown.append(size)
    return tuple(shape), unknown


def _listed(things: Sequence[object]) -> str:
    return " and ".join(map(str, things))
