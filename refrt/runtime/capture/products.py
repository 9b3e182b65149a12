"""The rules for matrices: products, and the routines that factor them."""

from __future__ import annotations

import math

from refrt.ir import INT64
from refrt.ops import linalg
from refrt.runtime.capture.lowering import lower, widened
from refrt.runtime.capture.nests import NestBuilder
from refrt.runtime.capture.recorder import Recorder
from refrt_kernels.description import Product, Routine
from refrt_kernels.views import Sizes, View, merge_axes


def contract(to: Recorder, axes: str, a: View, b: View, out: View) -> None:
    """Like `np.einsum(axes, a, b, out=out)`."""
    names = axes.replace("->", ",").split(",")
    if out.size == 0:
        return
    if a.size == 0:
        to.fill(out, 0)
        return
    views = (a, b, out)
    sizes = {axis: size for its, view in zip(names, views) for axis, size in zip(its, view.shape)}
    strides = [dict(zip(its, view.strides)) for its, view in zip(names, views)]
    of_a, of_b, of_out = names
    # A batch that `b` ignores is just more rows.
    rows = [k for k in of_out if k in of_a and not strides[1].get(k)]
    columns = [k for k in of_out if k not in of_a]
    batch = [k for k in of_out if k not in rows + columns]
    depth = [k for k in of_a if k not in of_out]
    merged = [
        merge_axes([sizes[k] for k in group], [[its.get(k, 0) for k in group] for its in strides])
        for group in (batch, rows, columns, depth)
    ]

    def regrouped(which: int, *groups: int) -> View:
        shape = [size for group in groups for size in merged[group][0]]
        return views[which].strided(shape, [stride for group in groups for stride in merged[group][1][which]])

    a, b, out = regrouped(0, 0, 1, 3), regrouped(1, 0, 3, 2), regrouped(2, 0, 1, 2)
    product = Product(merged[0][0], merged[1][0], merged[2][0], merged[3][0], a, b, out)
    is_depthwise = bool(product.batch) and a.strides[len(product.batch) - 1] == 1
    has_vectors = (product.rows or b.strides[-1] == 1) if product.columns else is_depthwise
    if not has_vectors:
        _dot_products(to, product)
    else:
        to.launch(product)


def _dot_products(to: Recorder, product: Product) -> None:
    """A matrix times a vector reads nothing twice, so it has no use for tiles."""
    batch, rows, columns, depth = product.batch, product.rows, product.columns, product.depth
    kept = len(batch + rows + columns)
    nest = NestBuilder(to, batch + rows + columns + depth, range(kept, kept + len(depth)))
    axes, end = range(len(product.b.shape)), len(batch + depth)
    b = product.b.transposed([*axes[: len(batch)], *axes[end:], *axes[len(batch) : end]])
    factors = product.a.with_axes(len(batch + rows), columns), b.with_axes(len(batch), rows)
    total = nest.fold("add", nest.compute("a * b", b.dtype, *map(nest.load, factors)))
    nest.store(total, product.out.with_axes(kept, depth))
    nest.launch()


@lower.register(linalg.MatMul)
def _matmul(op: linalg.MatMul, to: Recorder, shape: Sizes, a: View, b: View) -> View:
    dtype = widened(a.dtype) if a.dtype.kind == "f" else INT64
    out, batch = View.new(dtype, shape), "".join(map(chr, range(256, 254 + len(shape))))
    left, right = (to.cast(x, dtype).expanded(shape[:-2] + x.shape[-2:]) for x in (a, b))
    of_a, of_b = "km" if op.transpose_x else "mk", "nk" if op.transpose_y else "kn"
    contract(to, f"{batch}{of_a},{batch}{of_b}->{batch}mn", left, right, out)
    return to.cast(out, a.dtype)


def _eliminate(to: Recorder, a: View, b: View, code: int) -> tuple[View, View]:
    """The solution and the determinant."""
    dtype = widened(a.dtype)
    work = [to.copied(a, dtype), to.copied(b, dtype), View.new(dtype, a.shape[:-2])]
    if count := math.prod(a.shape[:-2]):
        to.launch(Routine("eliminate", count, [], work, (*b.shape[-2:], int(code != 0)), code))
    return work[1], work[2]


@lower.register(linalg.Solve)
def _solve(op: linalg.Solve, to: Recorder, shape: Sizes, a: View, b: View) -> View:
    return to.cast(_eliminate(to, a, b, to.fault())[0], a.dtype)


@lower.register(linalg.Det)
def _det(op: linalg.Det, to: Recorder, shape: Sizes, a: View) -> View:
    return to.cast(_eliminate(to, a, a.sliced(len(a.shape) - 1, 0, 0), 0)[1], a.dtype)


@lower.register(linalg.Cholesky)
def _cholesky(op: linalg.Cholesky, to: Recorder, shape: Sizes, a: View) -> View:
    result = View.new(widened(a.dtype), shape)
    if a.size:
        reads = [to.dense(to.cast(a, result.dtype))]
        to.launch(Routine("cholesky", math.prod(shape[:-2]), reads, [result], shape[-1:], to.fault()))
    return to.cast(result, a.dtype)
