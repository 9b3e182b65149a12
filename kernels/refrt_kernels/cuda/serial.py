"""Routines on the GPU. One thread runs each item, except that a whole block sorts a long row."""

from __future__ import annotations

import dataclasses

from refrt_kernels.cuda.kernel import CudaKernel, CudaSource, Grid, ceil_divide
from refrt_kernels.description import Routine

_MERGE_SORT = """\
x, order, spare, n, descending = {}
base = block * n
for place in range(cuda.threadIdx.x, n, cuda.blockDim.x):
    order[base + place] = place
width = 1
while width < n:
    cuda.syncthreads()
    for place in range(cuda.threadIdx.x, n, cuda.blockDim.x):
        spare[base + merged_place(x, order, base, n, width, place, descending)] = order[base + place]
    cuda.syncthreads()
    for place in range(cuda.threadIdx.x, n, cuda.blockDim.x):
        order[base + place] = spare[base + place]
    width *= 2"""


def write_routine(routine: Routine, grid: Grid) -> CudaKernel:
    if routine.name == "argsort" and routine.numbers[0] > grid.warp:
        return _write_block_sort(routine, grid)
    source = CudaSource()
    source.grid = grid = dataclasses.replace(grid, threads=grid.warp)  # Long serial jobs: spread them out.
    source.line(f"item = block * {grid.threads} + cuda.threadIdx.x")
    with source.block(f"if item < {source.parameter('n', routine.count)}"):
        source.call(routine, "item")
    return source.finish(f"each_{routine.name}", ceil_divide(routine.count, grid.threads))


def _write_block_sort(routine: Routine, grid: Grid) -> CudaKernel:
    """Bottom-up merging, in which every element finds its own next place."""
    source = CudaSource()
    source.grid = grid
    arguments = [source.parameter("x", view) for view in routine.reads + routine.writes]
    arguments += [source.parameter("n", number) for number in routine.numbers]
    for line in _MERGE_SORT.format(", ".join(arguments)).splitlines():
        source.line(line)
    return source.finish("block_sort", routine.count)
