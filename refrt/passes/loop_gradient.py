"""The gradient of a loop is a loop that runs backwards.

The forward loop counts its iterations and pushes what each one computed onto stacks. The reverse
loop counts down, reads the stacks, and applies the gradient of one iteration each time round.
"""

from __future__ import annotations

from collections.abc import Callable

from refrt.ir import Builder, ListType, Node, Region, Value
from refrt.ops.control import CONDITION
from refrt.ops.lists import LIST_ADD, LIST_GET
from refrt.ops.pointwise import ADD, GREATER, SUBTRACT
from refrt.passes import residuals
from refrt.passes.cotangents import (
    Cotangent,
    Cotangents,
    Shares,
    absent,
    any_present,
    flag,
    is_per_item,
    or_zeros,
)
from refrt.passes.list_flags import singles_out_items
from refrt.passes.structure import emit_while, literal


def reverse_loop(
    builder: Builder, node: Node, arrived: Shares, wanted: list[bool], reverse: Callable[..., Cotangents]
) -> Shares:
    """The reverse loop carries the gradients of the carried values, and sums those of the invariant ones."""
    (forward,), count = node.regions, len(node.results)
    arguments, operands, outputs = list(forward.arguments), node.operands[1:], list(node.results)
    reached = _reached_arguments(forward, arrived)
    carried = [k for k in range(count) if arguments[k] in reached]
    summed = [k for k in range(count, len(arguments)) if arguments[k] in reached and wanted[k]]
    first = {k: arrived[k] or absent(builder, outputs[k]) for k in carried}
    first |= {k: absent(builder, operands[k]) for k in summed}
    lists = [k for k in first if isinstance(arguments[k].type, ListType)]
    picks = singles_out_items(forward) or any(is_per_item(first[k]) for k in lists)
    per_item = {k: picks and k in lists for k in first}
    initial = [value for k in first for value in (first[k].value, flag(builder, first[k], per_item[k]))]
    trips = residuals.trip_count(node)

    with builder.inside() as body:
        remaining = body.add_argument(trips.type, name="remaining")
        state = {k: _add_cotangent_argument(builder, arguments[k], per_item[k]) for k in first}
        iteration = builder.apply(SUBTRACT, remaining, literal(builder, 1))
        head = len(body.nodes)
        seeds = [(forward.results[1 + k], state[k]) for k in carried]
        totals = reverse(builder, forward.nodes, seeds, [arguments[k] for k in state])
        builder.follow(node)
        body.results = [builder.apply(GREATER, iteration, literal(builder, 0)), iteration]
        for k in state:
            share = totals.get(arguments[k])
            share = share or absent(builder, arguments[k]) if k < count else _summed(builder, state[k], share)
            body.results += [share.value, flag(builder, share, per_item[k])]

        def at_this_iteration(value: Value) -> Value:
            if value in arguments[count:]:
                return operands[arguments.index(value)]
            item = builder.apply(LIST_GET, residuals.as_stack(node, value), iteration)
            item.name = value.name
            body.nodes.insert(head, body.nodes.pop())
            return item

        residuals.redirect(body, forward, at_this_iteration)

    condition = builder.apply(GREATER, trips, literal(builder, 0))
    results = emit_while(builder, condition, [trips, *initial], body).results
    final = dict(zip(first, map(Cotangent, results[1::2], results[2::2])))
    return [final.get(k) for k in range(len(arguments))]


def _add_cotangent_argument(builder: Builder, primal: Value, per_item: bool) -> Cotangent:
    stem, region = primal.name or "value", builder.region
    value = region.add_argument(primal.type, not builder.grad_enabled, f"{stem}_grad")
    flags = CONDITION.with_shape([None] * per_item)
    return Cotangent(value, region.add_argument(flags, name=f"{stem}_has_grad"))


def _summed(builder: Builder, total: Cotangent, share: Cotangent | None) -> Cotangent:
    """`total` starts as zeros, so it needs no masking."""
    if share is None:
        return total
    op = LIST_ADD if isinstance(total.value.type, ListType) else ADD
    return Cotangent(
        builder.apply(op, total.value, or_zeros(builder, share)), any_present(builder, [total, share])
    )


def _reached_arguments(body: Region, arrived: Shares) -> set[Value]:
    """The values that a gradient can reach, after any number of iterations."""
    steps = dict(zip(body.arguments, body.results[1:]))
    reached: set[Value] = set()
    pending = [argument for argument, share in zip(body.arguments, arrived) if share]
    while pending:
        value = pending.pop()
        if value not in reached and not value.stop_gradient:
            reached.add(value)
            pending += value.producer.operands if value.producer else [steps[value]] if value in steps else []
    return reached
