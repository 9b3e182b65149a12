"""Layers that only remember the settings of one function. Each is a line of a table."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from refrt import tensor
from refrt.nn import functional as F
from refrt.nn.layer.base import Layer


class Stateless(Layer):
    """Each setting is an attribute, and is passed by name on every call."""

    _function: Callable[..., Any]
    _settings: tuple[str, ...]
    _takes_mode: bool
    __signature__: inspect.Signature

    def __init__(self, *args: Any, name: str | None = None, **kwargs: Any) -> None:
        super().__init__()
        if len(args) == len(self._settings) + 1 and isinstance(args[-1], str | None):
            args, name = args[:-1], args[-1]
        try:
            bound = self.__signature__.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}(): {error}") from None
        bound.apply_defaults()
        vars(self).update(bound.arguments, name=name)

    def forward(self, *inputs: Any, **named_inputs: Any) -> Any:
        settings = {key: getattr(self, key) for key in self._settings}
        if self._takes_mode:
            settings["training"] = self.training
        return self._function(*inputs, **named_inputs, **settings)

    def extra_repr(self) -> str:
        return ", ".join(f"{key}={getattr(self, key)!r}" for key in self._settings)


def stateless(name: str, function: Callable[..., Any], settings: str, defaults: Any = ()) -> Any:
    """A Layer whose constructor takes `settings`, in that order. `defaults` replace the function's own."""
    own = inspect.signature(function).parameters
    parameters = [
        own[key].replace(default=dict(defaults).get(key, own[key].default)) for key in settings.split()
    ]
    members = {
        "__module__": __name__,
        "__signature__": inspect.Signature([p.replace(kind=p.POSITIONAL_OR_KEYWORD) for p in parameters]),
        "_function": staticmethod(function),
        "_settings": tuple(settings.split()),
        "_takes_mode": "training" in own,
    }
    # Paddle keeps some settings as `_output_size` and the like, and model code reads them.
    members |= {f"_{key}": _alias(key) for key in [*settings.split(), "name"]}
    return type(name, (Stateless,), members)


def _alias(key: str) -> property:
    return property(lambda self: getattr(self, key), lambda self, value: setattr(self, key, value))


def _pad(x: Any, padding: Any, mode: str = "constant", value: float = 0.0, data_format: str = "NCHW") -> Any:
    sides = [padding] * (2 * x.ndim - 4) if isinstance(padding, int) else padding
    return F.pad(x, sides, mode, value, data_format)


