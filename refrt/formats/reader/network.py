"""Paddle's ops for neural networks."""

from __future__ import annotations

import itertools
from typing import Any

from refrt import tensor
from refrt.core import Tensor, composite
from refrt.formats.reader.table import reads, reads_directly
from refrt.nn import functional
from refrt.nn.functional.layouts import channels_first, in_format
from refrt.tensor.sizes import as_axis, is_known, one_of, require_rank

# fmt: off
reads_directly(functional, {
    "hardswish logsigmoid=log_sigmoid relu relu6 silu softsign swish tanh_shrink=tanhshrink": "x",
    "celu elu": "x | alpha",
    "channel_shuffle": "x | groups data_format",
    "gelu": "x | approximate",
    "hardshrink softshrink": "x | threshold",
    "hardsigmoid": "x | slope offset",
    "hardtanh": "x | t_min t_max",
    "label_smooth": "label prior_dist | epsilon",
    "log_loss": "input label | epsilon",
    "log_softmax softmax": "x | axis",
    "kldiv_loss=kl_div": "x label | reduction log_target?",
    "maxout": "x | groups axis",
    "nll_loss": "input label weight | ignore_index reduction",
    "one_hot": "x num_classes#",
    "pixel_shuffle": "x | upscale_factor data_format",
    "pixel_unshuffle": "x | downscale_factor data_format",
    "selu": "x | scale alpha",
    "softplus": "x | beta threshold",
    "swiglu": "x y",
})
# fmt: on

reads("mish", "x | lambda")(
    lambda x, limit: functional.mish(x) if limit == 20 else x * functional.softplus(x, 1, limit).tanh()
)
reads("leaky_relu", "x | negative_slope")(functional.leaky_relu)
reads("thresholded_relu", "x | threshold value?")(
    lambda x, low, value: functional.thresholded_relu(x, low, value or 0)
)
reads("bce_loss", "input label")(lambda x, label: functional.binary_cross_entropy(x, label, reduction="none"))
reads("pad", "x pad_value# | paddings")(lambda x, value, pads: functional.pad(x, pads, value=value))
reads("pad3d", "x paddings* | mode pad_value data_format")(functional.pad)
reads("linear_v2", "x weight bias | transpose_weight?")(
    lambda x, w, b, flip: functional.linear(x, w.T if flip else w, b)
)


@reads("prelu", "x alpha | data_format mode")
def prelu(x: Tensor, alpha: Tensor, data_format: str, mode: str) -> Tensor:
    if mode == "element":
        return tensor.where(x > 0, x, x * alpha.reshape(x.shape[1:]))
    return functional.prelu(x, alpha.flatten(), data_format)


@reads("embedding", "x weight | padding_idx")
def embedding(x: Tensor, weight: Tensor, padding_idx: int) -> Tensor:
    return functional.embedding(x, weight, None if padding_idx == -1 else padding_idx)


@reads("dropout", "x seed! p# | is_test mode")
def dropout(x: Tensor, _: Any, p: float, is_test: bool, mode: str) -> tuple[Tensor, Any]:
    mode = mode.replace("downgrade", "downscale")
    if is_test:
        return functional.dropout(x, p, training=False, mode=mode), None
    factors = functional.dropout(tensor.ones_like(x), p, mode=mode)
    return tensor.where(factors != 0, x * factors, 0), (factors != 0).astype("uint8")


@reads("sequence_mask", "x max_len# | out_dtype")
def sequence_mask(x: Tensor, length: Any, dtype: str) -> Tensor:
    return functional.sequence_mask(x, None if is_known(length, -1) else length, dtype)


def _padding(paddings: list[int], algorithm: str) -> Any:
    return paddings if algorithm == "EXPLICIT" else algorithm


def _layout(data_format: str) -> str:
    return "NCHW" if data_format == "AnyLayout" else data_format


@reads(
    "conv2d depthwise_conv2d", "x filter | strides paddings padding_algorithm dilations groups data_format"
)
def conv2d(
    x: Tensor, w: Tensor, strides: Any, pads: Any, algorithm: str, gaps: Any, groups: int, layout: str
) -> Tensor:
    gaps = 1 if algorithm == "SAME" else gaps  # Paddle's kernels drop the dilation then.
    return functional.conv2d(x, w, None, strides, _padding(pads, algorithm), gaps, groups, _layout(layout))


