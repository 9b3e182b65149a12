"""Paddle's tensor arrays, which become lists. `aliases.py` deals with their changing in place."""

from __future__ import annotations

from typing import Any

from refrt import tensor
from refrt.core import Tensor, apply, state
from refrt.formats import regions
from refrt.formats.reader.table import Held, Sizes, as_number, reads
from refrt.ir import INT64
from refrt.ops import lists
from refrt.tensor.sizes import as_axis


def _index(position: Held) -> Tensor:
    return tensor.to_tensor(as_number(position), INT64)


reads("array_length", "array")(lambda array: Sizes([apply(lists.LIST_LENGTH, array).item()]))
reads("array_read slice_array_dense", "array i!")(lambda array, i: apply(lists.LIST_GET, array, _index(i)))


@reads("array_write_", "array x i!")
def array_write(array: Tensor, x: Tensor, position: Held) -> Tensor:
    """Writing just past the end appends."""
    trace, index = state.trace, _index(position)
    assert trace is not None
    is_inside = trace.value(index < apply(lists.LIST_LENGTH, array))
    if isinstance(position, Sizes) and _is_length_of(trace.value(position.items[0]), trace.value(array)):
        return apply(lists.LIST_APPEND, array, x)
    (written,) = regions.branch(
        trace.at_user(),
        is_inside,
        lambda: [trace.value(apply(lists.LIST_SET, array, index, x))],
        lambda: [trace.value(apply(lists.LIST_APPEND, array, x))],
    )
    return Tensor(written)


def _is_length_of(number: Any, array: Any) -> bool:
    while (node := number.producer) and node.name in ("identity", "detach", "reshape"):
        number = node.operands[0]
    return node is not None and node.op == lists.LIST_LENGTH and node.operands[0] is array


@reads("array_pop", "array | index")
def array_pop(array: Tensor, index: int) -> tuple[Tensor, Tensor]:
    if index != -1:
        raise NotImplementedError("only the last item of a list can be popped")
    return apply(lists.LIST_POP, array), apply(lists.LIST_GET, array, tensor.to_tensor(-1))


@reads("array_to_tensor", "array | axis use_stack")
def array_to_tensor(array: Tensor, axis: int, use_stack: bool) -> Tensor:
    return apply(lists.ListJoin(as_axis(axis, array.ndim + use_stack), bool(use_stack)), array)


@reads("tensor_to_array", "like x | axis use_stack")
def tensor_to_array(like: Tensor, x: Tensor, axis: int, use_stack: bool) -> Tensor:
    return apply(lists.ListSplit(as_axis(axis, x.ndim), bool(use_stack)), x, like)


@reads("create_array_like", "like | val")
def create_array_like(like: Tensor, value: float) -> Tensor:
    if value:
        raise NotImplementedError("a list can be filled only with zeros")
    return apply(lists.LIST_ZEROS, like)


reads("add_n_array", "arrays")(lambda arrays: apply(lists.LIST_ADD, *arrays))
