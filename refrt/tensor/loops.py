"""Loops for the functions that need them. A trace records one loop, and so needs no sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from refrt.core import Size, Tensor, apply
from refrt.core.control import while_loop
from refrt.ir import INT64
from refrt.ops.indexing import Take
from refrt.tensor.arithmetic import where
from refrt.tensor.sizes import (
    along,
    filled,
    positions,
)


def counter() -> Size:
    """A 0 that a trace does not know, so that a loop which counts up from it is not unrolled."""
    return filled([], 0, INT64).item()


def counted_loop(count: Size, body: Callable[..., Sequence[Tensor]], *values: Tensor) -> list[Tensor]:
    """`for step in range(count): values = body(step, *values)`"""

    def advance(step: Size, *current: Tensor) -> tuple[Any, ...]:
        return step + 1, *body(step, *current)

    return while_loop(lambda step, *_: step < count, advance, [counter(), *values])[1:]


def scan(combine: Callable[..., Sequence[Tensor]], axis: int, *values: Tensor) -> list[Tensor]:
    """Running totals under an associative `combine(*earlier, *later)`.

    After each round every entry covers twice as many of those before it.
    """
    length = values[0].shape[axis]
    places = positions(length)

    def double(reach: Size, *later: Tensor) -> tuple[Any, ...]:
        earlier = [apply(Take.of(axis), x, (places - reach).maximum(0)) for x in later]
        has_earlier = along(places >= reach, axis, later[0].ndim)
        return reach * 2, *(
            where(has_earlier, new, old) for new, old in zip(combine(*earlier, *later), later)
        )

    return while_loop(lambda reach, *_: reach < length, double, [1, *(x.clone() for x in values)])[1:]