@reads(
    "conv2d_transpose depthwise_conv2d_transpose",
    "x filter output_size* | strides paddings padding_algorithm output_padding dilations groups data_format",
)
def conv2d_transpose(
    x: Tensor, w: Tensor, size: Any, strides: Any, pads: Any, algorithm: str, *more: Any
) -> Tensor:
    extra, gaps, groups, layout = more
    padding = _padding(pads, algorithm)
    return functional.conv2d_transpose(
        x, w, None, strides, padding, extra or 0, gaps, groups, size or None, _layout(layout)
    )


@reads(
    "pool2d",
    "x kernel_size* | strides paddings padding_algorithm ceil_mode exclusive data_format pooling_type "
    "global_pooling adaptive",
)
def pool2d(
    x: Tensor, kernel: Any, strides: Any, pads: Any, algorithm: str, ceil_mode: bool, *more: Any
) -> Tensor:
    exclusive, layout, kind, is_global, is_adaptive = more
    is_max, padding = one_of(kind, ("max", "avg"), "pooling_type") == "max", _padding(pads, algorithm)
    if is_global or is_adaptive:
        pool = functional.adaptive_max_pool2d if is_max else functional.adaptive_avg_pool2d
        return in_format(pool(channels_first(x, layout), 1 if is_global else kernel), layout)
    if is_max:
        return functional.max_pool2d(x, kernel, strides, padding, False, ceil_mode, layout)
    return functional.avg_pool2d(x, kernel, strides, padding, ceil_mode, exclusive, None, layout)


@reads("max_pool2d_with_index", "x | kernel_size strides paddings global_pooling adaptive ceil_mode?")
def max_pool_with_index(x: Tensor, kernel: Any, strides: Any, pads: Any, is_global: bool, *more: Any) -> Any:
    is_adaptive, ceil_mode = more
    if is_global or is_adaptive:
        return functional.adaptive_max_pool2d(x, 1 if is_global else kernel, True)
    return functional.max_pool2d(x, kernel, strides, pads, True, bool(ceil_mode))


@reads(
    "batch_norm",
    "x mean variance scale bias | momentum epsilon data_format is_test use_global_stats trainable_statistics",
)
def batch_norm(x: Tensor, mean: Tensor, variance: Tensor, scale: Any, bias: Any, *settings: Any) -> Any:
    momentum, epsilon, layout, is_test, use_global_stats, trainable_statistics = settings
    training = not (use_global_stats or (is_test and not trainable_statistics))
    if training:  # The copies take the update.
        mean, variance = mean.clone(), variance.clone()
    return (
        functional.batch_norm(x, mean, variance, scale, bias, training, momentum, epsilon, _layout(layout)),
        mean,
        variance,
    )


@reads("layer_norm", "x scale bias | epsilon begin_norm_axis")
def layer_norm(x: Tensor, scale: Any, bias: Any, epsilon: float, first: int) -> Tensor:
    return functional.layer_norm(x, x.shape[first:], scale, bias, epsilon)


@reads("group_norm", "x scale bias | epsilon groups data_format")
def group_norm(x: Tensor, scale: Any, bias: Any, epsilon: float, groups: int, layout: str) -> Tensor:
    return functional.group_norm(x, groups, epsilon, scale, bias, _layout(layout))


@reads("instance_norm", "x scale bias | epsilon")
def instance_norm(x: Tensor, scale: Any, bias: Any, epsilon: float) -> Tensor:
    return functional.instance_norm(x, weight=scale, bias=bias, eps=epsilon)


@reads(
    "nearest_interp linear_interp bilinear_interp bicubic_interp trilinear_interp",
    "x out_size* size_tensor* scale_tensor* | "
    "data_format out_d out_h out_w scale interp_method align_corners align_mode",
)
def interpolate(x: Tensor, size: Any, size_list: Any, scale_list: Any, layout: str, *settings: Any) -> Tensor:
    *fixed, scale, method, align_corners, align_mode = settings
    size, scale = size_list or size, scale_list or [factor for factor in scale if factor > 0]
    size = size or (None if scale else fixed[5 - x.ndim :])
    return functional.interpolate(x, size, None if size else scale, method, align_corners, align_mode, layout)


