"""A matrix times a vector, several rows at a time.

Row by row, every multiply-add takes two loads, and the processor can load no faster than that. Rows
that go abreast share each load of the vector, and each row's last additions overlap with the others'.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from refrt_kernels.description import Access, Compute, Fold, Load, Nest, Step, Store
from refrt_kernels.views import View

ROWS = 4
WORTH_IT = 1 << 12
"""With fewer elements in the matrix, compiling a longer kernel does not pay."""


def with_rows_abreast(nest: Nest) -> list[Nest]:
    """Nests that together do the work of this one. The second, if any, has the rows that are left over."""
    if not _is_matrix_times_vector(nest):
        return [nest]
    groups, rest = divmod(nest.kept[0], ROWS)
    steps: list[Step] = []
    copies: dict[Step, Step] = {}
    for row in range(ROWS):
        steps += _copied(nest, copies, lambda view, row=row: view.sliced(0, row, groups, ROWS))
    abreast = Nest((groups,), nest.folded, steps)
    if not rest:
        return [abreast]
    last = _copied(nest, {}, lambda view: view.sliced(0, groups * ROWS, rest))
    return [abreast, Nest((rest,), nest.folded, last)]


def _is_matrix_times_vector(nest: Nest) -> bool:
    if list(map(type, nest.steps)) != [Load, Load, Compute, Fold, Store] or len(nest.reads[0].shape) != 2:
        return False
    vector, matrix = sorted(view.strides for view in nest.reads)
    is_large = nest.kept[0] >= ROWS and nest.reads[0].size >= WORTH_IT
    return is_large and vector == (0, 1) and matrix[0] > 0 and matrix[1] == 1


def _copied(nest: Nest, copies: dict[Step, Step], narrowed: Callable[..., View]) -> list[Step]:
    """The steps again, for some of the rows. The vector is loaded only if `copies` does not have it yet."""
    new = []
    for step in nest.steps:
        if not (step in copies and isinstance(step, Load) and step.view.strides[0] == 0):
            copies[step] = copy = replace(step, inputs=tuple(copies[source] for source in step.inputs))
            if isinstance(copy, Access):
                copy.view = narrowed(copy.view)
            new.append(copy)
    return new
