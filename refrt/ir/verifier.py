"""The rules that every program obeys, before and after every pass."""

from __future__ import annotations

from refrt.ir.graph import Node, Program, Region, Value


class InvalidProgram(Exception):
    """A pass or a builder broke a rule of the IR."""


def verify(program: Program) -> None:
    body = program.body
    if (len(body.arguments), len(body.results)) != (len(program.argument_roles), len(program.result_roles)):
        raise InvalidProgram(f"{program.name}: every argument and result needs one role")
    _verify_region(body, set())


def _verify_region(region: Region, seen: set[Value]) -> None:
    """Defining every value before its uses, in the same region, also rules out cycles."""
    visible: set[Value] = set()

    def define(values: list[Value], producer: Node | None) -> None:
        for value in values:
            if value in seen or value.producer is not producer:
                raise InvalidProgram(f"{value} is defined twice, or names the wrong producer")
            seen.add(value)
            visible.add(value)

    define(region.arguments, None)
    for node in region.nodes:
        if not visible.issuperset(node.operands):
            raise InvalidProgram(f"{node} uses a value that its region has not defined\n{node.location}")
        for inner in node.regions:
            _verify_region(inner, seen)
        _verify_types(node)
        define(node.results, node)
    if not visible.issuperset(region.results):
        raise InvalidProgram("a region returns a value that it has not defined")


def _verify_types(node: Node) -> None:
    try:
        expected = node.op.result_types([operand.type for operand in node.operands], node.regions)
    except ValueError as error:
        raise InvalidProgram(f"{error}\n{node.location}") from error
    declared = [result.type for result in node.results]
    if len(declared) != len(expected) or not all(a.admits(b) for a, b in zip(declared, expected)):
        raise InvalidProgram(
            f"{node} declares {', '.join(map(str, declared))} but gives {', '.join(map(str, expected))}"
        )