@reads("grid_sample", "x grid | mode padding_mode align_corners")
@composite
def grid_sample(x: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool) -> Tensor:
    """Each entry of `grid` is a place (across, down) in the image, from -1 to 1."""
    require_rank(x, 4, "the input of grid_sample")
    batch, channels, height, width = x.shape
    is_nearest = one_of(mode, ("bilinear", "nearest"), "mode") == "nearest"
    across, down = (
        _neighbours(_pixel(grid[..., k], size, padding_mode, align_corners), size, is_nearest)
        for k, size in enumerate((width, height))
    )
    pixels, total = x.reshape([batch, channels, height * width]), 0
    for (row, row_weight), (column, column_weight) in itertools.product(down, across):
        picked = tensor.take_along_axis(pixels, (row * width + column).flatten(1).unsqueeze(1), 2)
        total = total + picked * (row_weight * column_weight).flatten(1).unsqueeze(1)
    return tensor.reshape(total, [batch, channels, *grid.shape[1:3]])


def _pixel(place: Tensor, size: Any, padding_mode: str, align_corners: bool) -> Tensor:
    low, span = (0, size - 1) if align_corners else (-0.5, size)
    pixel = (place + 1) * (span / 2)
    if one_of(padding_mode, ("zeros", "border", "reflection"), "padding_mode") == "reflection":
        pixel = span - abs(span - abs(pixel) % (2 * span + (span == 0)))
    return pixel + low if padding_mode == "zeros" else (pixel + low).clip(0, size - 1)


def _neighbours(pixel: Tensor, size: Any, is_nearest: bool) -> list[tuple[Tensor, Tensor]]:
    """Positions within the image, each with its weight, which is 0 if it had to be moved there."""
    left = pixel.floor()
    pairs = (
        [(pixel.round(), tensor.ones_like(pixel))]
        if is_nearest
        else [(left, 1 - pixel + left), (left + 1, pixel - left)]
    )
    return [
        (
            tensor.where(is_inside := (at >= 0) & (at < size), at, 0).astype("int64"),
            tensor.where(is_inside, weight, 0),
        )
        for at, weight in pairs
    ]


@reads("cross_entropy_with_softmax", "input label | soft_label use_softmax ignore_index axis")
def cross_entropy(
    x: Tensor, label: Tensor, soft_label: bool, use_softmax: bool, ignored: int, axis: int
) -> Any:
    axis = as_axis(axis, x.ndim)
    scores = functional.log_softmax(x, axis) if use_softmax else x.log()
    if soft_label:
        return scores.exp(), -(label * scores).sum(axis, keepdim=True)
    picked = tensor.take_along_axis(scores, tensor.where(label == ignored, 0, label), axis, False)
    return scores.exp(), tensor.where(label == ignored, 0, -picked)


@reads("sigmoid_cross_entropy_with_logits", "x label pos_weight | normalize ignore_index")
def sigmoid_cross_entropy(x: Tensor, label: Tensor, pos_weight: Any, normalize: bool, ignored: int) -> Tensor:
    losses = functional.binary_cross_entropy_with_logits(x, label, None, "none", pos_weight)
    losses = tensor.where(counts := label.astype("int64") != ignored, losses, 0)
    return losses / counts.astype(x.dtype).sum().clip(min=1e-5) if normalize else losses


@reads("huber_loss", "input label | delta")
def huber_loss(x: Tensor, label: Tensor, delta: float) -> tuple[Tensor, Tensor]:
    return functional.smooth_l1_loss(x, label, "none", delta), label - x


@reads("flash_attn", "q k v seed! mask | dropout causal is_test")
def flash_attention(
    q: Tensor, k: Tensor, v: Tensor, _: Any, mask: Any, p: float, causal: bool, is_test: bool
) -> Tensor:
    if p and not is_test:
        raise NotImplementedError("it was saved with its dropout on")
    return functional.scaled_dot_product_attention(q, k, v, mask, 0.0, causal)
