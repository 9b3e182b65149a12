"""The passes that get a program ready for kernels, in order."""

from __future__ import annotations

from refrt.ir import Program
from refrt.ir.collector import collector_paused
from refrt.passes.dead_code import remove_dead_code
from refrt.passes.decompose import decompose
from refrt.passes.fusion import fuse
from refrt.passes.hoist import hoist
from refrt.passes.inline import inline
from refrt.passes.simplify import simplify


@collector_paused()
def optimise(program: Program) -> dict[str, Program]:
    """The program after each stage. They all mean the same, and any interpreter can run any of them."""
    inlined = inline(program)
    simplified = simplify(inlined)
    # What decomposing makes is often there already: a norm's gradient starts as the norm does.
    decomposed = simplify(hoist(decompose(simplified)))
    fused = remove_dead_code(fuse(decomposed))
    return {"inlined": inlined, "simplified": simplified, "decomposed": decomposed, "fused": fused}
