"""Python's builtins, for arguments that are not known until the program runs."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

from refrt.core import Scalar, Tensor
from refrt.jit.dy2static.errors import refuse
from refrt.jit.dy2static.flow.branches import casewise, either, if_, not_, truth
from refrt.jit.dy2static.flow.loops import any_true, for_
from refrt.jit.dy2static.python import access, folds, numbers, strings
from refrt.jit.dy2static.python.arithmetic import binary, is_
from refrt.jit.dy2static.python.list_methods import joined, tuple_of
from refrt.jit.dy2static.state.exposing import expose
from refrt.jit.dy2static.state.guards import Miss
from refrt.jit.dy2static.state.markers import NOTHING, UNBOUND, Maybe, Text
from refrt.jit.dy2static.state.reading import settle, use
from refrt.jit.dy2static.state.tracer import current_trace
from refrt.jit.dy2static.values import protocols, sequences
from refrt.jit.dy2static.values.number_kinds import KINDS, varying_kind, widest_kind
from refrt.jit.dy2static.values.protocols import iterable, special
from refrt.jit.dy2static.values.sequences import is_counted
from refrt.jit.dy2static.values.tensor_list import TensorList

REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    len: protocols.length,
    bool: lambda x=False: truth(x),
    setattr: access.set_attribute,
    delattr: lambda owner, name: access.set_attribute(owner, name, UNBOUND),
    os.getenv: lambda *args: expose(access.get(os, "environ")).get(*args),
    **numbers.REPLACEMENTS,
    **strings.REPLACEMENTS,
    **folds.REPLACEMENTS,
}


def replaces(*builtins: Any) -> Callable[[Any], Any]:
    """The replacement gets the builtin itself as its first argument."""

    def register(replacement: Any) -> Any:
        REPLACEMENTS.update({builtin: functools.partial(replacement, builtin) for builtin in builtins})
        return replacement

    return register


@replaces(range)
def _range(_: Any, *bounds: Any) -> Any:
    bounds = tuple(map(settle, bounds))
    return sequences.counted_range(*bounds) if any(isinstance(x, Tensor) for x in bounds) else range(*bounds)


@replaces(enumerate, zip, reversed)
def _combine(builtin: Any, *args: Any, **kwargs: Any) -> Any:
    count = len(args) if builtin is zip else 1
    parts, rest = [settle(x) for x in args[:count]], args[count:]
    if any(map(is_counted, parts)):
        counted = {
            enumerate: sequences.counted_enumerate,
            zip: sequences.counted_zip,
            reversed: sequences.counted_reversed,
        }
        return counted[builtin](*parts, *rest, **kwargs)  # type: ignore[operator]
    if builtin is reversed and special(parts[0], "__iter__"):
        return reversed(list(iterable(parts[0])))
    return builtin(*map(iterable, parts), *rest, **kwargs)


@replaces(list, tuple, set, frozenset, iter)
def _collect(builtin: Any, *args: Any) -> Any:
    if builtin in (list, tuple) and args and is_counted(args[0]):
        return joined(args[0]) if builtin is list else tuple_of(joined(args[0]))
    return builtin(*map(iterable, args[:1]), *args[1:])


@replaces(next)
def _next(_: Any, iterator: Any, *default: Any) -> Any:
    method = special(iterator, "__next__")
    return method() if method and not default else next(iterable(iterator), *default)


@replaces(any, all)
def _any_or_all(builtin: Any, items: Any) -> Any:
    return any_true(items, truth) if builtin is any else not_(any_true(items, not_))


@replaces(max, min)
def _extreme(builtin: Any, *args: Any, key: Any = None, default: Any = NOTHING) -> Any:
    best: Any = None

    def compete(item: Any) -> None:
        nonlocal best
        access.will_write_cells(lambda: best)
        item = settle(item)
        new, old = (key(item) if key else item, item), best
        name = "gt" if builtin is max else "lt"
        wins = either(is_(old, None), lambda: binary(name, new[0], settle(old)[0]))
        best = if_(wins, lambda: new, lambda: old)

    for_(args[0] if len(args) == 1 else args, compete)
    when_empty = functools.partial(builtin, [], **{} if default is NOTHING else {"default": default})
    return if_(is_(best, None), when_empty, lambda: settle(best)[1])


def python_type(x: Any) -> type:
    """The type that eager mode would see."""
    return x.python_type if isinstance(x, Scalar) else str if type(x) is Text else type(x)


@replaces(type)
def _type(_: Any, *args: Any) -> Any:
    if len(args) > 1:
        return type(*args)
    if (kind := varying_kind(x := settle(args[0]))) is None:
        return python_type(x)
    return TensorList(KINDS[: widest_kind(x) + 1])[kind]


@replaces(isinstance)
def _isinstance(_: Any, x: Any, kinds: Any) -> Any:
    if type(x) is Maybe:
        current_trace().doubts_read.add(id(x))
        return if_(x.present, lambda: _isinstance(_, x.value, kinds), lambda: isinstance(x.otherwise, kinds))
    if isinstance(x, Scalar | Text) or varying_kind(x) is not None:
        return casewise(issubclass)(_type(type, x), use(kinds))
    return casewise(lambda x: isinstance(settle(x), use(kinds)))(x)


@replaces(getattr, hasattr)
def _attribute(builtin: Any, owner: Any, name: str, *default: Any) -> Any:
    owner, name = settle(owner), settle(name)
    held = getattr(owner, "__dict__", {}).get(name)
    if type(held) is Maybe and held.otherwise is UNBOUND and (default or builtin is hasattr):
        return (
            held.present if builtin is hasattr else if_(held.present, lambda: held.value, lambda: default[0])
        )
    try:
        value = access.get(owner, name)
    except AttributeError:
        if builtin is getattr and not default:
            raise
        return default[0] if builtin is getattr else False
    return value if builtin is getattr else True


@replaces(id)
def _id(_: Any, x: Any) -> int:
    guards = current_trace().guards
    if source := guards.sources.get(id(x := settle(x))):
        guards.require(f"id({source.variable}) == {id(x)}", Miss(source.path, "the same object"))
    return id(x)


@replaces(locals, globals, eval, exec, vars, breakpoint)
def _frame_bound(builtin: Any, *args: Any) -> Any:
    if builtin is vars and args:
        return access.get(args[0], "__dict__")
    refuse(
        f"`{builtin.__name__}()` reaches variables in a way that cannot be followed.", "name the variables"
    )
