"""Reading and writing variables, attributes and items. Reads are guarded, and writes are journalled."""

from __future__ import annotations

import builtins
import importlib
import sys
import weakref
from functools import cached_property, partial
from types import CellType, MemberDescriptorType, ModuleType
from typing import Any, NoReturn

import numpy as np

from refrt.core import Scalar, Tensor
from refrt.jit.dy2static.errors import refuse
from refrt.jit.dy2static.flow.branches import casewise, if_, is_picked
from refrt.jit.dy2static.state.contents import CONTAINERS, contents, put
from refrt.jit.dy2static.state.exposing import expose
from refrt.jit.dy2static.state.journal import Entry
from refrt.jit.dy2static.state.kinds import is_convertible_file, is_fixed
from refrt.jit.dy2static.state.markers import UNBOUND, Maybe
from refrt.jit.dy2static.state.reading import (
    guard_attributes,
    guard_entry,
    is_varying,
    module_globals,
    read,
    rely_on_entry,
    settle,
    use,
)
from refrt.jit.dy2static.state.tracer import current_trace
from refrt.jit.dy2static.values.functions import convert_function
from refrt.jit.dy2static.values.protocols import class_member, explain_failure, special


def read_global(name: str) -> Any:
    trace = current_trace()
    frame = sys._getframe(1)
    if type(frame.f_globals.get(name)).__name__ == "lazy_import":
        eval(name, frame.f_globals)  # Reading the variable is what makes Python import it.
    scope = module_globals(trace, frame.f_globals)
    value = scope.get(name, UNBOUND)
    if not scope.get("__name__", "").startswith("refrt.") or not (value is UNBOUND or is_fixed(value)):
        value = guard_entry(trace, scope, name, value)
    if value is UNBOUND and not hasattr(builtins, name):
        raise NameError(f"name {name!r} is not defined")
    return getattr(builtins, name) if value is UNBOUND else read(value, name)


def imported(name: str) -> ModuleType:
    return importlib.import_module(name, sys._getframe(1).f_globals.get("__package__"))


def read_cell(getter: Any, name: str) -> Any:
    return read(guard_entry(current_trace(), getter.__closure__[0], "cell_contents", getter()), name)


def will_write_globals(*names: str) -> None:
    scope = module_globals(current_trace(), sys._getframe(1).f_globals)
    for name in names:
        _declare(scope, name)


def will_write_cells(getter: Any) -> None:
    for cell in getter.__closure__:
        _declare(cell, "cell_contents")


def _declare(owner: Any, key: str) -> None:
    """A `global` or `nonlocal` variable. Python assigns it unseen; its snapshot will show the change."""
    trace = current_trace()
    if trace.journal.scopes or not trace.is_outsider(owner):
        _may_write(owner, key)
    else:
        trace.journal.watch(owner)
        trace.journal.declared[id(owner), key] = owner


def guard_unchanged_variables() -> None:
    """A declared variable that looks unchanged may have been assigned the very value that it had."""
    trace = current_trace()
    for (_, key), owner in trace.journal.declared.items():
        value = contents(owner).get(key, UNBOUND)
        if value is not UNBOUND or type(owner) is not CellType:
            rely_on_entry(trace, owner, key, value)


def _may_write(owner: Any, key: Any) -> None:
    """The old value stays on the paths that do not write, so it counts as read."""
    trace = current_trace()
    if not trace.is_outsider(owner):
        trace.journal.watch(owner)
        return
    _lift_varying_numbers(owner)
    old = owner.get(key, UNBOUND) if isinstance(owner, dict) else contents(owner).get(key, UNBOUND)
    if old is not UNBOUND or type(owner) is not CellType:
        rely_on_entry(trace, owner, key, old)
    trace.journal.watch(owner)
    trace.journal.written.setdefault(id(owner), {})[key] = None


def _lift_varying_numbers(owner: Any) -> None:
    """They become inputs before any region takes its snapshot, or a merge would meet a stale number."""
    trace = current_trace()
    for key, x in contents(owner).items():
        if is_varying(trace, owner, key, x) and (lifted := guard_entry(trace, owner, key, x)) is not x:
            trace.journal.originals.setdefault(id(owner), Entry(owner, trace.journal.snapshot(owner)))
            trace.journal.written.setdefault(id(owner), {})[key] = None
            put(owner, key, lifted)


def own_class(cls: type) -> type:
    """A `class` statement has run. The program keeps this one class, so it must hold no state."""
    if any(isinstance(x, Tensor | list | dict | set) for key, x in vars(cls).items() if key[0] != "_"):
        _refuse_class_state()
    current_trace().own_classes.append(cls)
    return cls


def _refuse_class_state() -> NoReturn:
    refuse("A class that converted code defines cannot hold state.", "keep it in an instance, or in a dict")


def write_entry(owner: Any, key: Any, value: Any) -> None:
    """Set an attribute or a dict's item, or remove it if `value` is UNBOUND."""
    trace = current_trace()
    if isinstance(owner, type):
        if owner in trace.own_classes:
            _refuse_class_state()
        trace.guards.pin(owner)
    owner = module_globals(trace, vars(owner)) if isinstance(owner, ModuleType) else owner
    if trace.journal.scopes:
        _may_write(owner, key)
    if isinstance(owner, Tensor):  # An attribute of a tensor is not its value, so aliases are not at stake.
        trace.journal.watch(owner)
    else:
        trace.will_write(owner)
    if trace.is_outsider(owner):
        trace.journal.written.setdefault(id(owner), {})[key] = None
    put(owner, key, value)


