"""Step three of rewriting: reads, writes and calls go through the tracer.

    self.total = self.total + f(x)

becomes, in spirit,

    target(self).total = binary("add", get(self, "total"), call(f)(x))

Reads become guards, writes go into the journal, and callees are converted in their turn. The
result is hard on the eyes, so `.code` shows the function as it was before this step.
"""

from __future__ import annotations

import ast
from typing import Any

from refrt.jit.dy2static.rewriting import syntax
from refrt.jit.dy2static.rewriting.syntax import generated, is_generated, load, runtime_call, thunk

_OPERATORS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.MatMult: "matmul", ast.Div: "truediv",
    ast.Mod: "mod", ast.FloorDiv: "floordiv", ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift",
    ast.BitOr: "or", ast.BitXor: "xor", ast.BitAnd: "and",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}  # fmt: skip

# The places where Python itself looks into a value, and what must be done to the value first.
_LOOKED_AT = {
    ast.UnaryOp: ("operand", "expose"), ast.If: ("test", "truth"), ast.While: ("test", "truth"),
    ast.IfExp: ("test", "truth"), ast.BoolOp: ("values", "expose"), ast.For: ("iter", "iterable"),
    ast.YieldFrom: ("value", "iterable"), ast.Set: ("elts", "use"), ast.SetComp: ("elt", "use"),
    ast.DictComp: ("key", "use"), ast.withitem: ("context_expr", "context"),
}  # fmt: skip


