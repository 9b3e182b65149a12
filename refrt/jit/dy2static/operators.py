"""Everything that rewritten code can call. It knows this module as `_jst`."""

# ruff: noqa: F401

from refrt.jit.dy2static.errors import ESCAPES
from refrt.jit.dy2static.flow.branches import and_, both, either, if_, not_, or_, truth
from refrt.jit.dy2static.flow.loops import for_, while_
from refrt.jit.dy2static.python.access import (
    get,
    imported,
    own_class,
    read_cell,
    read_global,
    will_write_cells,
    will_write_globals,
)
from refrt.jit.dy2static.python.arithmetic import augment, binary, in_, is_
from refrt.jit.dy2static.python.calls import call, call_zip
from refrt.jit.dy2static.python.list_methods import comprehend, kept
from refrt.jit.dy2static.python.strings import formatted, joined_text
from refrt.jit.dy2static.python.targets import Attributes, Items, Updated
from refrt.jit.dy2static.state.exposing import expose
from refrt.jit.dy2static.state.markers import NOTHING
from refrt.jit.dy2static.state.reading import read, use
from refrt.jit.dy2static.values.effects import catching
from refrt.jit.dy2static.values.protocols import classified, context, iterable, mapping
