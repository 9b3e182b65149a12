"""Products of matrices and tensors."""

from __future__ import annotations

import functools
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any

from refrt.core import Tensor, apply, composite
from refrt.core.operators import promote
from refrt.ops.linalg import MatMul
from refrt.ops.reductions import Sum
from refrt.tensor.joining import stack, unbind
from refrt.tensor.shaping import flatten, transpose, unsqueeze
from refrt.tensor.sizes import (
    as_axes,
    as_axis,
    broadcast_sizes,
    fitted,
    product,
    require_rank,
    require_shape,
    reshaped,
)


def matmul(x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    """A vector counts as a row on the left and as a column on the right; that axis is dropped afterwards."""
    if x.dtype != y.dtype:
        x, y = promote(x, y)
    if x.ndim > 1 and y.ndim > 1:
        return apply(MatMul.of(bool(transpose_x), bool(transpose_y)), x, y)
    if x.ndim == 0 or y.ndim == 0:
        raise ValueError(f"matmul needs at least one axis on each side, got {x.type} and {y.type}")
    rows, columns = unsqueeze(x, 0) if x.ndim == 1 else x, unsqueeze(y, 1) if y.ndim == 1 else y
    result = matmul(rows, columns, transpose_x and x.ndim > 1, transpose_y and y.ndim > 1)
    *batch, height, width = result.shape
    return reshaped(result, batch + [height] * (x.ndim > 1) + [width] * (y.ndim > 1))


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    return matmul(input, mat2)


def bmm(x: Tensor, y: Tensor) -> Tensor:
    require_rank(x, 3, "each operand of bmm")
    require_rank(y, 3, "each operand of bmm")
    return matmul(x, y)


def mv(x: Tensor, vec: Tensor) -> Tensor:
    require_rank(vec, 1, "vec")
    return matmul(x, vec)


def addmm(input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0) -> Tensor:
    return input * beta + matmul(x, y) * alpha


baddbmm = addmm


def _summed(x: Tensor, *axes: int) -> Tensor:
    """Unlike `sum`, it keeps the dtype of integers."""
    return apply(Sum(axes), x) if axes else x


def vecdot(x: Tensor, y: Tensor, axis: int = -1) -> Tensor:
    products = x * y
    return _summed(products, as_axis(axis, products.ndim))


@composite
def dot(x: Tensor, y: Tensor) -> Tensor:
    """Of two vectors, or of two matrices row by row."""
    require_rank(x, (1, 2), "each operand of dot")
    require_shape(y.shape, x.shape, "the second operand of dot")
    return vecdot(x, y)


def outer(x: Tensor, y: Tensor) -> Tensor:
    return unsqueeze(flatten(x), 1) * flatten(y)


def inner(x: Tensor, y: Tensor) -> Tensor:
    return tensordot(x, y, [[-1], [-1]]) if x.ndim and y.ndim else x * y


def kron(x: Tensor, y: Tensor) -> Tensor:
    a, b = [1] * (y.ndim - x.ndim) + x.shape, [1] * (x.ndim - y.ndim) + y.shape
    blocks = reshaped(x, [n for size in a for n in (size, 1)]) * reshaped(
        y, [n for size in b for n in (1, size)]
    )
    return reshaped(blocks, [m * n for m, n in zip(a, b)])


def cross(x: Tensor, y: Tensor, axis: int = 9) -> Tensor:
    """Paddle's default, 9, stands for the first axis of size 3."""
    shape = x.type.shape
    axis = shape.index(3) if axis == 9 and 3 in shape else 0 if axis == 9 else as_axis(axis, x.ndim)
    a, b = unbind(x, axis), unbind(y, axis)
    if len(a) != 3 or len(b) != 3:
        raise ValueError(f"cross needs an axis of size 3, got {x.type} and {y.type}")
    return stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], axis)


