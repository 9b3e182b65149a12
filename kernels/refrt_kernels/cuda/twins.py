"""Running kernel source in Numba's CUDA simulator, with a plain-Python twin for each intrinsic.

The twins are stricter than a card. An access outside its allocation or off its alignment raises,
and memory that nobody has written reads as NaN or -1.
"""

from __future__ import annotations

import bisect
import operator
import random
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda.simulator.kernel import BlockManager, FakeCUDAKernel
from numba.cuda.simulator.kernelapi import FakeCUDAModule, swapped_cuda_module
from scipy.special import erf

from refrt_kernels.cuda import names
from refrt_kernels.cuda.kernel import CudaKernel

# NumPy's own `pow` takes a square root for an exponent of 0.5, which differs from C's at -inf.
_MATH = {"erf": erf, "pow": lambda a, b: type(a)(np.float_power(a, b))}


class Pointer:
    """An element of an allocation, from which an index may go either way."""

    def __init__(self, block: np.ndarray, offset: int, dtype: np.dtype[Any]) -> None:
        if offset % dtype.itemsize:
            raise MemoryError(f"a {dtype} pointer is misaligned")
        self.elements = block[: len(block) - len(block) % dtype.itemsize].view(dtype)
        self.origin = offset // dtype.itemsize

    def place(self, index: int, count: int = 1) -> int:
        place = self.origin + operator.index(index)
        if not 0 <= place <= len(self.elements) - count or place % count:
            raise MemoryError(f"bad access to {count} at element {place} of {len(self.elements)}")
        return place

    def __getitem__(self, index: int) -> Any:
        return self.elements[self.place(index)]

    def __setitem__(self, index: int, value: Any) -> None:
        self.elements[self.place(index)] = np.asarray(value).astype(self.elements.dtype)


class Cast:
    """Like Numba's casts, it wraps round where NumPy's scalar types raise. It also serves as a dtype."""

    def __init__(self, kind: Any) -> None:
        self.dtype = np.dtype(kind)

    def __call__(self, value: Any) -> Any:
        return np.asarray(value).astype(self.dtype)[()]


_WORD = Cast(np.int64)


def _split_by_inverse(flat: int, size: int, inverse: int) -> tuple[int, int]:
    quotient = int(flat) * int(inverse) >> 62
    return quotient, flat - quotient * size


def _unwritten(nbytes: int) -> np.ndarray:
    return np.full(nbytes, 0xFF, np.uint8)


