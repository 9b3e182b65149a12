"""CPU kernels. Only `compiler` and what it imports load Numba, so a warm cache never does."""
