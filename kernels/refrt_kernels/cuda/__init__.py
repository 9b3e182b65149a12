"""The CUDA kernels: Numba source written from a description, for a card or for Numba's simulator."""
