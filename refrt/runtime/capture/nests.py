"""Building loop nests: choosing the order of the loops, and merging the loops that can be merged."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from refrt.ir import BOOL, FLOAT32, INT64
from refrt.passes.grouping import LARGE
from refrt_kernels.description import (
    Access,
    Compute,
    Fold,
    Load,
    Nest,
    Position,
    Require,
    Step,
    Store,
    with_views,
)
from refrt_kernels.source import HALF
from refrt_kernels.views import Memory, Sizes, View, merge_axes

if TYPE_CHECKING:
    from refrt.runtime.capture.recorder import Recorder


MANY_JOBS = 256
"""Enough to keep the threads of any target busy."""


class NestBuilder:
    """Collects steps over the axes of `shape`, to which every view is broadcast."""

    def __init__(self, recorder: Recorder, shape: Sequence[int], folded: Sequence[int] = ()) -> None:
        self.recorder, self.shape = recorder, tuple(shape)
        self.folded = [axis for axis in folded if shape[axis] != 1]
        self.steps: list[Step] = []
        self._loads: dict[View, Step] = {}

    def add[AnyStep: Step](self, step: AnyStep) -> AnyStep:
        self.steps.append(step)
        return step

    def load(self, view: View, *shift: Step) -> Step:
        if shift or view not in self._loads:
            self._loads[view] = self.add(Load(view.dtype, shift, view.expanded(self.shape)))
        return self._loads.pop(view) if shift else self._loads[view]

    def number(self, value: Any, dtype: np.dtype[Any] = INT64) -> Step:
        return self.load(self.recorder.number(value, dtype))

    def position(self, shape: Sequence[int]) -> Step:
        """0, 1, 2, ... in this shape."""
        view = View.new(INT64, shape)._replace(memory=Memory(0))
        return self.add(Position(INT64, (), view.expanded(self.shape)))

    def compute(self, formula: str, dtype: np.dtype[Any], *inputs: Step) -> Step:
        return self.add(Compute(dtype, inputs, formula))

    def cast(self, step: Step, dtype: np.dtype[Any]) -> Step:
        return step if step.dtype == dtype else self.compute("a", dtype, step)

    def require(self, formula: str, *inputs: Step) -> Step:
        """Report a fault unless the formula holds, and return whether it does."""
        holds = self.compute(formula, BOOL, *inputs)
        self.add(Require(BOOL, (holds,), self.recorder.fault()))
        return holds

    def fold(self, kind: str, step: Step, how: type[Fold] = Fold, may_skip_nan: bool = False) -> Step:
        if not self.folded:
            return step
        wide = self.cast(step, FLOAT32) if step.dtype == HALF else step
        return self.cast(self.add(how(wide.dtype, (wide,), kind, may_skip_nan)), step.dtype)

    def store(self, step: Step, view: View, *shift: Step, how: type[Store] = Store) -> View:
        self.add(how(view.dtype, (step, *shift), view.expanded(self.shape)))
        return view

    def output(self, step: Step, shape: Sequence[int]) -> View:
        """Store into new memory, laid out like the operands, so that all are walked in order."""
        extra = len(self.shape) - len(shape)
        order = [axis - extra for axis in self.order() if axis >= extra]
        return self.store(step, View.new(step.dtype, shape, order))

    def order(self) -> Sizes:
        """The order of the axes in memory, as most of the full-sized operands have it."""
        long = [axis for axis, size in enumerate(self.shape) if size > 1]
        views = [step.view for step in self.steps if isinstance(step, Load)]
        votes = Counter({tuple(range(len(self.shape))): 0})
        votes.update(view.order for view in views if all(view.strides[axis] for axis in long))
        return votes.most_common(1)[0][0]

    def launch(self, like: View | None = None) -> None:
        """The loops follow the layout of `like`, or else that of the operands."""
        if 0 in self.shape:
            return
        order = like.expanded(self.shape).order if like else self.order()
        kept = [axis for axis in order if axis not in self.folded]
        is_ordered = Nest((), (), self.steps).is_ordered
        folded = self.folded if is_ordered else [axis for axis in order if axis in self.folded]
        nest = _merged(self.shape, kept, folded, self.steps)
        for part in _shared_out(nest) or [nest]:
            self.recorder.launch(part)


def _merged(shape: Sizes, kept: Sequence[int], folded: Sequence[int], steps: list[Step]) -> Nest:
    accesses = [step for step in steps if isinstance(step, Access)]
    (outer, outer_strides), (inner, inner_strides) = (
        merge_axes([shape[k] for k in axes], [[step.view.strides[k] for k in axes] for step in accesses])
        for axes in (kept, folded)
    )
    for step, first, second in zip(accesses, outer_strides, inner_strides):
        step.view = step.view.strided(outer + inner, first + second)
    return Nest(outer, inner, steps)


def _shared_out(nest: Nest) -> list[Nest] | None:
    """Turn a large reduction with few results into one over pieces, and one over their results."""
    folds = [step for step in nest.steps if isinstance(step, Fold)]
    if not folds or nest.is_ordered or math.prod(nest.kept) >= MANY_JOBS:
        return None
    late: set[Step] = set(folds)
    for step in nest.steps:
        if not late.isdisjoint(step.inputs):
            late.add(step)
    after, axis = nest.leading_to(late - set(folds), lambda step: step not in folds), len(nest.kept)
    length, *inner = nest.folded
    pieces = min(length, MANY_JOBS, math.prod(nest.kept + nest.folded) * 8 // LARGE)
    needs_the_row = any(any(step.view.strides[axis:]) for step in after if isinstance(step, Access))
    if pieces < min(8, length) or needs_the_row or not late.isdisjoint(fold.inputs[0] for fold in folds):
        return None
    each = -(-length // pieces)
    pieces = -(-length // each)
    partial = {fold: View.new(fold.dtype, (pieces, *nest.kept)) for fold in folds}
    early = [step for step in nest.steps if step not in late or step in partial]

    def over_pieces(first: int, count: int, size: int) -> Nest:
        def cut(view: View) -> View:
            piece, stride = view.sliced(axis, first * each, size), view.strides[axis] * each
            return piece.strided((count, *piece.shape), (stride, *piece.strides))

        new: dict[Step, Step] = {}
        steps = with_views(early, cut, new)
        for fold, view in partial.items():
            target = view.sliced(0, first, count).with_axes(axis + 1, (size, *inner))
            steps.append(Store(fold.dtype, (new[fold],), target))
        return _finished((count, *nest.kept), (size, *inner), steps)

    whole, rest = divmod(length, each)
    nests = [over_pieces(0, whole, each)] + ([over_pieces(whole, 1, rest)] if rest else [])
    loads = [Load(view.dtype, (), view.transposed([*range(1, axis + 1), 0])) for view in partial.values()]
    totals: dict[Step, Step] = {fold: replace(fold, inputs=(load,)) for fold, load in zip(folds, loads)}
    steps = with_views(after, lambda v: v.strided((*nest.kept, pieces), (*v.strides[:axis], 0)), totals)
    return [*nests, _finished(nest.kept, (pieces,), [*loads, *steps])]


def _finished(kept: Sizes, folded: Sizes, steps: list[Step]) -> Nest:
    return _merged(kept + folded, range(len(kept)), range(len(kept), len(kept + folded)), steps)
