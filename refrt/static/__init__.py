"""The names from `paddle.static` that converted code uses."""

from refrt.jit.input_spec import InputSpec
from refrt.static import nn

__all__ = ["InputSpec", "nn"]
