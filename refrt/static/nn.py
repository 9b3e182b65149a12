"""Control flow as functions. Converted code can simply use `if` and `while`."""

from refrt.core.control import cond, while_loop

__all__ = ["cond", "while_loop"]
