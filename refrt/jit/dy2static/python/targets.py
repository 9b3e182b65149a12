"""Subscripts, and the targets of assignments. Python evaluates them as always, on these stand-ins."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from refrt.core import Tensor
from refrt.jit.dy2static.python.access import get, set_attribute, write_entry
from refrt.jit.dy2static.python.arithmetic import augment
from refrt.jit.dy2static.python.list_methods import sliced
from refrt.jit.dy2static.state.contents import CONTAINERS, SEQUENCES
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
        self.owner, self.trace = settle(owner), current_trace()

    def _picked_at_run_time(self, key: Any) -> bool:
        return isinstance(self.owner, list | tuple) and (isinstance(key, Tensor) or is_grown(self.owner))

    def __getitem__(self, key: Any) -> Any:
        owner, key = self.owner, _key(self.owner, key)
        if method := special(owner, "__getitem__"):
            return method(key)
        if (
            type(key) is slice
            and isinstance(owner, list)
            and is_symbolic((key.start, key.stop)) | is_grown(owner)
        ):
            return sliced(owner, key)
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
        else:
            self._will_change()
            del self.owner[key]

    def _will_change(self) -> None:
        if isinstance(self.owner, CONTAINERS):
            self.trace.will_write(use(self.owner))
        elif isinstance(self.owner, np.ndarray):
            consume(self.owner if self.owner.base is None else self.owner.base)
        else:
            expose(self.owner)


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
