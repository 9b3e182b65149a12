# %% [markdown]
"""
# 8. PyLayer, and pruning it

Sometimes the chain rule is not what you want. The length of a vector has a square root in it, and at zero
the rules multiply infinity by nothing:
"""

# %%
import numpy as np
from course import exercise, show

import refrt as paddle
from refrt.autograd import PyLayer
from refrt.jit import to_static
from refrt_viz import draw

paddle.jit.set_backend("reference")


def gradient_of(function, numbers):
    x = paddle.to_tensor(numbers, stop_gradient=False)
    function(x).sum().backward()
    return x.grad.numpy()


print(gradient_of(lambda x: (x * x).sum().sqrt(), [0.0, 0.0]))

# %% [markdown]
"""
A `PyLayer` lets you write the backward yourself. On the tape it is one step, like an op with its own rule.
"""


# %%
class Length(PyLayer):
    @staticmethod
    def forward(ctx, x):
        length = (x * x).sum().sqrt()
        ctx.save_for_backward(x, length)
        return length

    @staticmethod
    def backward(ctx, dy):
        x, length = ctx.saved_tensor()
        return dy * x / length.clip(min=1e-12)


print(gradient_of(Length.apply, [0.0, 0.0]), gradient_of(Length.apply, [3.0, 4.0]))

# %% [markdown]
"""
## A PyLayer in a program

If a trace simply ran through `forward`, chapter 6 would differentiate those ops, and the `nan` would be
back. So [`trace_pylayer`](../refrt/jit/dy2static/custom_gradients.py) traces both methods, and makes one
node with two regions. What `ctx` carried becomes extra results of the first region, and arguments of the
second. To differentiate the node is to paste in its second region.
"""

# %%
length = to_static(lambda x: Length.apply(x))
print(gradient_of(length, [0.0, 0.0]))
print(length.lower(paddle.to_tensor([3.0, 4.0], stop_gradient=False)).traced)

# %% [markdown]
"""
## Build it: pruning

That node is a wall. To chapter 3's dead-code pass it is one op: if any result is used, all of it stays,
and so does everything that feeds it. Here a node has an output that nobody uses, and an operand that only
that output needs.
"""

# %%
node = {
    "operands": ["x", "reference"],
    "body": {"y": ("tanh", "x"), "gap": ("subtract", "y", "reference"), "drift": ("abs", "gap")},
    "results": ["y", "drift"],
}


def prune_results(node, used):
    results = [name for name in node["results"] if name in used]
    live, body = set(results), {}
    for name, (op, *operands) in reversed(node["body"].items()):
        if name in live:
            live.update(operands)
            body = {name: (op, *operands)} | body
    return node | {"body": body, "results": results}


def prune_operands(node):
    read = {operand for _, *operands in node["body"].values() for operand in operands}
    return node | {"operands": [name for name in node["operands"] if name in read | set(node["results"])]}


print("results first: ", prune_operands(prune_results(node, used={"y"})))
print("operands first:", prune_results(prune_operands(node), used={"y"}))

# %% [markdown]
"""
Order matters: dropping a result is what frees the operand. Once `reference` is no longer an operand,
whatever computed it outside is dead too.

There is a trap. A hand-written backward takes one gradient per output, and returns one per input, *by
position*. It may also give a gradient to an input that the forward never reads. Prune first, and the
positions shift and that gradient is lost. So refrt prunes **after** differentiating, when the backward
program already has its own copy of the backward region.

## The real thing

This PyLayer has both kinds of waste. `drift` is never used. And `probe` is not read by the forward at all:
it is there only to receive a gradient, the size of the one that passes through.
"""


# %%
class Monitored(PyLayer):
    @staticmethod
    def forward(ctx, x, reference, probe):
        y = paddle.tanh(x)
        ctx.save_for_backward(y)
        return y, (y - reference).abs()

    @staticmethod
    def backward(ctx, dy, d_drift):
        (y,) = ctx.saved_tensor()
        return dy * (1 - y * y), None, dy.abs().sum()


@to_static
def model(x, probe):
    y, drift = Monitored.apply(x, paddle.exp(x), probe)
    return y * 3


