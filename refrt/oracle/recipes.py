"""The lines that generated programs are made of. Each keeps its ops well inside their domains.

A recipe need not always suit the operands that it draws: a line that raises is simply drawn again.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from refrt.oracle.draw import Draw

Recipe = Callable[[Draw], str]

ANYWHERE = "abs", "sign", "floor", "ceil", "round", "sin", "cos", "atan", "tanh", "erf", "neg", "square"
ACTIVATIONS = (
    "relu", "sigmoid", "gelu", "silu", "relu6", "leaky_relu", "elu", "softplus", "hardswish", "hardsigmoid",
    "mish", "log_sigmoid",
)  # fmt: skip


def _each(template: str, *names: str) -> dict[str, Recipe]:
    def recipe(name: str) -> Recipe:
        return lambda d: template.format(name, d=d)

    return {name: recipe(name) for name in names}


def _binary(template: str) -> Recipe:
    return lambda d: d.both(template)


def _matmul(d: Draw) -> str:
    x, flip_x, flip_y = d.ranked(2, 2, 3, 4), d.pick(False, False, True), d.pick(False, False, True)
    depth = d.shape[-2 if flip_x else -1]
    batch = d.pick([], d.shape[:-2], [d.pick(size, 1) for size in d.shape[:-2]])
    sides = [depth, d.instead_of(-2 if flip_x else -1)][:: -1 if flip_y else 1]
    flags = ", transpose_x=True" * flip_x + ", transpose_y=True" * flip_y
    return f"paddle.matmul({x}, {_weights(d, depth, *batch, *sides)}{flags})"


def _weights(d: Draw, depth: int, *shape: int) -> str:
    return d.laid_out(*shape, scale=1 / math.sqrt(max(depth, 1)))


def _linear(d: Draw) -> str:
    x, width = d.ranked(2, 3), d.instead_of(-1)
    return f"F.linear({x}, {_weights(d, d.shape[-1], d.shape[-1], width)}, {d.new(width)})"


def _convolution(d: Draw, name: str) -> str:
    x, channels = d.ranked(4), d.shape[1]
    groups, kernel = d.pick(1, 1, channels), d.pick([1, 1], [3, 3], [d.between(1, 3), d.between(1, 5)])
    width = d.pick(1, 1, 2) if groups > 1 else max(1, d.instead_of(1))
    shape = [width * groups, channels // groups] if name == "conv2d" else [channels, width]
    weights = _weights(d, channels // groups * math.prod(kernel), *shape, *kernel)
    geometry = f"stride={d.pick(1, 2, [2, 1])}, padding={d.pick(0, 1, [1, 0])}, dilation={d.pick(1, 1, 2)}"
    bias = f", {d.new(width * groups)}" if d.pick(True, False) else ""
    return f"F.{name}({x}, {weights}{bias}, {geometry}, groups={groups})"


def _pool(d: Draw, name: str) -> str:
    return f"F.{name}({d.ranked(4)}, {d.pick(2, 3)}, stride={d.pick(1, 2)}, padding={d.pick(0, 1)})"


def _batch_norm(d: Draw) -> str:
    x, n = d.ranked(2, 3, 4), d.shape[1]
    return f"F.batch_norm({x}, {d.new(n)}.detach(), {d.new(n)}.detach().abs() + 0.5, {d.new(n)}, {d.new(n)})"


def _broadcast(d: Draw) -> str:
    """Three operands, so that one kernel may have to stretch two in different ways."""
    first = [d.row, d.stretched][:: d.pick(1, -1)]
    return f"{first[0]} * {first[1]} {d.pick('+', '-')} {d.stretched}"


def _centre(d: Draw) -> str:
    """A reduction that is stretched back over its operand."""
    return f"{d.row} - {d.x}.{d.pick('mean', 'max')}({d.axis}, keepdim=True)"


def _slice(d: Draw) -> str:
    x, start = d.row, d.between(0, d.length // 2)
    window = d.pick(f"{start}:", f":{start + 1}", f"{start}::2", "::-1", "-1", "1:-1")
    return f"{x}[{':, ' * (d.axis % len(d.shape))}{window}]"


def _reshape(d: Draw) -> str:
    x, shape = d.x, d.shape
    if 0 in shape:  # In a new shape it would mean "as before".
        return f"{x}.flatten()"
    return f"{x}.reshape({d.pick([math.prod(shape)], shape[::-1], [math.prod(shape[:-1]), *shape[-1:]])})"


def _transpose(d: Draw) -> str:
    return f"{d.ranked(2, 3, 4)}.transpose({d.permutation(len(d.shape))})"


def _put_along(d: Draw) -> str:
    x, shape = d.row, d.along(1)
    mode = d.pick("assign", "add")
    return f"paddle.put_along_axis({x}, {d.indices(d.length, *shape)}, {d.new(*shape)}, {d.axis}, {mode!r})"


# fmt: off
RECIPES: dict[str, Recipe] = {
    **_each("paddle.{0}({d.x})", *ANYWHERE),
    **_each("F.{0}({d.x})", *ACTIVATIONS),
    **_each("paddle.{0}({d.x}.clip(-9, 3))", "exp", "expm1", "sinh", "cosh"),
    **_each("paddle.{0}{d.positive}", "log", "log1p", "sqrt", "rsqrt", "reciprocal"),
    **_each("paddle.{0}{d.unit}", "asin", "acos", "tan", "atanh"),
    **{name: _binary(f"paddle.{name}({{}}, {{}})") for name in ("maximum", "minimum", "logaddexp")},
    **_each("paddle.{0}({d.x}, {d.divisor})", "atan2", "remainder", "floor_divide"),
    **_each("paddle.{0}({d.row}, {d.axes})", "sum", "mean", "max", "min", "logsumexp"),
    **_each("F.{0}({d.row}, axis={d.axis})", "softmax", "log_softmax"),
    **_each("paddle.{0}({d.row}, axis={d.axis})", "cumsum", "sort", "flip"),
    **_each("paddle.{0}({d.row}, axis={d.axis}).astype({d.dtype})", "argmax", "argmin", "argsort"),
    **_each("paddle.logical_{0}({d.mask}, {d.same} > 0).astype({d.dtype})", "and", "or", "xor"),
    **_each("paddle.{0}({d.row} > 0, axis={d.axis}).astype({d.dtype})", "any", "all"),
    **_each("paddle.{0}({d.whole}, {d.whole}).astype({d.dtype}) + {d.x}", "equal", "not_equal"),
    "add": _binary("{} + {}"),
    "subtract": _binary("{} - {}"),
    "multiply": _binary("{} * {}"),
    "broadcast": _broadcast,
    "centre": _centre,
    "divide": lambda d: f"{d.x} / {d.divisor}",
    "scale": lambda d: f"{d.x} * {d.number} + {d.number}",
    "pow": lambda d: f"{d.positive} ** {d.pick(-1.0, 0.5, 2.0, 1.7, f'{d.y}.tanh()')}",
    "clip": lambda d: f"paddle.clip({d.x}, -0.5, 0.8)",
    "tanh_gelu": lambda d: f"F.gelu({d.x}, approximate=True)",
    "where": lambda d: f"paddle.where({d.pick(d.mask, f'{d.y} > 0')}, {d.both('{}, {}')})",
    "not": lambda d: f"paddle.logical_not({d.mask}).astype({d.dtype})",
    "cast": lambda d: f"({d.x} * 3).astype({d.pick('int32', 'int64')!r}).astype({d.dtype})",
    "integers": lambda d: f"({d.whole} {d.pick('//', '%', '*')} {d.pick(-3, 2, 4)})"
                          f".astype({d.dtype}) + {d.x}",
    "detach": lambda d: f"{d.x} * {d.x}.detach().tanh()",
    "prod": lambda d: f"paddle.prod({d.row}.tanh() * 0.3 + 1, axis={d.axis})",
    "cumprod": lambda d: f"paddle.cumprod({d.row}.tanh() * 0.3 + 1, {d.axis})",
    "var": lambda d: f"paddle.var({d.row}, axis={d.axis}, unbiased=False)",
    "layer_norm": lambda d: f"F.layer_norm({d.row}, {d.shape[-1:]}, "
                            f"{d.new(d.shape[-1])}, {d.new(d.shape[-1])})",
    "batch_norm": _batch_norm,
    "matmul": _matmul,
    "linear": _linear,
    "conv2d": lambda d: _convolution(d, "conv2d"),
    "conv2d_transpose": lambda d: _convolution(d, "conv2d_transpose"),
    "max_pool2d": lambda d: _pool(d, "max_pool2d"),
    "avg_pool2d": lambda d: _pool(d, "avg_pool2d"),
    "det": lambda d: f"paddle.linalg.det{d.matrix()}",
    "cholesky": lambda d: f"paddle.linalg.cholesky{d.matrix()}",
    "solve": lambda d: f"paddle.linalg.solve({d.matrix()}, {d.new(*d.shape[:-1], d.size())})",
    "reshape": _reshape,
    "transpose": _transpose,
    "slice": _slice,
    "expand": lambda d: f"{d.ranked(0, 1, 2, 3)}.expand({[d.pick(1, 2, 3), *d.shape]})",
    "tile": lambda d: f"paddle.tile({d.row}, {[d.pick(1, 2) for _ in d.shape]})",
    "roll": lambda d: f"paddle.roll({d.row}, {d.between(-3, 3)}, {d.axis})",
    "concat": lambda d: f"paddle.concat([{d.row}, {d.new(*d.along(d.instead_of(d.axis)))}], {d.axis})",
    "stack": lambda d: f"paddle.stack([{d.ranked(1, 2, 3)}, {d.same}], {d.axis})",
    "tril": lambda d: f"paddle.tril({d.ranked(2, 3)}, {d.between(-1, 1)})",
    "index_select": lambda d: f"paddle.index_select({d.row}, "
                              f"{d.indices(d.length, d.instead_of(d.axis))}, {d.axis})",
    "take_along_axis": lambda d: f"paddle.take_along_axis({d.row}, "
                                 f"{d.indices(d.length, *d.along(2))}, {d.axis})",
    "put_along_axis": _put_along,
    "embedding": lambda d: f"F.embedding({d.indices(d.scope.shape(d.ranked(2))[0], 2, d.instead_of(0))}, "
                           f"{d.x})",
    "masked_select": lambda d: f"{d.row}[{d.x} > 0].tanh().sum() * 0.1",
    "searchsorted": lambda d: f"paddle.searchsorted({d.new(7)}.sort(), {d.row}).astype({d.dtype})",
}
# fmt: on

_ANY = tuple(RECIPES)
_BINARY = "add", "add", "subtract", "multiply", "broadcast", "broadcast", "divide", "maximum", "where"
_UNARY = "relu", "relu", "gelu", "sigmoid", "silu", "tanh", "scale", "square"
_VIEW = "transpose", "transpose", "slice", "slice", "reshape", "expand"
_PRODUCT = "matmul", "matmul", "linear"
_CONVOLUTION = "conv2d", "conv2d", "conv2d", "conv2d_transpose"
_REDUCTION = "sum", "sum", "mean", "max", "centre", "softmax", "layer_norm", "cumsum"

MOTIFS: tuple[tuple[tuple[str, ...], ...], ...] = (
    (_ANY,),
    (_ANY, _ANY),
    (_ANY, _BINARY),
    (_VIEW, _ANY),
    (_BINARY, _BINARY),
    (_BINARY, _REDUCTION),
    (_VIEW, _BINARY),
    (_VIEW, _PRODUCT + _REDUCTION),
    (_PRODUCT, _BINARY, _UNARY),
    (_CONVOLUTION, ("batch_norm", *_BINARY), ("max_pool2d", "avg_pool2d", *_UNARY)),
)
"""Chains of lines, each from a group of recipes and reading the one before. Compilers fuse such chains."""
