"""Cutting a differentiated program into a forward and a backward program.

forward:   (*arguments)                              -> *results, *saved
backward:  (*saved, *result gradients, *their flags) -> (gradient, flag) for each argument that needs one
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from refrt.ir import Builder, Node, Program, Region, Role, Value
from refrt.ir.collector import collector_paused
from refrt.ops.control import CONDITION
from refrt.passes.backward import reverse
from refrt.passes.cotangents import Cotangent, absent, flag
from refrt.passes.dead_code import remove_dead_code
from refrt.passes.residuals import move_sizes
from refrt.passes.rewrite import Rewriter
from refrt.passes.simplify import Simplifier
from refrt.passes.structure import literal, literal_of

_PAIR: tuple[Role, Role] = ("gradient", "presence")


def needing_gradient(values: Sequence[Value]) -> list[int]:
    """The positions of the values that are not marked `stop_gradient`."""
    return [position for position, value in enumerate(values) if not value.stop_gradient]


@collector_paused()
def split(program: Program) -> tuple[Program, Program | None]:
    """The forward and the general backward program, which is None if there is nothing to differentiate."""
    if not needing_gradient(program.body.results) or not needing_gradient(program.body.arguments):
        return program, None
    builder = Builder()
    forward = builder.copy_region(program.body)
    builder.grad_enabled = False
    with builder.inside() as backward:
        outputs = [result for result in forward.results if not result.stop_gradient]
        gradients = [backward.add_argument(y.type, name=_gradient_name(y)) for y in outputs]
        flags = [backward.add_argument(CONDITION) if len(outputs) > 1 else None for _ in outputs]
        _emit_gradients(builder, forward, outputs, list(map(Cotangent, gradients, flags)))

    # What the backward nodes read from the forward ones is exactly what has to be saved.
    move_sizes(backward, forward)
    own = len(backward.arguments)
    captured = builder.close(backward)
    for argument in backward.arguments:
        argument.stop_gradient = True
    backward = remove_dead_code(Program.of("", backward)).body
    read = {*backward.results, *(operand for node in backward.nodes for operand in node.operands)}
    saved = {value: twin for value, twin in zip(captured, backward.arguments[own:]) if twin in read}
    forward.results += saved
    backward.arguments = [*saved.values(), *backward.arguments[:own]]

    saved_roles = _roles("saved", len(saved))
    roles = saved_roles + _roles("gradient", len(outputs)) + _roles("presence", own - len(outputs))
    return (
        remove_dead_code(replace(program, body=forward, result_roles=program.result_roles + saved_roles)),
        Program(f"{program.name}_backward", backward, roles, _PAIR * (len(backward.results) // 2)),
    )


class Backward(NamedTuple):
    """A backward program for one set of results that received gradients."""

    program: Program
    places: list[tuple[int, int | None] | None]
    """For each argument that needs a gradient: which result holds it and which its flag, if any."""


@collector_paused()
def specialise(general: Program, received: Sequence[bool]) -> Backward:
    """Fix the flags of a general backward program. Folding them removes the work for absent gradients."""
    simplifier = Simplifier()
    kept = len(general.body.arguments) - general.argument_roles.count("presence")
    flags = [literal(simplifier.builder, got) for got in received][: len(general.body.arguments) - kept]
    body = simplifier.nested(general.body, kept, flags)
    simplifier.builder.close(body)
    return _without_constant_flags(replace(general, body=body, argument_roles=general.argument_roles[:kept]))


def differentiable_backward(program: Program, received: Sequence[bool]) -> Backward:
    """`(*arguments, *received gradients) -> gradients`, as a program that can be differentiated again.

    A second derivative needs the path from the arguments to the saved values, so this one recomputes
    them. That gives the same numbers, since even random draws are functions of the arguments.
    """
    builder = Builder()
    body = _WithoutEffects().program(program).body
    count = len(body.arguments)
    outputs = [body.results[k] for k, got in zip(needing_gradient(body.results), received) if got]
    forward = Region(list(body.arguments), list(body.nodes))
    with builder.inside(body):
        seeds = [Cotangent(body.add_argument(y.type, False, _gradient_name(y))) for y in outputs]
        _emit_gradients(builder, forward, outputs, seeds)
    roles = program.argument_roles + _roles("gradient", len(body.arguments) - count)
    name = f"{program.name}_backward"
    return _without_constant_flags(Program(name, body, roles, _PAIR * (len(body.results) // 2)))


def _emit_gradients(builder: Builder, forward: Region, outputs: list[Value], seeds: list[Cotangent]) -> None:
    sources = [argument for argument in forward.arguments if not argument.stop_gradient]
    totals = reverse(builder, forward.nodes, zip(outputs, seeds), sources)
    builder.region.results = []
    for source in sources:
        total = totals.get(source) or absent(builder, source)
        total.value.name = total.value.name or _gradient_name(source)
        builder.region.results += [total.value, flag(builder, total)]


def _without_constant_flags(program: Program) -> Backward:
    body, results = program.body, program.body.results
    places: list[tuple[int, int | None] | None] = []
    roles: list[Role] = []
    body.results = []
    for gradient, present in zip(results[::2], results[1::2]):
        known, at = literal_of(present), len(body.results)
        places.append((at, at + 1) if known is None else (at, None) if known else None)
        count = 2 if known is None else int(known)
        body.results += [gradient, present][:count]
        roles += _PAIR[:count]
    return Backward(remove_dead_code(replace(program, result_roles=tuple(roles))), places)


class _WithoutEffects(Rewriter):
    def node(self, node: Node, operands: list[Value]) -> list[Value]:
        return [] if node.op.has_effects else super().node(node, operands)


def _gradient_name(value: Value) -> str:
    return f"{value.name or 'output'}_grad"


def _roles(role: Role, count: int) -> tuple[Role, ...]:
    return (role,) * count
