"""Matrix products and convolutions as one tiled CUDA kernel.

A block is a square of threads that computes one tile of the result. It walks the depth a slab at
a time: each thread brings a few elements of the slab into shared memory, and then adds the whole
slab's share to a patch of the tile, which it keeps in registers.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

from refrt_kernels.cuda.kernel import CudaKernel, Grid, Hardware, ceil_divide
from refrt_kernels.cuda.nests import LANES, NestWriter
from refrt_kernels.description import Access, Compute, Fold, Kernel, Load, Nest, Product, Step, Store
from refrt_kernels.views import Sizes, View, dense_strides, merge_axes

_LEAST_PARTS = 4
"""Splitting the depth costs a second kernel, which fewer parts would not pay for."""


class Tiling(NamedTuple):
    patch: int
    """Each thread computes `patch` by `patch` elements."""
    parts: int
    """How many blocks share the depth of one tile (split-K)."""


def choose_tiling(product: Product, hardware: Hardware) -> Tiling:
    """The largest patch that still gives most multiprocessors a block. Larger patches reuse more."""
    batch, rows, columns, depth = product.counts
    side = math.isqrt(hardware.threads)
    for patch in (8, 4, 2)[product.out.dtype.itemsize != 4 :]:
        tile = side * patch
        tiles = batch * ceil_divide(rows, tile) * ceil_divide(columns, tile)
        parts = min(2 * hardware.multiprocessors // tiles, depth // (side * patch * patch))
        if parts < _LEAST_PARTS or not _fills_its_memory(product.out):
            parts = 1
        if 2 * min(rows, columns) > tile and 4 * tiles * parts >= 3 * hardware.multiprocessors:
            break
    return Tiling(patch, parts)


def _fills_its_memory(view: View) -> bool:
    return view.offset == 0 and view.size * view.dtype.itemsize == view.memory.nbytes


def is_epilogue(product: Product, kernel: Kernel) -> bool:
    """Is it a map whose job `n` reads element `n` of the product, and no other?"""
    out = product.out
    if not isinstance(kernel, Nest) or kernel.folded or kernel.is_ordered or not _fills_its_memory(out):
        return False
    uses = [step for step in kernel.steps if isinstance(step, Load) and step.view.home is out.home]
    operands = {view.home for view in product.reads}
    return (
        bool(uses)
        and all(step.view.is_whole and not step.inputs for step in uses)
        and not any(view.home in operands or view.home is out.home for view in kernel.writes)
    )


def sum_of_parts(product: Product, partial: View, epilogue: Nest | None) -> Nest:
    """The second kernel of a split product. The parts are added in a fixed order, so results repeat."""
    out = product.out
    kept = epilogue.kept if epilogue else (out.size,)
    shape, strides = (*kept, partial.shape[0]), dense_strides(kept)
    part = Load(out.dtype, (), partial.strided(shape, (*strides, out.size)))
    total = Fold(out.dtype, (part,), "add")
    steps: list[Step] = [part, total, Store(out.dtype, (total,), out.strided(shape, (*strides, 0)))]
    copies: dict[Step, Step] = {}
    for step in epilogue.steps if epilogue else ():
        if isinstance(step, Load) and step.view.home is out.home:
            copies[step] = total
            continue
        copy = copies[step] = dataclasses.replace(step, inputs=tuple(copies[x] for x in step.inputs))
        if isinstance(copy, Access):
            copy.view = copy.view.with_axes(len(kept), shape[-1:])
        steps.append(copy)
    return Nest(kept, shape[-1:], steps)


def as_nest(product: Product) -> Nest:
    """The same sums with no tiles, which suits a matrix times a vector: nothing is read twice."""
    batch, rows, columns = len(product.batch), len(product.rows), len(product.columns)
    depth = len(product.depth)
    order = [*range(batch), *range(batch + depth, batch + depth + columns), *range(batch, batch + depth)]
    views = [
        product.a.with_axes(batch + rows, product.columns),
        product.b.transposed(order).with_axes(batch, product.rows),
        product.out.with_axes(batch + rows + columns, product.depth),
    ]
    cut = batch + rows + columns
    views = [view.transposed([*product.out.order, *range(cut, cut + depth)]) for view in views]
    kept, outer = merge_axes(views[0].shape[:cut], [view.strides[:cut] for view in views])
    folded, inner = merge_axes(product.depth, [view.strides[cut:] for view in views])
    a, b, out = (view.strided(kept + folded, o + i) for view, o, i in zip(views, outer, inner))
    loads = Load(out.dtype, (), a), Load(out.dtype, (), b)
    steps: list[Step] = [*loads, Compute(out.dtype, loads, "a * b")]
    if folded:
        steps.append(Fold(out.dtype, (steps[-1],), "add"))
    return Nest(kept, folded, [*steps, Store(out.dtype, (steps[-1],), out)])


class Side(NamedTuple):
    """One operand, as lines (rows of `a`, or columns of `b`) that run along the depth."""

    name: str
    view: View
    line_sizes: Sizes
    line_strides: Sizes
    depth_strides: Sizes


class ProductWriter(NestWriter):
    """With several parts, `product.out` is where the first goes, and the others follow it."""

    def __init__(self, product: Product, tiling: Tiling, grid: Grid, epilogue: Nest | None = None) -> None:
        super().__init__(epilogue or Nest((), (), []), grid)
        self.product, self.cooperates = product, True
        self.patch, self.parts = tiling
        self.side = math.isqrt(grid.threads)
        self.tile = self.side * self.patch
        self.pitch = self.tile + LANES  # Padding spreads a slab's columns over the memory banks.
        self.run = min(self.patch, LANES)  # How many of a thread's lines are adjacent.
        self.dtype = product.out.dtype.name
        batch, rows, depth = len(product.batch), len(product.rows), len(product.depth)
        a, b = product.a.strides[batch:], product.b.strides[batch:]
        self.sides = (
            Side("a", product.a, product.rows, a[:rows], a[rows:]),
            Side("b", product.b, product.columns, b[depth:], b[:depth]),
        )

    def write_product(self) -> CudaKernel:
        batch, rows, columns, depth = self.product.counts
        tiles = (self.parts, batch, ceil_divide(rows, self.tile), ceil_divide(columns, self.tile))
        self.decode("cuda.blockIdx.x", ["part", "batch", "a_tile", "b_tile"], tiles)
        self.line(f"a_thread, b_thread = split(cuda.threadIdx.x, {self.side})")
        for side in self.sides:
            self.prepare(side)
        self.line(f"totals = cuda.local.array(({self.patch}, {self.patch}), {self.dtype})")
        with self.block(f"for r in range({self.patch})"), self.block(f"for c in range({self.patch})"):
            self.line("totals[r, c] = 0")
        share = self.parameter("n", ceil_divide(depth, self.parts * self.side) * self.side)
        self.line(f"begin = part * {share}")
        self.line(f"end = min(begin + {share}, {self.parameter('n', depth)})")
        self.line("# Each slab is on its way from memory while the one before it is multiplied.")
        with self.block(f"for slab in range(begin, end + {self.side}, {self.side})"):
            for side in self.sides:
                self.fetch(side)
            with self.block("if slab > begin"):
                self.multiply()
            self.line("cuda.syncthreads()")
            with self.block(f"for r in range({self.patch})"):
                for x in "ab":
                    self.line(f"{x}_slab[{x}_k * {self.pitch} + {x}_line + r * {self.side}] = {x}_next[r]")
            self.line("cuda.syncthreads()")
        self.store()
        return self.finish("product", math.prod(tiles))

    def offset(self, flat: str, sizes: Sequence[int], strides: Sequence[int]) -> str:
        """The distance in elements to a flat position of a group of axes."""
        sizes, (strides,) = merge_axes(sizes, [strides])
        names = [f"{flat}_{axis}" for axis in range(len(sizes))] if len(sizes) > 1 else [flat]
        if len(sizes) > 1:
            self.decode(flat, names, sizes)
        terms = [f"{name} * {self.stride(by, 0)}".removesuffix(" * 1") for name, by in zip(names, strides)]
        return " + ".join(terms) or "0"

    def prepare(self, side: Side) -> None:
        """Choose what this thread fetches, so that adjacent threads read adjacent memory."""
        x = side.name
        nearest = [min((abs(by) for by in strides if by), default=math.inf) for strides in side[-2:]]
        pair = f"{x}_k, {x}_line" if nearest[0] < nearest[1] else f"{x}_line, {x}_k"
        self.line(f"{pair} = a_thread, b_thread")
        self.line(f"{x}_slab = shared({self.shared_bytes}, {self.dtype})")
        self.shared_bytes += self.side * self.pitch * side.view.dtype.itemsize
        self.line(f"{x}_count = {self.parameter('n', math.prod(side.line_sizes))}")
        for array, dtype in (("starts", "int64"), ("next", self.dtype), ("patch", self.dtype)):
            self.line(f"{x}_{array} = cuda.local.array({self.patch}, {dtype})")
        self.line(f"start = {self.offset('batch', self.product.batch, side.view.strides)}")
        with self.block(f"for r in range({self.patch})"):
            # A line past the edge repeats the last one, and its results are not stored.
            self.line(f"line = min({x}_tile * {self.tile} + {x}_line + r * {self.side}, {x}_count - 1)")
            self.line(f"{x}_starts[r] = start + {self.offset('line', side.line_sizes, side.line_strides)}")

    def fetch(self, side: Side) -> None:
        x = side.name
        self.line(f"k = slab + {x}_k")
        self.line(f"shift = {self.offset('k', self.product.depth, side.depth_strides)}")
        with self.block(f"for r in range({self.patch})"):
            element = f"{self.pointer(side.view, x)}[{x}_starts[r] + shift]"
            self.line(f"{x}_next[r] = {element} if k < end else {self.dtype}(0)")

    def place(self, x: str, r: str) -> str:
        """Where in the tile line `r` of this thread's patch is."""
        if self.patch == self.run:
            return f"{x}_thread * {self.run} + {r}"
        return f"{x}_thread * {self.run} + {r} % {self.run} + {r} // {self.run} * {self.side * self.run}"

    def multiply(self) -> None:
        is_wide = self.run == LANES and self.product.out.dtype.itemsize == 4
        with self.block(f"for k in range({self.side})"):
            with self.block(f"for r in range(0, {self.patch}, {LANES if is_wide else 1})"):
                for x in "ab":
                    index = f"k * {self.pitch} + {self.place(x, 'r')}"
                    four = ", ".join(f"{x}_patch[r + {lane}]" for lane in range(LANES))
                    wide = f"{four} = load4({x}_slab, {index})"
                    self.line(wide if is_wide else f"{x}_patch[r] = {x}_slab[{index}]")
            with self.block(f"for r in range({self.patch})"), self.block(f"for c in range({self.patch})"):
                self.line("totals[r, c] += a_patch[r] * b_patch[c]")

    def store(self) -> None:
        product, out = self.product, self.product.out
        batch, rows = len(product.batch), len(product.batch) + len(product.rows)
        part = self.parameter("stride", out.size)
        self.line(f"start = part * {part} + {self.offset('batch', product.batch, out.strides)}")
        with self.block(f"for r in range({self.patch})"):
            self.line(f"row = a_tile * {self.tile} + {self.place('a', 'r')}")
            self.line(f"row_start = start + {self.offset('row', product.rows, out.strides[batch:])}")
            with self.block(f"for c in range({self.patch})"):
                self.line(f"column = b_tile * {self.tile} + {self.place('b', 'c')}")
                with self.block("if row < a_count and column < b_count"):
                    self.line(
                        f"at = row_start + {self.offset('column', product.columns, out.strides[rows:])}"
                    )
                    self.line(f"{self.pointer(out, 'y')}[at] = totals[r, c]")
                    self.locate("at", self.kept)
                    self.write(self.nest.steps)

    def statement(self, step: Step) -> str:
        if isinstance(step, Load) and step.view.home is self.product.out.home:
            return f"{self.names[step]} = totals[r, c]"
        return super().statement(step)
