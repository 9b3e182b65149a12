"""Which skeleton a description gets."""

from __future__ import annotations

from refrt_kernels.cuda.endings import as_nest, ending
from refrt_kernels.cuda.kernel import CudaKernel, Grid
from refrt_kernels.cuda.products import ProductWriter, in_memory_order
from refrt_kernels.cuda.serial import write_routine
from refrt_kernels.cuda.teams import write_nest
from refrt_kernels.cuda.tiling import choose_tiling
from refrt_kernels.description import Kernel, Nest, Product, Routine


def write_alone(kernel: Kernel, grid: Grid) -> CudaKernel:
    """One kernel for one description, with no epilogue joined to it and no split of its depth."""
    if isinstance(kernel, Routine):
        return write_routine(kernel, grid)
    if isinstance(kernel, Product) and needs_tiles(kernel):
        tiling = choose_tiling(kernel, grid, may_split=False)
        return ProductWriter(in_memory_order(kernel), tiling, grid, ending(kernel.out, None)).write_product()
    return write_nest(nest_of(kernel), grid)


def needs_tiles(product: Product) -> bool:
    return min(product.counts[1:]) > 1


def nest_of(kernel: Kernel) -> Nest:
    assert not isinstance(kernel, Routine)
    return as_nest(kernel) if isinstance(kernel, Product) else kernel
