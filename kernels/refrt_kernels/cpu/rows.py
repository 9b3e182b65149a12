"""Loops whose vectors run along a row: maps, and folds over memory that is contiguous."""

from __future__ import annotations

import math
from contextlib import ExitStack
from typing import TypeGuard

from refrt_kernels.cpu.loops import LINE, Loops, cost
from refrt_kernels.cpu.source import FAR_BYTES
from refrt_kernels.description import Access, Step
from refrt_kernels.source import Pass

LONGEST_KEPT_ROW = 8192
"""A row up to this long may keep a costly value on the stack for its next pass."""
PREFETCHED = 256
"""The rows of a large tensor are prefetched this many elements at a time."""
STRIP = 32
"""A transpose is made in strips of this width, so that the cache lines of one are all at hand."""
WORTH_SHARING = 1 << 15
"""A nest with fewer points than this gains little from an even split among the threads."""


class Rows(Loops):
    """The kept axes outside, and then one loop over the folded axes for each pass."""

    def write_kernel(self) -> None:
        first, *later = self.passes()
        if len(self.folded) == 1 and self.nest.folded[0] <= LONGEST_KEPT_ROW and not self.is_window:
            self.choose_saved([first, *later])
        self.longest = max((each.inside for each in (first, *later)), key=lambda steps: sum(map(cost, steps)))
        has_several = bool(later and later[0].inside)
        self.far = [step for step in self.nest.steps if has_several and self.is_far(step)]

        def job(before: list[Step]) -> None:
            for each in (Pass(before, first.inside), *later):
                self.write_pass(each)

        with ExitStack() as stack:
            if self.is_transposing():
                length = self.ranges[-1]
                stack.enter_context(self.block(f"for start in range(0, {length}, {STRIP})"))
                self.ranges[-1] = f"start, min(start + {STRIP}, {length})"
            elif len(self.kept) > 1 and math.prod(self.nest.kept + self.nest.folded) >= WORTH_SHARING:
                self.share_two_axes()
            self.loops(self.kept, first.before, job)

    def is_transposing(self) -> bool:
        """Does a long row take a new cache line for each element, whose neighbours later rows will need?"""
        if self.folded or len(self.kept) < 2 or self.nest.kept[-1] < 8 * STRIP:
            return False
        return any(abs(view.strides[-1]) >= 16 * LINE and view.strides[-2] == 1 for view in self.nest.reads)

    def is_far(self, step: Step) -> TypeGuard[Access]:
        """Does it go row after row through more memory than the nearer caches hold?"""
        if not isinstance(step, Access) or len(self.folded) != 1 or self.nest.folded[0] < PREFETCHED:
            return False
        is_dense = step.view.strides[-2:] == (self.nest.folded[0], 1)
        return is_dense and step.view.memory.nbytes >= FAR_BYTES

    def room_for(self, step: Step) -> str:
        return f"{self.on_stack(step, LONGEST_KEPT_ROW)}[i{self.folded[0]}]"

    def write_pass(self, each: Pass) -> None:
        self.write(each.before)
        for fold in each.folds:
            self.line(f"{self.names[fold]} = {self.start(fold)}")
        if each.inside is self.longest and self.far:
            self.write_prefetching(each.inside)
        elif each.inside:
            self.loops(self.folded, each.inside, self.write_saving)

    def write_prefetching(self, steps: list[Step]) -> None:
        """Only the first and last passes touch memory. So that they need not wait, this one asks early."""
        coordinate, length = f"i{self.folded[0]}", self.ranges[-1]
        with self.block(f"for start in range(0, {length}, {PREFETCHED})"):
            self.line(f"{coordinate} = start + {length}  # The same place in the next row.")
            for step in self.far:
                self.line(f"prefetch({self.pointer_of(step)}, {self.index(step)}, {PREFETCHED})")
            with self.block(f"for {coordinate} in range(start, min(start + {PREFETCHED}, {length}))"):
                self.write_saving(steps)
                self.end_innermost(steps)
