"""Step one of rewriting: `break`, `continue` and `return` become flags.

A graph has no jumps, and a nested function cannot jump out of its parent. So a jump clears a
flag, and whatever it would have skipped runs under `if flag:`.

    while test:                 looping = True
        if done:                while looping and test:
            break                   if done:
        x = step(x)                     looping = False
                                    else:
                                        x = step(x)
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from refrt.ir import Location
from refrt.jit.dy2static.errors import refuse
from refrt.jit.dy2static.rewriting import syntax
from refrt.jit.dy2static.rewriting.syntax import assign, generated, load

JUMPS = (ast.Break, ast.Continue, ast.Return)


def escaping_jumps(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    """The jumps that leave these statements."""
    for statement in statements:
        if isinstance(statement, JUMPS):
            yield statement
        elif isinstance(statement, ast.While | ast.For):
            yield from (jump for jump in escaping_jumps(statement.body) if isinstance(jump, ast.Return))
            yield from escaping_jumps(statement.orelse)
        elif not isinstance(statement, syntax.SCOPES):
            for block in _blocks(statement):
                yield from escaping_jumps(block)


def _blocks(statement: ast.stmt) -> list[list[ast.stmt]]:
    clauses = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    blocks = [getattr(statement, field, []) for field in ("body", "orelse", "finalbody")]
    return blocks + [clause.body for clause in clauses]


def _jumps(statements: list[ast.stmt]) -> bool:
    return any(escaping_jumps(statements))


def _never_finishes(statements: list[ast.stmt]) -> bool:
    """Does control certainly not reach the end of these statements?"""
    match statements:
        case [*_, ast.If(_, then, otherwise)]:
            return _never_finishes(then) and _never_finishes(otherwise)
        case [*_, ast.While(ast.Constant(True), body)]:
            return not any(isinstance(jump, ast.Break) for jump in escaping_jumps(body))
    return bool(statements) and isinstance(statements[-1], (*JUMPS, ast.Raise))


class Flags(NamedTuple):
    """The flags of one loop, or of the whole function."""

    again: str
    """Cleared by `break` and `return`."""
    onward: str
    """Cleared by `continue` too. It is the same flag in a loop that has no `continue`."""


def lower_jumps(function: ast.FunctionDef, fresh: syntax.FreshNames, file: str) -> None:
    if not _never_finishes(function.body):
        function.body.append(generated(ast.Return(None), function.body[-1]))
    lowering = _Lowering(fresh, file, function.name)
    *leading, last = function.body
    if isinstance(last, ast.Return) and not _jumps(leading):
        function.body = [*lowering.block(leading), last]
        return
    running = fresh("running")
    lowering.flags.append(Flags(running, running))
    function.body = [
        assign(lowering.result, syntax.runtime("NOTHING", function), function),
        assign(running, ast.Constant(True), function),
        *lowering.block(function.body),
        generated(ast.Return(load(lowering.result)), last),
    ]
    if running not in lowering.tested:  # Every `return` ended a branch that nothing follows.
        _drop_assignments(function.body, running)


def _drop_assignments(statements: list[ast.stmt], name: str) -> None:
    statements[:] = [
        x for x in statements if not (isinstance(x, ast.Assign) and name in syntax.bound_names([x]))
    ]
    for statement in statements:
        for block in [] if isinstance(statement, syntax.SCOPES) else _blocks(statement):
            _drop_assignments(block, name)


class _Lowering:
    def __init__(self, fresh: syntax.FreshNames, file: str, function: str) -> None:
        self.fresh, self.file, self.function = fresh, file, function
        self.result = fresh("result")
        self.flags: list[Flags] = []
        self.tested: set[str] = set()

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        lowered: list[ast.stmt] = []
        for position, statement in enumerate(statements):
            if not _jumps([statement]):
                lowered += self.statement(statement)
                continue
            rest = [] if _never_finishes([statement]) else statements[position + 1 :]
            if isinstance(statement, ast.If):
                # After `if done: return`, the rest is simply the other branch, and needs no flag.
                for ends, goes_on in (statement.body, statement.orelse), (statement.orelse, statement.body):
                    if _never_finishes(ends):
                        goes_on += rest
                        rest = []
            return lowered + self.statement(statement) + self.guarded(self.flags[-1].onward, rest)
        return lowered

    def guarded(self, flag: str, statements: list[ast.stmt]) -> list[ast.stmt]:
        if not statements:
            return []
        self.tested.add(flag)
        return [generated(ast.If(load(flag), self.block(statements), []), statements[0])]

    def set_flags(self, flags: list[Flags], value: bool, at: ast.AST) -> list[ast.stmt]:
        names = dict.fromkeys(name for pair in flags for name in pair)
        return [assign(name, ast.Constant(value), at) for name in names]

    def statement(self, node: ast.stmt) -> list[ast.stmt]:
        match node:
            case ast.Return(value):
                result = assign(self.result, value or ast.Constant(None), node)
                return [result, *self.set_flags(self.flags, False, node)]
            case ast.Break():
                return self.set_flags(self.flags[-1:], False, node)
            case ast.Continue():
                return [assign(self.flags[-1].onward, ast.Constant(False), node)]
            case ast.While() | ast.For() if _jumps(node.body):
                return self.loop(node)
            case ast.Try() | ast.TryStar() if _jumps(node.body) or _jumps(node.finalbody):
                return self.try_statement(node)
        for block in [] if isinstance(node, syntax.SCOPES) else _blocks(node):
            block[:] = self.block(block)
        return [node]

    def loop(self, node: ast.While | ast.For) -> list[ast.stmt]:
        kinds = {type(jump) for jump in escaping_jumps(node.body)}
        again = self.fresh("looping")
        flags = Flags(again, self.fresh("iterating") if ast.Continue in kinds else again)
        self.flags.append(flags)
        node.body = self.block(node.body)
        self.flags.pop()
        if ast.Continue in kinds:
            node.body.insert(0, assign(flags.onward, ast.Constant(True), node))
        if isinstance(node, ast.While):
            node.test = ast.copy_location(ast.BoolOp(ast.And(), [load(again), node.test]), node.test)
        else:
            vars(node)["flag"] = again
        otherwise, node.orelse = node.orelse, []
        return [assign(again, ast.Constant(True), node), node, *self.guarded(again, otherwise)]

    def try_statement(self, node: ast.Try | ast.TryStar) -> list[ast.stmt]:
        for jump in escaping_jumps(node.finalbody):
            refuse(
                f"`{type(jump).__name__.lower()}` in a `finally` block cannot be converted.",
                "move it after the `try` statement",
                Location(self.file, jump.lineno, self.function),
            )
        node.body, node.finalbody = self.block(node.body), self.block(node.finalbody)
        node.orelse = self.guarded(self.flags[-1].onward, node.orelse)
        for handler in node.handlers:  # An exception cancels a jump that was under way.
            handler.body = self.set_flags(self.flags, True, handler) + self.block(handler.body)
        return [node]
