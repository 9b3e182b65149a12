"""Matrix products and convolutions as one tiled CUDA kernel.

A block computes one tile of the result. It walks the depth a slab at a time: each thread brings a
few elements of the slab into shared memory, and then adds the slab's share to a patch of the tile,
which it keeps in registers. A small tile has fewer patches than threads, so *slices* of the block
share out the slab. At the end the patches meet in shared memory, and leave it in order.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from refrt_kernels.cuda.kernel import LANES, NEIGHBOURS, CudaKernel, Grid, ceil_divide, is_wide
from refrt_kernels.cuda.names import slab_place
from refrt_kernels.cuda.nests import NestWriter
from refrt_kernels.cuda.tiling import Tiling
from refrt_kernels.description import Load, Nest, Product, Step, Store
from refrt_kernels.views import View, merge_axes


def in_memory_order(product: Product) -> Product:
    """The same sum, with the depth walked as the larger operand lies in memory."""
    batch, a, b = len(product.batch), product.a, product.b
    first, last = batch + len(product.rows), batch + len(product.depth)
    strides = a.strides[first:] if a.size >= b.size else b.strides[batch:last]
    order = sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))
    a = a.transposed([*range(first), *(first + axis for axis in order)])
    b = b.transposed([*range(batch), *(batch + axis for axis in order), *range(last, len(b.shape))])
    return dataclasses.replace(product, a=a, b=b, depth=a.shape[first:])


class Side(NamedTuple):
    """One operand, as lines (rows of `a`, or columns of `b`) that run along the depth."""

    name: str
    view: View
    line_axes: range
    depth_axes: range

    @property
    def along_depth(self) -> bool:
        """Are neighbours in memory on one line, and not on neighbouring lines?"""
        across, along = (abs(self.view.strides[x[-1]]) or math.inf for x in (self.line_axes, self.depth_axes))
        return along <= across

    @property
    def lanes(self) -> int:
        """How many elements a thread fetches at once."""
        return (
            LANES if is_wide(self.view, (self.depth_axes if self.along_depth else self.line_axes)[-1]) else 1
        )

    @property
    def run(self) -> int:
        """How far neighbouring threads go along the depth before they take the next line."""
        return NEIGHBOURS if self.along_depth else 1


def sides(product: Product) -> tuple[Side, Side]:
    batch = len(product.batch)
    rows, depth = batch + len(product.rows), batch + len(product.depth)
    return (
        Side("a", product.a, range(batch, rows), range(rows, len(product.a.shape))),
        Side("b", product.b, range(depth, len(product.b.shape)), range(batch, depth)),
    )


def packed(product: Product) -> tuple[Nest, Product] | None:
    """A copy of `b` that runs along the depth, if its own neighbours are far apart, as in a filter."""
    (_, side), b = sides(product), product.b
    if product.batch or 1 in (b.strides[side.line_axes[-1]], b.strides[side.depth_axes[-1]]):
        return None
    order = [*side.line_axes, *side.depth_axes]
    copy = View.new(b.dtype, b.shape, order)
    if not is_wide(copy, side.depth_axes[-1]) or b.size > b.memory.nbytes // b.dtype.itemsize:
        return None
    load = Load(b.dtype, (), b.transposed(order))
    store = Store(b.dtype, (load,), copy.transposed(order))
    return Nest(load.view.shape, (), [load, store]), dataclasses.replace(product, b=copy)


class ProductWriter(NestWriter):
    """`ending` says what becomes of each element. With several parts, each is stored after the last.

    Loops over registers are written out. Left to NVVM, some would stay loops, over local memory.
    """

    def __init__(self, product: Product, tiling: Tiling, grid: Grid, ending: Nest) -> None:
        super().__init__(ending, grid)
        self.product, self.tiling = product, tiling
        self.patch, self.dtype = tiling.patch, product.out.dtype.name
        self.shared_bytes = tiling.shared_elements * product.out.dtype.itemsize
        self.tile = {"a": tiling.height, "b": tiling.width}
        # Padding spreads the elements of a line over the banks of shared memory.
        self.pitch = {x: lines + LANES for x, lines in self.tile.items()}
        self.runs = range(self.patch // LANES)
        """A patch has runs of four lines, spread over the tile, so that neighbours read adjacent vectors."""
        self.total = "total"

    def write_product(self) -> CudaKernel:
        tiling, depth = self.tiling, self.product.counts[-1]
        self.decode("block", ["part", "batch", "a_tile", "b_tile"], tiling.blocks(self.product))
        self.line(f"rest, b_thread = split(cuda.threadIdx.x, {tiling.width // self.patch})")
        self.line(f"own_slice, a_thread = split(rest, {tiling.height // self.patch})")
        self.line(f"memory = {self.scratch(self.dtype)}")
        for side in sides(self.product):
            self.prepare(side)
        self.line(f"zero = {self.dtype}(0)")
        for r, c in itertools.product(self.runs, repeat=2):
            self.line(f"totals{r}{c} = four(four(zero))")
        share = self.parameter("n", ceil_divide(depth, tiling.parts * tiling.slab) * tiling.slab)
        self.line(f"begin = part * {share}")
        self.line(f"end = min(begin + {share}, {self.parameter('n', depth)})")
        self.take_turn()
        self.walk_depth()
        position, known = len(self.lines), set(self.arguments)
        self.finish_tile()
        self.bind_pointers(position, known)  # Until now the loop has needed all the registers.
        return self.finish("product", math.prod(tiling.blocks(self.product)))

    def walk_depth(self) -> None:
        """With room for two slabs, one barrier in each turn is enough."""
        self.line(f"ready, spare = 0, {self.tiling.slab * sum(self.pitch.values())}")
        self.line("# Each slab is on its way from memory while the one before it is multiplied.")
        with self.loop("slab", "begin", f"end + {self.tiling.slab}", self.tiling.slab):
            for side in sides(self.product):
                self.fetch(side)
            with self.block("if slab > begin"):
                self.multiply()
            for side in sides(self.product):
                self.deposit(side)
            self.line("cuda.syncthreads()")
            self.line("ready, spare = spare, ready")

    def offset(self, flat: str, sizes: Sequence[int], strides: Sequence[int]) -> str:
        """The distance in elements to a flat position of a group of axes."""
        sizes, (strides,) = merge_axes(sizes, [strides])
        names = [f"{flat}_{axis}" for axis in range(len(sizes))] if len(sizes) > 1 else [flat]
        if len(sizes) > 1:
            self.decode(flat, names, sizes)
        terms = [f"{name} * {self.stride(by, 0)}".removesuffix(" * 1") for name, by in zip(names, strides)]
        return " + ".join(terms) or "0"

    def define_offsets(self, places: Mapping[str, str], view: View, axes: range) -> None:
        """For each name, the distance to one flat position. They all use the same parameters."""
        start = len(self.lines)
        offset = self.offset("flat", view.shape[axes.start : axes.stop], view.strides[axes.start : axes.stop])
        self.lines, decoding = self.lines[:start], self.lines[start:]
        for name, place in places.items():
            self.line(f"flat = {place}")
            self.lines += decoding
            self.line(f"{name} = {offset}")

    def fetches(self, side: Side) -> list[tuple[int, int]]:
        """The lines and depths that thread 0 fetches. With powers of two, others just add their own."""
        lines = self.tile[side.name]
        elements = range(0, lines * self.tiling.slab, self.grid.threads * side.lanes)
        return [slab_place(element, lines, side.run) for element in elements]

    def in_memory(self, x: str, k: str, line: str) -> str:
        """A slab of `a` and one of `b` lie in turn, with the lines side by side."""
        start = self.tiling.slab * self.pitch["a"] if x == "b" else 0
        return f"{start} + {k} * {self.pitch[x]} + {line}".removeprefix("0 + ")

    def prepare(self, side: Side) -> None:
        x, count = side.name, math.prod(side.view.shape[axis] for axis in side.line_axes)
        self.line(
            f"{x}_line, {x}_k = slab_place(cuda.threadIdx.x * {side.lanes}, {self.tile[x]}, {side.run})"
        )
        self.line(f"{x}_count = {self.parameter('n', count)}")
        self.line(f"{x}_start = {self.offset('batch', self.product.batch, side.view.strides)}")
        # A line past the edge repeats the last one, and its results are not stored.
        first = f"{x}_tile * {self.tile[x]} + {x}_line"
        last = f"{x}_count - {1 if side.along_depth else side.lanes}"
        lines = {f"{x}_line{line}": f"min({first} + {line}, {last})" for line, _ in self.fetches(side)}
        self.define_offsets(lines, side.view, side.line_axes)

    def fetch(self, side: Side) -> None:
        x, source = side.name, self.pointer(side.view, side.name)
        depths = {f"{x}_k{k}": f"slab + {x}_k + {k}" for _, k in self.fetches(side)}
        self.define_offsets(depths, side.view, side.depth_axes)
        read, zero = ("load4({}, {})", "four(zero)") if side.lanes > 1 else ("{}[{}]", "zero")
        for number, (line, k) in enumerate(self.fetches(side)):
            found = read.format(source, f"{x}_start + {x}_line{line} + {x}_k{k}")
            self.line(f"{x}_next{number} = {found} if slab + {x}_k + {k} < end else {zero}")

    def deposit(self, side: Side) -> None:
        x, pitch = side.name, self.pitch[side.name]
        self.line(f"at = spare + {self.in_memory(x, f'{x}_k', f'{x}_line')}")
        for number, (line, k) in enumerate(self.fetches(side)):
            if side.lanes > 1 and not side.along_depth:
                self.line(f"store4(memory, at + {k * pitch + line}, {x}_next{number})")
            else:
                places = (f"memory[at + {(k + lane) * pitch + line}]" for lane in range(side.lanes))
                self.line(f"{', '.join(places)} = {x}_next{number}")

    def multiply(self) -> None:
        for x in self.tile:
            self.line(f"{x}_at = ready + {self.in_memory(x, 'own_slice', f'{x}_thread * {LANES}')}")
        for k in range(0, self.tiling.slab, self.tiling.slices):
            for (x, lines), run in itertools.product(self.tile.items(), self.runs):
                distance = k * self.pitch[x] + run * lines // len(self.runs)
                self.line(f"{x}_run{run} = load4(memory, {x}_at + {distance})")
            for r, c in itertools.product(self.runs, repeat=2):
                self.line(f"totals{r}{c} = add_outer_product(totals{r}{c}, a_run{r}, b_run{c})")

    def finish_tile(self) -> None:
        """One band of rows at a time, for a large tile would not fit in shared memory."""
        bands, width = len(self.runs), self.tiling.width
        rows = self.tiling.height // bands
        self.line(f"at = (own_slice * {rows} + a_thread * {LANES}) * {width} + b_thread * {LANES}")
        with self.block(f"for band in range({bands})"):
            for band in self.runs:
                with self.block(f"if band == {band}"):
                    for r, c in itertools.product(range(LANES), self.runs):
                        self.line(
                            f"store4(memory, at + {r * width + c * width // bands}, totals{band}{c}[{r}])"
                        )
            self.line("cuda.syncthreads()")
            self.finish_band(rows)
            if bands > 1:
                self.line("cuda.syncthreads()")

    def finish_band(self, rows: int) -> None:
        product, out, tiling = self.product, self.product.out, self.tiling
        size, threads = rows * tiling.width, self.grid.threads
        may_be_wide = size >= LANES * threads and is_wide(out, len(out.shape) - 1)
        wide = self.wide_accesses(self.nest.steps, self.kept) if may_be_wide else []
        lanes = LANES if wide else 1
        self.line(f"place = cuda.threadIdx.x * {lanes}")
        with self.block(f"while place < {size}"):
            self.line(f"row, column = split(place, {tiling.width})")
            self.line(f"row += a_tile * {tiling.height} + band * {rows}")
            self.line(f"column += b_tile * {tiling.width}")
            with self.block("if row < a_count and column < b_count"):
                self.add_slices(size, bool(wide))
                batch, columns = len(product.batch), len(product.batch + product.rows)
                terms = [
                    f"part * {self.parameter('stride', out.size)}",
                    self.offset("batch", product.batch, out.strides),
                    self.offset("row", product.rows, out.strides[batch:]),
                    self.offset("column", product.columns, out.strides[columns:]),
                ]
                self.line(f"job = {' + '.join(terms)}")
                self.locate("job", self.kept)
                self.write_lanes(self.nest.steps, wide, self.kept)
            self.line(f"place = advance(place, {threads * lanes})")

    def add_slices(self, size: int, is_wide: bool) -> None:
        read, add = ("load4(memory, {})", "add_lanes({}, {})") if is_wide else ("memory[{}]", "{} + {}")
        self.total = "get_lane(total, lane)" if is_wide else "total"
        self.line(f"total = {read.format('place')}")
        if self.tiling.slices > 1:
            with self.block(f"for other in range({size}, {size * self.tiling.slices}, {size})"):
                self.line(f"total = {add.format('total', read.format('place + other'))}")

    def statement(self, step: Step) -> str:
        return f"{self.names[step]} = {self.total}" if step is self.nest.steps[0] else super().statement(step)
