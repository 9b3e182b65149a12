"""Choosing a device."""

from refrt.core import Tensor, devices
from refrt.core.devices import set_device, synchronize
from refrt.tensor.publishing import missing_names


def get_device(input: Tensor | None = None) -> str | int:
    """The default device's name; or the number of the GPU that holds `input`, -1 for the CPU."""
    return devices.get_device() if input is None else -int(input.place.is_cpu_place())


def is_compiled_with_cuda() -> bool:
    """Can `set_device("gpu")` succeed? That is what Paddle programs ask this for."""
    try:
        return devices.device_name("gpu") == "gpu"
    except RuntimeError:
        return False


def is_compiled_with_xpu() -> bool:
    return False


def is_compiled_with_rocm() -> bool:
    return False


def is_compiled_with_custom_device(device_type: str) -> bool:
    return False


def get_all_custom_device_type() -> list[str]:
    return []


__all__ = [
    "get_all_custom_device_type", "get_device", "is_compiled_with_cuda", "is_compiled_with_custom_device",
    "is_compiled_with_rocm", "is_compiled_with_xpu", "set_device", "synchronize",
]  # fmt: skip
__getattr__ = missing_names(__name__)
