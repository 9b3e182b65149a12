"""Step two of rewriting: control flow becomes calls, and its bodies become nested functions.

    if x.sum() > 0:             def then():
        y = x * 2                   nonlocal y
                                    y = x * 2
                                _jst.if_(x.sum() > 0, then)

Whether the test is a tensor is only known when the call runs, so nothing is analysed here. The
bodies share the function's own variables, so with a Python test they behave exactly as before.
"""

from __future__ import annotations

import ast
from typing import Any, cast

from refrt.jit.dy2static.rewriting import syntax
from refrt.jit.dy2static.rewriting.jumps import escaping_jumps
from refrt.jit.dy2static.rewriting.syntax import generated, load, runtime_call, thunk

_FRAME_BOUND = (ast.Yield, ast.YieldFrom, ast.Await)


class Outliner(syntax.ScopeTransformer):
    def __init__(self, fresh: syntax.FreshNames, globals: set[str]) -> None:
        self.fresh, self.globals = fresh, globals
        self.shared: set[str] = set()
        """The variables that some outlined body assigns."""

    def outlined(self, stem: str, body: list[ast.stmt], at: ast.AST, *parameters: str) -> ast.FunctionDef:
        name, assigned = self.fresh(stem), syntax.bound_names(body)
        self.shared |= assigned - self.globals
        body = [*declarations(assigned & self.globals, assigned - self.globals, at), *self.block(body)]
        return syntax.definition(name, syntax.parameters(*parameters), body, at)

    def call_with(self, name: str, at: ast.stmt, *arguments: Any) -> list[ast.stmt]:
        """Define the functions among the arguments, then call `_jst.name`."""
        functions = [x for x in arguments if isinstance(x, ast.FunctionDef)]
        values = [load(x.name) if isinstance(x, ast.FunctionDef) else x for x in arguments]
        return [*functions, generated(ast.Expr(runtime_call(name, at, *values)), at)]

    def visit_If(self, node: ast.If) -> Any:
        if _must_stay(node):
            return self.generic_visit(node)
        arms = [
            self.outlined(stem, arm, node)
            for stem, arm in (("then", node.body), ("otherwise", node.orelse))
            if arm
        ]
        return self.call_with("if_", node, self.test(node.test), *arms)

    def visit_While(self, node: ast.While) -> Any:
        if _must_stay(node):
            return self.generic_visit(node)
        answer = generated(ast.Return(node.test), node)
        vars(answer)["is_test"] = True
        test, body = self.outlined("test", [answer], node), self.outlined("body", node.body, node)
        return self.call_with("while_", node, test, body) + self.block(node.orelse)

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        if node.value is not None:
            node.value = self.test(node.value) if "is_test" in vars(node) else self.visit(node.value)
        return node

    def visit_For(self, node: ast.For) -> Any:
        if _must_stay(node):
            return self.generic_visit(node)
        item = self.fresh("item")
        body = self.outlined(
            "body", [generated(ast.Assign([node.target], load(item)), node), *node.body], node, item
        )
        flag = [thunk(load(vars(node)["flag"]), node)] if "flag" in vars(node) else []
        return self.call_with("for_", node, self.visit(node.iter), body, *flag) + self.block(node.orelse)

    def test(self, node: ast.expr) -> ast.expr:
        """In a test only the truth of `a and b` matters, so `a` and `b` need not have one type."""
        if isinstance(node, ast.BoolOp) and _can_wait(node.values[1:]):
            name = "both" if isinstance(node.op, ast.And) else "either"
            return _chained(name, [self.test(value) for value in node.values], node)
        return self.visit(node)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        if not _can_wait(node.values[1:]):
            return self.generic_visit(node)
        name = "and_" if isinstance(node.op, ast.And) else "or_"
        return _chained(name, [self.visit(value) for value in node.values], node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return runtime_call("not_", node, self.test(node.operand))
        return self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if not _can_wait([node.body, node.orelse]):
            return self.generic_visit(node)
        arms = (thunk(self.visit(arm), node) for arm in (node.body, node.orelse))
        return runtime_call("if_", node, self.test(node.test), *arms)

    def visit_Compare(self, node: ast.Compare) -> Any:
        """`a < b < c` is `a < b and b < c`, with `b` evaluated once."""
        if len(node.ops) == 1 or not _can_wait(node.comparators[1:]):
            return self.generic_visit(node)
        left, middle = self.fresh("left"), self.fresh("middle")
        first = ast.Compare(load(left), node.ops[:1], [load(middle)])
        rest = ast.Compare(load(middle), node.ops[1:], node.comparators[1:])
        both = self.visit(
            ast.copy_location(ast.BoolOp(ast.And(), [first, ast.copy_location(rest, node)]), node)
        )
        operands = [self.visit(node.left), self.visit(node.comparators[0])]
        return generated(ast.Call(thunk(both, node, left, middle), operands, []), node)

    def visit_Call(self, node: ast.Call) -> Any:
        """These take every item at once, so a list will do, and a tensor can filter a list."""
        match node.func, node.args:
            case ast.Name("sum" | "list" | "tuple" | "max" | "min"), [ast.GeneratorExp(item, parts), *_]:
                if parts[0].ifs or parts[1:]:
                    node.args[0] = ast.copy_location(ast.ListComp(item, parts), node.args[0])
        return self.generic_visit(node)

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> Any:
        """It becomes a function of its source, so that a traced loop can feed it."""
        if not _can_wait([node]):
            return self.generic_visit(node)
        first, *others = node.generators
        items, source, result = self.fresh("items"), first.iter, cast(ast.expr, node)
        first.iter = load(items)
        # A lambda would see that each inner `for` has become a comprehension with variables of its own.
        is_split = isinstance(node, ast.ListComp) and not (others and syntax.contains([node], ast.Lambda))
        if is_split and (first.ifs or others):
            test = ast.copy_location(ast.BoolOp(ast.And(), first.ifs or [ast.Constant(True)]), node)
            added = ast.ListComp(node.elt, others) if others else ast.List([node.elt], ast.Load())
            pair = [self.test(test), thunk(self.visit(ast.copy_location(added, node)), node)]
            first.ifs = []
            result = runtime_call("kept", node, ast.GeneratorExp(ast.Tuple(pair, ast.Load()), [first]))
        else:
            self.generic_visit(node)
        return runtime_call("comprehend", node, self.visit(source), thunk(result, node, items))

    visit_GeneratorExp = visit_ListComp


def declarations(globals: set[str], nonlocals: set[str], at: ast.AST) -> list[ast.stmt]:
    kinds: list[Any] = [(ast.Global, globals), (ast.Nonlocal, nonlocals)]
    return [generated(kind(sorted(names)), at) for kind, names in kinds if names]


def _must_stay(node: ast.stmt) -> bool:
    """A generator's `yield` and its jumps only work in its own frame, so the statement stays Python's."""
    blocks = [getattr(node, "body", []), getattr(node, "orelse", [])]
    return syntax.contains([node], *_FRAME_BOUND) or any(any(escaping_jumps(block)) for block in blocks)


def _can_wait(expressions: list[Any]) -> bool:
    """Do these expressions mean the same inside a lambda?"""
    return not syntax.contains(expressions, ast.NamedExpr, *_FRAME_BOUND)


def _chained(name: str, values: list[ast.expr], at: ast.expr) -> ast.expr:
    first, *rest = values
    return runtime_call(name, at, first, thunk(_chained(name, rest, at), at)) if rest else first
