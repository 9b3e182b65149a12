"""Neural networks: Layers, and the functions behind them."""

from refrt.nn import functional, initializer
from refrt.nn.layer import stateless
from refrt.nn.layer.base import Layer
from refrt.nn.layer.common import Bilinear, Embedding, Identity, Linear, PReLU
from refrt.nn.layer.containers import LayerDict, LayerList, ParameterDict, ParameterList, Sequential
from refrt.tensor.publishing import missing_names

globals().update(stateless.LAYERS)
__getattr__ = missing_names(__name__)
