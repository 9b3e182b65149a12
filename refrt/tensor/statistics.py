"""Medians, quantiles, histograms and covariances."""

from __future__ import annotations

import math
from typing import Any

from refrt.core import Tensor
from refrt.core.control import require
from refrt.core.operators import cast
from refrt.ir import FLOAT32, FLOAT64, INT64
from refrt.tensor.arithmetic import where
from refrt.tensor.creation import to_tensor
from refrt.tensor.gathering import take_along_axis
from refrt.tensor.scattering import bincount
from refrt.tensor.shaping import atleast_2d, flatten, moveaxis
from refrt.tensor.sizes import (
    Axes,
    as_axes,
    as_axis,
    filled,
    one_of,
    product,
    require_rank,
    reshaped,
)
from refrt.tensor.sorting import argsort, kthvalue, searchsorted, sort


def median(x: Tensor, axis: int | None = None, keepdim: bool = False, mode: str = "avg") -> Any:
    """Of an even count, the mean of the middle two, or with `mode="min"` the lower one and its position."""
    if axis is None or not x.ndim:
        found = median(flatten(x), 0, False, mode)
        return reshaped(found if mode == "avg" else found[0], [1] * x.ndim * keepdim)
    size = x.shape[as_axis(axis, x.ndim)]
    value, position = kthvalue(x, (size + 1) // 2, axis, keepdim)
    if one_of(mode, ("avg", "min"), "mode") == "avg":
        value = (value + kthvalue(x, size // 2 + 1, axis, keepdim)[0]) / 2
        value = value if x.dtype == "float64" else cast(value, FLOAT32)
    if x.dtype.kind == "f":
        has_nan = x.isnan().any(axis, keepdim)
        value = where(has_nan, math.nan, value)
        position = where(has_nan, cast(x.isnan(), INT64).argmax(axis, keepdim), position)
    return value if mode == "avg" else (value, position)


def mode(x: Tensor, axis: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The smallest of the most frequent values, and the last position that holds it."""
    rows = moveaxis(x, axis, -1)
    order = argsort(rows)
    ordered = take_along_axis(rows.detach(), order, -1)
    ends = searchsorted(ordered, ordered, right=True)
    longest = (ends - searchsorted(ordered, ordered)).argmax(-1, keepdim=True)
    position = moveaxis(take_along_axis(order, take_along_axis(ends, longest, -1) - 1, -1), -1, axis)
    value = take_along_axis(x, position, axis)
    return (value, position) if keepdim else (value.squeeze(axis), position.squeeze(axis))


def nanquantile(
    x: Tensor, q: Any, axis: Axes = None, keepdim: bool = False, interpolation: str = "linear"
) -> Tensor:
    """A list `q` adds an axis in front."""
    axes = tuple(range(x.ndim)) if axis is None else as_axes(axis, x.ndim)
    kept = [size for each, size in enumerate(x.shape) if each not in axes]
    rows = reshaped(moveaxis(x, axes, range(-len(axes), 0)), [*kept, product([x.shape[a] for a in axes])])
    shares = to_tensor(q, FLOAT64)
    require_rank(shares, (0, 1), "q")
    require(((shares >= 0) & (shares <= 1)).all(), ValueError("a quantile must be from 0 to 1"))
    places = ((~rows.isnan()).sum(-1, keepdim=True) - 1).maximum(0) * flatten(shares)  # NaN sorts last.
    found = moveaxis(_between(sort(rows), places, interpolation), -1, 0)
    sizes = [1 if each in axes else size for each, size in enumerate(x.shape)] if keepdim else kept
    return reshaped(found, sizes if shares.type.size == 1 else shares.shape + sizes)


def _between(ordered: Tensor, places: Tensor, interpolation: str) -> Tensor:
    def at(whole: Tensor) -> Tensor:
        return take_along_axis(ordered, cast(whole, INT64), -1)

    rounded = {"lower": places.floor, "higher": places.ceil, "nearest": places.round}
    if one_of(interpolation, ("linear", "midpoint", *rounded), "interpolation") in rounded:
        return at(rounded[interpolation]())
    share = 0.5 if interpolation == "midpoint" else cast(places.frac(), ordered.dtype)
    return at(places.floor()).lerp(at(places.ceil()), share)


def quantile(
    x: Tensor, q: Any, axis: Axes = None, keepdim: bool = False, interpolation: str = "linear"
) -> Tensor:
    if x.dtype.kind != "f":
        raise TypeError(f"quantiles are of floating-point tensors, not {x.type}")
    return where(x.isnan().any(axis, keepdim), math.nan, nanquantile(x, q, axis, keepdim, interpolation))


def histogram(
    input: Tensor, bins: int = 100, min: float = 0.0, max: float = 0.0, weight: Tensor | None = None,
    density: bool = False,
) -> Tensor:  # fmt: skip
    """If `min` equals `max`, the range is that of the input."""
    if bins < 1 or min > max:
        raise ValueError(f"a histogram needs bins >= 1 and min <= max, got {bins}, {min} and {max}")
    values = cast(flatten(input.detach()), FLOAT64)
    low, high = (values.min(), values.max()) if min == max else to_tensor([min, max], FLOAT64)
    low, high = low - cast(low == high, FLOAT64), high + cast(low == high, FLOAT64)
    places = ((values - low) * bins / (high - low)).floor().minimum(bins - 1)
    places = cast(where((values >= low) & (values <= high), places, bins), INT64)
    counts = bincount(places, None if weight is None else cast(flatten(weight), FLOAT32), bins + 1)[:bins]
    return cast(counts * bins / ((high - low) * counts.sum()), FLOAT32) if density else counts


def cov(
    x: Tensor, rowvar: bool = True, ddof: bool = True, fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:  # fmt: skip
    require_rank(x, (1, 2), "the input of cov")
    rows = atleast_2d(x if rowvar else x.T)
    ones = filled(rows.shape[1:], 1, x.dtype)
    importance = ones if aweights is None else cast(aweights, x.dtype)
    weights = importance if fweights is None else importance * cast(fweights, x.dtype)
    total = weights.sum()
    centred = rows - (rows * weights).sum(1, keepdim=True) / total
    freedom = total - (weights * importance).sum() / total if ddof else total
    found = (centred * weights) @ centred.T / freedom.maximum(0)
    return reshaped(found, []) if found.type.size == 1 else found


def corrcoef(x: Tensor, rowvar: bool = True) -> Tensor:
    covariances = cov(x, rowvar)
    spreads = (covariances.diagonal() if covariances.ndim else covariances).sqrt()
    return (covariances / spreads / (spreads[:, None] if spreads.ndim else spreads)).clip(-1, 1)
