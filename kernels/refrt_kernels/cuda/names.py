"""The names that kernel source may use, apart from the intrinsics. A card and the simulator share them."""

from __future__ import annotations

import inspect
import linecache
from collections.abc import Callable
from typing import Any

import numpy as np

from refrt_kernels import routines, scalars
from refrt_kernels.cuda import arithmetic

TYPES = {"boolean": np.bool_} | {
    name: getattr(np, name)
    for name in "int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64".split()  # noqa: SIM905
}

_UNARY = "floor ceil rint exp expm1 log log1p sqrt sin cos tan asin acos atan tanh erf"
MATH = dict.fromkeys(_UNARY.split(), 1) | dict.fromkeys(("atan2", "pow", "fmod", "fmax", "copysign"), 2)
"""The functions that libdevice and NumPy both have, with the number of their arguments."""


def four(value: Any) -> tuple[Any, ...]:
    return value, value, value, value


def get_lane(lanes: tuple[Any, ...], lane: int) -> Any:
    """Indexing a tuple by a variable could raise, and so would cost a check."""
    return lanes[0] if lane == 0 else lanes[1] if lane == 1 else lanes[2] if lane == 2 else lanes[3]


def set_lane(lanes: tuple[Any, ...], lane: int, value: Any) -> tuple[Any, ...]:
    a, b, c, d = lanes
    new = type(a)(value)
    return new if lane == 0 else a, new if lane == 1 else b, new if lane == 2 else c, new if lane == 3 else d


def add_lanes(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]


def add_multiple(row: tuple[Any, ...], a: Any, b: tuple[Any, ...]) -> tuple[Any, ...]:
    return row[0] + a * b[0], row[1] + a * b[1], row[2] + a * b[2], row[3] + a * b[3]


def add_outer_product(rows: tuple[Any, ...], a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    first, second = add_multiple(rows[0], a[0], b), add_multiple(rows[1], a[1], b)
    return first, second, add_multiple(rows[2], a[2], b), add_multiple(rows[3], a[3], b)


def slab_place(element: int, lines: int, run: int) -> tuple[int, int]:
    """The line and the depth of a slab's element, counting `run` along the depth before the next line."""
    return element // run % lines, element % run + element // (run * lines) * run


def merged_place(x: Any, order: Any, base: int, n: int, width: int, place: int, descending: int) -> int:
    """Where `place` goes when its sorted run of `width` is merged with the run beside it. NaN is largest."""
    own = place & -width
    other, is_right = own ^ width, place & width != 0
    value, low, high = x[base + order[base + place]], other, min(other + width, n)
    while low < high:  # Count the other run's elements that go first. Of two equals, the left one does.
        middle = (low + high) >> 1
        theirs = x[base + order[base + middle]]
        p, q = (value, theirs) if is_right != (descending != 0) else (theirs, value)
        goes_first = (p < q or (p == p and q != q)) != is_right
        low, high = (middle + 1, high) if goes_first else (low, middle)
    return min(own, other) + place - own + low - other


HELPERS = [four, get_lane, set_lane, add_lanes, add_multiple, add_outer_product, slab_place, merged_place] + [
    function
    for module in (scalars, routines, arithmetic)
    for _, function in inspect.getmembers(module, inspect.isfunction)
    if function.__module__ == module.__name__
]
"""Plain Python, which Numba compiles as device functions."""


def define(text: str, namespace: dict[str, Any]) -> list[Callable[..., Any]]:
    """Run kernel source, and return its functions in order. Tracebacks will show its lines."""
    file = f"<kernel {abs(hash(text)):x}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    defined: dict[str, Any] = {}
    exec(compile(text, file, "exec"), namespace, defined)
    namespace |= defined
    return list(defined.values())
