"""Things to loop over whose length only the running program knows."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from refrt.core import Scalar, Tensor
from refrt.core.control import require
from refrt.core.operators import elementwise
from refrt.jit.dy2static.errors import refuse
from refrt.jit.dy2static.state.reading import is_grown, use
from refrt.jit.dy2static.values.tensor_list import TensorList
from refrt.ops.pointwise import MAXIMUM, MINIMUM, SIGN


@dataclass(eq=False)
class Counted:
    """A sequence as a length and a way to get each item, which is all that a loop node needs."""

    length: Callable[[], Any]
    at: Callable[[Any], Any]

    def __iter__(self) -> NoReturn:
        refuse(
            "The length of this sequence is not known until the program runs.",
            "go over it with a `for` statement or a list comprehension, outside any generator",
        )


def is_counted(x: Any) -> bool:
    if isinstance(x, Tensor):
        return x.ndim > 0 and x.type.shape[0] is None
    return type(x) is Counted or is_grown(x)


def counted(x: Any) -> Counted:
    if isinstance(x, Counted):
        return x
    if isinstance(x, Tensor):
        return Counted(lambda: x.shape[0], lambda k: x[k])
    if isinstance(x, range):
        return counted_range(x.start, x.stop, x.step)
    if is_grown(x):
        return Counted(lambda: TensorList(x).length(), lambda k: TensorList(x)[k])
    items = list(use(x))
    return Counted(lambda: len(items), lambda k: TensorList(items)[k])


def counted_range(*bounds: Any) -> Counted:
    for bound in bounds:
        if isinstance(bound, float) or (isinstance(bound, Tensor) and bound.dtype.kind == "f"):
            raise TypeError("'float' object cannot be interpreted as an integer")
    numbers = [Scalar.of(x) if isinstance(x, Tensor) and not isinstance(x, Scalar) else x for x in bounds]
    start, stop, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    require(step != 0, ValueError("range() arg 3 must not be zero"))
    length = stop if len(numbers) == 1 else stop - start
    if len(numbers) == 3:
        sign = elementwise(SIGN, step) if isinstance(step, Scalar) else 1 if step > 0 else -1
        length = (length + step - sign) // step
    length = elementwise(MAXIMUM, length, 0) if isinstance(length, Scalar) else max(length, 0)
    return Counted(lambda: length, lambda k: k if len(numbers) == 1 else start + k * step)


def counted_enumerate(items: Any, start: Any = 0) -> Counted:
    inner = counted(items)
    return Counted(inner.length, lambda k: (k + start, inner.at(k)))


def counted_zip(*sequences: Any, strict: bool = False) -> Counted:
    parts = [counted(x) for x in sequences]
    for part in parts[1:] if strict else ():
        require(part.length() == parts[0].length(), ValueError("zip() arguments have different lengths"))

    def length() -> Any:
        lengths = sorted((part.length() for part in parts), key=lambda n: not isinstance(n, Scalar))
        return functools.reduce(functools.partial(elementwise, MINIMUM), lengths)

    return Counted(length, lambda k: tuple(part.at(k) for part in parts))


def counted_reversed(items: Any) -> Counted:
    inner = counted(items)
    length = inner.length()
    return Counted(lambda: length, lambda k: inner.at(length - 1 - k))
