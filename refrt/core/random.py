"""The random state: one integer key, held in a tensor.

A draw is a pure function of the key, and advances it in place. A converted function therefore
takes the key as an input and hands back the next one, like any buffer that it updates.
"""

from __future__ import annotations

import os
from collections.abc import Sequence

import numpy as np

from refrt.core.dispatch import apply, constant
from refrt.core.dtypes import DType
from refrt.core.mutation import assign
from refrt.core.static_mode import at_once
from refrt.core.tensor import Size, Tensor
from refrt.ir import INT64
from refrt.ops import split_sizes
from refrt.ops.creation import Uniform

KEY = Tensor(np.array(int.from_bytes(os.urandom(8)) >> 2, INT64))
KEY.name = "random_key"


def seed(seed: int) -> None:
    if not hasattr(seed, "__int__"):
        raise TypeError(f"a seed must be an int, not {type(seed).__name__}")
    # Spread the seeds out, or the second draw of seed 0 would be the first of seed 1.
    set_rng_state([int(seed) * 0x2545F4914F6CDD1D % 2**62])


def get_rng_state(device: object = None) -> list[int]:
    """All devices share one state."""
    with at_once():
        return [int(KEY)]


def set_rng_state(state_list: Sequence[int], device: object = None) -> None:
    if len(state_list) != 1 or not isinstance(state_list[0], int):
        raise ValueError("set_rng_state() takes what get_rng_state() returned")
    with at_once():
        assign(KEY, constant(state_list[0], INT64))


def uniform(shape: Sequence[Size], dtype: DType) -> Tensor:
    """Numbers in [0, 1). Every other distribution is made from these."""
    key = KEY + constant(1, INT64)  # The constant is on the default device, so the draw happens there.
    assign(KEY, key)
    known, unknown = split_sizes(shape)
    return apply(Uniform.of(known, dtype), key, *unknown)
