# %% [markdown]
"""
# 6. Backward programs, and the gradient of a loop

This function squares `x` until it is large. How often depends on the numbers, so the derivative is `2x`
for one input and `8x⁷` for another. It is traced once, and both gradients are right. What can its
backward *program* look like?
"""

# %%
import numpy as np
from course import exercise, show

import refrt as paddle
from refrt.jit import to_static
from refrt_viz import draw

paddle.jit.set_backend("reference")


@to_static
def square_up(x):
    while x < 100:
        x = x * x
    return x


for start in (20.0, 2.0):
    x = paddle.to_tensor(start, stop_gradient=False)
    square_up(x).backward()
    print(f"x = {start}, gradient = {float(x.grad)}, traces = {square_up.get_traced_count()}")

# %% [markdown]
"""
## Build it: differentiate a program

Start without the loop. Chapter 1 walked the tape backwards and *computed* each rule. Now we walk a program
backwards and *write down* each rule. The walk is the same, and the result is more program.
"""

# %%
RULES = {
    "add": ["{dy}", "{dy}"],
    "multiply": ["{dy} * {b}", "{dy} * {a}"],
    "tanh": ["{dy} * (1 - {y} * {y})"],
}
forward = {"p": ("multiply", "x", "w"), "q": ("add", "p", "bias"), "out": ("tanh", "q")}


def differentiate(forward, wanted):
    active = set(wanted)  # The values that depend on something we want the gradient of.
    for name, (_, *operands) in forward.items():
        if active.intersection(operands):
            active.add(name)
    backward = {}
    for name, (op, *operands) in reversed(forward.items()):
        for operand, rule in zip(operands, RULES[op]):
            if operand in active and (name == "out" or f"d_{name}" in backward):
                share = rule.format(dy=f"d_{name}", y=name, **dict(zip("ab", operands)))
                earlier = backward.pop(f"d_{operand}", None)
                backward[f"d_{operand}"] = f"{earlier} + {share}" if earlier else share
    return backward


for name, expression in differentiate(forward, wanted={"w", "bias"}).items():
    print(name, "=", expression)

# %% [markdown]
"""
The backward program runs later, when the user calls `backward()`. Whatever it reads and does not define
must be *saved* by the forward program. Nobody has to decide what that is: we can just look.
"""


# %%
def saved(backward):
    read = {name for expression in backward.values() for name in compile(expression, "", "eval").co_names}
    return sorted(read - set(backward) - {"d_out"})


for wanted in (["w", "bias"], ["x", "w", "bias"], ["bias"]):
    print(f"for the gradient of {wanted}, save {saved(differentiate(forward, wanted))}")

# %% [markdown]
"""
`p` and `q` are never saved, because no rule reads them. The tape of chapter 1 kept them all.

## Build it: the loop

The body `x = x * x` is a program, so we have its backward: `dx = dx * 2 * x`. That must run once for each
iteration, last first, and each time it needs the `x` of *that* iteration. Last in, first out: a stack.
"""


# %%
def loop_forward(x):
    stack = []
    while x < 100:
        stack.append(x)  # Push what the body's backward reads.
        x = x * x
    return x, stack


def loop_backward(stack, dx):
    while stack:
        dx = dx * 2 * stack.pop()
    return dx


for start in (20.0, 2.0):
    y, stack = loop_forward(start)
    print(f"stack = {stack}, gradient = {loop_backward(list(stack), 1.0)}")

# %% [markdown]
"""
The gradient of a loop is a loop. The backward never evaluates `x < 100`: it only needs to know how many
times the body ran.

## The real thing

[`reverse`](../refrt/passes/backward.py) is our `differentiate`. It calls the same gradient rules as the
tape does, on values that record and do not compute. Then [`split`](../refrt/passes/split.py) *closes* the
backward region, as in chapter 3, and what that captures is what has to be saved.
"""


# %%
@to_static
def neuron(x, w, bias):
    return paddle.tanh(x * w + bias)


