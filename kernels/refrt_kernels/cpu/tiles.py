"""Products on the CPU. The result is made in tiles that fill the vector registers.

For each step of the depth, a tile loads a few vectors of `b` and one number of `a` per row, and
makes one multiply-add of every pair. So it computes far more than it loads, and runs near the
processor's peak. A block of `b` is first packed, in the order in which tiles read it, into a panel
that stays in the cache. `a` is read where it lies, through tables of offsets. The tables are all
that a transposed matrix or the windows of a convolution change.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from refrt_kernels.cpu import host
from refrt_kernels.cpu.source import CpuKernel, useful_threads
from refrt_kernels.description import Product
from refrt_kernels.source import Source
from refrt_kernels.views import View

PANEL_BYTES = 192 * 1024
"""It shares the second-level cache with the rows of `a` that stream past."""
MAX_DEPTH = 384
"""A tile's rows of `a`, this long, stay in the first-level cache while it moves along the panel."""
ROWS, LAST_ROWS = 6, 4
"""The height of a tile, and of a lower one that wastes less on the last rows."""


def offsets(view: View, first: int, count: int) -> np.ndarray:
    """Where the elements of some neighbouring axes lie, in order."""
    result = np.zeros(1, np.int64)
    for size, stride in zip(view.shape[first : first + count], view.strides[first:]):
        result = (result[:, None] + np.arange(size) * stride).ravel()
    return result


