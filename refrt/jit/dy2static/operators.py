"""Everything that rewritten code can call. It knows this module as `_jst`."""

from refrt.jit.dy2static.errors import ESCAPES
from refrt.jit.dy2static.flow.branches import and_, both, either, if_, not_, or_, truth
from refrt.jit.dy2static.flow.loops import comprehend, for_, while_
from refrt.jit.dy2static.python.access import (
    Attributes,
    Items,
    Updated,
    get,
    read_cell,
    read_global,
    will_write_cells,
    will_write_globals,
)  # fmt: skip
from refrt.jit.dy2static.python.calls import call
from refrt.jit.dy2static.python.python_builtins import formatted, joined_text
from refrt.jit.dy2static.state.markers import NOTHING
from refrt.jit.dy2static.state.reading import expose, read, use
from refrt.jit.dy2static.values.effects import catching
from refrt.jit.dy2static.values.protocols import augment, binary, context, in_, is_, iterable, mapping

__all__ = [
    "ESCAPES", "NOTHING", "Attributes", "Items", "Updated", "and_", "augment", "binary", "both", "call", "catching",
    "comprehend", "context", "either", "expose", "for_", "formatted", "get", "if_", "in_", "is_", "iterable",
    "joined_text", "mapping", "not_", "or_", "read", "read_cell", "read_global", "truth", "use", "while_",
    "will_write_cells", "will_write_globals",
]  # fmt: skip
