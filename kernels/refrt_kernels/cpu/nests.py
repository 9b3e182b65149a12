"""Which loops a nest or a routine gets on the CPU, and how its jobs are shared out.

What matters is which axis is innermost. It must be one along which memory is contiguous:
a folded axis for a sum over rows, and a kept axis for a sum over columns.
"""

from __future__ import annotations

import math
from functools import partial

from refrt_kernels.cpu import host
from refrt_kernels.cpu.columns import SHORT, Columns, ShortRows, is_in_every_row
from refrt_kernels.cpu.loops import Loops, cost
from refrt_kernels.cpu.rows import Rows
from refrt_kernels.cpu.source import CpuKernel, Span, span, whole_span
from refrt_kernels.description import Access, Load, Nest, Position, Routine, Store, fault_codes
from refrt_kernels.source import NestSource, Source

WORTH_TURNING = 1 << 12
"""With fewer points than this, short rows do not repay a kernel that takes longer to compile."""
TURNED_PER_PASS = 10
"""What a short row saves in each pass pays for turning this many of its elements."""


def routine_kernel(routine: Routine) -> CpuKernel:
    source = Source()
    with source.block("for item in range(begin, end)"):
        source.call(routine, "item")
    spans = [whole_span(view, view in routine.writes) for view in (*routine.reads, *routine.writes)]
    cycles = 20 * max(view.size for view in (*routine.reads, *routine.writes))
    return CpuKernel(source, routine.count, cycles, lambda begin, end: spans, bool(routine.code))


def nest_kernel(nest: Nest) -> CpuKernel:
    if _has_contiguous_columns(nest) and not _is_pooling(nest):
        source: Loops = Columns(nest)
    elif _has_short_rows(nest):
        source = ShortRows(nest)
    else:
        source = Rows(nest, _has_small_window(nest))
    source.write_kernel()
    moves = sum(all(view.strides) for view in nest.reads + 2 * nest.writes)
    per_vector = max(1.5 * moves, sum(map(cost, nest.steps)) / 3)
    cycles = math.prod(nest.kept + nest.folded) * per_vector / (host.VECTOR_BYTES / 4)
    jobs, reach = math.prod(nest.kept[: source.shared]), partial(_reach, nest, source.shared)
    return CpuKernel(source, jobs, cycles, reach, bool(fault_codes(nest)), source.grain, source.is_window)


def _has_small_window(nest: Nest) -> bool:
    """The loops over a small window are unrolled, which leaves a kept axis innermost."""
    is_large = math.prod(nest.kept + nest.folded) > 1 << 14
    return is_large and bool(nest.folded) and math.prod(nest.folded) <= 9 and not nest.is_ordered


def _is_pooling(nest: Nest) -> bool:
    """Does it only read its small windows? LLVM cannot vectorise across windows that are written."""
    return _has_small_window(nest) and not any(any(view.strides[len(nest.kept) :]) for view in nest.writes)


def _reach(nest: Nest, shared: int, begin: int, end: int) -> list[Span]:
    each = math.prod(nest.kept[1:shared])
    begin, end, spans = begin // each, -(-end // each), []
    for step in nest.steps:
        if isinstance(step, Access) and not isinstance(step, Position):
            view = step.view.sliced(0, begin, end - begin) if nest.kept else step.view
            is_written = isinstance(step, Store)
            is_shifted = len(step.inputs) > is_written
            spans.append(whole_span(view, is_written) if is_shifted else span(view, *view.reach, is_written))
    return spans


def _has_contiguous_columns(nest: Nest) -> bool:
    if not nest.kept or not nest.folded or nest.kept[-1] < 4:
        return False
    if _keeps_bools(nest):
        return False
    column = len(nest.kept) - 1
    moves = [(x.view.strides[column], x.view.strides[-1]) for x in nest.steps if isinstance(x, Access)]
    full = [move for move in moves if all(move)] or moves  # A broadcast costs little either way.
    return sum(across == 1 for across, _ in full) > sum(down == 1 for _, down in full)


def _has_short_rows(nest: Nest) -> bool:
    """Are there many, and does each take several passes?"""
    if not nest.kept or len(nest.folded) != 1 or nest.is_ordered or _keeps_bools(nest):
        return False
    is_plain = not any(isinstance(step, Load) and step.inputs for step in nest.steps)
    turned = [step.view for step in nest.steps if is_in_every_row(step)]
    can_turn = is_plain and all(view.strides[-1] == 1 and view.dtype.itemsize >= 4 for view in turned)
    points = math.prod(nest.kept + nest.folded)
    are_many = nest.kept[-1] >= 2 * ShortRows.block_size and points >= WORTH_TURNING
    passes = sum(bool(each.inside) for each in NestSource(nest).passes())
    return can_turn and are_many and passes > 1 and nest.folded[0] <= min(SHORT, TURNED_PER_PASS * passes)


def _keeps_bools(nest: Nest) -> bool:
    """The arrays on the stack cannot hold them."""
    return any(step.dtype == bool for each in NestSource(nest).passes() for step in each.before + each.folds)
