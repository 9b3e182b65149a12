"""This processor, and getting machine code into this process. A cached kernel needs LLVM, but not Numba."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import os
import sys
import threading
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from refrt_kernels.workers import Job, built

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

_features = llvm.get_host_cpu_features()
VECTOR_BYTES = 64 if _features.get("avx512f") else 32 if _features.get("avx") else 16
REGISTERS = 16 if "sse2" in _features and VECTOR_BYTES < 64 else 32

_addresses: dict[Function, int] = {}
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


class Function(NamedTuple):
    """What to compile: `compiler.<how>(symbol, *arguments)`."""

    how: str
    arguments: tuple[Hashable, ...]
    lines: int

    @property
    def symbol(self) -> str:
        return f"refrt_{hashlib.sha256(repr(self).encode()).hexdigest()[:32]}"

    def build(self) -> bytes:
        from refrt_kernels.cpu import compiler

        return getattr(compiler, self.how)(self.symbol, *self.arguments)


def addresses_of(functions: Sequence[Function]) -> list[int]:
    """Where the compiled functions are. Each is loaded once, and stays."""
    if not all(function in _addresses for function in functions):
        with _lock:
            missing = [function for function in dict.fromkeys(functions) if function not in _addresses]
            jobs = [Job(_toolchain() + each.symbol, each.lines, each.build) for each in missing]
            for code, function in zip(built("cpu", jobs), missing):
                if not _engine().get_function_address(function.symbol):  # Ctrl-C may have come just after.
                    _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
                    _engine().finalize_object()
                _addresses[function] = _engine().get_function_address(function.symbol)
    return [_addresses[function] for function in functions]
