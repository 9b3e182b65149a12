"""Writing a flat Python function, for the work that happens on every call."""

from __future__ import annotations

import keyword
from typing import Any


class Code:
    """Straight-line code. The user's objects enter it as named constants, never as text."""

    def __init__(self, **names: Any) -> None:
        self.names = names
        self.lines: list[str] = []
        self._constants: dict[int, str] = {}

    def constant(self, value: Any) -> str:
        if value is None or type(value) is bool:
            return repr(value)
        name = self._constants.setdefault(id(value), f"c{len(self._constants)}")
        self.names[name] = value
        return name

    def attribute(self, owner: str, name: str) -> str:
        is_plain = name.isidentifier() and name.isascii() and not keyword.iskeyword(name)
        return f"{owner}.{name}" if is_plain else f"getattr({owner}, {self.constant(name)})"

    def bind(self, expression: str) -> str:
        """Evaluate an expression once, into a variable."""
        if expression.isidentifier():
            return expression
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {expression}")
        return name

    def unpack(self, expression: str, count: int) -> list[str]:
        """Bind each of `count` items."""
        names = [f"v{len(self.lines)}_{k}" for k in range(count)]
        self.lines.append(f"[{', '.join(names)}] = {expression}")
        return names

    def function(self, name: str, parameters: str, lines: list[str]) -> Any:
        """The function has its own text as `.source`."""
        source = "\n    ".join([f"def {name}({parameters}):", *lines])
        exec(compile(source, f"<refrt {name}>", "exec"), self.names)
        function = self.names.pop(name)
        function.source = source
        return function
