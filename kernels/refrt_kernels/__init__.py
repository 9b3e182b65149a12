"""Numba kernels for the CPU and for CUDA. Nothing here imports refrt."""
