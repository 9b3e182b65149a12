"""One wording for an argument of the wrong type, where no `public` wrapper can find it afterwards."""

from __future__ import annotations

from typing import Any


def require_type(value: object, kinds: Any, name: str, expected: str) -> None:
    if not isinstance(value, kinds):
        got = f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__
        raise TypeError(f"`{name}` must be {expected}, not {got}")
