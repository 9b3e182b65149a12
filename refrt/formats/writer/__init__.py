"""Writing Paddle's programs: a rule for each primitive, and for the composites that Paddle knows by name."""

from refrt.formats.writer import layouts, primitives, windows  # noqa: F401  (They fill the table.)
from refrt.formats.writer.program import paddle_program, unique_names

__all__ = ["paddle_program", "unique_names"]
