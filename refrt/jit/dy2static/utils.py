"""Paddle's import path for the graph states."""

from refrt.runtime import CUDAGraphState

__all__ = ["CUDAGraphState"]
