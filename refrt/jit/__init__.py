"""Dynamic to static: converting, running, saving and loading."""

from refrt.jit.api import enable_to_static, ignore_module, not_to_static, scheduling_priority, to_static
from refrt.jit.dy2static.errors import ConversionError
from refrt.jit.loading import load
from refrt.jit.lowered import Lowered
from refrt.jit.run_hook import replace_run_impl_guard
from refrt.jit.saving import save
from refrt.jit.static_function import StaticFunction
from refrt.jit.translated_layer import TranslatedLayer
from refrt.runtime import CUDAGraphState, get_backend, set_backend

__all__ = [
    "CUDAGraphState", "ConversionError", "Lowered", "StaticFunction", "TranslatedLayer", "enable_to_static",
    "get_backend", "ignore_module", "load", "not_to_static", "replace_run_impl_guard", "save",
    "scheduling_priority", "set_backend", "to_static",
]  # fmt: skip
