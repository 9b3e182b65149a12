"""How a product is cut up: into jobs for the threads, blocks for the caches and tiles for the registers."""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np

from refrt_kernels.cpu import host
from refrt_kernels.cpu.source import FAR_BYTES, Span, span, useful_threads
from refrt_kernels.description import Product
from refrt_kernels.views import View, merge_axes

PANEL_BYTES = (384 if host.VECTOR_BYTES == 64 else 192) * 1024
"""A block of `b`. It shares the second-level cache with the rows of `a` that stream past."""
MAX_DEPTH = 512
"""A tile's rows of `a`, this long, stay in the first-level cache while it moves along the panel."""
TRANSPOSED_DEPTH = 128
"""The same for a transposed `a`, which takes a cache line for every step."""
WORTH_A_COPY = 4
"""If this many tiles use the same rows of a transposed `a`, it pays to copy them side by side first."""
MAX_ROWS = 8
"""Each row of a tile needs a pointer, and the processor has few registers for those."""


def tile_shape(rows: int, vectors: int) -> tuple[int, int]:
    """The height of a tile and its width in vectors, for a result of this size."""

    def height(width: int) -> int:
        """The registers hold the tile, a row of `b` and a number of `a`."""
        return 1 if rows == 1 else min(MAX_ROWS, (host.REGISTERS - width - 1) // width)

    def cost(width: int) -> float:
        """Of a step, for one row. Multiply-adds overlap only if there are eight, and loads are not free."""
        step = max(height(width) * width, 8) + (height(width) + width) / 2
        return -(-vectors // width) * step / height(width)

    width = min(range(8 if rows == 1 else host.REGISTERS // 8 + 1, 0, -1), key=cost)
    return height(width), width


class Tiling:
    def __init__(self, product: Product, is_packed: bool = False) -> None:
        self.product, self.is_packed = product, is_packed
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
        self.height, vectors = tile_shape(self.rows, -(-self.columns // self.lanes))
        self.low = min(self.height // 2 + 1, 4)
        """The height of a lower tile, which wastes less on the last rows."""
        self.width = vectors * self.lanes
        self.padded_columns = -(-self.columns // self.width) * self.width
        is_a_transposed = bool(product.rows) and a.strides[last + len(product.rows)] == 1
        is_wide = self.columns >= WORTH_A_COPY * self.width and not self.is_lanewise
        self.copies_a = is_a_transposed and len(product.rows) == 1 and is_wide
        blocks = -(-self.depth // (TRANSPOSED_DEPTH if is_a_transposed else MAX_DEPTH))
        self.block_depth = -(-self.depth // blocks)
        # With few rows, it is fetching `b` that takes the time.
        per_element = max(self.rows / self.lanes / 2, 1 / self.lanes)
        self.cycles = self.batches * self.columns * (self.depth + 4) * per_element
        self.is_far = len(product.depth) == 1 and self.depth > MAX_DEPTH and out.memory.nbytes >= FAR_BYTES
        """Whether `a` and `out` are read again and again from beyond the nearer caches."""
        self.threads = useful_threads(self.cycles)

    @functools.cached_property
    def tables(self) -> dict[str, np.ndarray]:
        """Where things lie. This is all that a transposed matrix or the windows of a convolution change."""
        product = self.product
        batch, rows, depth = len(product.batch), len(product.rows), len(product.depth)
        starts = [_offsets(view, 0, batch - self.is_lanewise) for view in (product.a, product.b, product.out)]
        blocks = self.blocks()
        return {
            "jobs": np.hstack(
                [np.stack(starts, 1).repeat(len(blocks), 0), np.tile(blocks, (self.batches, 1))]
            ),
            "a_row": _offsets(product.a, batch, rows),
            "out_row": _offsets(product.out, batch, rows),
            "a_depth": _offsets(product.a, batch + rows, depth),
            "b_depth": _offsets(product.b, batch, depth),
        }

    def reach(self, begin: int, end: int) -> list[Span]:
        """The parts of `a`, `b` and `out` that some jobs touch, or a little more."""
        tables, jobs = self.tables, self.tables["jobs"][begin:end]
        rows = slice(jobs[:, 3].min(), jobs[:, 4].max())
        columns = np.array([jobs[:, 5].min(), jobs[:, 6].max() - 1])
        terms = (
            [jobs[:, 0], tables["a_row"][rows], tables["a_depth"], columns * self.is_lanewise],
            [jobs[:, 1], tables["b_depth"], columns * self.step],
            [jobs[:, 2], tables["out_row"][rows], columns],
        )
        views = self.product.a, self.product.b, self.product.out
        return [
            span(view, sum(x.min() for x in its), sum(x.max() for x in its), view is self.product.out)
            for view, its in zip(views, terms)
        ]

    def blocks(self) -> np.ndarray:
        """The top, bottom, left and right of each job in one batch."""
        pieces = (
            1 if self.batches >= 8 * self.threads else self.threads // math.gcd(self.threads, self.batches)
        )

        def traffic(down: int) -> float:
            """A job reads its rows of `a` and its columns of `b`, so the squarest jobs read the least."""
            if self.is_packed and self.rows >= MAX_ROWS * down:
                return -down  # Every core keeps its copy of `b`, and its own rows from kernel to kernel.
            return max(self.rows / down, self.height) + max(self.columns * down / pieces, self.width)

        down = min((count for count in range(pieces, 0, -1) if pieces % count == 0), key=traffic)
        across = pieces // down
        strips = PANEL_BYTES // self.product.out.dtype.itemsize // (self.block_depth + 1) // self.width
        across *= -(-self.columns // (across * strips * self.width))
        spans = _spans(self.rows, down, 2), _spans(self.columns, across, self.width)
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
