"""Layers that only remember the settings of one function. Each is a line of a table."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from refrt.nn import functional as F
from refrt import tensor
from refrt.nn.layer.base import Layer


class Stateless(Layer):
    """Each setting is an attribute, and is passed by name on every call."""

    _function: Callable[..., Any]
    _settings: tuple[str, ...]
    _takes_mode: bool
    __signature__: inspect.Signature

    def __init__(self, *args: Any, name: str | None = None, **kwargs: Any) -> None:
        super().__init__()
        try:
            bound = self.__signature__.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}(): {error}") from None
        bound.apply_defaults()
        vars(self).update(bound.arguments)

    def forward(self, *inputs: Any, **named_inputs: Any) -> Any:
        settings = {key: getattr(self, key) for key in self._settings}
        if self._takes_mode:
            settings["training"] = self.training
        return self._function(*inputs, **named_inputs, **settings)

    def extra_repr(self) -> str:
        return ", ".join(f"{key}={getattr(self, key)!r}" for key in self._settings)


def stateless(name: str, function: Callable[..., Any], settings: str = "", **defaults: Any) -> type[Layer]:
    """A Layer whose constructor takes `settings`, in that order, with the function's own defaults."""
    own = inspect.signature(function).parameters
    parameters = [own[key].replace(default=defaults.get(key, own[key].default)) for key in settings.split()]
    members = {
        "__doc__": f"`{function.__name__}` as a Layer.",
        "__module__": __name__,
        "__signature__": inspect.Signature(parameters),
        "_function": staticmethod(function),
        "_settings": tuple(settings.split()),
        "_takes_mode": "training" in own,
    }
    return type(name, (Stateless,), members)


TABLE: dict[str, tuple[Callable[..., Any], str]] = {
    "CELU": (F.celu, "alpha"),
    "ELU": (F.elu, "alpha"),
    "GELU": (F.gelu, "approximate"),
    "GLU": (F.glu, "axis"),
    "Hardshrink": (F.hardshrink, "threshold"),
    "Hardsigmoid": (F.hardsigmoid, ""),
    "Hardswish": (F.hardswish, ""),
    "Hardtanh": (F.hardtanh, "min max"),
    "LeakyReLU": (F.leaky_relu, "negative_slope"),
    "LogSigmoid": (F.log_sigmoid, ""),
    "LogSoftmax": (F.log_softmax, "axis"),
    "Maxout": (F.maxout, "groups axis"),
    "Mish": (F.mish, ""),
    "ReLU": (F.relu, ""),
    "ReLU6": (F.relu6, ""),
    "RReLU": (F.rrelu, "lower upper"),
    "SELU": (F.selu, "scale alpha"),
    "Sigmoid": (F.sigmoid, ""),
    "SiLU": (F.silu, "inplace"),
    "Silu": (F.silu, "inplace"),
    "Softmax": (F.softmax, "axis"),
    "Softplus": (F.softplus, "beta threshold"),
    "Softshrink": (F.softshrink, "threshold"),
    "Softsign": (F.softsign, ""),
    "Swish": (F.swish, ""),
    "Tanh": (F.tanh, ""),
    "Tanhshrink": (F.tanhshrink, ""),
    "ThresholdedReLU": (F.thresholded_relu, "threshold value"),
    "Dropout": (F.dropout, "p inplace axis mode"),
    "Dropout2D": (F.dropout2d, "p data_format"),
    "Dropout3D": (F.dropout3d, "p data_format"),
    "CosineSimilarity": (F.cosine_similarity, "axis eps"),
    "PairwiseDistance": (F.pairwise_distance, "p epsilon keepdim"),
    "Unflatten": (tensor.unflatten, "axis shape"),
}
LAYERS = {name: stateless(name, *entry) for name, entry in TABLE.items()}
LAYERS["Flatten"] = stateless("Flatten", tensor.flatten, "start_axis stop_axis", start_axis=1)
globals().update(LAYERS)  # Pickle looks for them here.
