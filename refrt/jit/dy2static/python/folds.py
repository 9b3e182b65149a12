"""Folding a sequence into one value, and a tensor out into a list, when the length is not known yet."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from refrt import tensor
from refrt.core import Tensor
from refrt.core.control import require
from refrt.jit.dy2static.flow.loops import for_
from refrt.jit.dy2static.python import access
from refrt.jit.dy2static.python.arithmetic import binary
from refrt.jit.dy2static.python.list_methods import joined, sliced
from refrt.jit.dy2static.state.reading import is_grown, settle
from refrt.jit.dy2static.values.functions import call_unconverted
from refrt.jit.dy2static.values.protocols import length
from refrt.jit.dy2static.values.tensor_list import TensorList
from refrt.tensor.publishing import public
from refrt.tensor.sizes import existing_axis


def _fold(operator: str, items: Any, total: Any) -> Any:
    def step(item: Any) -> None:
        nonlocal total
        access.will_write_cells(lambda: total)
        total = binary(operator, total, item)

    for_(items, step)
    return total


def _sum(items: Any, /, start: Any = 0) -> Any:
    return _fold("add", items, start)


def _product(items: Any, /, *, start: Any = 1) -> Any:
    return _fold("mul", items, start)


def _add_n(inputs: Any) -> Any:
    if not is_grown(inputs):
        return call_unconverted(tensor.add_n, inputs)
    require(length(inputs) > 0, ValueError("add_n needs at least one tensor"))
    return _fold("add", sliced(inputs, slice(1, None)), TensorList(inputs)[0].clone())


def _unbind(input: Any, axis: Any = 0) -> Any:
    x = settle(input)
    if isinstance(x, Tensor) and x.type.shape[existing_axis(axis, x)] is None:
        return joined(x.moveaxis(axis, 0))
    return call_unconverted(tensor.unbind, x, axis)


def _unstack(x: Any, axis: Any = 0, num: Any = None) -> Any:
    return _unbind(x, axis) if num is None else call_unconverted(tensor.unstack, x, axis, num)


REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    sum: _sum,
    math.prod: _product,
    tensor.add_n: public(_add_n, "add_n"),
    tensor.unbind: public(_unbind, "unbind"),
    tensor.unstack: public(_unstack, "unstack"),
}
