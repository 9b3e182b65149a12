"""Finding the syntax tree of a function that is already running."""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import functools
import linecache
import pickle
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from refrt.jit.dy2static.rewriting import syntax


def find_definition(function: FunctionType) -> ast.FunctionDef | None:
    """A fresh tree for the function, or None if it has no source, or the source has changed since.

    A lambda comes back as a `def`. Private names are spelled as the compiler spelled them.
    """
    if (tree := _find_in_known_text(function)) is None:
        linecache.checkcache(function.__code__.co_filename)  # The module may have been reloaded.
    return tree or _find_in_known_text(function)


def may_return_true(function: FunctionType) -> bool:
    """An `__exit__` that does so swallows the exception."""
    tree = find_definition(function)
    results = (x.value for x in syntax.own_nodes(tree.body if tree else []) if isinstance(x, ast.Return))
    return tree is None or any(x and (not isinstance(x, ast.Constant) or x.value) for x in results)


def _find_in_known_text(function: FunctionType) -> ast.FunctionDef | None:
    code = function.__code__
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    for node in _definitions_by_line(text).get(code.co_firstlineno, ()):
        tree = _as_plain_def(pickle.loads(pickle.dumps(node)), code)  # A deep copy, but much quicker.
        try:
            if _same_code(compile_like(tree, code), code):
                return tree
        except SyntaxError:
            continue
    return None


def compile_like(tree: ast.FunctionDef, original: CodeType, *extra_cells: str) -> CodeType:
    """Compile under the original's file name, inside a function that supplies its free variables."""
    inner = copy.copy(tree)
    inner.name = "<converted>"  # Under its own name, it would hide a global of that name from itself.
    outer = syntax.definition("outer", syntax.parameters(*original.co_freevars, *extra_cells), [inner], tree)
    module = ast.fix_missing_locations(ast.Module([outer], []))
    flags = original.co_flags & __future__.annotations.compiler_flag
    compiled = compile(module, original.co_filename, "exec", flags, dont_inherit=True)
    return next(code for code in nested_code(compiled) if code.co_name == inner.name)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


@functools.lru_cache(maxsize=64)
def _definitions_by_line(text: str) -> dict[int, list[ast.FunctionDef | ast.Lambda]]:
    found: dict[int, list[ast.FunctionDef | ast.Lambda]] = {}
    try:
        nodes = ast.walk(ast.parse(text))
    except SyntaxError:
        return found
    for node in nodes:
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            found.setdefault(first, []).append(node)
    return found


def _as_plain_def(node: ast.FunctionDef | ast.Lambda, code: CodeType) -> ast.FunctionDef:
    """Decorators, defaults and annotations were evaluated long ago, and must not be again."""
    if isinstance(node, ast.Lambda):
        tree = syntax.definition(
            "lambda_", node.args, [ast.copy_location(ast.Return(node.body), node.body)], node
        )
    else:
        tree = syntax.definition(node.name, node.args, node.body, node)
    tree.args.defaults, tree.args.kw_defaults = [], [None] * len(tree.args.kwonlyargs)
    for argument in ast.walk(tree.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    _mangle(tree, code.co_qualname)
    return tree


def _mangle(tree: ast.AST, qualified_name: str) -> None:
    """Inside `class Net`, `self.__size` means `self._Net__size`."""
    parts = qualified_name.split(".")
    classes = [part for part, after in zip(parts, parts[1:]) if "<locals>" not in (part, after)]
    for node in ast.walk(tree) if classes else ():
        field = {ast.Attribute: "attr", ast.Name: "id", ast.arg: "arg"}.get(type(node), "")
        name = getattr(node, field, "")
        if name.startswith("__") and not name.endswith("__"):
            setattr(node, field, f"_{classes[-1].lstrip('_')}{name}")


def _same_code(fresh: CodeType, running: CodeType) -> bool:
    if fresh.co_argcount != running.co_argcount:
        return False
    if _bytecode(fresh) == _bytecode(running):
        return True
    ours, theirs = _steps(fresh), _steps(running)
    # An import hook, such as pytest's for `assert`, adds code under names that no source could use.
    if any(name.startswith("@") for code in nested_code(running) for name in code.co_names):
        return {word for _, word in ours} <= {word for _, word in theirs} | {"None"}
    return ours == theirs


def _bytecode(code: CodeType) -> list[Any]:
    return [
        (each.co_code, each.co_names, each.co_varnames, repr(_constants(each))) for each in nested_code(code)
    ]


def _constants(code: CodeType) -> list[Any]:
    return [x for x in code.co_consts if not isinstance(x, CodeType)]


_OPERATIONS = (
    "BINARY_OP", "COMPARE_OP", "IS_OP", "CONTAINS_OP", "CALL", "BUILD_TUPLE", "BUILD_LIST",
    "LOAD_COMMON_CONSTANT",
)  # fmt: skip


def _steps(code: CodeType) -> list[tuple[str, Any]]:
    """What the code does, without the details that depend on the module around it."""
    steps = []
    for each in nested_code(code):
        for step in dis.get_instructions(each):
            if step.opcode in dis.hasconst or step.opname == "LOAD_SMALL_INT":
                is_text = isinstance(step.argval, str) and "<locals>" in step.argval  # A class's full name.
                if not isinstance(step.argval, CodeType) and not is_text:
                    steps.append(("", repr(step.argval)))
            elif step.opcode in (*dis.hasname, *dis.haslocal, *dis.hasfree):
                steps += [
                    ("", name) for name in (step.argval if type(step.argval) is tuple else [step.argval])
                ]
            elif step.opname in _OPERATIONS:
                steps.append((f"{step.opname} {step.arg}", "None"))
            elif step.opname.startswith(("UNARY", "POP_JUMP", "JUMP", "RAISE")):
                steps.append((step.opname, "None"))
    return steps