class Machine:
    """Device memory and the state of the running kernel. Each twin is a method of the same name."""

    def __init__(self) -> None:
        self.addresses: list[int] = []
        self.blocks: dict[int, np.ndarray] = {}
        self.conditions: dict[int, bool] = {}
        self._kernels: dict[str, Any] = {}
        self._shared: dict[int, np.ndarray] = {}
        self._shared_bytes = 0
        self._offered: dict[tuple[int, int], Any] = {}
        self._has_ended = False
        self._atomic = threading.Lock()

    def allocate(self, nbytes: int) -> int:
        block = _unwritten(nbytes)
        address = block.ctypes.data
        self.blocks[address] = block
        bisect.insort(self.addresses, address)
        return address

    def free(self, address: int) -> None:
        self.addresses.remove(address)
        del self.blocks[address]

    def launch(self, kernel: CudaKernel, arguments: Sequence[int]) -> None:
        if kernel.text not in self._kernels:
            self._kernels[kernel.text] = self._compile(kernel.text)
        self._shared, self._shared_bytes = {}, kernel.shared_bytes
        interval = sys.getswitchinterval()
        sys.setswitchinterval(1e-6)  # The simulator spins at each barrier until Python switches threads.
        try:
            if kernel.blocks_meet:
                self._run_side_by_side(self._kernels[kernel.text].fn, kernel, arguments)
            else:
                self._kernels[kernel.text][kernel.blocks, kernel.threads](*arguments)
        finally:
            sys.setswitchinterval(interval)

    def _run_side_by_side(self, function: Any, kernel: CudaKernel, arguments: Sequence[int]) -> None:
        """The simulator runs one block after another, and the first would wait for ever."""
        shape = (kernel.blocks, 1, 1), (kernel.threads, 1, 1)
        with (
            swapped_cuda_module(function, FakeCUDAModule(*shape, 0)),
            ThreadPoolExecutor(kernel.blocks) as pool,
        ):
            self._has_ended = False
            managers = [BlockManager(function, *shape, debug=False) for _ in range(kernel.blocks)]
            runs = [pool.submit(each.run, (k, 0, 0), *arguments) for k, each in enumerate(managers)]
            try:
                for run in as_completed(runs):
                    run.result()
            finally:
                self._has_ended = True

    def _compile(self, text: str) -> Any:
        twins = ["look_up", "pointer", "shared", "load4", "store4", "shuffle", "atomic_add", "set_condition"]
        twins += ["arrive", "arrivals"]
        namespace = {
            "cuda": cuda, "inf": np.inf, "split": divmod, "advance": operator.add,
            "rounded_product": operator.mul, "split_by_inverse": _split_by_inverse, "take_turn": lambda: None,
            "from_bits": lambda bits, kind: np.array([bits], np.int64).view(kind.dtype)[0],
            "from_half": lambda bits: np.float32(bits.view(np.float16)),
            "to_half": lambda value: np.float16(value).view(np.uint16),
            **{name: Cast(kind) for name, kind in names.TYPES.items()},
            **{name: _MATH.get(name) or getattr(np, name) for name in names.MATH},
            **{function.__name__: function for function in names.HELPERS},
            **{name: getattr(self, name) for name in twins},
        }  # fmt: skip
        # This is what `cuda.jit` gives under NUMBA_ENABLE_CUDASIM. Asking by name lets one process
        # both simulate a kernel and compile it.
        return FakeCUDAKernel(names.define(text, namespace)[-1], device=False)

    def find(self, address: int) -> tuple[np.ndarray, int]:
        """The allocation that an address is in, and its offset there."""
        start = self.addresses[bisect.bisect_right(self.addresses, address) - 1]
        return self.blocks[start], int(address) - start

    def look_up(self, argument: int) -> int:
        return int(self.pointer(-argument, _WORD)[0]) if argument < 0 else argument

    def pointer(self, address: int, kind: Cast) -> Pointer:
        np.seterr(all="ignore")  # Every thread starts here, and a card gives NaN and infinity in silence.
        return Pointer(*self.find(address), kind.dtype)

    def shared(self, offset: int, kind: Cast) -> Pointer:
        block = self._shared.setdefault(_thread().blockIdx.x, _unwritten(self._shared_bytes))
        return Pointer(block, offset, kind.dtype)

    def load4(self, base: Pointer, index: int) -> tuple[Any, ...]:
        return tuple(base.elements[base.place(index, 4) :][:4])

    def store4(self, base: Pointer, index: int, lanes: tuple[Any, ...]) -> None:
        base.elements[base.place(index, 4) :][:4] = lanes

    def shuffle(self, value: Any, distance: int) -> Any:
        thread = _thread()
        self._offered[thread.blockIdx.x, thread.threadIdx.x] = value
        thread.syncthreads()
        theirs = self._offered[thread.blockIdx.x, thread.threadIdx.x ^ distance]
        thread.syncthreads()
        return theirs

    def atomic_add(self, base: Pointer, index: int, value: Any) -> None:
        with self._atomic:
            base[index] += value

    def arrive(self, counter: int) -> None:
        self.atomic_add(self.pointer(counter, _WORD), 0, 1)

    def arrivals(self, counter: int) -> int:
        if self._has_ended:
            raise RuntimeError("another block has failed")
        time.sleep(random.random() / 1000)  # Blocks leave a meeting in any order.
        return self.pointer(counter, _WORD)[0]

    def set_condition(self, handle: int, value: Any) -> None:
        self.conditions[handle] = bool(value)


def _thread() -> Any:
    """The simulator's threads know their place in the grid."""
    return threading.current_thread()
