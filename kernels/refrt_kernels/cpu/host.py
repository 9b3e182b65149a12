"""This processor, and getting machine code into this process. A cached kernel needs LLVM, but not Numba."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from refrt_kernels import cache

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

_features = llvm.get_host_cpu_features()
VECTOR_BYTES = 64 if _features.get("avx512f") else 32 if _features.get("avx") else 16
REGISTERS = 16 if "sse2" in _features and VECTOR_BYTES < 64 else 32

_addresses: dict[str, int] = {}
_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


def target_machine() -> Any:
    features = _features.flatten() + ",-prefer-256-bit" * (VECTOR_BYTES == 64)
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(llvm.get_host_cpu_name(), features, codemodel="jitdefault", jit=True)


@functools.cache
def _engine() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())


@functools.cache
def _toolchain() -> str:
    """All that shapes the machine code, apart from the source. Numba's version file is read, not imported."""
    numba = importlib.util.find_spec("numba")
    assert numba and numba.origin
    with open(os.path.join(os.path.dirname(numba.origin), "_version.py")) as version:
        processor = llvm.get_process_triple(), llvm.get_host_cpu_name(), _features.flatten()
        return "\n".join([*processor, sys.version, llvmlite.__version__, version.read()])


def address_of(key: str, build: Callable[[str], bytes]) -> int:
    """Where the function is that `build(symbol)` compiles. It is loaded once, and stays."""
    if key not in _addresses:
        with _lock:
            symbol = f"refrt_{hashlib.sha256(key.encode()).hexdigest()[:32]}"
            if not _engine().get_function_address(symbol):
                code = cache.cached("cpu", _toolchain() + key, lambda: build(symbol))
                _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
                _engine().finalize_object()
            _addresses[key] = _engine().get_function_address(symbol)
    return _addresses[key]
