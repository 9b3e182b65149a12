"""refrt's own backends, run just as a converted function runs them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from refrt.core import devices
from refrt.ir import Program
from refrt.oracle.backend import Backend
from refrt.runtime import CUDAGraphState, Executable, load_backend


class Numba(Backend):
    """The fused kernels, captured and replayed, on `"cpu"` or `"gpu"`."""

    engine = "numba"

    def __init__(self, device: str = "cpu") -> None:
        if device not in ("cpu", "gpu"):
            raise ValueError(f"unknown device {device!r}; the devices are 'cpu' and 'gpu'")
        if device == "gpu":
            devices.gpu().require()
        self.device = device

    @property
    def name(self) -> str:
        return self.engine if self.device == "cpu" else f"{self.engine} ({self.device})"

    @property
    def source(self) -> str:
        return f"oracle.{type(self).__name__}({self.device!r})" if self.device != "cpu" else repr(self.engine)

    def run(self, program: Program, arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        memory = load_backend("numba" if self.device == "gpu" else "reference", self.device)
        executable = Executable(program, self.engine, self.device)
        results = executable.run([memory.upload(array) for array in arrays], CUDAGraphState.CAPTURE)
        return [np.array(memory.download(result)) for result in results]


class Reference(Numba):
    """The ops' NumPy definitions, in the program's own dtypes."""

    engine = "reference"
