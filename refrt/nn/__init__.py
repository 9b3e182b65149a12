"""Neural networks: Layers, and the functions behind them."""

from refrt.nn import functional, initializer, utils
from refrt.nn.clip import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue
from refrt.nn.layer import stateless
from refrt.nn.layer.attention import MultiHeadAttention
from refrt.nn.layer.base import Layer
from refrt.nn.layer.cells import GRUCell, LSTMCell, RNNCellBase, SimpleRNNCell
from refrt.nn.layer.common import Bilinear, Embedding, Identity, Linear, PReLU
from refrt.nn.layer.containers import LayerDict, LayerList, ParameterDict, ParameterList, Sequential
from refrt.nn.layer.conv import Conv1D, Conv1DTranspose, Conv2D, Conv2DTranspose, Conv3D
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
)
from refrt.nn.layer.rnn import GRU, LSTM, RNN, BiRNN, SimpleRNN
from refrt.nn.layer.transformer import (
    Transformer,
    TransformerDecoder,
    TransformerDecoderLayer,
    TransformerEncoder,
    TransformerEncoderLayer,
)
from refrt.tensor import publishing

globals().update(stateless.LAYERS)
loss = stateless  # Older Paddle code says `nn.loss.MSELoss`.
__getattr__ = publishing.missing_names(__name__)
