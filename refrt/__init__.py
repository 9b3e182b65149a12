"""A readable reference runtime for Paddle's dynamic-to-static system."""

# SciPy is loaded late and needs this, which cannot be imported in a thread that outlives the script.
import concurrent.futures.thread as _thread_pools
import importlib as _importlib
import typing as _typing

import numpy as _np
from numpy import e, inf, nan, newaxis, pi

from refrt import (
    amp,
    autograd,
    device,
    distributed,
    framework,
    io,
    linalg,
    metric,
    nn,
    optimizer,
    regularizer,
    tensor,
)
from refrt.autograd import enable_grad, grad, is_grad_enabled, no_grad, set_grad_enabled
from refrt.core import Tensor
from refrt.core import dtypes as _dtypes
from refrt.core.dtypes import get_default_dtype, set_default_dtype
from refrt.core.random import get_rng_state, seed, set_rng_state
from refrt.device import (
    get_device,
    is_compiled_with_cuda,
    is_compiled_with_rocm,
    is_compiled_with_xpu,
    set_device,
)
from refrt.distributed import DataParallel
from refrt.nn.parameters import ParamAttr, create_parameter
from refrt.tensor import *
from refrt.tensor.places import CPUPlace, CUDAPlace
from refrt.tensor.publishing import missing_names as _missing_names

if _typing.TYPE_CHECKING:
    from refrt import jit, static
    from refrt.formats import load, save
    from refrt.static.program import enable_static

dtype = _np.dtype
bool, uint8, int8, int16, int32, int64, float16, float32, float64 = map(dtype, _dtypes.NAMES)

# The converter and the file formats are most of the code. They load when first named.
_LATE_MODULES = ("formats", "jit", "passes", "runtime", "static")
_LATE_FUNCTIONS = {"load": "formats", "save": "formats", "enable_static": "static.program"}


def __getattr__(name: str) -> _typing.Any:
    if name in _LATE_MODULES:
        return _importlib.import_module(f"refrt.{name}")
    if name in _LATE_FUNCTIONS:
        return getattr(_importlib.import_module(f"refrt.{_LATE_FUNCTIONS[name]}"), name)
    if name == "__version__":
        return _importlib.import_module("importlib.metadata").version(__name__)
    return _missing_names(__name__)(name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LATE_MODULES, *_LATE_FUNCTIONS})
