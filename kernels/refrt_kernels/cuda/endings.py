"""Products as nests: what becomes of each element of the result, and the products that need no tiles."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from refrt_kernels.description import Access, Compute, Fold, Kernel, Load, Nest, Product, Step, Store
from refrt_kernels.views import View, dense_strides, merge_axes


class Epilogue(NamedTuple):
    """A map that runs inside a product's kernel, on each element as soon as it is known."""

    nest: Nest
    is_only_reader: bool
    """If so, the product itself is never stored."""


def fills_its_memory(view: View) -> bool:
    return view.offset == 0 and view.size * view.dtype.itemsize == view.memory.nbytes


def is_epilogue(product: Product, kernel: Kernel) -> bool:
    """Is it a map whose job `n` reads element `n` of the product, and no other?"""
    out = product.out
    if not isinstance(kernel, Nest) or kernel.folded or kernel.is_ordered or not fills_its_memory(out):
        return False
    uses = [step for step in kernel.steps if isinstance(step, Load) and step.view.home is out.home]
    operands = {view.home for view in product.reads}
    return (
        bool(uses)
        and all(step.view.is_whole and not step.inputs for step in uses)
        and not any(view.home in operands or view.home is out.home for view in kernel.writes)
    )


def ending(out: View, epilogue: Epilogue | None) -> Nest:
    """A map whose job `n` is for the element at distance `n` from the first. Step 0 stands for its value."""
    kept = epilogue.nest.kept if epilogue else (out.size,)
    total = Step(out.dtype, ())
    steps = [total]
    if not (epilogue and epilogue.is_only_reader):
        steps.append(Store(out.dtype, (total,), out.strided(kept, dense_strides(kept))))
    copies: dict[Step, Step] = {}
    for step in epilogue.nest.steps if epilogue else ():
        if isinstance(step, Load) and step.view.home is out.home:
            copies[step] = total
        else:
            copies[step] = dataclasses.replace(step, inputs=tuple(copies[x] for x in step.inputs))
            steps.append(copies[step])
    return Nest(kept, (), steps)


def sum_of_parts(out: View, partial: View, epilogue: Epilogue | None) -> Nest:
    """The second kernel of a split product. The parts are added in a fixed order, so results repeat."""
    nest, parts = ending(out, epilogue), partial.shape[:1]
    part = Load(out.dtype, (), partial.strided(nest.kept + parts, (*dense_strides(nest.kept), out.size)))
    total = Fold(out.dtype, (part,), "add")
    stand_in, *steps = nest.steps
    for step in steps:
        step.inputs = tuple(total if source is stand_in else source for source in step.inputs)
        if isinstance(step, Access):
            step.view = step.view.with_axes(len(nest.kept), parts)
    return Nest(nest.kept, parts, [part, total, *steps])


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
