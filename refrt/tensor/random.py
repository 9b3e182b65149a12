"""Random tensors. Every distribution is made from the core's one uniform draw."""

from __future__ import annotations

import math
from typing import Any

from refrt.core import Size, Tensor, apply, random
from refrt.core.control import require
from refrt.core.dtypes import as_dtype
from refrt.core.operators import cast
from refrt.ir import FLOAT32, FLOAT64, INT64
from refrt.ops import indexing
from refrt.tensor.arithmetic import cos, floor, log, log1p, sqrt
from refrt.tensor.sizes import (
    Operand,
    Sizes,
    as_count,
    as_size,
    as_sizes,
    broadcast_sizes,
    require_rank,
    shown,
)


def rand(shape: Sizes, dtype: Any = None) -> Tensor:
    return random.uniform([as_count(size, "a size") for size in as_sizes(shape)], as_dtype(dtype))


def uniform(shape: Sizes, dtype: Any = None, min: float = 0, max: float = 1.0, seed: int = 0) -> Tensor:
    if seed:
        raise NotImplementedError("uniform() has no seed of its own; call seed() instead")
    return rand(shape, dtype) * (max - min) + min


def randn(shape: Sizes, dtype: Any = None) -> Tensor:
    """By the Box-Muller transform."""
    if as_dtype(dtype) == "float16":  # Eleven random bits would cut off the tails.
        return cast(randn(shape, FLOAT32), as_dtype(dtype))
    return sqrt(log1p(-rand(shape, dtype)) * -2) * cos(rand(shape, dtype) * math.tau)


standard_normal = randn


def normal(mean: Operand = 0.0, std: Operand = 1.0, shape: Sizes | None = None) -> Tensor:
    tensors = [x for x in (mean, std) if isinstance(x, Tensor)]
    if not tensors and shape is None:
        raise ValueError("normal() needs a shape when neither mean nor std is a tensor")
    sizes = broadcast_sizes(*(x.shape for x in tensors)) if shape is None else shape
    return randn(sizes) * std + mean


def randint(low: Size = 0, high: Size | None = None, shape: Sizes = (1,), dtype: Any = None) -> Tensor:
    low, high = (0, as_size(low)) if high is None else (as_size(low), as_size(high))
    require(low < high, ValueError("randint needs low < high" + shown(", got {} and {}", low, high)))
    values = cast(floor(rand(shape, FLOAT64) * (high - low)), INT64) + low
    return values if dtype is None else cast(values, as_dtype(dtype))


def rand_like(input: Tensor, *, dtype: Any = None) -> Tensor:
    return rand(input.shape, input.dtype if dtype is None else dtype)


def randn_like(x: Tensor, dtype: Any = None) -> Tensor:
    return randn(x.shape, x.dtype if dtype is None else dtype)


def randint_like(x: Tensor, low: Size = 0, high: Size | None = None, dtype: Any = None) -> Tensor:
    return randint(low, high, x.shape, x.dtype if dtype is None else dtype)


def randperm(n: Size, dtype: Any = "int64") -> Tensor:
    return cast(apply(indexing.ArgSort(0), rand([n], FLOAT64)), as_dtype(dtype))


def bernoulli(x: Tensor, p: float | None = None) -> Tensor:
    return cast(rand(x.shape, FLOAT32) < (x if p is None else p), x.dtype)


def multinomial(x: Tensor, num_samples: Size = 1, replacement: bool = False) -> Tensor:
    """Positions in each row of `x`, drawn in proportion to its entries."""
    require_rank(x, (1, 2), "the weights of multinomial")
    weights, count = cast(x.detach(), FLOAT64), as_count(num_samples, "num_samples")
    needed = 1 if replacement else count
    is_valid = (weights >= 0).all() & ((weights > 0).sum(-1) >= needed).all()
    require(is_valid, ValueError("multinomial needs weights >= 0, and enough of them > 0 in each row"))
    if replacement:
        edges = weights.cumsum(-1)
        return edges.searchsorted(rand([*x.shape[:-1], count], FLOAT64) * edges[..., -1:], right=True)
    # Each position waits for an exponential time at its own rate, and the earliest win.
    return (weights / -log(rand(x.shape, FLOAT64) + 2.0**-54)).topk(count)[1]
