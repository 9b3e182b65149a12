"""Before rewriting: spell out `assert`, `match` and the like, so that later steps have fewer cases."""

from __future__ import annotations

import ast
from typing import Any

from refrt.jit.dy2static.rewriting import syntax
from refrt.jit.dy2static.rewriting.syntax import assign, generated, load, runtime_call


class Desugar(syntax.ScopeTransformer):
    """Also collects `global` and `nonlocal`, which every outlined body will have to repeat."""

    def __init__(self, function: ast.FunctionDef, fresh: syntax.FreshNames) -> None:
        self.fresh = fresh
        self.first_parameter = [a.arg for a in (*function.args.posonlyargs, *function.args.args)][:1]
        self.globals: set[str] = set()
        self.nonlocals: set[str] = set()

    def visit_Global(self, node: ast.Global) -> ast.stmt:
        self.globals.update(node.names)
        return generated(ast.Pass(), node)

    def visit_Nonlocal(self, node: ast.Nonlocal) -> ast.stmt:
        self.nonlocals.update(node.names)
        return generated(ast.Pass(), node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        """A `nonlocal` variable may not be annotated."""
        if node.value is None:
            return generated(ast.Pass(), node)
        return self.visit(ast.copy_location(ast.Assign([node.target], node.value), node))

    def visit_Call(self, node: ast.Call) -> Any:
        """A bare `super()` looks at its own frame's first argument, which an outlined body lacks."""
        match node:
            case ast.Call(ast.Name("super"), [], []) if self.first_parameter:
                node.args = [load("__class__"), load(self.first_parameter[0])]
        return self.generic_visit(node)

    def visit_ListComp(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp) -> Any:
        """`[*row for row in rows]` has one more `for`. Python allows no `:=` in that place."""
        if isinstance(node.elt, ast.Starred) and not syntax.contains([node.elt], ast.NamedExpr):
            item = self.fresh("item")
            node.generators.append(ast.comprehension(ast.Name(item, ast.Store()), node.elt.value, [], 0))
            node.elt = ast.copy_location(load(item), node.elt)
        return self.generic_visit(node)

    visit_SetComp = visit_GeneratorExp = visit_ListComp

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        if not __debug__:
            return generated(ast.Pass(), node)
        error = ast.Call(load("AssertionError"), [node.msg] if node.msg else [], [])
        fail = generated(ast.Raise(error, None), node)
        return self.visit(generated(ast.If(ast.UnaryOp(ast.Not(), node.test), [fail], []), node))

    def visit_Match(self, node: ast.Match) -> list[ast.stmt]:
        subject = self.fresh("subject")
        chain: list[ast.stmt] = []
        for case in reversed(node.cases):
            setup, test = self.pattern_test(case.pattern, subject)
            test = ast.BoolOp(ast.And(), [test, case.guard]) if case.guard else test
            branch = generated(ast.If(test, case.body, []), case.pattern)
            self.generic_visit(branch)
            branch.orelse = chain
            chain = [*setup, branch]
        return [assign(subject, self.visit(node.subject), node), *chain]

    def pattern_test(self, pattern: ast.pattern, subject: str) -> tuple[list[ast.stmt], ast.expr]:
        """A value pattern means `==`, which a tensor may answer. Python itself matches the other kinds."""
        options = pattern.patterns if isinstance(pattern, ast.MatchOr) else [pattern]
        values = [option.value for option in options if isinstance(option, ast.MatchValue)]
        if len(values) == len(options):
            tests: list[ast.expr] = [ast.Compare(load(subject), [ast.Eq()], [value]) for value in values]
            return [], ast.BoolOp(ast.Or(), tests) if len(tests) > 1 else tests[0]
        if isinstance(pattern, ast.MatchSingleton):
            return [], ast.Compare(load(subject), [ast.Is()], [ast.Constant(pattern.value)])
        if isinstance(pattern, ast.MatchAs) and pattern.pattern is None:
            return [assign(pattern.name, load(subject), pattern)] if pattern.name else [], ast.Constant(True)
        matched = self.fresh("matched")
        case = ast.match_case(pattern, None, [assign(matched, ast.Constant(True), pattern)])
        prepare = "classified" if syntax.contains([pattern], ast.MatchClass, ast.MatchSingleton) else "expose"
        match = generated(ast.Match(runtime_call(prepare, pattern, load(subject)), [case]), pattern)
        return [assign(matched, ast.Constant(False), pattern), match], load(matched)
