"""The composites that Paddle has an op for. Any other is written as its body.

A rule takes the function's arguments by name, and returns None if Paddle's op cannot express them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from refrt.formats.writer.emitter import Emitter
from refrt.formats.writer.windows import pool2d
from refrt.ir import Type
from refrt.ops.term import Term

COMPOSITES: dict[str, Callable[..., Term | None]] = {}

_ACTIVATIONS: dict[str, dict[str, str]] = {
    **{
        name: {}
        for name in [
            "relu6",
            "hardswish",
            "swish",
            "silu",
            "softsign",
            "rsqrt",
            "sinh",
            "cosh",
            "asinh",
            "acosh",
            "atanh",
        ]
    },
    "celu": {"alpha": "alpha"},
    "elu": {"alpha": "alpha"},
    "hardshrink": {"threshold": "threshold"},
    "hardsigmoid": {"slope": "slope", "offset": "offset"},
    "hardtanh": {"t_min": "min", "t_max": "max"},
    "leaky_relu": {"negative_slope": "negative_slope"},
    "selu": {"scale": "scale", "alpha": "alpha"},
    "softplus": {"beta": "beta", "threshold": "threshold"},
    "softshrink": {"threshold": "threshold"},
}
"""For each op, its attributes and the parameters that they come from."""


def _writes(rule: Callable[..., Term | None]) -> Callable[..., Term | None]:
    COMPOSITES[rule.__name__] = rule
    return rule


def _activation(name: str) -> Callable[..., Term | None]:
    def rule(out: Emitter, y: Type, x: Term, **settings: Any) -> Term:
        return out.op(
            name, y, x, **{key: float(settings[source]) for key, source in _ACTIVATIONS[name].items()}
        )

    return rule


COMPOSITES.update({name: _activation(name) for name in _ACTIVATIONS})
COMPOSITES["log_sigmoid"] = lambda out, y, x: out.op("logsigmoid", y, x)
COMPOSITES["mish"] = lambda out, y, x: out.op("mish", y, x, **{"lambda": 20.0})
COMPOSITES["tril"] = lambda out, y, x, diagonal: out.op("tril", y, x, diagonal=int(diagonal))
COMPOSITES["triu"] = lambda out, y, x, diagonal: out.op("triu", y, x, diagonal=int(diagonal))


@_writes
def gelu(out: Emitter, y: Type, x: Term, approximate: Any) -> Term:
    return out.op("gelu", y, x, approximate=bool(approximate) and approximate != "none")


@_writes
def mean(out: Emitter, y: Type, x: Term, axis: Any, keepdim: bool, dtype: Any) -> Term:
    axes = [] if axis is None else axis if isinstance(axis, tuple) else [axis]
    return out.op("mean", y, x, out.integers([int(each) for each in axes]), keepdim=bool(keepdim))


@_writes
def embedding(out: Emitter, y: Type, x: Term, weight: Term, padding_idx: int | None) -> Term | None:
    if x.type.dtype.itemsize < 4:
        return None
    return out.op(
        "embedding", y, x, weight, padding_idx=-1 if padding_idx is None else int(padding_idx), sparse=False
    )


@_writes
def layer_norm(
    out: Emitter, y: Type, x: Term, normalized_shape: Any, weight: Any, bias: Any, epsilon: float
) -> Any:
    first = y.rank - (len(normalized_shape) if isinstance(normalized_shape, tuple) else 1)
    if first == 0 or any(vector is not None and vector.type.rank != 1 for vector in (weight, bias)):
        return None
    types = [y, *[y.with_shape(y.shape[:first])] * 2]
    return out.ops_results(
        "layer_norm", types, x, weight, bias, epsilon=float(epsilon), begin_norm_axis=first
    )[0]


@_writes
def batch_norm(
    out: Emitter, y: Type, x: Term, running_mean: Any, running_var: Any, weight: Any, bias: Any,
    epsilon: float, data_format: str,
) -> Term | None:  # fmt: skip
    if None in (running_mean, running_var, weight, bias) or y.rank > 5:
        return None
    types = [y, *[running_mean.type] * 4, y.with_shape([None]).with_dtype(np.dtype("uint8"))]
    return out.ops_results(
        "batch_norm_", types, x, running_mean, running_var, weight, bias, is_test=True, momentum=0.9,
        epsilon=float(epsilon), data_format="NCHW" if data_format[1] == "C" else "NHWC",
        use_global_stats=True, trainable_statistics=False,
    )[0]  # fmt: skip


@_writes
def group_norm(
    out: Emitter, y: Type, x: Term, num_groups: int, epsilon: float, weight: Any, bias: Any, data_format: str
) -> Term | None:
    if data_format != "NCHW" or y.rank != 4:
        return None
    types = [y, *[y.with_shape([y.shape[0], num_groups])] * 2]
    settings = {"epsilon": float(epsilon), "groups": int(num_groups), "data_format": data_format}
    return out.ops_results("group_norm", types, x, weight, bias, **settings)[0]


def _pair(setting: Any) -> list[int] | None:
    both = setting if isinstance(setting, tuple) else (setting, setting)
    return list(both) if len(both) == 2 and all(type(each) is int for each in both) else None


@_writes
def adaptive_avg_pool2d(out: Emitter, y: Type, x: Term, output_size: Any, data_format: str) -> Term | None:
    size = _pair(output_size)
    return pool2d(out, y, x, "avg", size, adaptive=True, data_format=data_format) if size else None


@_writes
def avg_pool2d(
    out: Emitter,
    y: Type,
    x: Term,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    divisor_override: Any,
    **more: Any,
) -> Term | None:
    kernel, strides, pads = (
        _pair(kernel_size),
        _pair(kernel_size if stride is None else stride),
        _pair(padding),
    )
    if not (kernel and strides and pads) or divisor_override is not None:
        return None
    settings = {"ceil_mode": bool(more["ceil_mode"]), "exclusive": bool(more["exclusive"])}
    return pool2d(
        out, y, x, "avg", kernel, strides=strides, paddings=pads, data_format=more["data_format"], **settings
    )


@_writes
def interpolate(
    out: Emitter, y: Type, x: Term, size: Any, scale_factor: Any, mode: str, **more: Any
) -> Term | None:
    """Only whole scales: Paddle rounds the others in ways that depend on its version."""
    scales = scale_factor if isinstance(scale_factor, tuple) else (scale_factor, scale_factor)
    is_scaled = size is None and len(scales) == 2 and all(scale and scale % 1 == 0 for scale in scales)
    height, width = (-1, -1) if is_scaled else _pair(size) or (0, 0)
    if mode not in ("nearest", "bilinear") or y.rank != 4 or not height:
        return None
    return out.op(
        f"{mode}_interp", y, x, None, None, None, data_format=more["data_format"] or "NCHW", out_d=-1,
        out_h=height, out_w=width, scale=list(scales) if is_scaled else [], interp_method=mode,
        align_corners=bool(more["align_corners"]), align_mode=int(more["align_mode"]),
    )  # fmt: skip
