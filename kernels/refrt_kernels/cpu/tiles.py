"""Products on the CPU. The result is made in tiles that fill the vector registers.

For each step of the depth, a tile loads a few vectors of `b` and one number of `a` per row, and
makes one multiply-add of every pair. So it computes far more than it loads, and runs near the
processor's peak. A block of `b` is first packed into a panel, in the order in which tiles read it.
`a` is read where it lies, through tables of offsets, unless it is transposed.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from refrt_kernels.cpu.source import CpuKernel, whole_span
from refrt_kernels.cpu.tiling import MAX_ROWS, PANEL_BYTES, TRANSPOSED_DEPTH, Tiling
from refrt_kernels.source import Source
from refrt_kernels.views import View

ROWS_AHEAD = 8
"""A block has only a piece of each row of `b`, so the processor cannot guess what packing will read next."""


def product_kernel(tiling: Tiling, packed: View | None = None) -> CpuKernel:
    """`packed`, if given, is where `packing_kernel` has left all the panels."""
    source = _Tiles(tiling, packed)
    # One row of tiles reads `b` only once, so it may as well read it where it lies.
    has_panel = bool(packed) or tiling.step != 1 or tiling.rows > tiling.height
    if has_panel and not packed:
        source.line(f"panel = on_stack({source.dtype}, {PANEL_BYTES // source.dtype.itemsize})")
    if tiling.copies_a:
        source.line(f"slab = on_stack({source.dtype}, {TRANSPOSED_DEPTH * source.slab_width})")
    with source.each_block():
        if has_panel and not packed:
            source.write_packing()
        source.write_rows(has_panel)
    return source.kernel(is_packing=False)


def packing_kernel(tiling: Tiling, packed: View) -> CpuKernel:
    """For a `b` that many products will use. There must be one batch."""
    source = _Tiles(tiling, packed)
    with source.each_block():
        source.write_packing()
    return source.kernel(is_packing=True)


class _Tiles(Source):
    def __init__(self, tiling: Tiling, packed: View | None) -> None:
        super().__init__()
        product = tiling.product
        self.tiling, self.dtype, self.width = tiling, product.out.dtype, tiling.width
        self.packed = packed
        self.slab_width = max(tiling.lanes, MAX_ROWS)
        self.is_ragged = tiling.columns % self.width != 0
        self.arguments = {"a": product.a, "b": product.b, "out": product.out, "step": tiling.step}
        self.arguments |= {"depth": tiling.depth, "block_depth": tiling.block_depth}
        if packed:
            self.arguments |= {"packed": packed, "columns": tiling.padded_columns}
        self.tables = {}
        for name, array in tiling.tables.items():
            self.arguments[name] = view = View.new(array.dtype, array.shape)
            self.tables[view] = array

    def kernel(self, is_packing: bool) -> CpuKernel:
        tiling, more = self.tiling, [whole_span(self.packed, is_packing)] if self.packed else []
        jobs, reach = len(tiling.tables["jobs"]), lambda begin, end: tiling.reach(begin, end) + more
        return CpuKernel(self, jobs, tiling.cycles, reach, tables=self.tables)

    @contextmanager
    def each_block(self) -> Iterator[None]:
        self.line(f"zero, one = spread({self.dtype}(0), {self.width}), {self.dtype}(1)")
        with self.block("for job in range(begin, end)"):
            self.line("its = advanced(jobs, 7 * job)")
            self.line("x, y, z = advanced(a, its[0]), advanced(b, its[1]), advanced(out, its[2])")
            self.line("top, bottom, left, right = its[3], its[4], its[5], its[6]")
            with self.block("for done in range(0, depth, block_depth)"):
                self.line("count = min(block_depth, depth - done)")
                self.line("x_at, y_at = advanced(a_depth, done), advanced(b_depth, done)")
                if self.packed:
                    self.line("panel = advanced(packed, done * columns + left * count)")
                yield

    @contextmanager
    def each_strip(self, has_panel: bool = True) -> Iterator[None]:
        with self.block(f"for j in range(left, right, {self.width})"):
            if has_panel:
                # The spare row keeps strips from lying a power of two apart, where they share cache sets.
                pitch = "count" if self.packed else "(count + 1)"
                self.line(f"strip = advanced(panel, (j - left) * {pitch})")
            yield

    def load(self, pointer: str, index: str) -> str:
        """Of the strip's columns. The last strip may have fewer."""
        if self.is_ragged:
            return f"load_first({pointer}, {index}, {self.width}, right - j)"
        return f"load({pointer}, {index}, {self.width})"

    def write_packing(self) -> None:
        width = self.width
        if self.tiling.step == 1:  # Row by row, which is how `b` lies in memory.
            with self.block("for k in range(count)"), self.each_strip():
                self.line(f"prefetch(y, y_at[min(k + {ROWS_AHEAD}, count - 1)] + j, {width})")
                self.line(f"store(strip, k * {width}, {self.load('y', 'y_at[k] + j')})")
            return
        with self.each_strip():
            self.line("copied = 0")
            if self.tiling.is_transposed and self.tiling.lanes >= 4:
                with self.block(f"if right - j >= {width}"):
                    self.write_transposing(self.tiling.lanes)
            with self.block("for k in range(copied, count)"):
                self.line(f"store(strip, k * {width}, zero)")
                with self.block(f"for lane in range(min({width}, right - j))"):
                    self.line(f"strip[k * {width} + lane] = y[y_at[k] + (j + lane) * step]")

    def write_transposing(self, lanes: int) -> None:
        self.line("copied = count & -4")
        with (
            self.block(f"for lane in range(0, {self.width}, {lanes})"),
            self.block("for k in range(0, copied, 4)"),
        ):
            self.line(f"four = load_transposed(y, y_at[k] + (j + lane) * step, step, {lanes})")
            for k in range(4):
                self.line(f"store(strip, (k + {k}) * {self.width} + lane, four[{k}])")

    def write_rows(self, has_panel: bool) -> None:
        height, low = self.tiling.height, self.tiling.low
        self.line("i, last = top, bottom - 1")
        # Two low tiles may waste less than a full one and a low one.
        if height > low:
            with self.block(f"while bottom - i > {2 * low} or {low} < bottom - i <= {height}"):
                self.write_tiles(height, has_panel)
        with self.block("while i < bottom"):
            self.write_tiles(low, has_panel)

    def write_tiles(self, height: int, has_panel: bool) -> None:
        """A row of tiles. `c0`, `c1`, ... are the rows of one tile."""
        rows = range(height)
        if self.tiling.copies_a:
            with self.block("for k in range(count)"):
                self.line(f"v = load_first(x, x_at[k] + i, {self.slab_width}, bottom - i)")
                self.line(f"store(slab, k * {self.slab_width}, v)")
        for r in rows:
            self.line(f"row = min(i + {r}, last)")  # A tile that overhangs does the last row again.
            x = "slab, row - i" if self.tiling.copies_a else "x, a_row[row]"
            self.line(f"x{r}, z{r} = advanced({x}), advanced(z, out_row[row])")
        with self.each_strip(has_panel):
            self.write_sums(rows, has_panel)
            self.write_results(rows)
        self.line(f"i += {height}")

    def write_sums(self, rows: range, has_panel: bool) -> None:
        self.line(" = ".join([*(f"c{r}" for r in rows), "zero"]))
        is_far = self.tiling.is_far and len(rows) == self.tiling.height and not self.tiling.copies_a
        if len(rows) >= self.tiling.height > 1:  # Ask early for the lines of this tile's results.
            for r in rows:
                self.line(f"prefetch(z{r}, j, {self.width})")
        if is_far:  # And for one of the next tiles' rows.
            self.line(f"row = min(i + {len(rows)} + (j - left) // {self.width} % {len(rows)}, last)")
            self.line("ahead = advanced(x, a_row[row])")
        with self.block("for k in range(count)"):
            v = f"load(strip, k * {self.width}, {self.width})" if has_panel else self.load("y", "y_at[k] + j")
            at = f"k * {self.slab_width}" if self.tiling.copies_a else "x_at[k]"
            self.line(f"at, v = {at}, {v}")
            if is_far:
                self.line("prefetch(ahead, at, 1)")
            for r in rows:
                x = self.load(f"x{r}", "at + j") if self.tiling.is_lanewise else f"x{r}[at]"
                self.line(f"c{r} = add_product(c{r}, {x}, v)")

    def write_results(self, rows: range) -> None:
        with self.block("if done"):
            for r in rows:
                self.line(f"c{r} = add_product(c{r}, one, {self.load(f'z{r}', 'j')})")
        if self.is_ragged:
            with self.block(f"if right - j < {self.width}"):
                for r in rows:
                    self.line(f"store_first(z{r}, j, c{r}, right - j)")
                self.line("break")
        for r in rows:
            self.line(f"store(z{r}, j, c{r})")
