"""Arithmetic on sizes and axes.

In a trace a size may be a `Scalar`, which has no truth value. These helpers stand in for `if`, `min`
and `max`, and give plain ints whenever they can, so that shapes stay known and programs short.
"""

from __future__ import annotations

import functools
import math
import numbers
import operator
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from refrt.core import Scalar, Size, Tensor, apply, constant
from refrt.core.control import require
from refrt.core.operators import cast, common_dtype, elementwise, is_natural
from refrt.ir import INT64
from refrt.ops import pointwise, split_sizes
from refrt.ops.creation import Arange
from refrt.ops.layout import Expand, Reshape, Slice

Sizes = Any
"""An int, an integer tensor, or a list of those."""
Axes = int | Sequence[int] | None
Operand = Any
"""A tensor or a number."""
_LISTS = (list, tuple, range)


def as_size(size: Any) -> Size:
    if type(size) is int:
        return size
    if not isinstance(size, Tensor):
        if not hasattr(size, "__index__") or np.ndim(size) > 0:
            raise TypeError(f"a size or position must be an int, not {size!r:.60}")
        return operator.index(size)
    if size.dtype.kind == "f":
        raise TypeError(f"a size or position must be an integer, not {size.type}")
    number = as_number(size)
    return number + 0 if size.dtype.kind == "b" else number


def as_number(x: Any) -> Any:
    """A Python number, or a `Scalar`."""
    return x.item() if isinstance(x, (Tensor, np.generic)) and not isinstance(x, Scalar) else x


def as_sizes(sizes: Sizes) -> list[Any]:
    if isinstance(sizes, _LISTS) or getattr(sizes, "ndim", 0) > 0:
        return [size if type(size) is int else as_size(size) for size in sizes]
    return [as_size(sizes)]


def as_count(size: Any, what: str) -> Size:
    """A size that must not be negative."""
    count = as_size(size)
    if not is_natural(count):
        require(count >= 0, ValueError(f"{what} cannot be negative{shown(', got {}', count)}"))
    return count


def shown(text: str, *values: Any) -> str:
    """The part of a message that quotes `values`, or nothing if they are not known yet."""
    flat = [item for value in values for item in (value if isinstance(value, list) else [value])]
    return "" if any(isinstance(item, Tensor) for item in flat) else text.format(*values)


def as_axis(axis: Any, rank: int) -> int:
    """Count from the front. As in Paddle, a 0-d tensor answers to axes 0 and -1."""
    axis, count = operator.index(axis), rank or 1
    if not -count <= axis < count:
        raise ValueError(f"axis {axis} is out of range for a tensor with {rank} axes")
    return axis % count


def existing_axis(axis: Any, x: Tensor) -> int:
    """`as_axis`, for a function that has no meaning for a 0-d tensor."""
    if not (rank := x.ndim):
        raise ValueError(f"a 0-d tensor has no axis {axis}")
    return as_axis(axis, rank)


def as_axes(axes: Any, rank: int) -> tuple[int, ...]:
    listed = axes if isinstance(axes, _LISTS) or getattr(axes, "ndim", 0) > 0 else [axes]
    return _distinct_axes(rank, *map(operator.index, listed))


@functools.lru_cache(maxsize=1024)
def _distinct_axes(rank: int, *axes: int) -> tuple[int, ...]:
    found = tuple([as_axis(axis, rank) for axis in axes])
    if len(set(found)) < len(found):
        raise ValueError(f"an axis appears twice in {list(axes)}")
    return found if rank else ()


