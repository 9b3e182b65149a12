"""Smaller programs that each put one question to a backend."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from refrt.ir import Builder, Node, Program, Region, TensorType, Value
from refrt.ops import pointwise
from refrt.ops.control import If
from refrt.ops.lists import ListOp
from refrt.ops.primitive import INDEX
from refrt.oracle.case import Case
from refrt.oracle.precision import Arithmetic
from refrt.oracle.walking import Trail, Visit
from refrt.passes import remove_dead_code
from refrt.passes.structure import blank, emit_if, emit_while, literal, literal_of


def can_stand_alone(node: Node) -> bool:
    """Backends take and give tensors, so nodes on lists are only ever tried within their programs."""
    values = [*node.operands, *node.results]
    return not node.op.is_constant and all(isinstance(value.type, TensorType) for value in values)


def alone(visits: Sequence[Visit], arithmetic: Arithmetic) -> Case:
    """The nodes side by side, each on the reference's operands, so that none can inherit an error."""
    builder, arrays = Builder(), []
    body = builder.region
    for node, _, operands, *_ in visits:
        inputs: dict[Value, Value] = {}
        for value, array in dict(zip(node.operands, operands)).items():
            if literal_of(value) is not None:  # A backend may need an exponent or an axis to be a constant.
                inputs[value] = builder.copy(value.producer, []).results[0]  # type: ignore[arg-type]
            else:
                inputs[value] = body.add_argument(value.type, value.stop_gradient, value.name)
                arrays.append(arithmetic.held(array, value.type.dtype))
        body.results += builder.copy(node, [inputs[operand] for operand in node.operands]).results
    return Case(Program.of("probe", body), arrays)


def cut_short(case: Case, trail: Trail, count: int) -> Case:
    """The program, stopped after `count` nodes of the region that `trail` leads to.

    It returns only what is still needed at that point. Asking for more would stop a compiler
    from fusing, and could make the fault go away.
    """
    builder, source = Builder(), case.program.body
    body = builder.region
    arguments = [body.add_argument(a.type, a.stop_gradient, a.name) for a in source.arguments]
    body.results = _until(builder, source, arguments, trail, count)
    program = replace(Program.of(case.program.name, body), argument_roles=case.program.argument_roles)
    return Case(remove_dead_code(program), case.arrays)


def _until(
    builder: Builder, region: Region, operands: Sequence[Value], trail: Trail, count: int
) -> list[Value]:
    end = region.nodes.index(trail[0].node) if trail else count
    values = dict(zip(region.arguments, operands))
    for node in region.nodes[:end]:
        values.update(zip(node.results, builder.copy(node, [values[x] for x in node.operands]).results))
    if not trail:
        return [values[value] for value in _still_needed(region, end)]
    node = trail[0].node
    builder.follow(node)
    descend = _into_branch if isinstance(node.op, If) else _into_loop
    return descend(builder, [values[operand] for operand in node.operands], trail, count)


def _still_needed(region: Region, end: int) -> list[Value]:
    """The tensors that the first nodes have made for the later ones, or have put into lists."""
    users = [node for k, node in enumerate(region.nodes) if k >= end or isinstance(node.op, ListOp)]
    needed = {*region.results, *(operand for node in users for operand in node.operands)}
    made = (result for node in region.nodes[:end] if not node.op.is_constant for result in node.results)
    return [value for value in made if value in needed and isinstance(value.type, TensorType)]


def _into_branch(builder: Builder, operands: list[Value], trail: Trail, count: int) -> list[Value]:
    node, arm = trail[0]
    with builder.inside() as taken:
        taken.results = _until(builder, node.regions[arm], operands[1:], trail[1:], count)
    with builder.inside() as other:
        other.results = [blank(builder, result.type) for result in taken.results]
    builder.follow(node)
    return emit_if(builder, operands[0], *((other, taken) if arm else (taken, other))).results


def _into_loop(builder: Builder, operands: list[Value], trail: Trail, count: int) -> list[Value]:
    """The loop runs as before, but counts its iterations and carries out the values that are asked for."""
    node, last = trail[0]
    (source,), end = node.regions, 1 + len(node.results)
    with builder.inside() as body:
        carried = [body.add_argument(a.type, a.stop_gradient, a.name) for a in source.arguments[: end - 1]]
        wanted = _until(builder, source, carried + operands[end:], trail[1:], count)
        again, *following = builder.inline(source, carried + operands[end:])
        builder.follow(node)
        done = builder.apply(pointwise.ADD, body.add_argument(INDEX, name="done"), literal(builder, 1))
        again = builder.apply(
            pointwise.AND, again, builder.apply(pointwise.LESS, done, literal(builder, last + 1))
        )
        for value in wanted:
            body.add_argument(value.type, value.stop_gradient, value.name)
        body.results = [again, *following, done, *wanted]
    initial = [*operands[1:end], literal(builder, 0), *(blank(builder, value.type) for value in wanted)]
    return emit_while(builder, operands[0], initial, body).results[end:]
