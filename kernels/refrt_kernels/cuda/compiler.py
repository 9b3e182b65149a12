"""Kernel source to PTX and machine code, through the disk cache. None of this needs a card."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from types import SimpleNamespace
from unittest.mock import patch

from cuda.core import Linker, LinkerOptions, ObjectCode
from cuda.pathfinder import DynamicLibNotFoundError
from numba import types
from numba.cuda.cudadrv import nvvm
from numba.cuda.cudadrv.libs import get_libdevice

from refrt_kernels.cache import cached, is_cached
from refrt_kernels.cuda import names
from refrt_kernels.cuda.intrinsics import card_namespace, cuda, device_function
from refrt_kernels.quick_typing import calls_typed_once

Capability = tuple[int, int]

LINES_PER_WORKER = 120
"""About as much source as can be compiled in the time that another process takes to start."""


def can_compile() -> bool:
    """numba-cuda by itself has only the simulator. The compiler comes with a CUDA toolkit."""
    try:
        return nvvm.is_available() and get_libdevice() is not None
    except DynamicLibNotFoundError:
        return False


@calls_typed_once()
def compile_ptx(text: str, threads: int, capability: Capability) -> str:
    namespace = dict(card_namespace(capability))
    *stages, kernel = names.define(text, namespace)
    namespace |= {stage.__name__: device_function(stage) for stage in stages}
    signature = (types.int64,) * len(inspect.signature(kernel).parameters)
    # A product hides its waits only if a multiprocessor has the registers for two blocks of it.
    bounds = (threads, 2) if kernel.__name__ == "product" else threads
    card = SimpleNamespace(compute_capability=capability)
    with patch("numba.cuda.dispatcher.get_current_device", lambda: card):  # Numba asks, for each callee.
        ptx, _ = cuda.compile_ptx(kernel, signature, cc=capability, launch_bounds=bounds)
    (mangled,) = re.findall(r"\.entry (\w+)", ptx)
    return ptx.replace(f".entry {mangled}", f".entry {entry_name(text)}")


def entry_name(text: str) -> str:
    """What the driver and its profilers call the kernel."""
    return "refrt_" + re.findall(r"^def (\w+)", text, re.MULTILINE)[-1]


def machine_code(text: str, threads: int, capability: Capability) -> bytes:
    """A driver could assemble the PTX itself, but not if the toolkit is newer than it is."""

    def build() -> bytes:
        ptx = ObjectCode.from_ptx(compile_ptx(text, threads, capability).encode())
        options = LinkerOptions(arch="sm_{}{}".format(*capability))
        return bytes(Linker(ptx, options=options).link("cubin").code)

    return cached("cuda", _key(text, threads, capability), build)


def compile_all(sources: Sequence[tuple[str, int]], capability: Capability) -> Iterator[bytes]:
    """The machine code of each text, for its number of threads. Numba holds the GIL, hence processes."""
    missing = [text for text, threads in sources if not is_cached("cuda", _key(text, threads, capability))]
    workers = min(len(missing), sum(text.count("\n") for text in missing) // LINES_PER_WORKER)
    if workers < 3:
        return (machine_code(*source, capability) for source in sources)
    import joblib

    parallel = joblib.Parallel(min(workers, joblib.cpu_count()), return_as="generator", batch_size=1)
    return parallel(joblib.delayed(machine_code)(*source, capability) for source in sources)


def _key(text: str, threads: int, capability: Capability) -> str:
    return f"{_compiler()} {capability} {threads}\n{text}"


@functools.cache
def _compiler() -> str:
    """The path of libdevice tells toolkits apart."""
    return f"numba {version('numba')}, numba-cuda {version('numba-cuda')}, {get_libdevice()}"
