"""Choosing how a product is cut into tiles, by estimating the time of every way."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from refrt_kernels.cuda.kernel import LANES, NEIGHBOURS, SHARED_BYTES, Grid, ceil_divide
from refrt_kernels.description import Product

# In clock cycles of one multiprocessor. They are fitted to timings of 53 products on an H200.
_PRODUCTS_PER_CYCLE, _FETCHES_PER_CYCLE, _RESULTS_PER_CYCLE = 128, 9.5, 4.5
_WAIT_PER_SLAB, _WAIT_PER_BLOCK = 300, 1900
_SECOND_KERNEL, _PARTS_ADDED_PER_CYCLE = 2200, 325

_MOST_SLICES = {LANES: 16, 2 * LANES: 2}
"""By the size of the patch."""


class Tiling(NamedTuple):
    patch: int
    """Each thread computes `patch` by `patch` elements."""
    height: int
    width: int
    """The rows and columns of one block's tile."""
    slab: int
    """How much of the depth is in shared memory at once."""
    slices: int
    """How many threads have the same patch. They take turns along the slab."""
    parts: int = 1
    """How many blocks have the same tile. Each takes a stretch of the depth (split-K)."""

    @property
    def shared_elements(self) -> int:
        """Two slabs of each operand. Afterwards the memory holds four rows of every thread's patch."""
        slabs = 2 * self.slab * (self.height + self.width + 2 * LANES)
        return max(slabs, self.slices * self.height * self.width * LANES // self.patch)

    def blocks(self, product: Product) -> tuple[int, int, int, int]:
        batch, rows, columns, _ = product.counts
        return self.parts, batch, ceil_divide(rows, self.height), ceil_divide(columns, self.width)


def tilings(threads: int, itemsize: int) -> Iterator[Tiling]:
    """All that a block can do. Every thread fetches the same whole number of vectors."""
    counts = [1 << power for power in range(threads.bit_length())]
    for patch, down, across in itertools.product(_MOST_SLICES, counts, counts):
        slices, is_squarish = threads // (down * across), max(down, across) <= 2 * min(down, across)
        if not (is_squarish and 1 <= slices <= _MOST_SLICES[patch] and patch * itemsize <= 32):
            continue
        slab = max(NEIGHBOURS, LANES * threads // (patch * min(down, across)))
        has_spare_registers = patch == LANES and down == across
        for depth in (slab, 2 * slab)[: 1 + has_spare_registers]:
            tiling = Tiling(patch, patch * down, patch * across, depth, slices)
            if tiling.shared_elements * itemsize <= SHARED_BYTES:
                yield tiling


def choose_tiling(product: Product, grid: Grid, may_split: bool = True) -> Tiling:
    """Large tiles fetch the least for each multiplication, but small ones keep more of the card busy."""
    whole = list(tilings(grid.threads, product.out.dtype.itemsize))
    split = [
        tiling._replace(parts=parts)
        for tiling in (whole if may_split else ())
        for blocks in (grid.multiprocessors // 2, grid.multiprocessors, 2 * grid.multiprocessors)
        if 1 < (parts := blocks // _block_count(product, tiling)) <= product.counts[-1] // tiling.slab
    ]
    return min(whole + split, key=lambda tiling: _cycles(product, tiling, grid))


def _block_count(product: Product, tiling: Tiling) -> int:
    parts, batch, down, across = tiling.blocks(product)
    return parts * batch * down * across


def _cycles(product: Product, tiling: Tiling, grid: Grid) -> float:
    """The time of the busiest multiprocessor. It holds two blocks, and one works while the other waits."""
    patch, height, width, slab, slices, parts = tiling
    turns = ceil_divide(_block_count(product, tiling), grid.multiprocessors)
    slabs = ceil_divide(product.counts[-1], parts * slab)
    multiplying = height * width * (1 + 2 / patch) / _PRODUCTS_PER_CYCLE  # With the reads of shared memory.
    fetching = (height + width) / _FETCHES_PER_CYCLE
    working = slabs * slab * (multiplying + fetching) + slices * height * width / _RESULTS_PER_CYCLE
    waiting = slabs * _WAIT_PER_SLAB + _WAIT_PER_BLOCK
    doubled_up = turns % 2 / 2 if turns > 2 else 0  # Late blocks are often placed in pairs.
    adding = _SECOND_KERNEL + parts * product.out.size / _PARTS_ADDED_PER_CYCLE if parts > 1 else 0
    return (turns + doubled_up) * working + ceil_divide(turns, 2) * waiting + adding
