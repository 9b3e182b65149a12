"""Which device a tensor is on, and moving it to the other."""

from __future__ import annotations

from dataclasses import dataclass

from refrt.core import Tensor, apply, devices, state
from refrt.ops.marks import IDENTITY


@dataclass(frozen=True, repr=False)
class Place:
    device: str

    def is_cpu_place(self) -> bool:
        return self.device == "cpu"

    def is_gpu_place(self) -> bool:
        return self.device != "cpu"

    def __repr__(self) -> str:
        return f"Place({self.device})"


def CPUPlace() -> Place:
    return Place("cpu")


def CUDAPlace(index: int) -> Place:
    return Place(f"gpu:{index}")


def place_of(x: Tensor) -> Place:
    """A converted program runs on one device as a whole."""
    if state.trace is not None:
        return Place(devices.get_device())
    return CPUPlace() if devices.device_of(x._data) == "cpu" else CUDAPlace(0)


def moved(x: Tensor, device: object) -> Tensor:
    name = devices.device_name(device)
    copy = apply(IDENTITY, x)
    if state.trace is None:
        copy._data = devices.to_device(copy._data, name)
    return copy


def convert_in_place(x: Tensor, device: object, dtype: object) -> None:
    """Give a handle another device or dtype, which `assign` never does. Whoever holds it keeps it."""
    if state.trace is not None:
        state.trace.refuse("A Layer cannot change its device or dtype in converted code.", "do it beforehand")
    x._data, x._view = x.detach().to(device=device, dtype=dtype)._data, None
    if x.grad is not None:
        convert_in_place(x.grad, device, dtype)