def one_of(value: Any, options: Collection[Any], what: str) -> Any:
    if value not in tuple(options):
        raise ValueError(f"{what} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def require_rank(x: Tensor, ranks: int | Sequence[int], what: str) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"{what} must be a Tensor, not {type(x).__name__}")
    allowed = [ranks] if isinstance(ranks, int) else ranks
    if x.ndim not in allowed:
        raise ValueError(f"{what} must have {' or '.join(map(str, allowed))} axes, not be {x.type}")


def require_numbers(**settings: Any) -> None:
    for name, value in settings.items():
        if not isinstance(value, numbers.Real | Tensor):
            raise TypeError(f"`{name}` must be a number, not {type(value).__name__}")


def require_positive_ints(**settings: Any) -> None:
    for name, value in settings.items():
        if not isinstance(value, numbers.Integral | Tensor):
            raise TypeError(f"`{name}` must be an int, not {type(value).__name__}")
        if not operator.gt(value, 0):
            raise ValueError(f"{name} must be positive, got {value}")


def require_matrices(x: Tensor) -> None:
    if x.ndim < 2:
        raise ValueError(f"expected a matrix or a batch of them, got {x.type}")


def is_known(size: Any, value: float) -> bool:
    """Is it certain already that `size == value`?"""
    return not isinstance(size, Tensor) and size == value


def same_size(a: Any, b: Any) -> bool:
    """Is it certain already that `a == b`?"""
    if type(a) is int and type(b) is int:
        return a == b
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        return a is b or (a.origin is not None and a.origin == b.origin)
    return not isinstance(a, Tensor) and is_known(b, a)


def require_shape(shape: Sequence[Size], expected: Sequence[Size], what: str) -> None:
    if len(shape) == len(expected) and all(map(same_size, shape, expected)):
        return
    error = ValueError(
        f"{what} has the wrong shape" + shown(": {}, where {} is needed", list(shape), list(expected))
    )
    require(len(shape) == len(expected), error)
    for a, b in zip(shape, expected):
        require(same_size(a, b) or a == b, error)


def select(test: Any, a: Any, b: Any) -> Any:
    """`a if test else b`, for numbers."""
    if not isinstance(test, Tensor):
        return a if test else b
    dtype = common_dtype(a, b)
    chosen = Scalar.of(apply(pointwise.WHERE, test, cast(a, dtype), cast(b, dtype)))
    chosen.is_natural = is_natural(a) and is_natural(b)
    return chosen


def smaller(a: Any, b: Any) -> Any:
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        return a if same_size(a, b) else elementwise(pointwise.MINIMUM, a, b)
    return min(a, b)


def larger(a: Any, b: Any) -> Any:
    if not isinstance(a, Tensor) and not isinstance(b, Tensor):
        return max(a, b)
    return a if is_known(b, 0) and is_natural(a) else elementwise(pointwise.MAXIMUM, a, b)


def plus(a: Any, b: Any) -> Any:
    return b if is_known(a, 0) else a if is_known(b, 0) else a + b


def minus(a: Any, b: Any) -> Any:
    return a if is_known(b, 0) else a - b


def times(a: Any, b: Any) -> Any:
    return b if is_known(a, 1) else a if is_known(b, 1) else a * b


def ceil_divide(a: Any, b: Any) -> Any:
    return a if is_known(b, 1) else (a + (b - 1)) // b


def product(sizes: Sequence[Any]) -> Any:
    known = [size for size in sizes if type(size) is int]
    total = math.prod(known)
    if total == 0 or len(known) == len(sizes):
        return total
    return functools.reduce(times, [size for size in sizes if type(size) is not int], total)


def broadcast_sizes(*shapes: Sequence[Size]) -> list[Any]:
    """The caller expands to the result, and that checks the sizes that are not known yet."""
    result: list[Any] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            old = result[axis]
            if is_known(size, 1) or same_size(old, size):
                continue
            if type(old) is int and type(size) is int and old != 1:
                raise ValueError(
                    "shapes cannot be broadcast together" + shown(": {} and {}", *map(list, shapes))
                )
            result[axis] = size if type(size) is int else select(old == 1, size, old)
    return result


def replaced(sizes: Sequence[Any], axis: int, *new: Any) -> list[Any]:
    return [*sizes[:axis], *new, *sizes[axis + 1 :]]


# The layout primitives, for sizes that need no more checking. Unlike the public functions they make no views.


def reshaped(x: Tensor, sizes: Sequence[Size]) -> Tensor:
    shape, unknown = split_sizes(sizes)
    return apply(Reshape.of(shape), x, *unknown)


def expanded(x: Tensor, sizes: Sequence[Size]) -> Tensor:
    shape, unknown = split_sizes(sizes)
    return apply(Expand.of(shape), x, *unknown)


def fitted(x: Tensor, sizes: Sequence[Size]) -> Tensor:
    """`expanded`, or `x` itself if it has these sizes already."""
    return x if x.ndim == len(sizes) and all(map(same_size, x.shape, sizes)) else expanded(x, sizes)


def sliced(x: Tensor, axis: int, start: Size, length: Size, step: int = 1) -> Tensor:
    (known_start, known_length), bounds = split_sizes([start, length])
    return apply(Slice.of(axis, known_start, known_length, step), x, *bounds)


def filled(sizes: Sequence[Size], value: Any, dtype: np.dtype[Any]) -> Tensor:
    return (
        expanded(cast(value, dtype), sizes) if sizes or isinstance(value, Tensor) else constant(value, dtype)
    )


def positions(length: Size, axis: int = 0, rank: int = 1) -> Tensor:
    """0, 1, 2, ..., shaped to run along `axis` of a tensor with `rank` axes."""
    (known,), unknown = split_sizes([length])
    return along(apply(Arange.of(known), *unknown), axis, rank)


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """Shape a vector so that it broadcasts along `axis` of a tensor with `rank` axes."""
    return vector if axis == rank - 1 else reshaped(vector, [*vector.shape] + [1] * (rank - 1 - axis))


def as_index(index: Tensor) -> Tensor:
    if index.dtype.kind not in "iu":
        raise TypeError(f"indices must be integers, not {index.type}")
    return cast(index, INT64)


def never_negative(ids: Tensor, count: Size) -> Tensor:
    """An id, unlike an index, does not count from the end. Moved below `-count`, a lookup raises."""
    ids = as_index(ids)
    return apply(pointwise.WHERE, ids < 0, ids - count, ids)
