"""Rewriting a function: the steps in order, and a cache."""

from __future__ import annotations

import ast
import functools
import importlib
import weakref
from types import CellType, CodeType, FunctionType

from refrt.jit.dy2static.rewriting import syntax
from refrt.jit.dy2static.rewriting.desugar import Desugar
from refrt.jit.dy2static.rewriting.instrument import Instrumenter
from refrt.jit.dy2static.rewriting.jumps import lower_jumps
from refrt.jit.dy2static.rewriting.outline import Outliner, declarations
from refrt.jit.dy2static.rewriting.source import compile_like, find_definition

# Code objects from different files can be equal, so the file is part of the key.
_cache: weakref.WeakKeyDictionary[CodeType, dict[str, CodeType | None]] = weakref.WeakKeyDictionary()


def converted(function: FunctionType) -> FunctionType | None:
    """The rewritten function, or None if there is no source. Both share the same globals and cells."""
    code = rewritten(function)
    if code is None:
        return None
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
    closure = tuple(cells[name] if name in cells else _runtime_cell() for name in code.co_freevars)
    new = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    new.__kwdefaults__, new.__qualname__ = function.__kwdefaults__, function.__qualname__
    return new


def rewritten(function: FunctionType) -> CodeType | None:
    code = function.__code__
    by_file = _cache.setdefault(code, {})
    if code.co_filename not in by_file:
        tree = find_definition(function)
        by_file[code.co_filename] = _compile(tree, code) if tree else None
    return by_file[code.co_filename]


def rewritten_text(function: FunctionType) -> str:
    """The function with its control flow rewritten, for people to read."""
    tree = find_definition(function)
    if tree is None:
        return ""
    _rewrite_control_flow(tree, syntax.FreshNames(tree), function.__code__.co_filename)
    return ast.unparse(ast.fix_missing_locations(tree))


@functools.cache
def _runtime_cell() -> CellType:
    # Found by name, because the operators convert callees and so import this module.
    return CellType(importlib.import_module("refrt.jit.dy2static.operators"))


def _compile(tree: ast.FunctionDef, original: CodeType) -> CodeType:
    fresh = syntax.FreshNames(tree)
    variables = _rewrite_control_flow(tree, fresh, original.co_filename)
    tree.body = Instrumenter(variables | fresh.made, set(original.co_freevars)).block(tree.body)
    return _renamed(compile_like(tree, original, syntax.RUNTIME), original, fresh.made)


def _rewrite_control_flow(tree: ast.FunctionDef, fresh: syntax.FreshNames, file: str) -> set[str]:
    """Change `tree` in place, and return the names of its own variables."""
    desugar = Desugar(tree, fresh)
    tree.body = desugar.block(tree.body[ast.get_docstring(tree) is not None :]) or [ast.Pass()]
    ast.fix_missing_locations(tree)
    if not syntax.contains(tree.body, ast.Yield, ast.YieldFrom):
        lower_jumps(tree, fresh, file)
    parameters = {argument.arg for argument in ast.walk(tree.args) if isinstance(argument, ast.arg)}
    variables = (syntax.bound_names(tree.body) | parameters) - desugar.globals - desugar.nonlocals

    outliner = Outliner(fresh, desugar.globals)
    body = outliner.block(tree.body)
    # `x: object` makes `x` a variable here without binding it, so Python still reports unbound reads.
    shared = [
        ast.parse(f"{name}: object").body[0] for name in sorted(outliner.shared & variables - parameters)
    ]
    tree.body = [*declarations(desugar.globals, desugar.nonlocals, tree), *shared, *body]
    return variables


def _renamed(code: CodeType, original: CodeType, ours: set[str]) -> CodeType:
    """Give the function and its outlined bodies the user's name, for tracebacks and node locations."""
    constants = tuple(
        _renamed(inner, original, ours) if isinstance(inner, CodeType) else inner for inner in code.co_consts
    )
    _, _, inner_name = code.co_qualname.partition("<converted>")
    for name in ours:
        inner_name = inner_name.replace(f".<locals>.{name}.", ".").removesuffix(f".<locals>.{name}")
    name = original.co_name if code.co_name in ours or code.co_name == "<converted>" else code.co_name
    return code.replace(co_name=name, co_qualname=original.co_qualname + inner_name, co_consts=constants)
