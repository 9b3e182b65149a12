"""A readable reference runtime for Paddle's dynamic-to-static system."""

import numpy as _np
from numpy import e, inf, nan, newaxis, pi

from refrt import autograd, device, io, jit, linalg, nn, optimizer, regularizer, static, tensor
from refrt.autograd import enable_grad, grad, is_grad_enabled, no_grad, set_grad_enabled
from refrt.core import Tensor
from refrt.core import dtypes as _dtypes
from refrt.core.dtypes import get_default_dtype, set_default_dtype
from refrt.core.random import seed
from refrt.device import get_device, is_compiled_with_cuda, set_device
from refrt.formats import load, save
from refrt.nn.parameters import ParamAttr, create_parameter
from refrt.tensor import *
from refrt.tensor.places import CPUPlace, CUDAPlace
from refrt.tensor.publishing import missing_names as _missing_names

dtype = _np.dtype
bool, uint8, int8, int16, int32, int64, float16, float32, float64 = map(dtype, _dtypes.NAMES)

__getattr__ = _missing_names(__name__)
