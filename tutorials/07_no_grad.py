# %% [markdown]
"""
# 7. no_grad, and the gradient that is not there

These two functions compute the same numbers with the same ops, and have different gradients.
"""

# %%
from contextlib import contextmanager

import numpy as np
from course import exercise, show

import refrt as paddle
from refrt.jit import to_static
from refrt_viz import draw

paddle.jit.set_backend("reference")


@to_static
def plain(x):
    scale = x * x
    return x * scale


@to_static
def frozen(x):
    with paddle.no_grad():
        scale = x * x
    return x * scale


for function in (plain, frozen):
    x = paddle.to_tensor(2.0, stop_gradient=False)
    y = function(x)
    y.backward()
    print(f"{function.__name__}: y = {float(y)}, gradient = {float(x.grad)}")

# %% [markdown]
"""
In eager mode `no_grad` turns the tape off for a while. But a program has no "while": passes reorder its
nodes, and it is differentiated after the `with` block has long ended. Where does `no_grad` go?

## Build it: from a switch to a mark

Read the switch when each op is *traced*, and keep the answer on the op's result. A value is *marked* if
the switch was on and one of its operands is marked. Differentiation then visits only marked values.
"""


# %%
class Trace:
    def __init__(self, marked):
        self.lines, self.marked, self.grad_enabled = {}, set(marked), True

    def multiply(self, name, a, b):
        self.lines[name] = a, b
        if self.grad_enabled and self.marked & {a, b}:
            self.marked.add(name)

    @contextmanager
    def no_grad(self):
        outer, self.grad_enabled = self.grad_enabled, False
        try:
            yield
        finally:
            self.grad_enabled = outer

    def backward(self):
        return [
            f"d_{operand} += d_{name} * {other}"
            for name, (a, b) in reversed(self.lines.items())
            for operand, other in [(a, b), (b, a)]
            if name in self.marked and operand in self.marked
        ]


trace = Trace(marked={"x"})
with trace.no_grad():
    trace.multiply("scale", "x", "x")
trace.multiply("y", "x", "scale")
print("marked:", sorted(trace.marked), " backward:", trace.backward())

# %% [markdown]
"""
The `with` is gone, and what it meant travels with the values, wherever a pass moves them.

## The real thing

The mark is `stop_gradient`, turned round. [`Builder.emit`](../refrt/ir/builder.py) sets it by the same
rule, and the printer shows it as `grad`. `%scale` has none.
"""

# %%
print(frozen.lower(x))
show(draw(frozen.lower(x)), "no_grad")

# %% [markdown]
"""
### `no_grad` round the call

The trace read the switch, so by chapter 5 the switch is guarded. A call under `no_grad` gets a program of
its own, which has no backward and saves nothing. That is the inference program.
"""

# %%
with paddle.no_grad():
    plain(x)
    print(plain.lower(x))
print(plain.retrace_reasons)

# %% [markdown]
"""
### No gradient is not a zero gradient

If a weight took no part in a step, eager mode leaves its `.grad` as `None`, and optimizers skip it. Given
zeros, they would still apply weight decay and momentum. The difference is real:
"""

# %%
for uses_weight in (False, True):
    w = paddle.create_parameter([1], "float32", default_initializer=paddle.nn.initializer.Constant(1.0))
    (x * 1 + (w * 0).sum() if uses_weight else x * 1).backward()
    paddle.optimizer.SGD(0.1, parameters=[w], weight_decay=1.0).step()
    print("gradient:", w.grad if w.grad is None else w.grad.numpy(), " weight:", w.numpy())

# %% [markdown]
"""
Now let a tensor decide whether the weight takes part. The mark cannot say, because it is fixed when we
trace, and the backward `if` must return *something* from both sides. So a gradient that depends on the path
travels with a bool that says whether it exists
([`Cotangent`](../refrt/passes/cotangents.py)).
"""


# %%
@to_static
def sometimes(x, w):
    if x.sum() > 0:
        x = x * w
    return x


for start in (3.0, -3.0):
    x, w = paddle.to_tensor([start]), paddle.to_tensor([1.0], stop_gradient=False)
    sometimes(x, w).backward()
    print(f"x = {start}: the gradient of w is", w.grad if w.grad is None else w.grad.numpy())

print(sometimes.lower(x, w).backward)

# %% [markdown]
"""
## In Paddle

| Here | There |
|---|---|
| The switch | `no_grad_` and `is_grad_enabled` in `base/dygraph/base.py` |
| Visiting only marked values | `calc_gradient_helper` in `autograd/ir_backward.py` leaves out the values that have `stop_gradient`. |
| A program with no backward | `infer_program` and `train_program` in `jit/dy2static/pir_partial_program.py` |
| `no_grad` in a trace | `no_grad` in `jit/sot/opcode_translator/executor/function_graph.py`, with `full_graph=False` |

## Exercises

**1.** `round` has a gradient of zero, so nothing before it can learn. Write a *straight-through* round: its
value is `paddle.round(x)`, and its gradient is that of `x`. You need only `no_grad` or `detach`, `+`
and `-`.
"""


# %%
def straight_through(x):
    raise NotImplementedError


@exercise(straight_through)
def check(straight_through):
    for function in (straight_through, to_static(straight_through)):
        x = paddle.to_tensor([0.25, 1.75], stop_gradient=False)
        y = function(x)
        (y * y).sum().backward()
        assert y.tolist() == [0, 2]
        assert x.grad.tolist() == [0, 4]


# %% [markdown]
"""
**2.** A mark says that a value depends on something trainable. It does not say that the output depends on
the value. Return the marked names that a gradient really reaches, going back from `output`.
"""


# %%
def reached(trace, output):
    raise NotImplementedError


@exercise(reached)
def check(reached):
    trace = Trace(marked={"u", "v", "w"})
    trace.multiply("a", "u", "data")
    trace.multiply("unused", "a", "w")
    with trace.no_grad():
        trace.multiply("b", "v", "a")
    trace.multiply("y", "a", "b")
    assert reached(trace, "y") == {"y", "a", "u"}
    assert reached(trace, "b") == set()


# %% [markdown]
"""
**3.** Use the real marks to find a bug before training starts. Return the names of the arguments that ask
for a gradient and can never get one. A marked result of a node passes gradient to its marked operands.
The program has no branches or loops.
"""


# %%
def starved(program):
    raise NotImplementedError


@exercise(starved)
def check(starved):
    def loss(x, used, detached, forgotten):
        with paddle.no_grad():
            target = x * detached
        return (x * used - target).sum()

    weights = [paddle.to_tensor(np.ones(2, "float32"), stop_gradient=False) for _ in range(3)]
    assert starved(to_static(loss).lower(paddle.ones([2]), *weights).traced) == {"detached", "forgotten"}