_PADS = {"Zero": "constant", "Reflection": "reflect", "Replication": "replicate", "Circular": "circular"}
TABLE: dict[str, Any] = {
    "CELU": (F.celu, "alpha"),
    "ELU": (F.elu, "alpha"),
    "GELU": (F.gelu, "approximate"),
    "GLU": (F.glu, "axis"),
    "Hardshrink": (F.hardshrink, "threshold"),
    "Hardsigmoid": (F.hardsigmoid, ""),
    "Hardswish": (F.hardswish, ""),
    "Hardtanh": (F.hardtanh, "min max"),
    "LeakyReLU": (F.leaky_relu, "negative_slope"),
    "LogSigmoid": (F.log_sigmoid, ""),
    "LogSoftmax": (F.log_softmax, "axis"),
    "Maxout": (F.maxout, "groups axis"),
    "Mish": (F.mish, ""),
    "ReLU": (F.relu, ""),
    "ReLU6": (F.relu6, ""),
    "RReLU": (F.rrelu, "lower upper"),
    "SELU": (F.selu, "scale alpha"),
    "Sigmoid": (F.sigmoid, ""),
    "SiLU": (F.silu, "inplace"),
    "Silu": (F.silu, "inplace"),
    "Softmax": (F.softmax, "axis"),
    "Softmax2D": (functools.partial(F.softmax, axis=-3), ""),
    "Softplus": (F.softplus, "beta threshold"),
    "Softshrink": (F.softshrink, "threshold"),
    "Softsign": (F.softsign, ""),
    "Swish": (F.swish, ""),
    "Tanh": (F.tanh, ""),
    "Tanhshrink": (F.tanhshrink, ""),
    "ThresholdedReLU": (F.thresholded_relu, "threshold value"),
    "Dropout": (F.dropout, "p inplace axis mode"),
    "AlphaDropout": (F.alpha_dropout, "p"),
    "Dropout2D": (F.dropout2d, "p data_format"),
    "Dropout3D": (F.dropout3d, "p data_format"),
    "CosineSimilarity": (F.cosine_similarity, "axis eps"),
    "PairwiseDistance": (F.pairwise_distance, "p epsilon keepdim"),
    "AvgPool1D": (F.avg_pool1d, "kernel_size stride padding exclusive ceil_mode"),
    "AvgPool2D": (
        F.avg_pool2d,
        "kernel_size stride padding ceil_mode exclusive divisor_override data_format",
    ),
    "AvgPool3D": (
        F.avg_pool3d,
        "kernel_size stride padding ceil_mode exclusive divisor_override data_format",
    ),
    "MaxPool1D": (F.max_pool1d, "kernel_size stride padding return_mask ceil_mode"),
    "MaxPool2D": (F.max_pool2d, "kernel_size stride padding return_mask ceil_mode data_format"),
    "MaxPool3D": (F.max_pool3d, "kernel_size stride padding return_mask ceil_mode data_format"),
    "AdaptiveAvgPool1D": (F.adaptive_avg_pool1d, "output_size"),
    "AdaptiveAvgPool2D": (F.adaptive_avg_pool2d, "output_size data_format"),
    "AdaptiveAvgPool3D": (F.adaptive_avg_pool3d, "output_size data_format"),
    "AdaptiveMaxPool1D": (F.adaptive_max_pool1d, "output_size return_mask"),
    "AdaptiveMaxPool2D": (F.adaptive_max_pool2d, "output_size return_mask"),
    "AdaptiveMaxPool3D": (F.adaptive_max_pool3d, "output_size return_mask"),
    "ChannelShuffle": (F.channel_shuffle, "groups data_format"),
    "PixelShuffle": (F.pixel_shuffle, "upscale_factor data_format"),
    "PixelUnshuffle": (F.pixel_unshuffle, "downscale_factor data_format"),
    "Upsample": (
        F.interpolate,
        "size scale_factor mode align_corners align_mode data_format recompute_scale_factor",
    ),
    "UpsamplingNearest2D": (F.interpolate, "size scale_factor data_format", {"data_format": "NCHW"}),
    "UpsamplingBilinear2D": (
        functools.partial(F.interpolate, mode="bilinear", align_corners=True),
        "size scale_factor data_format",
        {"data_format": "NCHW"},
    ),
    "Unfold": (F.unfold, "kernel_sizes dilations paddings strides"),
    "Fold": (F.fold, "output_sizes kernel_sizes dilations paddings strides"),
    "LocalResponseNorm": (F.local_response_norm, "size alpha beta k data_format"),
    "BCELoss": (F.binary_cross_entropy, "weight reduction"),
    "BCEWithLogitsLoss": (F.binary_cross_entropy_with_logits, "weight reduction pos_weight"),
    "CosineEmbeddingLoss": (F.cosine_embedding_loss, "margin reduction"),
    "CrossEntropyLoss": (
        F.cross_entropy,
        "weight ignore_index reduction soft_label axis use_softmax label_smoothing",
    ),
    "CTCLoss": (F.ctc_loss, "blank reduction zero_infinity"),
    "GaussianNLLLoss": (F.gaussian_nll_loss, "full epsilon reduction"),
    "HingeEmbeddingLoss": (F.hinge_embedding_loss, "margin reduction"),
    "KLDivLoss": (F.kl_div, "reduction log_target"),
    "L1Loss": (F.l1_loss, "reduction"),
    "MarginRankingLoss": (F.margin_ranking_loss, "margin reduction"),
    "MSELoss": (F.mse_loss, "reduction"),
    "MultiLabelSoftMarginLoss": (F.multi_label_soft_margin_loss, "weight reduction"),
    "MultiMarginLoss": (F.multi_margin_loss, "p margin weight reduction"),
    "NLLLoss": (F.nll_loss, "weight ignore_index reduction"),
    "PoissonNLLLoss": (F.poisson_nll_loss, "log_input full epsilon reduction"),
    "SmoothL1Loss": (F.smooth_l1_loss, "reduction delta is_huber"),
    "SoftMarginLoss": (F.soft_margin_loss, "reduction"),
    "TripletMarginLoss": (F.triplet_margin_loss, "margin p epsilon swap reduction"),
    "TripletMarginWithDistanceLoss": (
        F.triplet_margin_with_distance_loss,
        "distance_function margin swap reduction",
    ),
    "Flatten": (tensor.flatten, "start_axis stop_axis", {"start_axis": 1}),
    "Unflatten": (tensor.unflatten, "axis shape"),
}
for _n, _layout in enumerate(("NCL", "NCHW", "NCDHW"), 1):
    _default = {"data_format": _layout}
    TABLE[f"Pad{_n}D"] = _pad, "padding mode value data_format", _default
    TABLE[f"ConstantPad{_n}D"] = _pad, "padding value data_format", _default
    for _kind, _mode in _PADS.items():
        TABLE[f"{_kind}Pad{_n}D"] = functools.partial(_pad, mode=_mode), "padding data_format", _default
    TABLE[f"MaxUnPool{_n}D"] = (
        getattr(F, f"max_unpool{_n}d"),
        "kernel_size stride padding data_format output_size",
    )
LAYERS = {name: stateless(name, *entry) for name, entry in TABLE.items()}
globals().update(LAYERS)  # Pickle looks for them here.
