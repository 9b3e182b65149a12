"""Neural networks: Layers, and the functions behind them."""

import sys as _sys

from refrt.nn import functional, initializer, layer, utils
from refrt.nn.clip import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue
from refrt.nn.layer import stateless
from refrt.nn.layer.attention import MultiHeadAttention
from refrt.nn.layer.base import Layer
from refrt.nn.layer.cells import GRUCell, LSTMCell, RNNCellBase, SimpleRNNCell
from refrt.nn.layer.common import Bilinear, Embedding, Identity, Linear, PReLU
from refrt.nn.layer.containers import LayerDict, LayerList, ParameterDict, ParameterList, Sequential
from refrt.nn.layer.conv import Conv1D, Conv1DTranspose, Conv2D, Conv2DTranspose, Conv3D, Conv3DTranspose
from refrt.nn.layer.norm import (
    BatchNorm,
    BatchNorm1D,
    BatchNorm2D,
    BatchNorm3D,
    GroupNorm,
    InstanceNorm1D,
    InstanceNorm2D,
    InstanceNorm3D,
    LayerNorm,
    SyncBatchNorm,
)
from refrt.nn.layer.rnn import GRU, LSTM, RNN, BiRNN, SimpleRNN
from refrt.nn.layer.transformer import (
    Transformer,
    TransformerDecoder,
    TransformerDecoderLayer,
    TransformerEncoder,
    TransformerEncoderLayer,
)
from refrt.nn.reparametrize import SpectralNorm
from refrt.tensor import publishing

globals().update(stateless.LAYERS)
# Paddle code also says `nn.loss.MSELoss` and `nn.layer.activation.ReLU`.
loss = _sys.modules[__name__]
vars(layer).update(activation=loss, loss=loss, pooling=loss)
__getattr__ = publishing.missing_names(__name__)
