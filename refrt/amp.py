"""Mixed precision, switched off, as Paddle has it on a CPU. Scripts that ask for it run in full precision."""

from __future__ import annotations

import warnings
from contextlib import ContextDecorator
from typing import Any

from refrt.core import Tensor
from refrt.tensor.publishing import missing_names


def _decline(enable: bool) -> None:
    if enable:
        warnings.warn("refrt has no mixed precision, so every op keeps its operands' dtype", stacklevel=3)


class auto_cast(ContextDecorator):
    def __init__(
        self, enable: bool = True, custom_white_list: Any = None, custom_black_list: Any = None,
        level: str = "O1", dtype: str = "float16", use_promote: bool = True,
    ) -> None:  # fmt: skip
        _decline(enable and level != "O0")

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass


def decorate(
    models: Any, optimizers: Any = None, level: str = "O1", dtype: str = "float16",
    master_weight: bool | None = None, save_dtype: str | None = None, master_grad: bool = False,
    excluded_layers: Any = None,
) -> Any:  # fmt: skip
    _decline(level == "O2")
    return models if optimizers is None else (models, optimizers)


class GradScaler:
    """In full precision gradients do not underflow, so the scale is 1."""

    def __init__(
        self, enable: bool = True, init_loss_scaling: float = 65536.0, incr_ratio: float = 2.0,
        decr_ratio: float = 0.5, incr_every_n_steps: int = 2000, decr_every_n_nan_or_inf: int = 1,
        use_dynamic_loss_scaling: bool = True,
    ) -> None:  # fmt: skip
        _decline(enable)

    def is_enable(self) -> bool:
        return False

    def scale(self, var: Tensor) -> Tensor:
        return var

    def unscale_(self, optimizer: Any) -> None:
        pass

    def step(self, optimizer: Any) -> None:
        optimizer.step()

    def minimize(self, optimizer: Any, *_: Any) -> None:
        optimizer.step()

    def update(self) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: Any) -> None:
        pass


__all__ = ["GradScaler", "auto_cast", "decorate"]
__getattr__ = missing_names(__name__)
