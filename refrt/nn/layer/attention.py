"""Multi-head attention."""

from __future__ import annotations

from typing import Any, NamedTuple

from refrt import tensor
from refrt.core import Tensor
from refrt.nn import functional as F
from refrt.nn.layer.base import Layer
from refrt.nn.layer.common import Linear
from refrt.tensor.sizes import require_positive_ints, require_rank


class MultiHeadAttention(Layer):
    class Cache(NamedTuple):
        """The keys and values so far, as [batch, heads, length, width]. Each call adds to them."""

        k: Tensor
        v: Tensor

    class StaticCache(NamedTuple):
        """Keys and values that are used as they are."""

        k: Tensor
        v: Tensor

    def __init__(
        self, embed_dim: int, num_heads: int, dropout: float = 0.0, kdim: int | None = None,
        vdim: int | None = None, need_weights: bool = False, weight_attr: Any = None, bias_attr: Any = None,
    ) -> None:  # fmt: skip
        super().__init__()
        require_positive_ints(embed_dim=embed_dim, num_heads=num_heads)
        if embed_dim % num_heads:
            raise ValueError(f"embed_dim {embed_dim} cannot be split among {num_heads} heads")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim, self.dropout, self.need_weights = (
            kdim or embed_dim,
            vdim or embed_dim,
            dropout,
            need_weights,
        )
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            Linear(width, embed_dim, weight_attr, bias_attr)
            for width in (embed_dim, self.kdim, self.vdim, embed_dim)
        )

    def _heads(self, x: Tensor) -> Tensor:
        return x.reshape([0, 0, self.num_heads, self.head_dim]).transpose([0, 2, 1, 3])

    def compute_kv(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        return self._heads(self.k_proj(key)), self._heads(self.v_proj(value))

    def gen_cache(self, key: Tensor, value: Any = None, type: Any = Cache) -> Any:
        if type is self.StaticCache:
            return self.StaticCache(*self.compute_kv(key, key if value is None else value))
        if value is None:
            key = value = tensor.zeros([key.shape[0], self.num_heads, 0, self.head_dim], key.dtype)
        return self.Cache(key, value)

    def forward(
        self, query: Tensor, key: Tensor | None = None, value: Tensor | None = None,
        attn_mask: Tensor | None = None, cache: Any = None,
    ) -> Any:  # fmt: skip
        """A bool or integer mask marks what may be seen; a float mask is added to the scores."""
        require_rank(query, 3, "the query")
        q = self._heads(self.q_proj(query))
        if isinstance(cache, self.StaticCache):
            k, v = cache
        else:
            k, v = self.compute_kv(query if key is None else key, query if value is None else value)
            if cache is not None:
                k, v = tensor.concat([cache.k, k], 2), tensor.concat([cache.v, v], 2)
                cache = self.Cache(k, v)
        scores = tensor.matmul(q, k, False, True) * self.head_dim**-0.5
        if attn_mask is not None:
            mask = attn_mask.astype(scores.dtype)
            scores = scores + (mask if attn_mask.dtype.kind == "f" else (mask - 1) * 1e9)
        weights = F.dropout(F.softmax(scores), self.dropout, None, self.training)
        output = self.out_proj((weights @ v).transpose([0, 2, 1, 3]).flatten(2))
        extras = ([weights] if self.need_weights else []) + ([] if cache is None else [cache])
        return (output, *extras) if extras else output
