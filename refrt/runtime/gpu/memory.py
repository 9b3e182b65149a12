"""Arrays on the GPU, and the pool that they come from.

Asking the driver for memory takes as long as launching a kernel, so freed blocks are kept by size.
A block can be handed out again at once, even while kernels that use it are still queued, because
whatever uses it next joins the same stream behind them.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import math
import weakref
from collections import defaultdict
from typing import Any

import numpy as np

from refrt.runtime.gpu.device import current_device
from refrt.runtime.shelf import Shelf

_SMALLEST_BLOCK = 256

_spare: defaultdict[int, list[int]] = defaultdict(list)
"""The addresses of the blocks that no array holds, by size."""


def block_size(nbytes: int) -> int:
    """Round up by at most an eighth. With few sizes, arrays of many shapes can share the same blocks."""
    step = max(1 << nbytes.bit_length() >> 4, _SMALLEST_BLOCK)
    return max(-(-nbytes // step), 1) * step


def spare_bytes() -> int:
    return sum(size * len(addresses) for size, addresses in list(_spare.items()))


def release_spare_blocks() -> None:
    """Give the pool back to the driver. It happens by itself when the card is full."""
    device = current_device()
    Shelf.clear_all()
    gc.collect()  # Plans that have been dropped may still hold arenas.
    for size in list(_spare):
        with contextlib.suppress(IndexError):
            while True:
                device.free(_spare[size].pop())
    device.synchronize()


class Kind:
    """A dtype and a shape. `kind_of` gives the same object again, so comparing two is quick."""

    __slots__ = ("dtype", "pool", "shape", "size")

    def __init__(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
        self.dtype, self.shape, self.size = dtype, shape, block_size(math.prod(shape) * dtype.itemsize)
        self.pool = _spare[self.size]


kind_of = functools.lru_cache(maxsize=4096)(Kind)


def _allocate(size: int) -> int:
    try:
        return current_device().allocate(size)
    except MemoryError:
        release_spare_blocks()
    try:
        return current_device().allocate(size)
    except MemoryError:
        raise MemoryError(f"the GPU has no room for another {size:,} bytes") from None


class GpuArray:
    """A dense array. It never changes once the kernels that fill it have run."""

    __slots__ = ("__weakref__", "address", "dtype", "kind", "known", "owner", "shape")

    def __init__(self, kind: Kind, owner: GpuArray | None = None) -> None:
        self.kind, self.dtype, self.shape = kind, kind.dtype, kind.shape
        self.owner = owner
        """The array whose block this one shares, if it has none of its own."""
        self.known: np.ndarray | None = None
        """The value of a scalar that came from the host, such as a size. Reading it need not wait."""
        try:
            self.address: int = kind.pool.pop() if owner is None else owner.address
        except IndexError:  # Asking first would race with other threads.
            self.address = 0
        if not self.address:
            self.address = _allocate(kind.size)

    def __del__(self) -> None:
        if self.owner is None and self.address:
            self.kind.pool.append(self.address)

    def reshaped(self, kind: Kind) -> GpuArray:
        return GpuArray(kind, self.owner or self)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """Another library reads it on its own stream, so ours must have finished."""
        current_device().synchronize()
        address = self.address if math.prod(self.shape) else 0
        return {"shape": self.shape, "typestr": self.dtype.str, "data": (address, True), "version": 3}

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy must not share the address, which would be freed twice."""
        return upload, (download(self),)

    def __repr__(self) -> str:
        return f"<GpuArray {self.dtype} {list(self.shape)}>"


_arenas: weakref.WeakSet[GpuArray] = weakref.WeakSet()


def shared_arena(nbytes: int) -> GpuArray:
    """Room for temporaries, at an address that a graph can keep. Calls take turns, so plans can share it."""
    largest = max(_arenas, key=lambda arena: arena.shape, default=None)
    if largest is None or largest.shape[0] < nbytes:
        # Earlier plans hold on to the old ones. Doubling keeps their sum below the size of the newest.
        largest = GpuArray(Kind(np.dtype("uint8"), (max(nbytes, 2 * largest.shape[0] if largest else 0),)))
        _arenas.add(largest)
    return largest


def upload(array: np.ndarray | GpuArray) -> GpuArray:
    if isinstance(array, GpuArray):
        return array
    return _copied(array) if array.ndim else _number(array.dtype, array.tobytes())


@functools.lru_cache(maxsize=1024)
def _number(dtype: np.dtype[Any], data: bytes) -> GpuArray:
    """Python's numbers and learning rates come from the host again and again, and seldom change."""
    value = np.frombuffer(data, dtype).reshape(())
    result = _copied(value)
    result.known = value
    return result


def _copied(array: np.ndarray) -> GpuArray:
    result = GpuArray(kind_of(array.dtype, array.shape))
    if array.size:
        current_device().write(result.address, np.asarray(array, order="C"))
    return result


def download(array: np.ndarray | GpuArray) -> np.ndarray:
    if not isinstance(array, GpuArray):
        return array
    if array.known is not None:
        return array.known.copy()
    result = np.empty(array.shape, array.dtype)
    if result.size:
        current_device().read(array.address, result)
    return result