def _cuts(size: int, pieces: int, unit: int) -> list[int]:
    units = -(-size // unit)
    return sorted({min(size, -(-units * piece // pieces) * unit) for piece in range(pieces + 1)})


def product_kernel(product: Product, threads: int) -> CpuKernel:
    source = _Tiles(product)
    source.write_kernel()
    batches, rows, columns, depth = source.counts
    cycles = batches * max(rows, 2) * columns * (depth + 4) / source.lanes / 2
    jobs = source.jobs(useful_threads(cycles, threads))
    source.table("jobs", jobs)
    return CpuKernel(source, len(jobs), cycles, tables=source.tables)


class _Tiles(Source):
    def __init__(self, product: Product) -> None:
        super().__init__()
        a, b, out = product.a, product.b, product.out
        self.dtype, self.counts = out.dtype, product.counts
        self.tables: dict[View, np.ndarray] = {}
        nb, nr, nd = len(product.batch), len(product.rows), len(product.depth)
        # In a depthwise convolution the vectors run along the batch, so `a` too is read as vectors.
        self.is_lanewise = bool(nb and not product.columns and a.strides[nb - 1] == out.strides[nb - 1] == 1)
        if self.is_lanewise:
            self.counts[0], self.counts[2] = math.prod(product.batch[:-1]), product.batch[-1]
        _, rows, columns, depth = self.counts
        self.step = b.strides[nb - 1] if self.is_lanewise else b.strides[-1] if product.columns else 1
        """The stride of `b` from column to column. That of `out` is 1."""
        self.starts = np.stack([offsets(view, 0, nb - self.is_lanewise) for view in (a, b, out)], 1)

        self.lanes = host.VECTOR_BYTES // self.dtype.itemsize
        widest = self.lanes * host.REGISTERS // 8 if rows > 1 else max(self.lanes, 256 // self.dtype.itemsize)
        self.width = min(widest, max(self.lanes, 1 << (columns - 1).bit_length()))
        self.heights = (ROWS, LAST_ROWS) if rows > 1 else (1,)
        self.is_ragged = columns % self.width != 0
        self.is_packed = self.step != 1 or rows > 3 * ROWS
        self.is_transposed = self.step != 1 and nd == 1 and b.strides[nb] == 1 and self.width >= 4
        self.block_depth = -(-depth // -(-depth // MAX_DEPTH))

        self.arguments = {"a": a, "b": b, "out": out, "depth": depth, "block_depth": self.block_depth}
        self.arguments["step"] = self.step
        for name, view in (("a_row", a), ("out_row", out)):  # A tile that overhangs does the last row again.
            places = offsets(view, nb, nr)
            self.table(name, np.concatenate([places, places[-1:].repeat(ROWS)]))
        self.table("a_depth", offsets(a, nb + nr, nd))
        self.table("b_depth", offsets(b, nb, nd))

    def table(self, name: str, array: np.ndarray) -> None:
        self.arguments[name] = view = View.new(array.dtype, array.shape)
        self.tables[view] = array

    def jobs(self, threads: int) -> np.ndarray:
        """For each job: where its batch starts in `a`, `b` and `out`, and its ranges of rows and columns."""
        batches, rows, columns, _ = self.counts
        pieces = 1 if batches >= 8 * threads else threads // math.gcd(threads, batches)
        # Each job reads its rows of `a` and its columns of `b`, so the squarest jobs read the least.
        divisors = [n for n in range(pieces, 0, -1) if pieces % n == 0]
        down = min(divisors, key=lambda n: max(rows / n, ROWS) + max(columns * n / pieces, self.width))
        across, widest = pieces // down, PANEL_BYTES // self.dtype.itemsize // self.block_depth // self.width
        if self.is_packed:
            across *= -(-columns // (across * widest * self.width))
        tops, lefts = _cuts(rows, down, ROWS), _cuts(columns, across, self.width)
        blocks = np.array([(*i, *j) for i in zip(tops, tops[1:]) for j in zip(lefts, lefts[1:])], np.int64)
        return np.hstack([self.starts.repeat(len(blocks), 0), np.tile(blocks, (batches, 1))])

    def write_kernel(self) -> None:
        if self.is_packed:
            self.line(f"panel = on_stack({self.dtype}, {PANEL_BYTES // self.dtype.itemsize})")
        self.line(f"zero, one = spread({self.dtype}(0), {self.width}), {self.dtype}(1)")
        with self.block("for job in range(begin, end)"):
            self.line("its = advanced(jobs, 7 * job)")
            self.line("x, y, z = advanced(a, its[0]), advanced(b, its[1]), advanced(out, its[2])")
            self.line("top, bottom, left, right = its[3], its[4], its[5], its[6]")
            with self.block("for done in range(0, depth, block_depth)"):
                self.line("count = min(block_depth, depth - done)")
                self.line("x_at, y_at = advanced(a_depth, done), advanced(b_depth, done)")
                if self.is_packed:
                    self.write_packing()
                with self.block(f"for i in range(top, bottom, {self.heights[0]})"):
                    if len(self.heights) == 1:
                        self.write_tiles(1)
                        return
                    with self.block(f"if bottom - i > {LAST_ROWS}"):
                        self.write_tiles(ROWS)
                    with self.block("else"):
                        self.write_tiles(LAST_ROWS)

    def load(self, pointer: str, index: str, is_ragged: bool) -> str:
        if is_ragged:
            return f"load_first({pointer}, {index}, {self.width}, right - j)"
        return f"load({pointer}, {index}, {self.width})"

    def write_packing(self) -> None:
        width = self.width
        with self.block(f"for j in range(left, right, {width})"):
            self.line("strip = advanced(panel, (j - left) * count)")
            if self.step == 1:
                with self.block("for k in range(count)"):
                    self.line(f"store(strip, k * {width}, {self.load('y', 'y_at[k] + j', True)}, {width})")
                return
            self.line(
                f"copied = count // 4 * 4 if right - j >= {width} else 0"
                if self.is_transposed
                else "copied = 0"
            )
            if self.is_transposed:
                lanes = max(4, min(width, self.lanes))
                with (
                    self.block(f"for lane in range(0, {width}, {lanes})"),
                    self.block("for k in range(0, copied, 4)"),
                ):
                    self.line(f"four = load_transposed(y, y_at[k] + (j + lane) * step, step, {lanes})")
                    for k in range(4):
                        self.line(f"store(strip, (k + {k}) * {width} + lane, four[{k}], {lanes})")
            with self.block("for k in range(copied, count)"):
                self.line(f"store(strip, k * {width}, zero, {width})")
                with self.block(f"for lane in range(min({width}, right - j))"):
                    self.line(f"strip[k * {width} + lane] = y[y_at[k] + (j + lane) * step]")

    def write_tiles(self, height: int) -> None:
        """A row of tiles. `c0`, `c1`, ... are the rows of one tile."""
        rows: Sequence[int] = range(height)
        for r in rows:
            self.line(f"x{r} = advanced(x, a_row[i + {r}])")
        with self.block(f"for j in range(left, right, {self.width})"):
            self.line(" = ".join([*(f"c{r}" for r in rows), "zero"]))
            if self.is_packed:
                self.line("strip = advanced(panel, (j - left) * count)")
            with self.block("for k in range(count)"):
                place = (
                    ("strip", f"k * {self.width}", False)
                    if self.is_packed
                    else ("y", "y_at[k] + j", self.is_ragged)
                )
                self.line(f"at, v = x_at[k], {self.load(*place)}")
                for r in rows:
                    factor = self.load(f"x{r}", "at + j", self.is_ragged) if self.is_lanewise else f"x{r}[at]"
                    self.line(f"c{r} = add_product(c{r}, {factor}, v)")
            with self.block("if done"):
                for r in rows:
                    self.line(
                        f"c{r} = add_product(c{r}, one, {self.load('z', f'out_row[i + {r}] + j', True)})"
                    )
            for r in rows:
                self.line(f"store(z, out_row[i + {r}] + j, c{r}, right - j)")
