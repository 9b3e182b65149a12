"""Running programs: the scheduler, the interpreter, the backends, and capture and replay."""

from refrt.runtime.backend import Backend, get_backend, load_backend, set_backend
from refrt.runtime.executable import CUDAGraphState, Executable
from refrt.runtime.interpreter import Interpreter
from refrt.runtime.profiler import Profile, profile
from refrt.runtime.reference import ReferenceBackend
from refrt.runtime.scheduler import POLICIES, peak_bytes, schedule
from refrt.runtime.stepper import Stepper

__all__ = [
    "POLICIES", "Backend", "CUDAGraphState", "Executable", "Interpreter", "Profile", "ReferenceBackend",
    "Stepper", "get_backend", "load_backend", "peak_bytes", "profile", "schedule", "set_backend",
]  # fmt: skip
