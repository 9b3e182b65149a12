"""Paddle's ops for arithmetic, reductions and matrices."""

from __future__ import annotations

from typing import Any

from refrt import tensor
from refrt.core import Tensor
from refrt.formats.reader.table import dtype_of, reads, reads_directly

# fmt: off
reads_directly(tensor, {
    """abs acos acosh asin asinh atan atanh bitwise_not ceil cos cosh erf erfinv exp expm1 floor isfinite
    isinf isnan log log10 log1p log2 logical_not reciprocal rsqrt sigmoid sign sin sinh sqrt square tan tanh
    trunc mean_all=mean""": "x",
    """add atan2 bitwise_and bitwise_or bitwise_xor bmm dot elementwise_pow=pow equal equal_all
    floor_divide fmax fmin greater_equal greater_than heaviside kron less_equal less_than logical_and
    logical_or logical_xor maximum minimum multiply mv not_equal remainder solve subtract""": "x y",
    "add_n": "inputs",
    "addmm": "input x y | beta alpha",
    "all amax amin any": "x | axis keepdim",
    "allclose isclose": "x y rtol# atol# | equal_nan",
    "cholesky": "x | upper",
    "cross": "x y | axis",
    "det inverse": "x",
    "diag": "x | offset padding_value",
    "diagonal trace": "x | offset axis1 axis2",
    "dist": "x y | p",
    "lerp": "x y weight",
    "logit": "x | eps",
    "masked_fill": "x mask value",
    "matmul": "x y | transpose_x transpose_y",
    "matrix_power": "x | n",
    "max mean min": "x axis* | keepdim",
    "stanh": "x | scale_a scale_b",
    "tril triu": "x | diagonal",
    "where": "condition x y",
})
# fmt: on


@reads("divide", "x y")
def divide(x: Tensor, y: Tensor) -> Tensor:
    return tensor.divide(x, y, rounding_mode=None if "f" in (x.dtype.kind, y.dtype.kind) else "trunc")


@reads("scale", "x scale~ | bias bias_after_scale")
def scale(x: Tensor, factor: Any, bias: Any, bias_after_scale: bool) -> Tensor:
    """The factor and the bias are floats in the file, but the arithmetic is in the dtype of `x`."""
    factor, bias = _like(x, factor), _like(x, bias)
    if not isinstance(factor, Tensor) and factor == 1:
        return (x + bias).astype(x.dtype)
    y = x * factor if bias == 0 else x * factor + bias if bias_after_scale else (x + bias) * factor
    return y if y.dtype == x.dtype else y.astype(x.dtype)


def _like(x: Tensor, number: Any) -> Any:
    if isinstance(number, Tensor):
        return number.astype(x.dtype)
    return number if x.dtype.kind == "f" else int(number)


reads("increment", "x | value")(lambda x, value: x + _like(x, value))
reads("pow", "x | y")(lambda x, y: x ** _like(x, y))
reads("round", "x | decimals?")(lambda x, decimals: tensor.round(x, decimals or 0))
reads("squared_l2_norm", "x")(lambda x: (x * x).sum().reshape([1]))
reads("einsum", "operands | equation")(lambda operands, equation: tensor.einsum(equation, *operands))


@reads("clip", "x min~ max~")
def clip(x: Tensor, low: Any, high: Any) -> Tensor:
    return tensor.clip(x, _like(x, low), _like(x, high))


@reads("sum", "x axis* | dtype keepdim")
def sum_(x: Tensor, axis: list[int], dtype: str, keepdim: bool) -> Tensor:
    return tensor.sum(x, axis, dtype_of(dtype), keepdim)


def _unless_all(function: Any) -> Any:
    return lambda x, axis, keepdim, reduce_all: function(x, None if reduce_all else axis, keepdim)


reads("prod", "x axis* | keepdim reduce_all")(_unless_all(tensor.prod))
reads("logsumexp", "x | axis keepdim reduce_all")(_unless_all(tensor.logsumexp))
reads("frobenius_norm", "x axis* | keep_dim reduce_all")(
    _unless_all(lambda x, axis, keepdim: tensor.vector_norm(x, 2, axis, keepdim))
)


@reads("p_norm", "x | porder axis keepdim asvector")
def p_norm(x: Tensor, p: float, axis: int, keepdim: bool, as_vector: bool) -> Tensor:
    return tensor.vector_norm(x, p, None if as_vector else axis, keepdim)


def _position(function: Any) -> Any:
    return lambda x, axis, keepdims, flatten, dtype: function(x, None if flatten else axis, keepdims, dtype)


reads("argmax", "x axis# | keepdims flatten dtype")(_position(tensor.argmax))
reads("argmin", "x axis# | keepdims flatten dtype")(_position(tensor.argmin))


def _scan(function: Any, identity: int, x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    x = x.flip(axis) if reverse else x
    if exclusive:
        x = tensor.concat([tensor.full_like(tensor.slice(x, [axis], [0], [1]), identity), x], axis)
        x = tensor.slice(x, [axis], [0], [-1])
    y = function(x, axis, dtype=x.dtype)
    return y.flip(axis) if reverse else y


@reads("cumsum", "x axis# | flatten exclusive reverse")
def cumsum(x: Tensor, axis: int, flatten: bool, exclusive: bool, reverse: bool) -> Tensor:
    return _scan(tensor.cumsum, 0, x.flatten() if flatten else x, 0 if flatten else axis, exclusive, reverse)


@reads("cumprod", "x | dim exclusive? reverse?")
def cumprod(x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    return _scan(tensor.cumprod, 1, x, axis, exclusive, reverse)
