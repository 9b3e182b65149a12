"""Small Layers that between them use everything that a saved model can hold."""

import refrt
from formats.exchange import normal
from refrt import nn
from refrt.static import InputSpec


class Reversed(refrt.autograd.PyLayer):
    """Its backward is nothing like the derivative of its forward."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return refrt.tanh(x)

    @staticmethod
    def backward(ctx, dy):
        return -3 * dy * ctx.saved_tensor()[0]


class Everything(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.tied = nn.Linear(3, 4), nn.Linear(4, 4), nn.Linear(4, 4)
        self.tied.weight = self.second.weight
        self.norm, self.drop = nn.BatchNorm1D(4), nn.Dropout(0.5)
        self.register_buffer("calls", refrt.zeros([], "int64"))

    def forward(self, x, steps):
        assert steps >= 0, "steps cannot be negative"
        self.calls.add_(refrt.ones([], "int64"))
        h, states = Reversed.apply(self.drop(self.norm(self.first(x)))), []
        for _ in range(steps):
            h = refrt.tanh(self.second(h)) if h.sum() > 0 else nn.functional.gelu(self.tied(h))
            states.append(h)
        states.append(h * 2)
        return {"last": h, "all": (refrt.stack(states), None), "rows": x.shape[0], "name": "everything"}

    @refrt.jit.to_static(input_spec=[InputSpec([None, 3], name="rows")])
    def embed(self, x):
        return self.first(x)


SPECS = [InputSpec([None, 3]), InputSpec([], "int64")]


def seeded(layer):
    for number, parameter in enumerate(layer.parameters()):
        if not parameter.stop_gradient:
            parameter.set_value(0.5 * normal(*parameter.shape, seed=number))
    return layer


def saved(layer, folder, *specs, **options):
    refrt.jit.save(layer, folder / "model", list(specs) or None, **options)
    return refrt.jit.load(folder / "model")
