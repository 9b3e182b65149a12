# %% [markdown]
"""
# 1. Eager tensors and the tape

Here is a gradient. Nobody wrote the derivative of this function, and by the time we ask for it the
function has already returned.
"""

# %%
import numpy as np
from course import exercise, fails, show, sketch

import refrt as paddle

x = paddle.to_tensor([0.5, 2.0], stop_gradient=False)
y = (paddle.tanh(x) * x).sum()
y.backward()
print(x.grad.numpy())

with fails(RuntimeError):
    y.backward()

# %% [markdown]
"""
So something was remembered, and the first `backward()` used it up. What was it?

## Build it: a tape

In *eager* mode (Paddle says *dynamic graph*) each op computes its result at once. To differentiate
later, it also leaves a note: which op ran, on which inputs. The notes are the *tape*.

An op needs two things: a way to compute its result `y`, and one *gradient rule* for each input. A rule
gets `dy`, the gradient of the final answer with respect to `y`, and gives the gradient with respect to
that input. It is one step of the chain rule.
"""

# %%
OPS = {
    # name: (how to compute it, one rule for each input)
    "add": (np.add, [lambda dy, y, a, b: dy, lambda dy, y, a, b: dy]),
    "multiply": (np.multiply, [lambda dy, y, a, b: dy * b, lambda dy, y, a, b: dy * a]),
    "tanh": (np.tanh, [lambda dy, y, a: dy * (1 - y * y)]),
    "sum": (np.sum, [lambda dy, y, a: dy * np.ones_like(a)]),
}


class Var:
    def __init__(self, data):
        self.data = np.asarray(data)


tape = []


def apply(name, *inputs):
    compute, _ = OPS[name]
    result = Var(compute(*(x.data for x in inputs)))
    tape.append((name, inputs, result))
    return result


# %% [markdown]
"""
To find gradients, read the tape from the end. An op's users all ran after it, so when we reach the op,
its `dy` is complete. A value that was used twice gets two shares, and they add.
"""


# %%
def backward(output):
    grads = {output: np.ones_like(output.data)}
    while tape:
        name, inputs, result = tape.pop()
        if result in grads:
            _, rules = OPS[name]
            for x, rule in zip(inputs, rules):
                share = rule(grads[result], result.data, *(each.data for each in inputs))
                grads[x] = grads.get(x, 0) + share
    return grads


v = Var([0.5, 2.0])
total = apply("sum", apply("multiply", apply("tanh", v), v))
print("before:", [name for name, _, _ in tape])
print(backward(total)[v])
print("after: ", tape)

# %% [markdown]
"""
The same numbers, and the answer to the puzzle. The tape holds every intermediate array, which is most
of the memory that training uses, so `backward` lets go of each note once it has read it.

## The real thing

refrt has the same three parts.

- An op is one entry in [`ops/pointwise.py`](../refrt/ops/pointwise.py) or a class beside it.
- Every op passes through one function, [`apply`](../refrt/core/dispatch.py). Remember that: in the next
  chapter it is the only place that has to change.
- [`Walk`](../refrt/core/backprop.py) visits the notes, latest first.
"""

# %%
from refrt.ops.pointwise import TANH

print("definition:", TANH.reference(np.array([0.5, 2.0])))
print("gradient:  ", TANH.derivatives[0](1.0, np.tanh([0.5, 2.0]), None))
print("kernel:    ", TANH.formula)

# %% [markdown]
"""
There is one difference. A global list would keep every array alive until somebody called `backward`. So
each tensor points to the [`Step`](../refrt/core/tape.py) that made it, and each step to those before it.
Drop the tensor, and its part of the tape goes too. We can follow those pointers:
"""


# %%
def edges(step):
    for track in step.inputs:
        if track is not None:  # An input with stop_gradient=True has no track.
            yield track.step.op.name if track.step else "x", step.op.name
            yield from edges(track.step) if track.step else ()


y = (paddle.tanh(x) * x).sum()
show(sketch(edges(y._track.step)), "tape")

# %% [markdown]
"""
The rules are written in ordinary ops, so they can go on the tape themselves. That is all that a second
derivative takes.
"""

# %%
(slope,) = paddle.grad((x * x * x).sum(), x, create_graph=True)
(curvature,) = paddle.grad(slope.sum(), x)
print("3x² =", slope.numpy(), " 6x =", curvature.numpy())

# %% [markdown]
"""
## What eager mode cannot do

The tape is simple because Python does all the deciding: an `if` or a `while` just happens, and the tape
records what ran. The price is that nobody ever sees more than one op ahead. So there is nothing to
optimise, nothing to save to a file, and Python must be there to start each op.

*Dynamic to static*, or dy2st, gets the whole program out of the function, and must still give eager's
answer. The rest of this course is about how.

## In Paddle

Paths are inside the installed `paddle` package, version 3.3.

| Here | There |
|---|---|
| `Tensor.backward` | `backward` in `base/dygraph/tensor_patch_methods.py`. The tape itself is C++. |
| `paddle.grad` | `grad` in `base/dygraph/base.py` |
| One `apply` for all ops | Each function chooses for itself: look for `in_dynamic_or_pir_mode` in `tensor/math.py`. |

## Exercises

Replace each `raise NotImplementedError`, and run the cell or the script again. The check below it says
how you did.

**1.** Return the entry of `OPS` for `a / b`. Can you write the second rule without reading `a`?
"""


# %%
def divide_entry():
    raise NotImplementedError


@exercise(divide_entry)
def check(divide_entry):
    OPS["divide"] = divide_entry()
    a, b = Var([1.0, 6.0]), Var([2.0, 3.0])
    grads = backward(apply("sum", apply("multiply", apply("divide", a, b), a)))
    assert np.allclose(grads[a], [1, 4]), "Look at the rule for a."
    assert np.allclose(grads[b], [-0.25, -4]), "Look at the rule for b."


# %% [markdown]
"""
**2.** A wrong rule raises no error, so rules are tested against finite differences. Estimate the gradient
of `f`, which maps a vector to a number, by moving one element at a time a little up and a little down.
"""


# %%
def estimate_gradient(f, x):
    raise NotImplementedError


@exercise(estimate_gradient)
def check(estimate_gradient):
    point = np.array([0.5, 2.0, -1.0])
    estimate = estimate_gradient(lambda x: np.sum(np.tanh(x) * x), point)
    assert point.tolist() == [0.5, 2.0, -1.0], "Leave x as it was."
    assert np.allclose(estimate, np.tanh(point) + point / np.cosh(point) ** 2, atol=1e-6)


# %% [markdown]
"""
**3.** Count the steps on the tape behind a real tensor. `edges` above visits a step once for every path
to it, which here would be a billion times.
"""


# %%
def count_steps(tensor):
    raise NotImplementedError


@exercise(count_steps)
def check(count_steps):
    y = paddle.to_tensor([1.0], stop_gradient=False)
    assert count_steps(y) == 0, "A leaf has no step."
    for steps in range(1, 31):
        y = y * y
        assert count_steps(y) == steps
