"""Loops whose vectors run across jobs, so that each lane has a fold of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeGuard

from refrt_kernels.cpu.loops import Loops
from refrt_kernels.description import Access, Fold, Load, Nest, Require, Step, Store
from refrt_kernels.source import Pass

COLUMNS = 512
"""How many columns are folded side by side. Their running values stay in the first-level cache."""
SHORT = 48
"""A longer row is faster by itself than turned on its side."""


def is_in_every_row(step: Step) -> TypeGuard[Access]:
    """Has it an element of its own at each point of a block of rows?"""
    return (type(step) is Load or type(step) is Store) and all(step.view.strides[-2:])


class Columns(Loops):
    """The last kept axis innermost, a block at a time. What `Rows` has once per job is here an array."""

    block_size = COLUMNS

    def write_kernel(self) -> None:
        *outer, self.column = self.kept
        self.innermost = frozenset([self.column])
        passes = self.passes()
        for step in (step for each in passes for step in (*each.before, *each.folds)):
            is_per_column = self.column in self.axes[step] or isinstance(step, Fold)
            if is_per_column and not isinstance(step, Store | Require):
                self.names[step] = f"{self.on_stack(step, self.block_size)}[j]"
        first, last = ("0", self.ranges[self.column]) if outer else ("begin", "end")

        def blocks(before: list[Step]) -> None:
            with self.block(f"for block in range({first}, {last}, {self.block_size})"):
                self.line(f"width = min({self.block_size}, {last} - block)")
                self.write_passes([Pass(before, passes[0].inside), *passes[1:]])

        self.loops(outer, passes[0].before, blocks)

    def write_passes(self, passes: list[Pass]) -> None:
        for each in passes:
            self.across(each.before, [f"{self.names[x]} = {self.start(x)}" for x in each.folds])
            if each.inside:
                self.loops(self.folded, each.inside, self.across)

    def across(self, steps: list[Step], more: Sequence[str] = ()) -> None:
        same = [step for step in steps if self.column not in self.axes[step]]
        self.write(same)
        if len(same) < len(steps) or more:
            with self.block("for j in range(width)"):
                self.line(f"i{self.column} = block + j")
                self.write_saving([step for step in steps if step not in same])
                for text in more:
                    self.line(text)


class ShortRows(Columns):
    """Along a short row, vectors would be half empty, and each pass would wait for the fold before it.

    So a block of rows is copied to the stack on its side, worked on as columns, and copied back.
    """

    block_size = 64

    def __init__(self, nest: Nest) -> None:
        super().__init__(nest)
        self.results: dict[Access, str] = {}
        """Until the block is copied back, a store goes to the stack."""

    def write_passes(self, passes: list[Pass]) -> None:
        turned = {step: self.tile(step) for step in self.nest.steps if is_in_every_row(step)}
        self.results = {step: self.place_in(tile) for step, tile in turned.items() if isinstance(step, Store)}
        for step, tile in turned.items():
            if step not in self.results:
                rows = self.rows_of(step)
                self.line(f"transpose({rows}, {tile}, {self.block_size}, width, {self.ranges[-1]})")
                self.saved[step] = self.place_in(tile)
                self.computed.add(step)
        self.choose_saved(passes)
        super().write_passes(passes)
        for step in self.results:
            rows = self.rows_of(step)
            self.line(f"transpose({turned[step]}, {self.block_size}, {rows}, {self.ranges[-1]}, width)")

    def rows_of(self, step: Access) -> str:
        """A pointer to the block's first row, and the stride to the next."""
        self.line(f"i{self.column}, i{self.folded[0]} = block, 0")
        stride = self.parameter("stride", step.view.strides[-2])
        return f"advanced({self.pointer_of(step)}, {self.index(step)}), {stride}"

    def tile(self, step: Step) -> str:
        return self.on_stack(step, SHORT * self.block_size)

    def place_in(self, tile: str) -> str:
        return f"{tile}[i{self.folded[0]} * {self.block_size} + j]"

    def room_for(self, step: Step) -> str:
        return self.place_in(self.tile(step))

    def statement(self, step: Step) -> str:
        if isinstance(step, Store) and step in self.results:
            return f"{self.results[step]} = {self.names[step.inputs[0]]}"
        return super().statement(step)
