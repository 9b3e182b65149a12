"""The Transformer, and its parts."""

from __future__ import annotations

import math
from typing import Any

from refrt import tensor
from refrt.core import Tensor
from refrt.nn import functional as F
from refrt.nn.layer.attention import MultiHeadAttention
from refrt.nn.layer.base import Layer
from refrt.nn.layer.common import Linear
from refrt.nn.layer.containers import LayerList
from refrt.nn.layer.norm import LayerNorm
from refrt.nn.layer.stateless import LAYERS

Dropout = LAYERS["Dropout"]


def _per_part(attr: Any, count: int) -> list[Any]:
    """One attribute for each attention and one for the feed-forward part."""
    if not isinstance(attr, list | tuple):
        return [attr] * count
    return [attr[0], attr[min(1, max(len(attr) - 2, 0))], attr[-1]][:: 4 - count]


class Block(Layer):
    """Attention and a feed-forward network, each around a residual connection."""

    _attentions: tuple[str, ...]
    self_attn: MultiHeadAttention
    norm1: Layer
    norm2: Layer
    dropout1: Layer
    dropout2: Layer

    def __init__(
        self, d_model: int, nhead: int, dim_feedforward: int, dropout: float = 0.1, activation: str = "relu",
        attn_dropout: float | None = None, act_dropout: float | None = None, normalize_before: bool = False,
        weight_attr: Any = None, bias_attr: Any = None, layer_norm_eps: float = 1e-05,
    ) -> None:  # fmt: skip
        super().__init__()
        self._config = (
            d_model, nhead, dim_feedforward, dropout, activation, attn_dropout, act_dropout, normalize_before,
            weight_attr, bias_attr, layer_norm_eps,
        )  # fmt: skip
        parts = len(self._attentions) + 1
        weights, biases = _per_part(weight_attr, parts), _per_part(bias_attr, parts)
        for name, weight, bias in zip(self._attentions, weights, biases):
            rate = dropout if attn_dropout is None else attn_dropout
            setattr(self, name, MultiHeadAttention(d_model, nhead, rate, weight_attr=weight, bias_attr=bias))
        self.linear1 = Linear(d_model, dim_feedforward, weights[-1], biases[-1])
        self.dropout = Dropout(dropout if act_dropout is None else act_dropout)
        self.linear2 = Linear(dim_feedforward, d_model, weights[-1], biases[-1])
        for part in range(1, parts + 1):
            setattr(self, f"norm{part}", LayerNorm(d_model, layer_norm_eps))
            setattr(self, f"dropout{part}", Dropout(dropout))
        self.normalize_before, self.activation = normalize_before, getattr(F, activation)

    def _attend(
        self, attention: Layer, norm: Layer, dropout: Layer, x: Tensor, *rest: Any
    ) -> tuple[Tensor, Any]:
        memory, mask, cache = rest
        y = attention(norm(x) if self.normalize_before else x, memory, memory, mask, cache)
        if cache is not None:
            y, cache = y
        return x + dropout(y) if self.normalize_before else norm(x + dropout(y)), cache

    def _feed_forward(self, norm: Layer, dropout: Layer, x: Tensor) -> Tensor:
        y = self.linear2(self.dropout(self.activation(self.linear1(norm(x) if self.normalize_before else x))))
        return x + dropout(y) if self.normalize_before else norm(x + dropout(y))


class TransformerEncoderLayer(Block):
    _attentions = ("self_attn",)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Any:
        x, cache = self._attend(self.self_attn, self.norm1, self.dropout1, src, None, src_mask, cache)
        x = self._feed_forward(self.norm2, self.dropout2, x)
        return x if cache is None else (x, cache)

    def gen_cache(self, src: Tensor) -> Any:
        return self.self_attn.gen_cache(src)


