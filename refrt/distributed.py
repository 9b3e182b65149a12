"""What a training script asks about its fellow processes. refrt trains in one, so it has none."""

from __future__ import annotations

from typing import Any

from refrt.core.checks import require_type
from refrt.nn import Layer
from refrt.tensor.publishing import missing_names


def get_rank(group: Any = None) -> int:
    return 0


def get_world_size(group: Any = None) -> int:
    return 1


class ParallelEnv:
    rank = local_rank = device_id = dev_id = 0
    world_size = nranks = 1


def init_parallel_env() -> None:
    """There is nobody to connect to."""


def barrier(group: Any = None) -> None:
    """There is nobody to wait for."""


class DataParallel(Layer):
    """It calls `layers`, and its checkpoints are those of `layers`."""

    def __init__(self, layers: Layer, *, find_unused_parameters: bool = False) -> None:
        super().__init__()
        require_type(layers, Layer, "layers", "a Layer")
        self._layers = layers

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self._layers(*inputs, **kwargs)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._layers.state_dict(*args, **kwargs)


__all__ = ["ParallelEnv", "barrier", "get_rank", "get_world_size", "init_parallel_env"]
__getattr__ = missing_names(__name__)
