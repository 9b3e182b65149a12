"""How a product is cut up: into jobs for the threads, blocks for the caches and tiles for the registers."""

from __future__ import annotations

import itertools
import math

import numpy as np

from refrt_kernels.cpu import host
from refrt_kernels.cpu.source import FAR_BYTES, useful_threads
from refrt_kernels.description import Product
from refrt_kernels.views import View, merge_axes

PANEL_BYTES = 192 * 1024
"""A block of `b`. It shares the second-level cache with the rows of `a` that stream past."""
MAX_DEPTH = 384
"""A tile's rows of `a`, this long, stay in the first-level cache while it moves along the panel."""
TRANSPOSED_DEPTH = 80
"""The same for a transposed `a`, which takes a cache line for every step."""
ROWS, LAST_ROWS = 6, 4
"""The height of a tile, and of a lower one that wastes less on the last rows."""


class Tiling:
    def __init__(self, product: Product, threads: int) -> None:
        self.product = product
        a, b, out = product.a, product.b, product.out
        self.batches, self.rows, self.columns, self.depth = product.counts
        last = len(product.batch) - 1
        self.is_lanewise = last >= 0 and not product.columns and a.strides[last] == out.strides[last] == 1
        """In a depthwise convolution the vectors run along the batch, so `a` too is read as vectors."""
        self.step = b.strides[-1] if product.columns else 1
        """The stride of `b` from column to column. That of `out` is 1."""
        if self.is_lanewise:
            self.batches, self.columns = math.prod(product.batch[:-1]), product.batch[last]
            self.step = b.strides[last]
        self.is_transposed = merge_axes(product.depth, [b.strides[last + 1 :]])[1] == [(1,)]
        """Whether `b` is contiguous along the depth."""

        self.lanes = host.VECTOR_BYTES // out.dtype.itemsize
        # Six rows fill three quarters of the registers. One row must be wider, to keep the processor busy.
        widest = self.lanes * host.REGISTERS // 8 if self.rows > 1 else 256 // out.dtype.itemsize
        self.width = max(self.lanes, min(widest, 1 << (self.columns - 1).bit_length()))
        self.padded_columns = -(-self.columns // self.width) * self.width
        is_a_transposed = bool(product.rows) and a.strides[last + len(product.rows)] == 1
        blocks = -(-self.depth // (TRANSPOSED_DEPTH if is_a_transposed else MAX_DEPTH))
        self.block_depth = -(-self.depth // blocks)
        # With few rows, it is fetching `b` that takes the time.
        per_element = max(self.rows / self.lanes / 2, out.dtype.itemsize / 20)
        self.cycles = self.batches * self.columns * (self.depth + 4) * per_element
        self.is_far = len(product.depth) == 1 and self.depth > MAX_DEPTH and out.memory.nbytes >= FAR_BYTES
        """Whether `a` and `out` are read again and again from beyond the nearer caches."""
        self.threads = useful_threads(self.cycles, threads)

    def tables(self) -> dict[str, np.ndarray]:
        """Where things lie. This is all that a transposed matrix or the windows of a convolution change."""
        product = self.product
        batch, rows, depth = len(product.batch), len(product.rows), len(product.depth)
        overhang = (0, 2 * ROWS)  # A tile that overhangs does the last row again.
        starts = [_offsets(view, 0, batch - self.is_lanewise) for view in (product.a, product.b, product.out)]
        blocks = self.blocks()
        return {
            "jobs": np.hstack(
                [np.stack(starts, 1).repeat(len(blocks), 0), np.tile(blocks, (self.batches, 1))]
            ),
            "a_row": np.pad(_offsets(product.a, batch, rows), overhang, "edge"),
            "out_row": np.pad(_offsets(product.out, batch, rows), overhang, "edge"),
            "a_depth": _offsets(product.a, batch + rows, depth),
            "b_depth": _offsets(product.b, batch, depth),
        }

    def blocks(self) -> np.ndarray:
        """The top, bottom, left and right of each job in one batch."""
        pieces = (
            1 if self.batches >= 8 * self.threads else self.threads // math.gcd(self.threads, self.batches)
        )

        def traffic(down: int) -> float:
            """A job reads its rows of `a` and its columns of `b`, so the squarest jobs read the least."""
            return max(self.rows / down, ROWS) + max(self.columns * down / pieces, self.width)

        down = min((count for count in range(pieces, 0, -1) if pieces % count == 0), key=traffic)
        across = pieces // down
        strips = PANEL_BYTES // self.product.out.dtype.itemsize // (self.block_depth + 1) // self.width
        across *= -(-self.columns // (across * strips * self.width))
        spans = _spans(self.rows, down, ROWS), _spans(self.columns, across, self.width)
        return np.array([rows + columns for rows, columns in itertools.product(*spans)], np.int64)


def _offsets(view: View, first: int, count: int) -> np.ndarray:
    """Where the elements of some neighbouring axes lie, in order."""
    result = np.zeros(1, np.int64)
    for size, stride in zip(view.shape[first : first + count], view.strides[first:]):
        result = (result[:, None] + np.arange(size) * stride).ravel()
    return result


def _spans(size: int, pieces: int, unit: int) -> list[tuple[int, int]]:
    units = -(-size // unit)
    cuts = {min(size, -(-units * piece // pieces) * unit) for piece in range(pieces + 1)}
    return list(itertools.pairwise(sorted(cuts)))
