"""`InputSpec`, and the core of Paddle's static-graph mode."""

from refrt.jit.input_spec import InputSpec
from refrt.static import nn
from refrt.static.executor import Executor
from refrt.static.program import Program, data, default_main_program, default_startup_program, program_guard
from refrt.tensor.publishing import missing_names

__all__ = [
    "Executor", "InputSpec", "Program", "data", "default_main_program", "default_startup_program", "nn",
    "program_guard",
]  # fmt: skip
__getattr__ = missing_names(__name__)
