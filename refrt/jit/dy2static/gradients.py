"""`backward()` and `grad()` inside converted code: the backward pass becomes part of the same program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from refrt.core import Scalar, Tensor
from refrt.ir import Node, Value
from refrt.jit.dy2static.custom_gradients import before_hooks
from refrt.jit.dy2static.errors import refuse
from refrt.jit.dy2static.python import access
from refrt.jit.dy2static.state.guards import Miss
from refrt.jit.dy2static.state.markers import Maybe
from refrt.jit.dy2static.state.tracer import Trace
from refrt.ops.marks import IDENTITY
from refrt.passes.backward import reverse
from refrt.passes.cotangents import Cotangent, Cotangents, accumulate


def gradients_for(
    trace: Trace, outputs: Sequence[Tensor], seeds: Sequence[Tensor], targets: Sequence[Tensor]
) -> list[Any]:
    """`paddle.grad`: one tensor, None or `Maybe` per target."""
    roots = [trace.value(output) for output in outputs]
    nodes, ends = _history(trace, roots)
    goals = []
    for target in targets:
        value = trace.value(target)
        # A leaf that was updated in place has had several values, and they share one gradient.
        same_leaf = [end for end in ends if trace.leaves.get(end) is target]
        goals.append(same_leaf if value in trace.leaves else [before_hooks(value)])
    sources = [value for values in goals for value in values]
    for end in ends:
        if (
            end not in trace.leaves
            and end not in sources
            and any(_may_precede(trace, s, end) for s in sources)
        ):
            _refuse_hidden_history(end)
    totals = _reverse(trace, nodes, roots, seeds, sources)
    return [
        _as_python(trace, _sum(trace, [totals.get(value) for value in values], values)) for values in goals
    ]


def accumulate_into_leaves(trace: Trace, outputs: Sequence[Tensor], seeds: Sequence[Tensor]) -> list[Node]:
    """`backward()`. Returns the nodes that it went through."""
    roots = [trace.value(output) for output in outputs]
    nodes, ends = _history(trace, roots)
    for end in ends:
        if end not in trace.leaves:
            _refuse_hidden_history(end)
    totals = _reverse(trace, nodes, roots, seeds, ends)
    for end in ends:
        if end in totals:
            leaf = trace.leaves[end]
            _require_no_hooks(trace, leaf)
            shares = [_as_cotangent(trace, access.get(leaf, "_grad")), totals[end]]
            access.write_entry(leaf, "_grad", _as_python(trace, _sum(trace, shares, [end, end])))
    return nodes


def _history(trace: Trace, roots: list[Value]) -> tuple[list[Node], list[Value]]:
    """The nodes that gradients can pass through, in program order, and the values where they stop."""
    nodes: set[Node] = set()
    ends: dict[Value, None] = {}
    pending = list(roots)
    while pending:
        value = pending.pop()
        if value.stop_gradient:
            continue
        if value.producer is None or value in trace.leaves:
            ends[value] = None
        elif value.producer not in nodes:
            nodes.add(value.producer)
            pending += value.producer.operands
    for (tensor, _), argument in zip(trace.inputs, trace.builder.open_regions[0].arguments):
        if argument in ends:
            trace.guard_leafness(tensor)
    return [node for region in trace.builder.open_regions for node in region.nodes if node in nodes], list(
        ends
    )


def _may_precede(trace: Trace, source: Value, end: Value) -> bool:
    """Could `end`, an argument whose history we cannot see, have been computed from `source`?"""
    depth = trace.builder.open_regions.index
    assert source.region and end.region
    return depth(source.region) < depth(end.region) or (
        source.region is end.region and source.producer is None
    )


def _refuse_hidden_history(value: Value) -> None:
    refuse(
        f"The gradient would have to flow on through `{value.name}`, which was computed before this call "
        "or in an earlier iteration of this loop.",
        f"use `{value.name}.detach()`, or take the gradient outside",
    )


def _require_no_hooks(trace: Trace, leaf: Tensor) -> None:
    if leaf._track is not None:
        variable, path, _ = trace.guards.sources[id(leaf)]
        if leaf._track.hooks:
            refuse(
                f"`{path}` has a gradient hook from outside.",
                "call `backward()` outside the converted function",
            )
        trace.guards.require(f"not {variable}._track.hooks", Miss(path, "without hooks"))


def _reverse(
    trace: Trace, nodes: list[Node], roots: list[Value], seeds: Sequence[Tensor], sources: list[Value]
) -> Cotangents:
    cotangents = [Cotangent(trace.value(seed)) for seed in seeds]
    return reverse(trace.at_user(), nodes, zip(roots, cotangents), sources)


def _sum(trace: Trace, shares: Sequence[Cotangent | None], primals: Sequence[Value]) -> Cotangent | None:
    total: Cotangents = {}
    for share in shares:
        accumulate(trace.at_user(), total, primals[0], share)
    return next(iter(total.values()), None)


def _as_cotangent(trace: Trace, gradient: Any) -> Cotangent | None:
    if type(gradient) is Maybe:
        return Cotangent(trace.value(gradient.value), trace.value(gradient.present))
    return None if gradient is None else Cotangent(trace.value(gradient))


def _as_python(trace: Trace, total: Cotangent | None) -> Any:
    if total is None:
        return None
    gradient = trace.apply(IDENTITY, [Tensor(total.value)])
    return gradient if total.present is None else Maybe(gradient, Scalar(total.present), None)
