"""The Numba backend on the CPU."""

from refrt.runtime.cpu.replay import CpuBackend

__all__ = ["CpuBackend"]
