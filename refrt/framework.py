"""Paddle has these names under `paddle.framework` too."""

from refrt.core.dtypes import get_default_dtype, set_default_dtype
from refrt.core.random import seed
from refrt.nn.parameters import ParamAttr
from refrt.tensor import in_dynamic_mode
from refrt.tensor.publishing import missing_names

__all__ = ["ParamAttr", "get_default_dtype", "in_dynamic_mode", "seed", "set_default_dtype"]
__getattr__ = missing_names(__name__)
