"""The model of `refrt demo`: a branch and a loop that depend on data, and a hand-written gradient."""

from typing import Any

import refrt as paddle
from refrt import Tensor, nn
from refrt.autograd import PyLayer


class Squash(PyLayer):
    """tanh, with a gradient that is capped at `limit`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, limit: Tensor) -> Any:
        y = paddle.tanh(x)
        ctx.save_for_backward(y, limit)  # Only backward reads `limit`.
        peak = y.max()
        return y, peak

    @staticmethod
    def backward(ctx: Any, dy: Tensor, dpeak: Tensor) -> Any:
        y, limit = ctx.saved_tensor()
        dx = dy * (1 - y * y)
        return paddle.minimum(dx, limit), None


class TinyNet(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(4, 16)
        self.head = nn.Linear(16, 1)

    def forward(self, x: Tensor) -> Tensor:
        h = self.embed(x)
        if x.mean() > 0:  # Both arms go into the program.
            h = paddle.sin(h)
        else:
            h = h * 2
        while h.max() > 0.9:  # The data decides how often.
            h = h * 0.75
        with paddle.no_grad():
            limit = h.max() / 50
        y, peak = Squash.apply(h, limit)  # Nobody uses `peak`.
        return self.head(y)
