"""Passes: functions from a program to a program. None of them changes its argument."""

from refrt.passes.dead_code import remove_dead_code
from refrt.passes.inline import inline
from refrt.passes.pipeline import optimise
from refrt.passes.pylayer import prune_pylayer_operands, prune_pylayer_results
from refrt.passes.simplify import simplify
from refrt.passes.split import split

__all__ = [
    "inline", "optimise", "prune_pylayer_operands", "prune_pylayer_results", "remove_dead_code", "simplify",
    "split",
]  # fmt: skip
