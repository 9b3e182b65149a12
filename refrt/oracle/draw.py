"""The random choices that one line of a generated program is made of."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from refrt.core import Tensor


class Scale(NamedTuple):
    """How large a program's tensors are."""

    sizes: Sequence[int]
    """Of an axis."""
    elements: range = range(3001)
    """Of a tensor that starts a computation. Later ones may have fewer."""


class Scope:
    """The variables of a program that is being written, with the values that they have when it runs."""

    def __init__(self, seed: Any, dtype: str, scale: Scale, layouts: Sequence[str] = ()) -> None:
        self.random, self.dtype, self.scale = random.Random(seed), dtype, scale
        self.layouts = layouts
        """The ways in which an operand may be a view of its input: `transpose` and `slice`."""
        self.numbers = np.random.default_rng(self.random.getrandbits(64))
        self.values: dict[str, Tensor] = {}
        self.inputs: dict[str, np.ndarray] = {}
        self.floats: list[str] = []
        """The float variables that are in sight, oldest first."""

    def input(self, array: np.ndarray) -> str:
        name = f"x{len(self.inputs)}"
        self.inputs[name], self.values[name] = array, Tensor(array)
        return name

    def shape(self, name: str) -> list[int]:
        return list(self.values[name].shape)


class Draw:
    """Each method gives a piece of source text. `x` is the operand that the others are chosen to suit.

    With `follows`, `x` has to be that variable.
    """

    def __init__(self, scope: Scope, follows: str | None = None) -> None:
        self.scope, self.dtype, self.follows = scope, repr(scope.dtype), follows
        self.between = scope.random.randint

    def pick[T](self, *options: T) -> T:
        return self.scope.random.choice(options)

    def size(self) -> int:
        return self.pick(*self.scope.scale.sizes)

    def instead_of(self, axis: int) -> int:
        """A size for an axis of `x` with which it would still be of the program's scale."""
        rest = math.prod(self.shape) // max(self.shape[axis], 1)
        sizes, elements = self.scope.scale
        return self.pick(*(size for size in sizes if size * rest < elements.stop))

    def new(self, *shape: int, scale: float = 1.0) -> str:
        if math.prod(shape) > 4 * self.scope.scale.elements.stop:
            raise ValueError("too large")
        numbers = self.scope.numbers.standard_normal(shape) * scale
        return self.scope.input(np.asarray(numbers, self.scope.dtype))

    def laid_out(self, *shape: int, scale: float = 1.0) -> str:
        """A new operand, which may be a view whose elements are not in order, or not next to each other."""
        layout, rank = self.pick(None, None, None, *self.scope.layouts), len(shape)
        if layout == "transpose" and rank > 1:
            order = self.permutation(rank)
            stored = self.new(*(shape[order.index(axis)] for axis in range(rank)), scale=scale)
            return f"{stored}.transpose({order})"
        if layout == "slice" and rank > 0:
            axis, start, step = self.between(0, rank - 1), self.between(1, 3), self.pick(1, 1, 2)
            stop = start + step * shape[axis]
            stored = self.new(*shape[:axis], stop + 1, *shape[axis + 1 :], scale=scale)
            return f"{stored}[{':, ' * axis}{start}:{stop}{':2' * (step > 1)}]"
        return self.new(*shape, scale=scale)

    def permutation(self, rank: int) -> list[int]:
        """One that moves something."""
        order = self.scope.random.sample(range(rank), rank)
        return order[::-1] if order == sorted(order) else order

    def indices(self, limit: int, *shape: int) -> str:
        return self.scope.input(np.asarray(self.scope.numbers.integers(0, limit, shape)))

    def existing(self, suits: Callable[[list[int]], bool]) -> str | None:
        """A recent variable is likelier, so that programs grow deep and have something to fuse."""
        names = [name for name in self.scope.floats if suits(self.scope.shape(name))]
        return self.scope.random.choices(names, [3**k for k in range(len(names))])[0] if names else None

    def ranked(self, *ranks: int) -> str:
        """Choose `x`, with one of these ranks."""
        if self.follows and len(self.scope.shape(self.follows)) not in ranks:
            raise ValueError("the wrong rank")
        old = self.follows or self.existing(lambda shape: len(shape) in ranks)
        self.x = old or self.new(*self.first_shape(ranks))
        return self.x

    def first_shape(self, ranks: Sequence[int]) -> list[int]:
        for _ in range(200):
            shape = [self.size() for _ in range(self.pick(*ranks))]
            if math.prod(shape) in self.scope.scale.elements:
                return shape
        raise ValueError("no shape of this rank has the scale")

    @cached_property
    def x(self) -> str:
        return self.ranked(0, 1, 2, 2, 2, 2, 3, 3, 3, 4)

    @property
    def row(self) -> str:
        """`x`, with an axis to work along."""
        return self.ranked(1, 2, 2, 3, 3, 4)

    @property
    def shape(self) -> list[int]:
        return self.scope.shape(self.x)

    @cached_property
    def axis(self) -> int:
        return self.scope.random.randrange(-len(self.shape), len(self.shape))

    @property
    def length(self) -> int:
        return self.shape[self.axis]

    @property
    def axes(self) -> str:
        """The arguments of a reduction."""
        axes = sorted(self.scope.random.sample(range(len(self.shape)), self.between(1, len(self.shape))))
        return f"axis={axes}, keepdim={self.pick(True, False)}"

    def along(self, size: int) -> list[int]:
        """The shape of `x`, with another size along `axis`."""
        shape = self.shape
        shape[self.axis] = size
        return shape

    @property
    def same(self) -> str:
        """Another operand of the shape of `x`."""
        old = self.existing(lambda shape: shape == self.shape)
        return old if old and old != self.x else self.laid_out(*self.shape)

    @property
    def stretched(self) -> str:
        """An operand that broadcasts with `x`, in one of the ways that kernels treat differently."""
        shape, axis = self.shape, self.axis % len(self.shape)
        only_one = [size if k == axis else 1 for k, size in enumerate(shape)]
        some = [self.pick(size, 1) for size in shape]
        if self.between(1, 5) == 1:  # Then `x` is stretched too.
            some = [self.pick(2, 3, 5), *some] if 1 not in shape else self.widened(some)
            return self.laid_out(*some)
        other = self.pick(shape[-1:], [*shape[:-1], 1], self.along(1), self.along(1), only_one, some)
        while other[:1] == [1] and self.pick(True, False):
            del other[0]
        return self.laid_out(*other)

    def widened(self, shape: list[int]) -> list[int]:
        """Longer wherever `x` has size 1."""
        return [self.pick(2, 3, 5) if own == 1 else size for own, size in zip(self.shape, shape)]

    @property
    def y(self) -> str:
        return self.stretched if self.shape and self.between(1, 4) > 1 else self.same

    def both(self, template: str) -> str:
        """`template` with `x` and `y`, in either order."""
        return template.format(*[self.x, self.y][:: self.pick(1, -1)])

    @property
    def number(self) -> float:
        return self.pick(-2.0, -0.7, 0.3, 0.5, 1.5, 3.0)

    @property
    def positive(self) -> str:
        return f"({self.x} * {self.x} + 0.5)"

    @property
    def divisor(self) -> str:
        return f"({self.y}.abs() + 0.5)"

    @property
    def unit(self) -> str:
        """Well inside (-1, 1)."""
        return f"({self.x}.tanh() * 0.9)"

    @property
    def whole(self) -> str:
        """Small integers, in the shape of `x`."""
        return f"({self.indices(19, *self.shape)} - 9)"

    @property
    def mask(self) -> str:
        return f"({self.x} {self.pick('<', '<=', '>', '>=')} {self.pick(self.number, self.y)})"

    def matrix(self) -> str:
        """A symmetric matrix whose eigenvalues are all near 1, so that factoring it is well-conditioned."""
        order = self.between(1, 5)
        root = self.new(*self.pick((), (2,)), order, order, scale=0.4)
        self.x = root
        identity = f"paddle.eye({order}, dtype={self.dtype})"
        return f"(paddle.matmul({root}, {root}, transpose_y=True) + {identity})"
