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


__all__ = ["get_device", "is_compiled_with_cuda", "set_device", "synchronize"]
__getattr__ = missing_names(__name__)