x = paddle.to_tensor([1.0, 2.0])
w, bias = (paddle.to_tensor([0.5, 0.5], stop_gradient=False) for _ in range(2))
show(draw(neuron.lower(x, w, bias), "joint"), "forward_and_backward")

# %% [markdown]
"""
Read the left side down, and the right side up. It saves the same two values as the toy.

To the tape, a whole converted call is a single op, and its gradient rule is "run the backward program".
That is why converted and eager code mix freely, and why Paddle calls this a *partial* program.
"""

# %%
step = neuron(x, w, bias).sum()._track.step
print(type(step).__name__, "<-", type(step.inputs[0].step).__name__)

# %% [markdown]
"""
Here is the loop, from [`reverse_loop`](../refrt/passes/loop_gradient.py). The forward loop has gained a
counter and a stack. The backward loop counts down and reads the stack.
"""

# %%
lowered = square_up.lower(paddle.to_tensor(2.0, stop_gradient=False))
print(lowered)
show(draw(lowered, "joint"), "loop_gradient")

# %% [markdown]
"""
An `if` is easier. Its gradient is an `if` on the same condition, so the condition is saved. The next
chapter prints one.

## In Paddle

| Here | There |
|---|---|
| `reverse` | `append_backward_ops` in `autograd/ir_backward.py` |
| `split` | `split_forward_backward` in `jit/dy2static/pir_partial_program.py` |
| The stacks | `TuplePushOp` and `TuplePopOp` in `include/paddle/pir/include/dialect/control_flow/ir/cf_op.h` |
| One step on the tape | `PartialProgramLayer` in `jit/dy2static/pir_partial_program.py`, which calls the `run_program` op |

## Exercises

**1.** A loop often reads a value that it never changes, such as a weight. Every iteration gives that value
a share of gradient. Write the backward of this loop, and return `(dx, dw)`.
"""


# %%
def recurrent_forward(x, w, steps):
    stack = []
    for _ in range(steps):
        y = np.tanh(x * w)
        stack.append((x, y))
        x = y
    return x, stack


def recurrent_backward(stack, w, dx):
    raise NotImplementedError


@exercise(recurrent_backward)
def check(recurrent_backward):
    for steps in (1, 4):
        x, w = (paddle.to_tensor(start, "float64", stop_gradient=False) for start in (0.7, 1.3))
        y = x
        for _ in range(steps):
            y = paddle.tanh(y * w)
        y.backward()
        _, stack = recurrent_forward(0.7, 1.3, steps)
        assert np.allclose(recurrent_backward(stack, 1.3, 1.0), [float(x.grad), float(w.grad)])
    assert np.allclose(recurrent_backward([], 1.3, 1.0), [1, 0]), "A loop may run no times."


# %% [markdown]
"""
**2.** A stack grows with the loop. Trade time for memory: given only the first `x` and the number of
iterations, find the gradient of the squaring loop with no list at all. How does the time grow?
"""


# %%
def backward_without_stack(start, trips, dx):
    raise NotImplementedError


@exercise(backward_without_stack)
def check(backward_without_stack):
    for start in (200.0, 20.0, 2.0, 1.1):
        _, stack = loop_forward(start)
        assert np.isclose(backward_without_stack(start, len(stack), 3.0), loop_backward(stack, 3.0))


# %% [markdown]
"""
**3.** What does a function cost to train? Return the bytes that `lowered.forward` keeps for its backward
program. Use `results("saved")`, and leave out arguments, which have no `producer` and exist anyway.
"""


# %%
def saved_bytes(lowered):
    raise NotImplementedError


@exercise(saved_bytes)
def check(saved_bytes):
    x = paddle.static.InputSpec([1000], "float32", stop_gradient=False)
    assert saved_bytes(to_static(lambda x: x.sin()).lower(x)) == 0, "sin's rule reads only x."
    assert saved_bytes(to_static(lambda x: x.exp().exp()).lower(x)) == 8000
    assert saved_bytes(to_static(lambda x: x.exp().sin()).lower(x)) == 4000
