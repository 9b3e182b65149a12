"""What a kernel computes, in terms that suit every target. There are three kinds.

- A `Nest` is a loop nest round a list of scalar steps: maps, reductions, row functions, scans,
  gathers, scatters and pooling.
- A `Product` is a sum of products: matrix products and convolutions.
- A `Routine` is a serial algorithm, run once for each row or matrix: sorting and factoring.

A description has concrete sizes and strides, and is never empty. The code made from it takes
nearly all of them as parameters, so one compiled kernel serves many shapes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from refrt_kernels.views import Sizes, View


@dataclass(eq=False)
class Step:
    """One statement of a nest. It may use the values of earlier steps, its `inputs`."""

    dtype: np.dtype[Any]
    inputs: tuple[Step, ...]


@dataclass(eq=False)
class Access(Step):
    view: View
    """It has the nest's axes: first the kept ones, then the folded ones."""


class Load(Access):
    """An element of `view`. An input, if there is one, is added to the element's number."""


class Position(Access):
    """The number of an element of `view`, whose memory is never touched."""


class Store(Access):
    """Write the first input. A second one is added to the element's number."""


class Accumulate(Store):
    """Like `Store`, but add to what is there."""


@dataclass(eq=False)
class Compute(Step):
    formula: str
    """A Python expression that calls the inputs `a`, `b`, `c`."""


@dataclass(eq=False)
class Fold(Step):
    """Combine the input over the folded axes. Later steps see the finished value."""

    kind: str
    """One of `add`, `multiply`, `maximum` and `minimum`."""
    may_skip_nan: bool = False
    """Whether a NaN among the inputs may be overlooked, which makes a maximum several times faster."""


class Scan(Fold):
    """Like `Fold`, but later steps see the value so far."""


@dataclass(eq=False)
class Require(Step):
    """Write `code` into the status word unless the input is true. The kernel carries on, harmlessly."""

    code: int


def with_views(steps: Sequence[Step], change: Callable[[View], View], new: dict[Step, Step]) -> list[Step]:
    """A copy of some steps. `new` has stand-ins for some of them, and gains the copies."""
    for step in steps:
        if step not in new:
            new[step] = copy = replace(step, inputs=tuple(new[source] for source in step.inputs))
            if isinstance(copy, Access):
                copy.view = change(copy.view)
    return [new[step] for step in steps]


@dataclass(eq=False)
class Nest:
    """Every point of the `kept` axes is an independent job, which walks the `folded` axes in order.

    Unless `is_ordered`, a target may also share one job among threads.
    """

    skeleton: ClassVar[str] = "nest"
    kept: Sizes
    folded: Sizes
    steps: list[Step]

    @property
    def is_ordered(self) -> bool:
        return any(
            isinstance(step, Scan) or (isinstance(step, Store) and len(step.inputs) > 1)
            for step in self.steps
        )

    def leading_to(self, goals: Iterable[Step], expand: Callable[[Step], bool] = bool) -> list[Step]:
        """The goals and what they need, in order. Only the steps that `expand` accepts need their inputs."""
        wanted = set(goals)
        for step in reversed(self.steps):
            if step in wanted and expand(step):
                wanted.update(step.inputs)
        return [step for step in self.steps if step in wanted]

    @property
    def reads(self) -> list[View]:
        return [step.view for step in self.steps if isinstance(step, Load | Accumulate)]

    @property
    def writes(self) -> list[View]:
        return [step.view for step in self.steps if isinstance(step, Store)]


@dataclass(eq=False)
class Product:
    """`out[batch, row, column]` is the sum over `depth` of `a[batch, row, depth] * b[batch, depth, column]`.

    Each of the four may be any number of axes, none included. A convolution is a product whose `b`
    is a view of overlapping windows. The views share one dtype, which is never bool or float16.
    """

    skeleton: ClassVar[str] = "product"
    batch: Sizes
    rows: Sizes
    columns: Sizes
    depth: Sizes
    a: View
    b: View
    out: View

    @property
    def counts(self) -> list[int]:
        return [math.prod(sizes) for sizes in (self.batch, self.rows, self.columns, self.depth)]

    @property
    def reads(self) -> list[View]:
        return [self.a, self.b]

    @property
    def writes(self) -> list[View]:
        return [self.out]


@dataclass(eq=False)
class Routine:
    """Call `routines.<name>(item, *reads, *writes, *numbers)` for each item below `count`.

    The views are dense, and never float16. If a call returns False, `code` goes into the status word.
    """

    skeleton: ClassVar[str] = "routine"
    name: str
    count: int
    reads: list[View]
    writes: list[View]
    numbers: Sizes
    code: int = 0


Kernel = Nest | Product | Routine


def fault_codes(kernel: Kernel) -> list[int]:
    """What a kernel may write into the status word."""
    if isinstance(kernel, Nest):
        return [step.code for step in kernel.steps if isinstance(step, Require)]
    return [kernel.code] if isinstance(kernel, Routine) and kernel.code else []
