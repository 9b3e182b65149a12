"""Reverse-mode differentiation of the IR.

Visit the nodes last to first. Each turns the gradients of its results into gradients of its
operands: a primitive by its own rule, a branch by a branch, a loop by a loop that runs backwards.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial

from refrt.ir import Builder, ListType, Node, Region, Value
from refrt.ops import Primitive
from refrt.ops.control import Composite, If, PyLayer, While
from refrt.ops.term import Term, pull_back
from refrt.passes import residuals
from refrt.passes.cotangents import (
    Cotangent,
    Cotangents,
    Shares,
    absent,
    accumulate,
    any_present,
    flag,
    is_per_item,
    or_zeros,
)
from refrt.passes.list_flags import operand_flag
from refrt.passes.loop_gradient import reverse_loop
from refrt.passes.structure import emit_call, emit_if


def reverse(
    builder: Builder,
    nodes: Sequence[Node],
    seeds: Iterable[tuple[Value, Cotangent | None]],
    sources: Iterable[Value],
) -> Cotangents:
    """Emit the gradients of the values between `sources` and `seeds`, and return them all.

    The new nodes read forward values directly. Forward branches and loops gain extra results.
    """
    active = {source for source in sources if not source.stop_gradient}
    for node in nodes:
        if not active.isdisjoint(node.operands):
            active.update(result for result in node.results if not result.stop_gradient)

    totals: Cotangents = {}
    for value, seed in seeds:
        accumulate(builder, totals, value, seed if value in active else None)
    for node in nodes[::-1]:
        arrived = [totals.get(result) for result in node.results]
        wanted = [operand in active for operand in node.operands]
        if any(arrived) and any(wanted):
            builder.follow(node)
            operands = list(node.operands)  # A loop is about to gain some.
            for operand, share in zip(operands, _reverse_node(builder, node, arrived, wanted)):
                accumulate(builder, totals, operand, share if operand in active else None)
    return totals


def _reverse_node(builder: Builder, node: Node, arrived: Shares, wanted: list[bool]) -> Shares:
    match node.op:
        case If():
            arms = [_reverse_region(builder, node, region, arrived, wanted[1:]) for region in node.regions]
            return [None, *_join(builder, node, node.operands[1:], arms, node.operands[0])]
        case Composite():
            return _join(
                builder,
                node,
                node.operands,
                [_reverse_region(builder, node, node.regions[0], arrived, wanted)],
            )
        case While():
            return [None, *reverse_loop(builder, node, arrived, wanted[1:], reverse)]
        case PyLayer():
            return _reverse_pylayer(builder, node, node.op, arrived)
    assert isinstance(node.op, Primitive) and arrived[0] is not None
    return [
        _reverse_primitive(builder, node, node.op, k, arrived[0]) if w else None for k, w in enumerate(wanted)
    ]


def _reverse_primitive(
    builder: Builder, node: Node, op: Primitive, index: int, dy: Cotangent
) -> Cotangent | None:
    seed = or_zeros(builder, dy) if isinstance(node.operands[index].type, ListType) else dy.value
    share = pull_back(builder, op, index, seed, node.results[0], node.operands)
    return None if share is None else Cotangent(share, operand_flag(builder, node, index, dy))


Arm = tuple[Region, Shares]
"""An open backward region, and the gradients that it found for its node's operands."""


def _reverse_region(
    builder: Builder, node: Node, forward: Region, arrived: Shares, wanted: list[bool]
) -> Arm:
    with builder.inside() as backward:
        sources = [argument for argument, is_wanted in zip(forward.arguments, wanted) if is_wanted]
        totals = reverse(builder, forward.nodes, zip(forward.results, arrived), sources)
    if isinstance(node.op, Composite) and residuals.is_cheap_to_recompute(node):
        residuals.recompute(builder, node, backward)
    residuals.redirect(backward, forward, partial(residuals.as_result, node, forward))
    return backward, [totals.get(argument) for argument in forward.arguments]


def _join(
    builder: Builder,
    node: Node,
    operands: Sequence[Value],
    arms: Sequence[Arm],
    condition: Value | None = None,
) -> Shares:
    """Make one node of the backward regions: an `if` on `condition`, or a named call."""
    builder.follow(node)
    regions = [region for region, _ in arms]
    layout: list[tuple[int, int | Value | None] | None] = []
    for operand, shares in zip(operands, zip(*(shares for _, shares in arms))):
        layout.append(_return_share(builder, operand, regions, shares) if any(shares) else None)
    if condition is None:
        results = emit_call(builder, Composite(f"{_label(node)}_grad"), [], *regions).results
    else:
        results = emit_if(builder, condition, *regions).results
    return [
        entry and Cotangent(results[entry[0]], results[entry[1]] if isinstance(entry[1], int) else entry[1])
        for entry in layout
    ]


def _return_share(
    builder: Builder, operand: Value, regions: Sequence[Region], shares: Shares
) -> tuple[int, int | Value | None]:
    """Have every region return one operand's gradient. Gives its position, and its flag or the flag's."""
    position, first = len(regions[0].results), shares[0]
    same_flag = all(share and first and share.present is first.present for share in shares)
    common = first.present if first and same_flag else None
    needs_flag = not same_flag or (common is not None and common.region in regions)
    per_item = any(map(is_per_item, shares))
    for region, share in zip(regions, shares):
        with builder.inside(region):
            share = share or absent(builder, operand)
            region.results += [share.value, flag(builder, share, per_item)] if needs_flag else [share.value]
    return position, position + 1 if needs_flag else common


def _label(node: Node) -> str:
    return node.op.label if isinstance(node.op, PyLayer) else node.name


def _reverse_pylayer(builder: Builder, node: Node, op: PyLayer, arrived: Shares) -> Shares:
    """Run the custom backward, with zeros for the outputs that got no gradient."""
    (forward, backward), outputs = node.regions, node.results[: op.outputs]
    present = any_present(builder, filter(None, arrived))
    # For a second derivative, a saved input or output is read where it has a gradient path of its own.
    outside = dict(zip([*forward.results[: op.outputs], *forward.arguments], [*outputs, *node.operands]))
    outside = outside if builder.grad_enabled else {}
    saved = [outside.get(*pair) for pair in zip(forward.results[op.outputs :], node.results[op.outputs :])]
    with builder.inside() as region:
        zeros = (Term(builder, output).zeros_like().item for output, dy in zip(outputs, arrived) if not dy)
        seeds = [or_zeros(builder, dy) if dy else next(zeros) for dy in arrived[: op.outputs]]
        found = dict(zip(op.graded, map(Cotangent, builder.inline(backward, [*seeds, *saved]))))
    arm = region, [found.get(k) for k in range(len(node.operands))]
    if present is None:
        return _join(builder, node, node.operands, [arm])
    # The user's code may print, or loop on its gradient, so it runs only if a gradient came.
    return _join(builder, node, node.operands, [arm, (Region(), [None] * len(node.operands))], present)
