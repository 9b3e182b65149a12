"""Running programs: the scheduler, the interpreter, the backends, and capture and replay."""

from refrt.runtime.backend import Backend, get_backend, load_backend, set_backend
from refrt.runtime.executable import CUDAGraphState, Executable
from refrt.runtime.interpreter import Interpreter
from refrt.runtime.reference import ReferenceBackend
from refrt.runtime.scheduler import POLICIES, peak_bytes, schedule

__all__ = [
    "POLICIES", "Backend", "CUDAGraphState", "Executable", "Interpreter", "ReferenceBackend", "get_backend",
    "load_backend", "peak_bytes", "schedule", "set_backend",
]  # fmt: skip
