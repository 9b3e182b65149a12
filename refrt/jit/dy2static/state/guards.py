"""Guards: everything that a trace read from outside, as one function that reads it again.

A trace reaches the outside along paths such as `self.blocks[0].weight`. The guard function walks
the same paths. It checks that the numbers and strings are equal and the objects are of the same
classes, and collects the tensors, which are the program's inputs. It remembers paths and not
objects, so it sees a replaced weight, and keeps no Layer alive.
"""

from __future__ import annotations

import itertools
from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType, CellType, FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from refrt.core import Tensor
from refrt.core.settings import settings
from refrt.core.thread import state
from refrt.core.views import base_of
from refrt.ir import Type
from refrt.jit.dy2static.state.codegen import Code
from refrt.jit.dy2static.state.contents import CONTAINERS, Contents, is_opaque, seen_through
from refrt.jit.dy2static.state.kinds import is_atom, is_fixed, same_array, same_atom
from refrt.jit.dy2static.state.markers import UNBOUND


class Source(NamedTuple):
    """An object from outside the trace."""

    variable: str
    """Its name in the guard function."""
    path: str
    """Its name for the user."""
    held: Any
    """The object itself, so that its id stays its own while we trace."""


class Miss(NamedTuple):
    """Why a program cannot be reused."""

    path: str
    was: str
    kind: type | None = None
    """The type of the constant that changed, if it was one."""

    def __str__(self) -> str:
        return f"{self.path} is no longer {self.was}"


