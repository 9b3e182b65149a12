"""Choosing a device."""

from refrt.core.devices import get_device, set_device, synchronize
from refrt.tensor.publishing import missing_names

__all__ = ["get_device", "set_device", "synchronize"]
__getattr__ = missing_names(__name__)