def tensordot(x: Tensor, y: Tensor, axes: Any = 2) -> Tensor:
    if isinstance(axes, int):
        pairs: Any = range(-axes, 0), range(axes)
    elif not isinstance(axes, list | tuple | Tensor):
        raise TypeError(f"`axes` must be a count, a list of axes or two such lists, not {axes!r}")
    elif all(isinstance(axis, int) for axis in axes):
        pairs = axes, axes
    else:  # The shorter list goes on like the longer one.
        first, second = list(axes[0]), list(axes[-1])
        pairs = first + second[len(first) :], second + first[len(second) :]
    left, right = list(string.ascii_lowercase[: x.ndim]), list(string.ascii_uppercase[: y.ndim])
    for a, b in zip(as_axes(pairs[0], x.ndim), as_axes(pairs[1], y.ndim)):
        right[b] = left[a]
    kept = [label for label in left + right if (label in left) != (label in right)]
    return einsum(f"{''.join(left)},{''.join(right)}->{''.join(kept)}", x, y)


def einsum(equation: str, *operands: Tensor) -> Tensor:
    """Contract from left to right; each step is one matmul."""
    inputs, output = _labels(equation, [operand.ndim for operand in operands])
    (x, labels), *others = map(_without_repeats, promote(*operands), inputs)
    for step, (y, next_labels) in enumerate(others, 2):
        needed = set(output).union(*inputs[step:])
        x, labels = _contract(x, labels, y, next_labels, needed)
    x, labels = _keep_only(x, labels, set(output))
    return _arranged(x, labels, output).clone()


def _labels(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """One letter for each axis of each operand and of the result. Digits name the axes under an ellipsis."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise ValueError(f"einsum: {equation!r} has {len(terms)} operands, but {len(ranks)} were given")
    hidden = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(terms, ranks)]
    digits = "".join(chr(ord("0") + n) for n in range(max(hidden)))
    inputs = [term.replace("...", digits[len(digits) - n :]) for term, n in zip(terms, hidden)]
    for term, labels, rank in zip(terms, inputs, ranks):
        if len(labels) != rank or not set(term.replace("...", "", 1)) <= set(string.ascii_letters):
            raise ValueError(f"einsum: {term!r} does not describe a tensor with {rank} axes")
    counts = Counter("".join(inputs))
    single = sorted(label for label, count in counts.items() if count == 1 and label not in digits)
    output = right.replace("...", digits) if arrow else digits + "".join(single)
    if len(set(output)) < len(output) or not set(output) <= set(counts):
        raise ValueError(f"einsum: each letter of the result {right!r} must appear once, and in an operand")
    return inputs, output


def _without_repeats(x: Tensor, labels: str) -> tuple[Tensor, str]:
    for label in labels:
        while labels.count(label) > 1:
            first = labels.index(label)
            x = x.diagonal(0, first, labels.index(label, first + 1))
            labels = labels.replace(label, "", 2) + label
    return x, labels


def _keep_only(x: Tensor, labels: str, needed: set[str]) -> tuple[Tensor, str]:
    dropped = [axis for axis, label in enumerate(labels) if label not in needed]
    return _summed(x, *dropped), "".join(label for label in labels if label in needed)


def _arranged(x: Tensor, labels: str, order: str) -> Tensor:
    return x if labels == order else transpose(x, [labels.index(label) for label in order])


def _contract(x: Tensor, a: str, y: Tensor, b: str, needed: set[str]) -> tuple[Tensor, str]:
    (x, a), (y, b) = _keep_only(x, a, needed | set(b)), _keep_only(y, b, needed | set(a))
    batch = "".join(label for label in a if label in b and label in needed)
    summed = "".join(label for label in a if label in b and label not in needed)
    rows, columns = ("".join(label for label in one if label not in other) for one, other in ((a, b), (b, a)))
    x, y = _arranged(x, a, batch + rows + summed), _arranged(y, b, batch + columns + summed)
    depths = broadcast_sizes(x.shape[x.ndim - len(summed) :], y.shape[y.ndim - len(summed) :])

    def as_matrices(z: Tensor) -> tuple[Tensor, list[Any]]:
        sizes = z.shape[: z.ndim - len(summed)]
        own = sizes[len(batch) :]
        return reshaped(fitted(z, sizes + depths), [*sizes[: len(batch)], product(own), product(depths)]), own

    (x, heights), (y, widths) = as_matrices(x), as_matrices(y)
    result = matmul(x, y, transpose_y=True)
    return reshaped(result, result.shape[:-2] + heights + widths), batch + rows + columns


def multi_dot(x: Sequence[Tensor]) -> Tensor:
    if len(x) < 2:
        raise ValueError(f"multi_dot needs at least two tensors, got {len(x)}")
    return functools.reduce(matmul, x)