x = paddle.to_tensor([0.5, 1.0], stop_gradient=False)
probe = paddle.to_tensor(0.0, stop_gradient=False)
lowered = model.lower(x, probe)
for stage in ("split", "pylayer_results_pruned", "pylayer_operands_pruned"):
    body = lowered.stages[stage].body
    (pylayer,) = (node for node in body.nodes if node.name == "pylayer")
    inside = " ".join(node.name for node in pylayer.regions[0].nodes if node.name != "identity")
    before = " ".join(node.name for node in body.nodes[: body.nodes.index(pylayer)]) or "nothing"
    print(
        f"{stage:24} {len(pylayer.operands)} in, {len(pylayer.results)} out; inside: {inside}; before: {before}"
    )

show(draw(lowered, "pylayer"), "pruning")

# %% [markdown]
"""
Those are [`prune_pylayer_results`](../refrt/passes/pylayer.py) and
[`prune_pylayer_operands`](../refrt/passes/pylayer.py). Of the two results that remain, one is the output
and one is saved. `probe` is gone from the node, and still gets its gradient:
"""

# %%
model(x, probe).sum().backward()
print("x:", x.grad.numpy(), " probe:", probe.grad.numpy())

# %% [markdown]
"""
## In Paddle

| Here | There |
|---|---|
| `PyLayer` | `PyLayer` and `PyLayerContext` in `autograd/py_layer.py` |
| `trace_pylayer` | `StaticPyLayer` in `jit/dy2static/py_layer.py`, and `static_pylayer` in `static/nn/static_pylayer.py` |
| The node | `PyLayerOp` in `include/paddle/fluid/pir/dialect/operator/ir/manual_pylayer_op.h` |
| Changing its results and operands | `UpdateOutput` and `UpdateInput` in `include/paddle/fluid/pir/dialect/operator/ir/manual_pylayer_op.h` |

## Exercises

**1.** Write a PyLayer that passes `x` through unchanged, and clips its gradient to between -1 and 1.
"""


# %%
class ClipGradient(PyLayer):
    @staticmethod
    def forward(ctx, x):
        raise NotImplementedError


@exercise(ClipGradient)
def check(ClipGradient):
    def loss(x):
        return ClipGradient.apply(x) ** 2

    assert loss(paddle.to_tensor([3.0])).tolist() == [9]
    for function in (loss, to_static(loss)):
        assert gradient_of(function, [-3.0, 0.25, 3.0]).tolist() == [-1, 0.5, 1]


# %% [markdown]
"""
**2.** A PyLayer also chooses what is saved. `sin(exp(x))` would keep `exp(x)`. Write it so that the forward
program saves nothing but its argument, and the backward computes the rest again.
"""


# %%
class Thrifty(PyLayer):
    @staticmethod
    def forward(ctx, x):
        raise NotImplementedError


@exercise(Thrifty)
def check(Thrifty):
    static = to_static(lambda x: Thrifty.apply(x))
    assert np.allclose(static(x).numpy(), x.exp().sin().numpy())
    assert np.allclose(gradient_of(static, [0.5, 1.0]), gradient_of(lambda x: x.exp().sin(), [0.5, 1.0]))
    inlined = static.lower(x).stages["inlined"]
    assert all(value.producer is None for value in inlined.results("saved")), "Save only x."


# %% [markdown]
"""
**3.** Prune a chain of toy nodes, where the results of one are operands of the next. Return the new list,
without the nodes that have no results left. In which direction should you go, to need only one pass?
"""


# %%
def prune_chain(nodes, used):
    raise NotImplementedError


@exercise(prune_chain)
def check(prune_chain):
    first = {"operands": ["seed"], "body": {"noise": ("exp", "seed")}, "results": ["noise"]}
    body = {"x": ("abs", "data"), "reference": ("sin", "noise")}
    second = {"operands": ["data", "noise"], "body": body, "results": ["x", "reference"]}
    assert [each["operands"] for each in prune_chain([first, second, node], {"y"})] == [["data"], ["x"]]
    assert prune_chain([first, second, node], {"y", "drift"}) == [first, second, node]