class Guards:
    def __init__(self) -> None:
        self.code = Code(same=same_atom, same_array=same_array, state=state, settings=settings, Tensor=Tensor)
        self.code.names.update(
            array=np.array, UNBOUND=UNBOUND, OrderedDict=OrderedDict, shares_base=shares_base
        )
        self.sources: dict[int, Source] = {}
        self._by_class: dict[type, list[str]] = {}
        self._absent: dict[type, set[str]] = {}
        self._done: set[Any] = set()

    def require(self, condition: str, miss: Miss) -> None:
        if self._is_new(("require", condition)):
            self.code.lines.append(f"if not ({condition}): return {self.code.constant(miss)}")

    def _is_new(self, key: Any) -> bool:
        is_new = key not in self._done
        self._done.add(key)
        return is_new

    def pin(self, x: Any, path: str = "") -> Source:
        """The source of an object that no path leads to, such as a class. The guard holds on to it."""
        if id(x) not in self.sources:
            name = path or getattr(x, "__name__", type(x).__name__)
            self.sources[id(x)] = Source(self.code.constant(x), name, x)
        return self.sources[id(x)]

    def note(self, x: Any, expression: str, path: str) -> None:
        """The trace got `x` by evaluating `expression`."""
        if not self._is_new(expression):
            return
        name, constant = self.code.bind(expression), self.code.constant
        if x is UNBOUND or is_atom(x):
            miss = Miss(path, "missing" if x is UNBOUND else repr(x), type(x))
            equal = "" if x is None or type(x) is bool else f" or same({name}, {constant(x)})"
            self.require(f"{name} is {constant(x)}{equal}", miss)
        elif is_fixed(x):
            self.require(f"{name} is {constant(x)}", Miss(path, repr(x)))
            self.pin(x, path)
        elif known := self.sources.get(id(x)):
            self.require(f"{name} is {known.variable}", Miss(path, f"the same object as {known.path}"))
        elif type(x) is MethodType:  # It is made afresh by every lookup.
            self.note(x.__func__, f"{name}.__func__", path)
            self.note(x.__self__, f"{name}.__self__", path.rpartition(".")[0] or "self")
        elif type(x) is BuiltinFunctionType:
            self.note(x.__name__, f"{name}.__name__", path)
            self.note(x.__self__, f"{name}.__self__", path)
        else:
            self._note_object(x, name, path)

    def _note_object(self, x: Any, name: str, path: str) -> None:
        self.sources[id(x)] = Source(name, path, x)
        if type(x) is FunctionType:  # A new closure of the same code is as good, if its cells are.
            self.require(f"{name}.__code__ is {self.code.constant(x.__code__)}", Miss(path, x.__qualname__))
            cells = self.code.unpack(f"{name}.__closure__", len(x.__closure__)) if x.__closure__ else []
            for variable, shown, cell in zip(cells, x.__code__.co_freevars, x.__closure__ or ()):
                self.sources.setdefault(id(cell), Source(variable, shown, cell))
            return
        self.require(f"type({name}) is {self.code.constant(type(x))}", Miss(path, f"a {type(x).__name__}"))
        if is_opaque(x):
            self.require(f"{name} is {self.code.constant(x)}", Miss(path, f"the same {type(x).__name__}"))
        if not isinstance(x, tuple | CellType):
            self._by_class.setdefault(type(x), []).append(name)

    def note_entry(self, owner: Any, key: Any, x: Any) -> None:
        """The trace read one attribute, item or variable of `owner`, which may be UNBOUND."""
        if isinstance(owner, CONTAINERS) and self.has_contents(owner):
            return
        expression, path = self.entry(owner, key)
        if x is UNBOUND and not isinstance(owner, dict):
            if hasattr(owner, "__dict__"):
                variable = self.sources[id(owner)].variable
                self.require(f"{self.code.constant(key)} not in {variable}.__dict__", Miss(path, "missing"))
        else:
            self.note(x, expression, path)

    def entry(self, owner: Any, key: Any) -> tuple[str, str]:
        """The expression and the path for one entry of `owner`."""
        variable, path, _ = self.sources[id(owner)]
        if type(owner) is CellType:
            return f"{variable}.cell_contents", path
        if not isinstance(owner, CONTAINERS):
            return self.code.attribute(variable, key), f"{path}.{key}"
        if isinstance(owner, dict):
            known = self.sources.get(id(key))
            spelled, shown = (known.variable, known.path) if known else (self.code.constant(key), repr(key))
            get = f"{variable}.get(" if type(owner) is dict else f"dict.get({variable}, "
            return f"{get}{spelled}, UNBOUND)", f"{path}[{shown}]" if path else str(key)
        return f"{variable}[{int(key)}]", f"{path}[{key}]"

    def note_contents(self, owner: Any, items: Contents) -> None:
        """The trace may have looked at all of `owner`: its length, its keys in order, and its items."""
        if not self._is_new(("contents", id(owner))):
            return
        variable, path, _ = self.sources[id(owner)]
        if not items:
            self.require(f"not {variable}", Miss(path, "empty"))
        elif isinstance(owner, set):
            self.require(f"{variable} == {self.code.constant(set(items))}", Miss(path, "the same set"))
        elif isinstance(owner, dict):
            self._note_sequence(
                tuple(items),
                variable if is_atom(tuple(items)) else f"tuple({variable})",
                f"the keys of {path}",
            )
            base = "OrderedDict" if isinstance(owner, OrderedDict) else "dict"
            for (key, x), item in zip(
                items.items(), self.code.unpack(f"{base}.values({variable})", len(items))
            ):
                self.note(x, item, self.entry(owner, key)[1])
        else:
            self._note_sequence(tuple(items.values()), variable, path)

    def has_read(self, owner: Any, key: Any) -> bool:
        return self.entry(owner, key)[0] in self._done or self.has_contents(owner)

    def has_contents(self, owner: Any) -> bool:
        return ("contents", id(owner)) in self._done

    def _note_sequence(self, items: tuple[Any, ...], expression: str, path: str) -> None:
        if all(type(item) is str for item in items):  # Keys, mostly. For strings, `==` is exact enough.
            self.require(f"tuple({expression}) == {self.code.constant(items)}", Miss(path, str(items)))
            return
        if is_atom(items):
            self.note(items, f"tuple({expression})", path)
            return
        name = self.code.bind(expression)
        self.require(f"len({name}) == {len(items)}", Miss(path, f"{len(items)} long"))
        for k, (x, item) in enumerate(zip(items, self.code.unpack(name, len(items)))):
            self.note(x, item, f"{path}[{k}]")

    def note_window(self, window: Any, items: tuple[Any, ...]) -> None:
        if self._is_new(("contents", id(window))):
            variable, path, _ = self.sources[id(window)]
            self._note_sequence(items, f"{self.code.constant(seen_through)}({variable})", path)

    def note_absent(self, cls: type, name: str) -> None:
        """A lookup has passed over `cls`. While its size is the same, the names need no search."""
        if cls not in self._absent:
            self._absent[cls] = set()
            members, names = self.code.constant(vars(cls)), self.code.constant(self._absent[cls])
            count = self.code.constant(len(vars(cls)))
            self.require(
                f"len({members}) == {count} or {names}.isdisjoint({members})",
                Miss(cls.__name__, "without new members"),
            )
        self._absent[cls].add(name)

    def note_array(self, array: np.ndarray) -> None:
        if self._is_new(("contents", id(array))):
            variable, path, _ = self.sources[id(array)]
            self.require(
                f"same_array({variable}, {self.code.constant(array.copy())})", Miss(path, "the same numbers")
            )

    def note_tensor(self, tensor: Tensor, type: Type) -> None:
        """A tensor becomes an input, so only its type, device and `stop_gradient` have to stay."""
        (variable, path, _), constant = self.sources[id(tensor)], self.code.constant
        self.code.lines.append(f"if {variable}._view is not None: {variable}._current(); has_views = True")
        data, dtype = self.code.bind(f"{variable}._data"), constant(type.dtype)
        fits = f"{data}.shape == {type.shape!r}"
        if not type.is_static:
            sizes = (f" and shape[{k}] == {size}" for k, size in enumerate(type.shape) if size is not None)
            fits = f"len(shape := {data}.shape) == {type.rank}{''.join(sizes)}"
        self.require(
            f"{fits} and ({data}.dtype is {dtype} or {data}.dtype == {dtype})", Miss(path, str(type))
        )
        self.require(f"type({data}) is {constant(tensor._data.__class__)}", Miss(path, "on the same device"))
        stops = tensor._track is None
        self.require(
            f"{variable}._track is{'' if stops else ' not'} None", Miss(f"{path}.stop_gradient", str(stops))
        )

    def function(self, inputs: list[str], parameters: list[str], objects: list[str]) -> Callable[..., Any]:
        """`check(function, args, kwargs)` gives a `Miss`, or the values of these lists of expressions."""
        for cls, names in self._by_class.items():
            if len(names) > 1:
                self.require(_all_separate(cls, names), Miss(f"each {cls.__name__}", "a separate object"))
        result = f"return [{', '.join(inputs)}], [{', '.join(parameters)}], [{', '.join(objects)}]"
        lost = self.code.constant(Miss("some attribute, item or variable", "there"))
        lines = ["try:", *(f"    {line}" for line in ("has_views = False", *self.code.lines, result))]
        lines += ["except (AttributeError, LookupError, ValueError):", f"    return {lost}"]
        return self.code.function("check", "function, args, kwargs", lines)


def _all_separate(cls: type, names: list[str]) -> str:
    if len(names) <= 5:
        return " and ".join(f"{a} is not {b}" for a, b in itertools.combinations(names, 2))
    listed = ", ".join(names)
    members = listed if cls.__hash__ is object.__hash__ else f"*map(id, ({listed}))"
    return f"len({{{members}}}) == {len(names)}"


def shares_base(written: Sequence[Tensor], others: Sequence[Tensor]) -> bool:
    """Would a write to one of these tensors show in another?"""
    bases = Counter(id(base_of(tensor)) for tensor in others)
    return any(bases[id(base_of(tensor))] > 1 for tensor in written)
