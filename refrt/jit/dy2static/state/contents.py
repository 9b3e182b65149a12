"""Every mutable thing as a dict of its contents, so that one piece of code can save and merge them all."""

from __future__ import annotations

import builtins
import copy
from array import array
from collections import OrderedDict, deque
from types import (
    CellType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from refrt.core import Tensor
from refrt.jit.dy2static.state.markers import UNBOUND

Contents = dict[Any, Any]
SEQUENCES = (list, deque)
CONTAINERS = (tuple, list, deque, dict, set)
_DICT_VIEWS: tuple[Any, ...] = type({}.keys()), type({}.values()), type({}.items())
_MAPPINGS = MappingProxyType, getattr(builtins, "frozendict", MappingProxyType)
WINDOWS = (*_DICT_VIEWS, *_MAPPINGS, bytearray, array)
"""Collections whose items can be looked at, but not saved and put back."""


def contents(owner: Any) -> Contents:
    if isinstance(owner, (tuple, *SEQUENCES)):
        return dict(enumerate(owner))
    if isinstance(owner, dict):
        return dict(_dict_base(owner).items(owner))
    if isinstance(owner, set):
        return dict.fromkeys(owner, True)
    if type(owner) is CellType:
        try:
            return {"cell_contents": owner.cell_contents}
        except ValueError:
            return {}
    found = dict(getattr(owner, "__dict__", {}))
    if isinstance(owner, Tensor):
        found.pop("_name", None)
        return {"_data": owner._data, "_grad": None, "_is_zeroed": False} | found
    slots = {name: getattr(owner, name, UNBOUND) for name in _slot_names(type(owner))}
    return found | {name: x for name, x in slots.items() if x is not UNBOUND}


def seen_through(window: Any) -> tuple[Any, ...]:
    return (*window, *window.values()) if isinstance(window, _MAPPINGS) else tuple(window)


def install(owner: Any, new: Contents) -> None:
    """Give `owner` these contents, without running any of the user's code."""
    old = contents(owner)
    if list(map(id, old.values())) == list(map(id, new.values())) and list(old) == list(new):
        return
    if isinstance(owner, SEQUENCES):
        owner.clear()
        owner.extend(new.values())
        return
    # Keys go from the first that is out of order, because a dict can only add at its end.
    kept = next(
        (k for k, (a, b) in enumerate(zip(old, new)) if a is not b and a != b), min(len(old), len(new))
    )
    for key in list(old)[kept:]:
        if key not in new or is_plain_dict(owner):
            put(owner, key, UNBOUND)
            del old[key]
    for key, value in new.items():
        if old.get(key, UNBOUND) is not value:
            put(owner, key, value)


def put(owner: Any, key: Any, value: Any) -> None:
    """Set one entry, or remove it if `value` is UNBOUND."""
    if isinstance(owner, set):
        (owner.discard if value is UNBOUND else owner.add)(key)
    elif isinstance(owner, dict):
        base = _dict_base(owner)
        base.pop(owner, key, None) if value is UNBOUND else base.__setitem__(owner, key, value)
    else:
        native: Any = next(cls for cls in type(owner).__mro__ if _sets_attributes_natively(cls))
        if value is not UNBOUND:
            native.__setattr__(owner, key, value)
        elif key in contents(owner):
            native.__delattr__(owner, key)


def is_opaque(x: Any) -> bool:
    """Does it keep its state where `contents` cannot see it, as a template string does?"""
    is_open = isinstance(x, (*CONTAINERS, *WINDOWS, np.ndarray, CellType)) or type(x) is object
    return not (is_open or hasattr(x, "__dict__") or hasattr(type(x), "__slots__"))


def can_rebuild(x: Any) -> bool:
    """Is it nothing but its contents?"""
    if isinstance(x, tuple):
        return type(x) is tuple or hasattr(x, "_fields")
    is_plain = type(x).__new__ is object.__new__ and (hasattr(x, "__dict__") or hasattr(x, "__slots__"))
    return isinstance(x, (*CONTAINERS, SimpleNamespace)) or (
        is_plain and not isinstance(x, FunctionType | MethodType)
    )


def shell_of(x: Any) -> Any:
    """What `rebuilt` needs to know about `x`, which holds on to none of its contents."""
    if isinstance(x, tuple) or not isinstance(x, CONTAINERS):
        return type(x)
    shell = copy.copy(x)
    install(shell, {})
    return shell


def rebuilt(shell: Any, items: Contents) -> Any:
    if isinstance(shell, type) and issubclass(shell, tuple):
        return tuple.__new__(shell, items.values())
    new = copy.copy(shell) if isinstance(shell, CONTAINERS) else shell.__new__(shell)
    install(new, items)
    return new


def is_plain_dict(x: Any) -> bool:
    """A module's globals are more like an object: nobody counts them or minds their order."""
    return isinstance(x, dict) and "__builtins__" not in x


def _sets_attributes_natively(cls: type) -> bool:
    return type(vars(cls).get("__setattr__")) is WrapperDescriptorType


def _dict_base(owner: dict[Any, Any]) -> Any:
    return OrderedDict if isinstance(owner, OrderedDict) else dict


def _slot_names(cls: type) -> list[str]:
    slotted = (vars(base) for base in cls.__mro__ if "__slots__" in vars(base))
    return [name for members in slotted for name, x in members.items() if type(x) is MemberDescriptorType]
