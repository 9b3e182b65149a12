"""Subscripts, and the targets of assignments. Python evaluates them as always, on these stand-ins."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np

from refrt.core import Scalar, Tensor, constant
from refrt.jit.dy2static.flow.branches import Thunk, casewise, if_, is_picked
from refrt.jit.dy2static.python.access import get, set_attribute, write_entry
from refrt.jit.dy2static.python.arithmetic import augment
from refrt.jit.dy2static.python.list_methods import METHODS, sliced, tuple_of
from refrt.jit.dy2static.state.contents import CONTAINERS, SEQUENCES, WINDOWS
from refrt.jit.dy2static.state.exposing import expose
from refrt.jit.dy2static.state.kinds import is_atom
from refrt.jit.dy2static.state.markers import UNBOUND, Maybe, Text
from refrt.jit.dy2static.state.reading import consume, guard_entry, is_grown, is_symbolic, read, settle, use
from refrt.jit.dy2static.state.tracer import current_trace
from refrt.jit.dy2static.values.functions import convert_function
from refrt.jit.dy2static.values.protocols import explain_failure, special
from refrt.jit.dy2static.values.sequences import Counted
from refrt.jit.dy2static.values.tensor_list import TensorList


class Attributes:
    """An object's attributes as the target of an assignment: `a.b = c` becomes `Attributes(a)["b"] = c`."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def __getitem__(self, name: str) -> Any:
        return get(self.owner, name)

    def __setitem__(self, name: str, value: Any) -> None:
        set_attribute(self.owner, name, value)

    def __delitem__(self, name: str) -> None:
        set_attribute(self.owner, name, UNBOUND)


class Items:
    """`a[k]` becomes `Items(a)[k]`."""

    def __init__(self, owner: Any) -> None:
        self.owner, self.trace = owner if is_picked(owner) else settle(owner), current_trace()

    def _picked_at_run_time(self, key: Any) -> bool:
        return isinstance(self.owner, list | tuple) and (isinstance(key, Tensor) or is_grown(self.owner))

    def __getitem__(self, key: Any) -> Any:
        if is_picked(self.owner) or is_picked(key):
            return casewise(lambda owner, key: Items(owner)[key])(self.owner, key)
        owner, key = self.owner, _key(self.owner, key)
        if method := special(owner, "__getitem__"):
            return method(key)
        is_slice = type(key) is slice and type(owner) in (list, tuple)
        if is_slice and (is_symbolic((key.start, key.stop)) or is_grown(owner)):
            return sliced(owner, key) if type(owner) is list else tuple_of(sliced(owner, key))
        if type(owner) is dict and isinstance(key, Scalar):
            return looked_up(owner, key, partial(_raise, KeyError(key)))
        if self._picked_at_run_time(key):
            return TensorList(owner)[key]
        if isinstance(owner, Counted | Text):
            explain_failure(TypeError("it cannot be indexed"), owner)
        if not isinstance(owner, (tuple, dict, *SEQUENCES)):
            return expose(owner)[key]
        if isinstance(owner, dict) and key not in owner:
            guard_entry(self.trace, owner, key, UNBOUND)
            if isinstance(owner, defaultdict) and owner.default_factory is not None:
                write_entry(owner, key, convert_function(owner.default_factory)())
            return owner[key]
        is_exact = isinstance(owner, dict) or (type(key) is int and 0 <= key < len(owner))
        if not is_exact or (isinstance(owner, SEQUENCES) and id(owner) in self.trace.journal.originals):
            return read(use(owner)[key], "")
        return read(guard_entry(self.trace, owner, key, owner[key]), "")

    def __setitem__(self, key: Any, value: Any) -> None:
        if is_picked(self.owner) or is_picked(key):
            casewise(lambda owner, key: Items(owner).__setitem__(key, value))(self.owner, key)
            return
        owner, key = self.owner, _key(self.owner, key)
        if method := special(owner, "__setitem__"):
            method(key, value)
        elif isinstance(owner, list) and self._picked_at_run_time(key):
            TensorList(owner)[key] = value
        elif isinstance(owner, dict):
            write_entry(owner, key, value)
        else:
            self._will_change()
            owner[key] = value if isinstance(owner, CONTAINERS) and type(key) is not slice else expose(value)

    def __delitem__(self, key: Any) -> None:
        if method := special(self.owner, "__delitem__"):
            method(key)
        elif type(self.owner) is list and type(key) is not slice and is_grown(self.owner):
            METHODS["pop"](self.owner, key)
        else:
            self._will_change()
            del self.owner[key]

    def _will_change(self) -> None:
        if isinstance(self.owner, CONTAINERS):
            self.trace.will_write(use(self.owner))
        elif isinstance(self.owner, (np.ndarray, *WINDOWS)):
            consume(self.owner)
        else:
            expose(self.owner)


def looked_up(table: dict[Any, Any], key: Scalar, missing: Thunk) -> Any:
    """`table[key]`, for a number that only the running program knows."""
    keys = [each for each in use(table) if isinstance(each, int | float)]
    if not keys:
        return missing()
    matches, values = constant(keys) == key, [table[each] for each in keys]
    return if_(matches.any(), lambda: TensorList(values)[matches.astype("int32").argmax()], missing)


def _raise(error: Exception) -> NoReturn:
    raise error


def _key(owner: Any, key: Any) -> Any:
    if isinstance(key, Tensor | slice) or is_atom(key) or isinstance(owner, dict) and type(key) is not Maybe:
        return key
    return expose(key)


class Updated:
    """The target of `a.b += c` or `a[k] += c`. Python reads it, applies `|=` to that, and writes it back."""

    def __init__(self, place: Attributes | Items, operator: str) -> None:
        self.place, self.operator = place, operator

    def __getitem__(self, key: Any) -> _Pending:
        old = self.place[key]
        return _Pending(lambda change: augment(self.operator, old, change))

    def __setitem__(self, key: Any, value: Any) -> None:
        self.place[key] = value


class _Pending:
    def __init__(self, update: Callable[[Any], Any]) -> None:
        self.update = update

    def __ior__(self, change: Any) -> Any:
        return self.update(change)
