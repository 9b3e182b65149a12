"""The model of `refrt demo`: a branch and a loop that depend on data, and a hand-written gradient."""

from typing import Any

import refrt as paddle
from refrt import Tensor, nn
from refrt.autograd import PyLayer


class Sine(PyLayer):
    """The sine of `x`, whose gradient goes to `soft` instead: a straight-through estimator."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, soft: Tensor) -> Any:
        y = paddle.sin(x)  # `soft` is never read.
        slope = paddle.cos(x)
        ctx.save_for_backward(slope)
        peak = y.max()
        return y, peak

    @staticmethod
    def backward(ctx: Any, dy: Tensor, _: Tensor) -> Any:
        (slope,) = ctx.saved_tensor()
        return None, dy * slope


class TinyNet(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(4, 16)
        self.head = nn.Linear(16, 1)

    def forward(self, x: Tensor) -> Tensor:
        h = self.embed(x)
        if x.mean() > 0:  # Both arms are kept.
            h = paddle.tanh(h)
        else:
            h = h * 2
        while h.max() > 0.9:  # Data decides how often.
            h = h * 0.75
        with paddle.no_grad():
            hard = h.clip(-0.5, 0.5)
        y, peak = Sine.apply(hard, h)  # `peak` is unused.
        return self.head(y)
