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

from refrt_kernels.cuda import names
from refrt_kernels.cuda.intrinsics import card_namespace, cuda, device_function
from refrt_kernels.quick_typing import calls_typed_once
from refrt_kernels.workers import Job, built

Capability = tuple[int, int]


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
    ptx = ObjectCode.from_ptx(compile_ptx(text, threads, capability).encode())
    options = LinkerOptions(arch="sm_{}{}".format(*capability))
    return bytes(Linker(ptx, options=options).link("cubin").code)


def compile_all(sources: Sequence[tuple[str, int]], capability: Capability) -> Iterator[bytes]:
    """The machine code of each text, for its number of threads."""

    def job(text: str, threads: int) -> Job:
        build = functools.partial(machine_code, text, threads, capability)
        return Job(f"{_compiler()} {capability} {threads}\n{text}", text.count("\n"), build)

    return built("cuda", [job(*source) for source in sources])


@functools.cache
def _compiler() -> str:
    """The path of libdevice tells toolkits apart."""
    return f"numba {version('numba')}, numba-cuda {version('numba-cuda')}, {get_libdevice()}"
