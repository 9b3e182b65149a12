"""Paddle's ops that make tensors, rearrange them, or work on their shapes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from refrt import tensor
from refrt.core import Tensor, apply, state
from refrt.core.dtypes import as_dtype
from refrt.formats.reader.table import (
    Held,
    Sizes,
    as_numbers,
    as_tensor,
    dtype_of,
    reads,
    reads_directly,
)
from refrt.ir import INT64
from refrt.ops.marks import DETACH
from refrt.tensor.sizes import as_axis, as_count, filled, replaced

# fmt: off
reads_directly(tensor, {
    "broadcast_tensors meshgrid": "inputs",
    "bernoulli": "x",
    "empty=zeros": "shape* | dtype",
    "flatten": "x | start_axis stop_axis",
    "flip": "x | axis",
    "linspace": "start# stop# number# | dtype",
    "randperm": "| n dtype",
    "reshape expand tile squeeze unsqueeze": "x sizes*",
    "transpose": "x | perm",
    "unbind unstack": "x | axis",
    "view_shape=reshape": "x | dims",
})
# fmt: on

reads("builtin.combine", "...")(lambda *items: list(items))
reads("builtin.split", "vector!")(tuple)
reads("split", "x sections* axis#")(tensor.split)
reads("split_with_num", "x axis# | num")(lambda x, axis, num: tensor.split(x, num, axis))
reads("share_data_", "x")(lambda x: apply(DETACH, x))
reads("assign_out_", "x! output!")(lambda x, output: x)
reads("roll", "x shifts* | axis")(lambda x, shifts, axis: tensor.roll(x, shifts, axis or None))
reads("expand_as", "x y | target_shape")(lambda x, y, shape: x.expand(shape) if y is None else x.expand_as(y))
reads("arange", "start# end# step# | dtype")(tensor.arange)
reads("uniform", "shape* min# max# | dtype")(
    lambda shape, low, high, dtype: tensor.uniform(shape, dtype, low, high)
)
reads("gaussian", "shape* | mean std dtype")(
    lambda shape, mean, std, dtype: tensor.randn(shape, dtype) * std + mean
)
reads("randint", "shape* | low high dtype")(
    lambda shape, low, high, dtype: tensor.randint(low, high, shape, dtype)
)
reads("eye", "rows# columns# | dtype")(lambda m, n, dtype: tensor.eye(_whole(m), _whole(n), dtype))
reads("multinomial", "x num_samples# | replacement")(tensor.multinomial)
reads("empty_like", "x | dtype")(lambda x, dtype: tensor.zeros_like(x, dtype_of(dtype)))


@reads("assign assign_array memcpy print", "x!")
def assign(x: Held) -> Held:
    return x.clone() if isinstance(x, Tensor) else x


@reads("assert", "condition data!")
def assert_(condition: Tensor, _: Held) -> tuple[()]:
    assert state.trace is not None
    state.trace.check(condition.all(), AssertionError("an assertion in the saved model does not hold"))
    return ()


def _whole(number: Any) -> Any:
    return number.astype(INT64) if isinstance(number, Tensor) else int(number)


def _converted(value: Any, dtype: np.dtype[Any]) -> Any:
    """The file has every number as a double, and the largest int64 rounds up to one that is out of range."""
    if isinstance(value, float) and dtype.kind in "iu":
        return np.iinfo(dtype).max if value == 2.0**63 else int(value)
    return value


@reads("full", "| shape value dtype")
def full(shape: list[Any], value: Any, dtype: Any) -> Tensor:
    dtype = as_dtype(dtype)
    with np.errstate(over="ignore"):
        return filled([as_count(size, "a size") for size in shape], _converted(value, dtype), dtype)


reads("full_with_tensor", "value~ shape* | dtype")(lambda value, shape, dtype: full(shape, value, dtype))
reads("full_like", "x value~ | dtype")(
    lambda x, value, dtype: full(x.shape, value, dtype_of(dtype) or x.dtype)
)
reads("fill", "x value~")(lambda x, value: full(x.shape, value, x.dtype))
reads("full_int_array", "| value dtype")(lambda values, dtype: np.array(values, as_dtype(dtype)))


@reads("full_batch_size_like", "input | shape dtype value input_dim_idx output_dim_idx")
def full_batch_size_like(
    x: Tensor, shape: list[Any], dtype: str, value: float, source: int, target: int
) -> Tensor:
    return full(replaced(shape, target, x.shape[source]), value, dtype)


@reads("assign_value", "| shape dtype values")
def assign_value(shape: list[int], dtype: str, values: list[Any]) -> np.ndarray:
    return np.array([_converted(value, as_dtype(dtype)) for value in values], as_dtype(dtype)).reshape(shape)


reads("assign_value_", "output! | shape dtype values")(lambda _, *attributes: assign_value(*attributes))


def _sizes(items: list[Any], is_vector: bool = True) -> Held:
    if any(isinstance(item, Tensor) for item in items):
        return Sizes(items, is_vector)
    return np.array(items if is_vector else items[0], INT64)


reads("shape64", "x")(lambda x: _sizes(x.shape))
reads("shape", "x")(lambda x: tensor.to_tensor(x.shape, "int32"))
reads("numel", "x")(lambda x: _sizes([math.prod(x.shape)], is_vector=False))


@reads("cast", "x! | dtype")
def cast(x: Held, dtype: str) -> Held:
    if isinstance(x, Sizes) and dtype == "int64":
        return x
    return x.astype(as_dtype(dtype)) if isinstance(x, np.ndarray) else as_tensor(x).astype(dtype)


def _are_sizes(parts: list[Held], rank: int) -> bool:
    """Is this a shape being put together from some known entries and some that are not?"""
    types = [(INT64, x.is_vector) if isinstance(x, Sizes) else (x.dtype, x.ndim) for x in parts]  # type: ignore[union-attr]
    is_small = all(not isinstance(x, Tensor) or x.type.size == 1 for x in parts)
    return is_small and set(types) == {(INT64, rank)} and any(not isinstance(x, np.ndarray) for x in parts)


@reads("stack", "parts! | axis")
def stack(parts: list[Held], axis: int) -> Held:
    return Sizes(as_numbers(parts)) if _are_sizes(parts, 0) else tensor.stack(as_tensor(parts), axis)


@reads("concat", "parts! axis#")
def concat(parts: list[Held], axis: int) -> Held:
    return Sizes(as_numbers(parts)) if _are_sizes(parts, 1) else tensor.concat(as_tensor(parts), axis)


@reads("slice", "x! starts* ends* | axes decrease_axis")
def slice_(x: Held, starts: list[Any], ends: list[Any], axes: list[int], dropped: list[int]) -> Held:
    if isinstance(x, Sizes) and x.is_vector and not any(isinstance(end, Tensor) for end in (*starts, *ends)):
        return _sizes([x.items[starts[0]]] if dropped else x.items[starts[0] : ends[0]], not dropped)
    return as_tensor(x)[subscript(as_tensor(x), axes, starts, ends, [1] * len(axes), dropped)]


def subscript(x: Tensor, axes: Any, starts: Any, ends: Any, steps: Any, dropped: Any = ()) -> tuple[Any, ...]:
    """Paddle writes a bound that was left out as the largest int32, or its negative."""
    key: list[Any] = [slice(None)] * x.ndim
    dropped = {as_axis(axis, x.ndim) for axis in dropped}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis = as_axis(axis, x.ndim)
        is_open = (
            not isinstance(end, Tensor) and not isinstance(step, Tensor) and end >= 2**31 - 1 and step > 0
        )
        key[axis] = start if axis in dropped else slice(start, None if is_open else end, step)
    return tuple(key)
