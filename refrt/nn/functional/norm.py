"""Normalisation."""

from __future__ import annotations

from refrt.core import Tensor, apply, assign, composite
from refrt.core.control import require
from refrt.core.grad_mode import GradMode
from refrt.core.operators import cast
from refrt.ir import FLOAT32
from refrt.nn.functional.layouts import channel_axis, padded
from refrt.ops.reductions import Standardize
from refrt.tensor.arithmetic import sqrt
from refrt.tensor.sizes import Sizes, along, as_sizes, replaced, require_shape, reshaped, sliced


def _standardized(x: Tensor, axes: list[int], epsilon: float) -> Tensor:
    if x.dtype.itemsize == 2 and x.dtype.kind == "f":  # In float16 the sums of squares would overflow.
        return _standardized(x.astype(FLOAT32), axes, epsilon).astype(x.dtype)
    return apply(Standardize.of(tuple(axes), float(epsilon)), x)


def _per_channel(vector: Tensor, x: Tensor, axis: int) -> Tensor:
    require_shape(vector.shape, [x.shape[axis]], "a vector with one entry per channel")
    return along(vector, axis, x.ndim).astype(x.dtype)


def _affine(y: Tensor, weight: Tensor | None, bias: Tensor | None, axis: int) -> Tensor:
    y = y if weight is None else y * _per_channel(weight, y, axis)
    return y if bias is None else y + _per_channel(bias, y, axis)


def _last_axes(x: Tensor, normalized_shape: Sizes) -> tuple[list[int], list[int]]:
    sizes = as_sizes(normalized_shape)
    require_shape(x.shape[-len(sizes) :], sizes, "the end of the normalised input")
    return list(range(x.ndim - len(sizes), x.ndim)), sizes


@composite
def layer_norm(
    x: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, bias: Tensor | None = None,
    epsilon: float = 1e-05,
) -> Tensor:  # fmt: skip
    """`weight` and `bias` may be flat."""
    axes, sizes = _last_axes(x, normalized_shape)

    def shaped(vector: Tensor) -> Tensor:
        return cast(vector if vector.ndim == len(sizes) else reshaped(vector, sizes), x.dtype)

    y = _standardized(x, axes, epsilon)
    y = y if weight is None else y * shaped(weight)
    return y if bias is None else y + shaped(bias)


def batch_norm(
    x: Tensor, running_mean: Tensor, running_var: Tensor, weight: Tensor | None = None,
    bias: Tensor | None = None, training: bool = False, momentum: float = 0.9, epsilon: float = 1e-05,
    data_format: str = "NCHW", use_global_stats: bool | None = None,
) -> Tensor:  # fmt: skip
    """With the batch's own statistics, it also moves the running ones towards them, in place."""
    if use_global_stats or (use_global_stats is None and not training):
        return _batch_norm(x, running_mean, running_var, weight, bias, epsilon, data_format)
    y = _batch_norm(x, None, None, weight, bias, epsilon, data_format)
    channels = channel_axis(x, data_format)
    others = [axis for axis in range(x.ndim) if axis != channels]
    for running in (running_mean, running_var):
        require_shape(running.shape, [x.shape[channels]], "a running statistic")
    with GradMode(False):
        for running, new in ((running_mean, x.mean(others)), (running_var, x.var(others, unbiased=False))):
            assign(running, running * momentum + new.astype(running.dtype) * (1 - momentum))
    return y


@composite
def _batch_norm(
    x: Tensor, running_mean: Tensor | None, running_var: Tensor | None, weight: Tensor | None,
    bias: Tensor | None, epsilon: float, data_format: str,
) -> Tensor:  # fmt: skip
    axis = channel_axis(x, data_format)
    if running_mean is None or running_var is None:
        others = [other for other in range(x.ndim) if other != axis]
        return _affine(_standardized(x, others, epsilon), weight, bias, axis)
    scale = (1 if weight is None else weight) / sqrt(running_var.detach() + epsilon)
    return _affine(x - _per_channel(running_mean.detach(), x, axis), scale, bias, axis)


@composite
def instance_norm(
    x: Tensor, running_mean: Tensor | None = None, running_var: Tensor | None = None,
    weight: Tensor | None = None, bias: Tensor | None = None, use_input_stats: bool = True,
    momentum: float = 0.9, eps: float = 1e-05, data_format: str = "NCHW",
) -> Tensor:  # fmt: skip
    if running_mean is not None or running_var is not None or not use_input_stats:
        raise NotImplementedError("instance_norm() keeps no running statistics; it uses those of its input")
    axis = channel_axis(x, data_format)
    return _affine(
        _standardized(x, [other for other in range(1, x.ndim) if other != axis], eps), weight, bias, axis
    )


@composite
def group_norm(
    x: Tensor, num_groups: int, epsilon: float = 1e-05, weight: Tensor | None = None,
    bias: Tensor | None = None, data_format: str = "NCHW",
) -> Tensor:  # fmt: skip
    axis, sizes = channel_axis(x, data_format), x.shape
    error = ValueError(f"the channels of {x.type} cannot be split into {num_groups} groups")
    require(num_groups > 0 and sizes[axis] % num_groups == 0, error)
    grouped = reshaped(x, replaced(sizes, axis, num_groups, sizes[axis] // num_groups))
    y = _standardized(grouped, [other for other in range(1, x.ndim + 1) if other != axis], epsilon)
    return _affine(reshaped(y, sizes), weight, bias, axis)


@composite
def local_response_norm(
    x: Tensor, size: int, alpha: float = 0.0001, beta: float = 0.75, k: float = 1.0, data_format: str = "NCHW"
) -> Tensor:
    axis = channel_axis(x, data_format)
    squares = padded(x * x, axis, size // 2, (size - 1) // 2)
    nearby = sum(sliced(squares, axis, shift, x.shape[axis]) for shift in range(size))
    return x / (nearby * (alpha / size) + k) ** beta
