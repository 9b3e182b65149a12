"""Small tools for Python's syntax trees."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import Any

RUNTIME = "_jst"
"""The name by which rewritten code knows `operators.py`, as in Paddle."""

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """These nodes and all below them, except what is inside the user's nested functions and classes."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, SCOPES) or is_generated(node):
            pending += ast.iter_child_nodes(node)


def contains(nodes: Iterable[ast.AST], *kinds: type) -> bool:
    return any(isinstance(node, kinds) for node in own_nodes(nodes))


def bound_names(nodes: Iterable[ast.AST]) -> set[str]:
    """The variables that these statements assign or delete."""
    names: set[str] = set()
    private: set[ast.AST] = set()  # A comprehension's targets are its own.
    for node in own_nodes(nodes):
        match node:
            case ast.comprehension(target):
                private.update(ast.walk(target))
            case ast.Name(name, ast.Store() | ast.Del()) if node not in private:
                names.add(name)
            case ast.alias(name, alias):
                names.add(alias or name.partition(".")[0])
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() if not is_generated(node):
                names.add(node.name)
            case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)) | ast.MatchStar(str(name)):
                names.add(name)
            case ast.MatchMapping(rest=str(name)):
                names.add(name)
    return names


class FreshNames:
    """Names that the function does not use."""

    def __init__(self, function: ast.AST) -> None:
        self.taken = {
            word for node in ast.walk(function) for word in vars(node).values() if type(word) is str
        }
        self.made: set[str] = set()

    def __call__(self, stem: str) -> str:
        name, number = stem, 1
        while name in self.taken:
            name = f"{stem}_{(number := number + 1)}"
        self.taken.add(name)
        self.made.add(name)
        return name


def generated[Syntax: ast.AST](node: Syntax, at: ast.AST) -> Syntax:
    """Mark a node as ours, and give it the user's line so that tracebacks point there."""
    vars(node)["generated"] = True
    if hasattr(at, "lineno"):
        vars(node).update(lineno=at.lineno, end_lineno=at.lineno, col_offset=-1, end_col_offset=-1)
    return node


def is_generated(node: ast.AST) -> bool:
    return "generated" in vars(node)


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def assign(name: str, value: ast.expr, at: ast.AST) -> ast.stmt:
    return generated(ast.Assign([ast.Name(name, ast.Store())], value), at)


def runtime(name: str, at: ast.AST) -> ast.expr:
    return generated(ast.Attribute(load(RUNTIME), name, ast.Load()), at)


def runtime_call(name: str, at: ast.AST, *args: ast.expr) -> ast.Call:
    return generated(ast.Call(runtime(name, at), list(args), []), at)


def parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def thunk(body: ast.expr, at: ast.AST, *names: str) -> ast.expr:
    return generated(ast.Lambda(parameters(*names), body), at)


def definition(name: str, arguments: ast.arguments, body: list[ast.stmt], at: ast.AST) -> ast.FunctionDef:
    template: Any = ast.parse("def f(): pass").body[0]  # The fields differ between Python versions.
    template.name, template.args, template.body = name, arguments, body or [generated(ast.Pass(), at)]
    return generated(template, at)


class ScopeTransformer(ast.NodeTransformer):
    """Rewrites one function. Its nested functions are left alone: each is converted when it is called."""

    def visit(self, node: ast.AST) -> Any:
        if not isinstance(node, SCOPES) or is_generated(node):
            return super().visit(node)
        if not isinstance(node, ast.ClassDef):  # Defaults are evaluated in the enclosing function.
            node.args.defaults = [self.visit(default) for default in node.args.defaults]
            node.args.kw_defaults = [default and self.visit(default) for default in node.args.kw_defaults]
        if not isinstance(node, ast.Lambda):
            node.decorator_list = [self.visit(decorator) for decorator in node.decorator_list]
        return node

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        holder = ast.Module(statements, [])
        self.generic_visit(holder)
        return holder.body
