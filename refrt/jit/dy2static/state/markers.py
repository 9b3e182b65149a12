"""What a Python variable can hold in a trace, besides ordinary objects and tensors."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple, NoReturn

from refrt.ir import Location, user_location
from refrt.jit.dy2static.errors import ConversionError, refuse


class Blank(Enum):
    UNBOUND = "unbound"
    """A variable, attribute or key that does not exist."""
    NOTHING = "nothing"
    """A value that nobody will look at on this path, such as a result before its `return`."""


UNBOUND, NOTHING = Blank.UNBOUND, Blank.NOTHING


@dataclass(eq=False)
class Poison:
    """Stands where no one value can serve every path. It is harmless until somebody reads it."""

    problem: str
    """Has `{}` where the user's name for the thing goes."""
    remedy: str
    at: Location

    def refuse(self, name: str = "") -> NoReturn:
        subject, reader = f"`{name}`" if name else "This value", user_location()
        problem = self.problem.replace("{}", subject, 1)
        also = "" if reader[:2] == self.at[:2] else f"It is needed here:\n{reader}\n"
        raise ConversionError(f"{problem}\n{self.at}\n{also}To fix it, {self.remedy}.")


@dataclass(eq=False)
class Maybe:
    """`value if present else otherwise`, where `otherwise` is None, a number or UNBOUND."""

    value: Any
    present: Any
    otherwise: Any

    def _refuse(self, *_: object) -> NoReturn:
        """Converted code never gets here. Python does, if this is used as a key or searched for."""
        refuse(f"A tensor decides whether this value is {self.otherwise!r}.", "test that with an `if` first")

    __eq__ = __hash__ = __bool__ = _refuse


Options = dict[int, Any]
"""Objects by their codes. The trace gives each object one code."""


@dataclass(eq=False)
class Picked:
    """One of several objects that no tensor can hold, such as strings, functions or Layers."""

    code: Any
    options: Options

    def refuse(self, *_: object) -> NoReturn:
        kinds = " or ".join(dict.fromkeys(type(option).__name__ for option in self.options.values()))
        refuse(f"A tensor decides which {kinds} this is.", "move its use into the branches that choose it")

    __eq__ = __hash__ = __bool__ = __str__ = __iter__ = __call__ = refuse


Layout = tuple[type, tuple[tuple[Any, "Layout"], ...]] | None
"""The structure of an item: its class and the layout under each key, or None for a leaf."""


class Grown(NamedTuple):
    """The contents of a Python list or tuple whose length only the running program knows."""

    layout: Layout
    columns: tuple[Any, ...]
    """For each leaf of an item, a `Leaf` with the IR list of them all."""


class Text:
    """A string made from tensors: `function(*args)`, which has to wait until the program runs."""

    def __init__(self, function: Any, *args: Any) -> None:
        self.function, self.args = function, args

    def _refuse(self, *_: object) -> NoReturn:
        refuse(
            "This string depends on a tensor's value, which is not known until the program runs.",
            "only print it, log it, raise it or return it",
        )

    __eq__ = __ne__ = __lt__ = __gt__ = __len__ = __iter__ = __getitem__ = _refuse
    __hash__ = __bool__ = __str__ = __int__ = __float__ = _refuse