class TransformerDecoderLayer(Block):
    _attentions = ("self_attn", "cross_attn")
    cross_attn: MultiHeadAttention
    norm3: Layer
    dropout3: Layer

    def forward(
        self, tgt: Tensor, memory: Tensor, tgt_mask: Tensor | None = None, memory_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:  # fmt: skip
        growing, fixed = (None, None) if cache is None else cache
        x, growing = self._attend(self.self_attn, self.norm1, self.dropout1, tgt, None, tgt_mask, growing)
        x, fixed = self._attend(self.cross_attn, self.norm2, self.dropout2, x, memory, memory_mask, fixed)
        x = self._feed_forward(self.norm3, self.dropout3, x)
        return x if cache is None else (x, (growing, fixed))

    def gen_cache(self, memory: Tensor) -> Any:
        return self.self_attn.gen_cache(memory), self.cross_attn.gen_cache(
            memory, memory, MultiHeadAttention.StaticCache
        )


class Blocks(Layer):
    def __init__(self, first: Block, num_layers: int, norm: Layer | None) -> None:
        super().__init__()
        if not hasattr(first, "_config"):
            raise TypeError(f"expected a Transformer layer to repeat, not {type(first).__name__}")
        self.layers = LayerList([first, *(type(first)(*first._config) for _ in range(num_layers - 1))])
        self.num_layers, self.norm = num_layers, norm

    def _through_all(self, x: Tensor, arguments: tuple[Any, ...], cache: Any) -> Any:
        caches = []
        for depth, layer in enumerate(self.layers):
            if cache is None:
                x = layer(x, *arguments)
            else:
                x, new = layer(x, *arguments, cache[depth])
                caches.append(new)
        x = x if self.norm is None else self.norm(x)
        return x if cache is None else (x, caches)


class TransformerEncoder(Blocks):
    def __init__(self, encoder_layer: Block, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Any:
        return self._through_all(src, (src_mask,), cache)

    def gen_cache(self, src: Tensor) -> list[Any]:
        return [layer.gen_cache(src) for layer in self.layers]


class TransformerDecoder(Blocks):
    def __init__(self, decoder_layer: Block, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self, tgt: Tensor, memory: Tensor, tgt_mask: Tensor | None = None, memory_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:  # fmt: skip
        return self._through_all(tgt, (memory, tgt_mask, memory_mask), cache)

    def gen_cache(self, memory: Tensor, do_zip: bool = False) -> list[Any]:
        caches = [layer.gen_cache(memory) for layer in self.layers]
        return list(zip(*caches)) if do_zip else caches


class Transformer(Layer):
    def __init__(
        self, d_model: int = 512, nhead: int = 8, num_encoder_layers: int = 6, num_decoder_layers: int = 6,
        dim_feedforward: int = 2048, dropout: float = 0.1, activation: str = "relu",
        attn_dropout: float | None = None, act_dropout: float | None = None, normalize_before: bool = False,
        weight_attr: Any = None, bias_attr: Any = None, custom_encoder: Any = None,
        custom_decoder: Any = None,
    ) -> None:  # fmt: skip
        super().__init__()
        config = (
            d_model, nhead, dim_feedforward, dropout, activation, attn_dropout, act_dropout, normalize_before,
            weight_attr, bias_attr,
        )  # fmt: skip
        self.encoder, self.decoder, self.d_model, self.nhead = custom_encoder, custom_decoder, d_model, nhead
        if custom_encoder is None:
            self.encoder = TransformerEncoder(
                TransformerEncoderLayer(*config), num_encoder_layers, LayerNorm(d_model)
            )
        if custom_decoder is None:
            self.decoder = TransformerDecoder(
                TransformerDecoderLayer(*config), num_decoder_layers, LayerNorm(d_model)
            )

    def forward(
        self, src: Tensor, tgt: Tensor, src_mask: Tensor | None = None, tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
    ) -> Tensor:  # fmt: skip
        return self.decoder(
            tgt, self.encoder(src, src_mask=src_mask), tgt_mask=tgt_mask, memory_mask=memory_mask
        )

    def generate_square_subsequent_mask(self, length: int) -> Tensor:
        return tensor.full([length, length], -math.inf).triu(1)
