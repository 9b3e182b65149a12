"""The list operations that a `TensorList` lacks, written as loops over those that it has."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from refrt.core import Scalar, Tensor
from refrt.core.control import require
from refrt.core.operators import elementwise
from refrt.jit.dy2static.errors import refusal, refuse
from refrt.jit.dy2static.flow.branches import Thunk, if_
from refrt.jit.dy2static.flow.loops import for_
from refrt.jit.dy2static.state.reading import is_grown
from refrt.jit.dy2static.state.tracer import current_trace
from refrt.jit.dy2static.values.protocols import length
from refrt.jit.dy2static.values.sequences import counted_range, is_counted
from refrt.jit.dy2static.values.tensor_list import TensorList
from refrt.ops.pointwise import MAXIMUM, MINIMUM


def append(owner: list[Any], item: Any) -> None:
    """It does not look at what is there, so appending to a log needs no guard."""
    if is_grown(owner):
        TensorList(owner).append(item)
        return
    current_trace().require_sound(owner)
    current_trace().will_write(owner)
    owner.append(item)


def extend(owner: list[Any], items: Any) -> None:
    for_(joined(items) if items is owner else items, partial(append, owner))


def joined(*parts: Any) -> list[Any]:
    result: list[Any] = []
    for part in parts:
        extend(result, part)
    return result


def tuple_of(fresh: list[Any]) -> tuple[Any, ...]:
    """The items of a list that nobody else holds."""
    result, trace = tuple(fresh), current_trace()
    if is_grown(fresh):
        result = (*result, None)  # An object of its own, even if there are no items.
        trace.journal.override(result, trace.journal.overrides[id(fresh)])
        trace.aliases.link(fresh, result)
    return result


def comprehend(items: Any, comprehension: Callable[[Any], Any]) -> Any:
    """A comprehension over something of run-time length is a loop that appends."""
    if not is_counted(items):
        return comprehension(items)
    result: list[Any] = []
    for_(items, lambda item: extend(result, comprehension([item])))
    return result


def kept(candidates: Iterable[tuple[Any, Thunk]]) -> list[Any]:
    """`[... for ... if test ...]`, from pairs of a test and a function that lists what passing it adds."""
    result: list[Any] = []
    for test, items in candidates:
        if_(test, partial(lambda items: extend(result, items()), items))
    return result


def unzipped(rows: Any) -> Iterator[tuple[Any, ...]]:
    """`zip(*rows)`. A list of run-time length still has a known number of columns."""
    layout = TensorList(rows).grown.layout
    if not layout or not issubclass(layout[0], tuple | list):
        refuse("`zip(*...)` needs tuples in a list of run-time length.", "`stack` the list, and index that")
    problem = "This list is empty on the path that this call took, so `zip` has no columns."
    require(length(rows) > 0, refusal(problem, "test for that with an `if` first"))

    def column(k: int) -> tuple[Any, ...]:
        return tuple_of(comprehend(rows, lambda some: [row[k] for row in some]))

    return iter([column(k) for k, _ in layout[1]])


def sliced(owner: Any, key: slice) -> list[Any]:
    count, step = length(owner), 1 if key.step is None else key.step
    first, last = (0, count) if step > 0 else (-1, count - 1)

    def bound(given: Any, default: Any) -> Any:
        if given is None:
            return default
        given = Scalar.of(given) if isinstance(given, Tensor) else given
        position = given + count * (given < 0)
        return elementwise(MINIMUM, elementwise(MAXIMUM, position, first), last).item()

    start, stop = (first, last) if step > 0 else (last, first)
    positions = counted_range(bound(key.start, start), bound(key.stop, stop), step)
    return comprehend(positions, lambda ks: [TensorList(owner)[k] for k in ks])


def _become(owner: list[Any], new: list[Any]) -> None:
    trace = current_trace()
    trace.will_write(owner)
    trace.journal.restore(owner, trace.journal.snapshot(new))
    trace.aliases.link(new, owner)


def _pop(owner: list[Any], index: Any = -1) -> Any:
    if type(index) is int and index == -1:
        return TensorList(owner).pop()
    item, position = TensorList(owner)[index], index % length(owner)
    _become(owner, joined(sliced(owner, slice(position)), sliced(owner, slice(position + 1, None))))
    return item


def _insert(owner: list[Any], index: Any, item: Any) -> None:
    _become(owner, joined(sliced(owner, slice(index)), [item], sliced(owner, slice(index, None))))


METHODS: dict[str, Callable[..., Any]] = {
    "append": append,
    "extend": extend,
    "pop": _pop,
    "insert": _insert,
    "copy": joined,
    "clear": lambda owner: _become(owner, []),
    "reverse": lambda owner: _become(owner, sliced(owner, slice(None, None, -1))),
}