class Instrumenter(syntax.ScopeTransformer):
    def __init__(self, local_names: set[str], cell_names: set[str]) -> None:
        self.locals, self.cells = local_names, cell_names
        self.declarations: list[ast.expr] = []
        """The calls that announce the `global` and `nonlocal` variables of the function being visited."""

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.ClassDef):
            return self.class_definition(super().visit(node))
        return super().visit(node)

    def class_definition(self, node: ast.ClassDef) -> ast.stmt:
        """Its body runs as it is, but what its constants are computed from is guarded."""
        own = syntax.bound_names(node.body)
        for statement in (x for x in node.body if isinstance(x, ast.Assign | ast.AnnAssign)):
            value = statement.value
            if value and not any(isinstance(x, ast.Name) and x.id in own for x in ast.walk(value)):
                statement.value = self.visit(value)
        node.decorator_list.append(syntax.runtime("own_class", node))
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        outer, self.declarations = self.declarations, []
        self.generic_visit(node)
        self.declarations = outer
        return node

    def visit_Yield(self, node: ast.Yield | ast.YieldFrom) -> ast.expr:
        """A generator may be resumed inside a branch, whose journal has not heard of its variables."""
        both = ast.Tuple([self.generic_visit(node), *self.declarations], ast.Load())
        return ast.copy_location(ast.Subscript(both, ast.Constant(0), ast.Load()), node)

    visit_YieldFrom = visit_Yield

    def generic_visit(self, node: ast.AST) -> Any:
        super().generic_visit(node)
        if type(node) in _LOOKED_AT:
            field, name = _LOOKED_AT[type(node)]
            value = getattr(node, field)
            setattr(
                node,
                field,
                [_through(name, x) for x in value] if type(value) is list else _through(name, value),
            )
        return node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        name = ast.Constant(node.id)
        if not isinstance(node.ctx, ast.Load) or node.id in (syntax.RUNTIME, "__class__"):
            return node
        if node.id in self.locals:
            return runtime_call("read", node, node, name)
        if node.id in self.cells:  # The lambda's closure is the only handle on the cell.
            return runtime_call("read_cell", node, thunk(node, node), name)
        return runtime_call("read_global", node, name)

    def visit_comprehension_scope(self, node: Any) -> Any:
        first = node.generators[0]
        source, first.iter = self.visit(first.iter), ast.Constant(None)
        outer = self.locals
        targets = (name for part in node.generators for name in ast.walk(part.target))
        self.locals = outer | {name.id for name in targets if isinstance(name, ast.Name)}
        self.generic_visit(node)
        self.locals, first.iter = outer, source
        for part in node.generators:
            part.iter, part.ifs = _through("iterable", part.iter), [_through("truth", x) for x in part.ifs]
        return node

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_comprehension_scope

    def visit_Global(self, node: ast.Global) -> list[ast.stmt]:
        names = map(ast.Constant, node.names)
        return self.declared(node, runtime_call("will_write_globals", node, *names))

    def visit_Nonlocal(self, node: ast.Nonlocal) -> list[ast.stmt]:
        cells = thunk(ast.Tuple([load(name) for name in node.names], ast.Load()), node)
        return self.declared(node, runtime_call("will_write_cells", node, cells))

    def declared(self, node: ast.stmt, announcement: ast.expr) -> list[ast.stmt]:
        self.declarations.append(announcement)
        return [node, generated(ast.Expr(announcement), node)]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        """It reads a module's attributes. Reading them again is what guards them."""
        module = runtime_call("imported", node, ast.Constant("." * node.level + (node.module or "")))
        reads = (runtime_call("get", node, module, ast.Constant(alias.name)) for alias in node.names)
        return [node, *(generated(ast.Expr(read), node) for read in reads)]

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        if is_generated(node):
            return node
        node.value = self.visit(node.value)
        if isinstance(node.ctx, ast.Load):
            return runtime_call("get", node, node.value, ast.Constant(node.attr))
        holder = runtime_call("Attributes", node, node.value)
        return ast.copy_location(ast.Subscript(holder, ast.Constant(node.attr), node.ctx), node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        node.value = runtime_call("Items", node, node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        match node:
            case ast.Call(ast.Name("zip"), [ast.Starred(rows)], []):
                return runtime_call("call_zip", node, self.visit(node.func), self.visit(rows))
        self.generic_visit(node)
        if not is_generated(node):
            node.func = runtime_call("call", node, node.func)
        for keyword in node.keywords:
            keyword.value = keyword.value if keyword.arg else _through("mapping", keyword.value)
        return node

    def visit_Starred(self, node: ast.Starred) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.value = _through("iterable", node.value)
        return node

    def visit_Dict(self, node: ast.Dict) -> ast.expr:
        self.generic_visit(node)
        node.values = [
            value if key else _through("mapping", value) for key, value in zip(node.keys, node.values)
        ]
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        self.generic_visit(node)
        if any(isinstance(target, ast.Tuple | ast.List) for target in node.targets):
            node.value = _through("use", node.value)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        operator, target = ast.Constant(_OPERATORS[type(node.op)]), node.target
        if isinstance(target, ast.Name):
            old = self.visit(ast.copy_location(load(target.id), target))
            return syntax.assign(
                target.id, runtime_call("augment", node, operator, old, self.visit(node.value)), node
            )
        # `Updated` answers the read with a stand-in whose `|=` is the real update, so Python keeps the order.
        place = self.visit(target)
        place.value = runtime_call("Updated", node, place.value, operator)
        return ast.copy_location(ast.AugAssign(place, ast.BitOr(), self.visit(node.value)), node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        return runtime_call("binary", node, ast.Constant(_OPERATORS[type(node.op)]), node.left, node.right)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        (op, *more_ops), operands = node.ops, (node.left, node.comparators[0])
        if more_ops:
            node.left, *node.comparators = (_through("expose", x) for x in (node.left, *node.comparators))
            return node
        if type(op) in _OPERATORS:
            return runtime_call("binary", node, ast.Constant(_OPERATORS[type(op)]), *operands)
        test = runtime_call("is_" if isinstance(op, ast.Is | ast.IsNot) else "in_", node, *operands)
        return runtime_call("not_", node, test) if isinstance(op, ast.IsNot | ast.NotIn) else test

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        return runtime_call("joined_text", node, *map(self.visit, node.values))

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        spec = self.visit(node.format_spec or ast.Constant(""))
        return runtime_call("formatted", node, self.visit(node.value), ast.Constant(node.conversion), spec)

    def visit_Match(self, node: ast.Match) -> ast.stmt:
        """Patterns are not expressions, and the body only sets a flag."""
        node.subject = self.visit(node.subject)
        return node

    def visit_Try(self, node: ast.Try) -> ast.stmt:
        self.generic_visit(node)
        if node.handlers:
            caught = [handler.type or load("BaseException") for handler in node.handlers]
            notice = runtime_call("catching", node, thunk(ast.Tuple(caught, ast.Load()), node))
            node.body = [generated(ast.With([ast.withitem(notice)], node.body), node)]
            reraise = generated(ast.Raise(), node)
            node.handlers.insert(
                0, generated(ast.ExceptHandler(syntax.runtime("ESCAPES", node), None, [reraise]), node)
            )
        return node


def _through(name: str, value: ast.expr) -> ast.expr:
    """What a star unpacks has been through `iterable` already."""
    return value if isinstance(value, ast.Starred) else runtime_call(name, value, value)
