"""A matrix times a vector, several rows at a time.

Row by row, every multiply-add takes two loads, and the processor can load no faster than that. Rows
that go abreast share each load of the vector, and each row's last additions overlap with the others'.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from refrt_kernels.description import Compute, Fold, Load, Nest, Step, Store, with_views
from refrt_kernels.views import View

ROWS = 4
WORTH_IT = 1 << 12
"""With fewer elements in the matrix, compiling a longer kernel does not pay."""


def with_rows_abreast(nest: Nest) -> list[Nest]:
    """Nests that together do the work of this one. The second, if any, has the rows that are left over."""
    if not _is_matrix_times_vector(nest):
        return [nest]
    groups, rest = divmod(nest.kept[0], ROWS)
    vector = next(step for step in nest.steps if isinstance(step, Load) and not step.view.strides[0])
    shared = replace(vector, view=vector.view.sliced(0, 0, groups))
    steps: dict[Step, None] = {}
    for row in range(ROWS):
        cut = partial(View.sliced, axis=0, start=row, length=groups, step=ROWS)
        steps |= dict.fromkeys(with_views(nest.steps, cut, {vector: shared}))
    last = with_views(nest.steps, lambda view: view.sliced(0, groups * ROWS, rest), {})
    return [Nest((groups,), nest.folded, list(steps))] + [Nest((rest,), nest.folded, last)] * bool(rest)


def _is_matrix_times_vector(nest: Nest) -> bool:
    is_dot_product = list(map(type, nest.steps)) == [Load, Load, Compute, Fold, Store]
    if not (is_dot_product and len(nest.kept) == len(nest.folded) == 1):
        return False
    vector, matrix = sorted(view.strides for view in nest.reads)
    is_large = nest.kept[0] >= ROWS and nest.reads[0].size >= WORTH_IT
    return is_large and vector == (0, 1) and matrix[0] > 0 and matrix[1] == 1
