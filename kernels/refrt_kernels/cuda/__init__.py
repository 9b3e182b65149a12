"""The CUDA kernels: Numba source written from a description, for a card or for Numba's simulator."""

import numpy as np

if not hasattr(np, "row_stack"):  # numba-cuda 0.30 registers this name, which NumPy 2.5 removed.
    vars(np)["row_stack"] = np.vstack
