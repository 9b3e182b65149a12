"""Choosing a device."""

from refrt.core import devices
from refrt.core.devices import get_device, set_device, synchronize
from refrt.tensor.publishing import missing_names


def is_compiled_with_cuda() -> bool:
    """Can `set_device("gpu")` succeed? That is what Paddle programs ask this for."""
    try:
        return devices.device_name("gpu") == "gpu"
    except RuntimeError:
        return False


__all__ = ["get_device", "is_compiled_with_cuda", "set_device", "synchronize"]
__getattr__ = missing_names(__name__)
