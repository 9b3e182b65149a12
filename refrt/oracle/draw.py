"""The random choices that one line of a generated program is made of."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from refrt.core import Tensor

T = TypeVar("T")
SIZES = 1, 2, 3, 3, 4, 4, 5, 7, 8, 9, 16, 17, 33
MAX_ELEMENTS = 3000


class Scope:
    """The variables of a program that is being written, with the values that they have when it runs."""

    def __init__(self, seed: Any, dtype: str, sizes: Sequence[int] = SIZES) -> None:
        self.random, self.dtype, self.sizes = random.Random(seed), dtype, sizes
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
    """Each method gives a piece of source text. `x` is the operand that the others are chosen to suit."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self.dtype = scope, repr(scope.dtype)
        self.between = scope.random.randint

    def pick(self, *options: T) -> T:
        return self.scope.random.choice(options)

    def size(self) -> int:
        return self.pick(*self.scope.sizes)

    def new(self, *shape: int, scale: float = 1.0) -> str:
        return self.scope.input(
            np.asarray(self.scope.numbers.standard_normal(shape) * scale, self.scope.dtype)
        )

    def indices(self, limit: int, *shape: int) -> str:
        return self.scope.input(np.asarray(self.scope.numbers.integers(0, limit, shape)))

    def existing(self, suits: Callable[[list[int]], bool]) -> str | None:
        """A recent variable is likelier, so that programs grow deep and have something to fuse."""
        names = [name for name in self.scope.floats if suits(self.scope.shape(name))]
        return self.scope.random.choices(names, [3**k for k in range(len(names))])[0] if names else None

    def ranked(self, *ranks: int) -> str:
        """Choose `x`, with one of these ranks."""
        name, rank = self.existing(lambda shape: len(shape) in ranks), self.pick(*ranks)
        while name is None:
            shape = [self.size() for _ in range(rank)]
            name = self.new(*shape) if np.prod(shape) <= MAX_ELEMENTS else None
        self.x = name
        return name

    @cached_property
    def x(self) -> str:
        return self.ranked(0, 1, 1, 2, 2, 2, 2, 3, 3, 4)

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
        return old if old and old != self.x else self.new(*self.shape)

    @property
    def y(self) -> str:
        """An operand that broadcasts with `x`."""
        if self.scope.random.random() < 0.5:
            return self.same
        shape = [self.pick(size, size, 1) if size != 1 else self.pick(1, 1, 3) for size in self.shape]
        return self.new(*shape[self.between(0, len(shape)) :])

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
