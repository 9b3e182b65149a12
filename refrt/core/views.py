"""Views: tensors that show part of another tensor, and follow it when it is written to.

Values never change, so nothing is shared. A view remembers how it was made from its base, and is
made again when it finds that the base points at another value.
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from refrt.core.dispatch import apply
from refrt.core.grad_mode import GradMode
from refrt.core.tensor import Tensor
from refrt.core.thread import state
from refrt.ir import Value
from refrt.ops import Primitive, indexing, layout, marks, split_sizes


class Route(NamedTuple):
    """The ops from a base to its view, as a linked list."""

    op: Primitive
    bounds: tuple[Tensor, ...]
    earlier: Route | None

    def steps(self) -> list[Route]:
        steps = [self]
        while steps[-1].earlier is not None:
            steps.append(steps[-1].earlier)
        return steps[::-1]


@dataclass(slots=True)
class View:
    held: Tensor | weakref.ref[Tensor]
    """The base. A detached view holds it weakly, so as not to keep its tape alive."""
    route: Route
    source: Any
    """The base's value when the view's own was computed."""
    passes_gradient: bool

    @property
    def base(self) -> Tensor | None:
        return self.held if isinstance(self.held, Tensor) else self.held()

    def detached(self) -> View:
        return replace(self, passes_gradient=False)

    def is_stale(self) -> bool:
        base = self.base
        return base is not None and base._current()._data is not self.source

    def stops(self, count: int | None = None) -> list[Tensor]:
        """The base, then the result of each op on the way, or of the first `count`."""
        stops: list[Any] = [self.base]
        with GradMode(self.passes_gradient):
            for step in self.route.steps()[:count]:
                stops.append(apply(step.op, stops[-1], *step.bounds))
        return stops

    def refreshed(self, tensor: Tensor) -> Tensor:
        """Bring an eager view up to date."""
        base = self.base
        if base is not None and base._data is not self.source:
            fresh = self.stops()[-1]
            tensor._data, self.source = fresh._data, base._data
            if self.passes_gradient:
                tensor._track = fresh._track
        return tensor

    def base_after_writing(self, new: Tensor) -> Tensor:
        """The base's value once `new` has been written into the view."""
        steps = self.route.steps()
        for step, whole in zip(steps[::-1], self.stops(len(steps) - 1)[::-1]):
            new = _put_back(step, whole, new)
        return new


def view(op: Primitive, x: Tensor, *bounds: Tensor, then: Primitive | None = None) -> Tensor:
    """Apply a reshape, transpose, slice, take with a 0-d index, or detach, and link the result to `x`.

    `then` is a second such op. One link for both is quicker than a view of a view.
    """
    result = apply(op, x, *bounds)
    # The bounds get handles of their own, in case the caller's are changed in place.
    route = Route(op, bounds and tuple([Tensor(bound._current()._data) for bound in bounds]), None)
    if then is not None:
        result, route = apply(then, result), Route(then, (), route)
    if op is marks.DETACH:
        result._track = None
    if x._view is None and op is not marks.DETACH:
        result._view = View(x, route, x._current()._data, state.grad_enabled)
    else:
        result._view = view_from(x, route.steps(), state.grad_enabled)
    return result


def view_from(x: Tensor, steps: list[Route], passes_gradient: bool) -> View:
    """The link for a tensor that these steps make from `x`, which may be a view itself."""
    base, route, is_detached = base_of(x), None, False
    if base is not x and (outer := x._view) is not None:
        route, is_detached = outer.route, outer.held is not base
        passes_gradient = passes_gradient and outer.passes_gradient
    for op, bounds, _ in steps:
        route, is_detached = Route(op, bounds, route), is_detached or op is marks.DETACH
    assert route is not None
    held = weakref.ref(base) if is_detached else base
    return View(held, route, base._current()._data, passes_gradient and not is_detached)


def base_of(tensor: Tensor) -> Tensor:
    """The tensor that a write to `tensor` ends up in."""
    if tensor._view is None or (state.trace is not None and type(tensor._data) is not Value):
        return tensor  # To a trace, a tensor from outside is just an input.
    base = tensor._view.base
    return tensor if base is None else base


def _put_back(step: Route, whole: Tensor, part: Tensor) -> Tensor:
    match step.op:
        case layout.Reshape():
            shape, unknown = split_sizes(whole.shape)
            return apply(layout.Reshape.of(shape), part, *unknown)
        case layout.Transpose() as transpose:
            return apply(transpose.inverse, part)
        case layout.Slice(axis, start, _, stride):
            return apply(layout.SetSlice.of(axis, start, stride), whole, part, *step.bounds[: start is None])
        case indexing.Take(axis):
            return apply(indexing.Put.of(axis), whole, *step.bounds, part)
    return part