@casewise
def get(owner: Any, name: str) -> Any:
    """`owner.name`"""
    owner, trace = settle(owner), current_trace()
    if isinstance(owner, Scalar):  # It is a tensor to us, but a number to the user.
        getattr(owner.python_type(), name)
        explain_failure(TypeError(f"it has no `{name}` yet"), owner)
    if isinstance(owner, Tensor) and name == "stop_gradient" and not trace.is_marked_on_every_path(owner):
        refuse("A tensor decides whether this tensor needs a gradient.", "keep a flag of your own")
    if isinstance(owner, ModuleType):
        value = getattr(owner, name)
        if not is_convertible_file(getattr(owner, "__file__", None) or "<frozen") and callable(value):
            return value
        return read(guard_entry(trace, module_globals(trace, vars(owner)), name, value), name)
    if isinstance(owner, type):
        return read(guard_entry(trace, trace.guards.pin(owner).held, name, getattr(owner, name)), name)
    if isinstance(owner, super):
        instance = owner.__self__  # type: ignore[attr-defined]
        member = class_member(owner.__self_class__, name, after=owner.__thisclass__)  # type: ignore[attr-defined]
        return (
            convert_function(member.fget)(instance) if isinstance(member, property) else getattr(owner, name)
        )
    try:
        lookup = special(owner, "__getattribute__")
        return lookup(name) if lookup else object_attribute(owner, name)
    except AttributeError as error:
        if not isinstance(owner, CONTAINERS):
            guard_entry(trace, owner, name, UNBOUND)
        if fallback := special(owner, "__getattr__"):
            return fallback(name)
        if isinstance(owner, Tensor) or not hasattr(type(owner), "__getattr__"):
            explain_failure(error, owner)
    return getattr(expose(owner), name)


def object_attribute(owner: Any, name: str) -> Any:
    """What `object.__getattribute__` does."""
    trace, member = current_trace(), class_member(type(owner), name)
    if isinstance(owner, Tensor) and name != "name" and hasattr(member, "__get__"):
        return getattr(owner, name)
    if isinstance(member, property) and not isinstance(owner, Tensor):
        return convert_function(member.fget)(owner)
    is_own = name in getattr(owner, "__dict__", ())
    if isinstance(member, cached_property) and not is_own:
        guard_entry(trace, owner, name, UNBOUND)
        write_entry(owner, name, convert_function(member.func)(owner))
    elif not is_own and (descriptor := special(member, "__get__")):
        return descriptor(owner, type(owner))
    elif not is_own and hasattr(member, "__get__") and type(member) is not MemberDescriptorType:
        return _bound_member(owner, name, member)
    if member is UNBOUND and not is_own and type(owner) not in weakref.ProxyTypes:
        raise AttributeError(f"{type(owner).__name__!r} object has no attribute {name!r}")
    value = vars(owner)[name] if is_own else getattr(owner, name)
    if type(value) is Maybe and value.otherwise is UNBOUND:  # It was set on some paths only.
        return if_(value.present, lambda: read(value.value, name), partial(_class_default, type(owner), name))
    if not is_own and not trace.is_outsider(owner) and member is value:  # A default that the class provides.
        owner = trace.guards.pin(type(owner)).held
    elif isinstance(owner, CONTAINERS):
        owner = _attributes_of(owner) if is_own else trace.guards.pin(type(owner)).held
    return read(guard_entry(trace, owner, name, value), name)


def _class_default(cls: type, name: str) -> Any:
    if not hasattr(cls, name):
        raise AttributeError(f"{cls.__name__!r} object has no attribute {name!r}")
    return get(cls, name)


def _attributes_of(container: Any) -> dict[str, Any]:
    """A subclass of dict or list has attributes besides its items. They are a dict of their own."""
    guards = current_trace().guards
    if source := guards.sources.get(id(container)):
        guards.note(vars(container), f"vars({source.variable})", source.path)
    return vars(container)


def _bound_member(owner: Any, name: str, member: Any) -> Any:
    """A method, or a field of something built in."""
    trace = current_trace()
    if name == "__dict__":
        trace.journal.holders[id(vars(owner))] = owner
        guard_attributes(trace, owner)
    elif callable(member) or isinstance(member, staticmethod | classmethod):
        if hasattr(owner, "__dict__") and not isinstance(owner, CONTAINERS):
            guard_entry(trace, owner, name, UNBOUND)  # An attribute of the instance would hide the method.
    elif isinstance(owner, tuple | np.ndarray):
        use(owner)
    elif trace.is_outsider(owner):
        return guard_entry(trace, owner, name, getattr(owner, name))
    return getattr(owner, name)


def set_attribute(owner: Any, name: str, value: Any, plainly: bool = False) -> None:
    """`owner.name = value`, or `del` if `value` is UNBOUND. `plainly` means as `object` would do it."""
    if is_picked(owner):
        casewise(lambda owner: set_attribute(owner, name, value, plainly))(owner)
        return
    owner, deletes = settle(owner), value is UNBOUND
    if not plainly and (method := special(owner, "__delattr__" if deletes else "__setattr__")):
        method(name) if deletes else method(name, value)
        return
    member = class_member(type(owner), name)
    if isinstance(member, property):
        accessor = member.fdel if deletes else member.fset
        if accessor is None:
            raise AttributeError(f"property {name!r} of {type(owner).__name__!r} object cannot be changed")
        convert_function(accessor)(owner, *([] if deletes else [value]))
    elif deletes and name not in contents(owner):
        raise AttributeError(name)
    elif descriptor := special(member, "__set__"):
        descriptor(owner, value)
    elif isinstance(owner, dict) and type(owner).__setattr__ is dict.__setitem__:
        write_entry(owner, name, value)
    else:
        write_entry(_attributes_of(owner) if isinstance(owner, CONTAINERS) else owner, name, value)
