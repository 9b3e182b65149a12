# %% [markdown]
"""
# 2. Tracing, and where it goes wrong

`to_static` turns a function into a program, and `lower` lets us look at it. This function has a loop, a
list and a call to another function. Where did they go?
"""

# %%
import numpy as np
from course import exercise, fails, show

import refrt as paddle
from refrt.jit import ConversionError, to_static
from refrt_viz import draw

paddle.jit.set_backend("reference")  # Run programs with NumPy. Kernels come in chapter 10.


def horner_step(total, x, coefficient):
    return total * x + coefficient


def polynomial(x):
    total = x
    for coefficient in [3.0, 5.0]:
        total = horner_step(total, x, coefficient)
    return total


x = paddle.to_tensor([1.0, 2.0])
print(to_static(polynomial).lower(x))

# %% [markdown]
"""
Each line makes one value. `%x: f32[2]` is two float32 numbers, and `%total#1` is the second value that the
function called `total`.

## Build it: a tracer

Nobody read that source to make the program. The function was simply *run*, on an object that writes down
what is done to it. Python took care of the loop, the list and the call, and left no mark. This is
*tracing*. It is the tape of chapter 1, kept for running again.
"""


# %%
class Traced:
    """Stands in for an array. It has a name in the program, and an example value."""

    def __init__(self, name, example, lines):
        self.name, self.example, self.lines = name, example, lines

    def record(self, op, *others):
        names = [self.name, *(x.name if isinstance(x, Traced) else x for x in others)]
        examples = [self.example, *(x.example if isinstance(x, Traced) else x for x in others)]
        result = Traced(f"v{len(self.lines)}", getattr(np, op)(*examples), self.lines)
        self.lines.append((result.name, op, names))
        return result

    def __add__(self, other):
        return self.record("add", other)

    def __mul__(self, other):
        return self.record("multiply", other)

    def __gt__(self, other):
        return self.record("greater", other)

    def sum(self):
        return self.record("sum")

    def __bool__(self):
        return bool(self.example)


def trace(function, example):
    lines = []
    return lines, function(Traced("x", example, lines)).name


def run(program, x):
    lines, result = program
    values = {"x": x}
    for name, op, operands in lines:
        values[name] = getattr(np, op)(*(values.get(each, each) for each in operands))
    return values[result]


program = trace(polynomial, np.array([1.0, 2.0]))
print(*program[0], sep="\n")

new = np.array([10.0, -1.0])
print("program:", run(program, new), " Python:", polynomial(new))

# %% [markdown]
"""
That handles classes, closures, decorators and every other feature of Python, because it never meets them.

## Three ways to be wrong

What leaves no mark also cannot change. **A branch** keeps only the side that the example took:
"""


# %%
def gate(x):
    if x.sum() > 0:
        return x * 2.0
    return x * -1.0


program = trace(gate, np.array([1.0, 2.0]))
new = np.array([-1.0, -2.0])
print("program:", run(program, new), " Python:", gate(new))

# %% [markdown]
"""
**A loop** keeps the example's number of iterations:
"""


# %%
def shrink(x):
    while x.sum() > 1.0:
        x = x * 0.5
    return x


program = trace(shrink, np.array([1.0, 2.0]))
new = np.array([16.0, 16.0])
print("program:", run(program, new), " Python:", shrink(new))

# %% [markdown]
"""
And **a Python value** is frozen as it was:
"""

# %%
settings = {"scale": 2.0}


def scaled(x):
    return x * settings["scale"]


program = trace(scaled, new)
settings["scale"] = 3.0
print("program:", run(program, new), " Python:", scaled(new))

# %% [markdown]
"""
None of the three raised an error. They gave plausible, wrong numbers, and that is the worst thing a
converter can do. refrt's rule is: **give eager's answer, or refuse at the user's line.**

## The real thing

refrt needs no `Traced` class. While a trace is active, [`apply`](../refrt/core/dispatch.py) hands each op
to the [`Trace`](../refrt/jit/dy2static/state/tracer.py) and computes nothing. A tensor then has a type,
such as `f32[2]`, but no example value. So there is nothing for `__bool__` to peek at, and tracing alone
has to refuse. `not_to_static` asks for tracing alone:
"""


# %%
@paddle.jit.not_to_static
def traced_only(x):
    return x * 2.0 if x.sum() > 0 else x * -1.0


with fails(ConversionError):
    to_static(traced_only)(x)

# %% [markdown]
"""
Normally `to_static` does two more things. It *rewrites* `if` and `while`, so that the trace can see both
sides (chapter 4). And it *guards* each Python value that the trace read, so that it notices a change
(chapter 5). Here are the same three functions, each first called on one input and then on another:
"""

# %%
for function, new in [(gate, [-1.0, -2.0]), (shrink, [16.0, 16.0]), (scaled, [16.0, 16.0])]:
    static = to_static(function)
    static(x)
    settings["scale"] += 1
    new = paddle.to_tensor(new)
    print(f"{function.__name__:7} program:", static(new).numpy(), " Python:", function(new).numpy())

show(draw(to_static(gate).lower(x)), "both_sides")

# %% [markdown]
"""
In these pictures data flows downwards, and a `·` stands for the arrow that comes in. This program has both
sides of the `if`.

With no numbers to compute, a trace costs the same for any size of tensor, and a size may even be unknown.
Each op has a *type rule*, [`infer`](../refrt/ops/primitive.py), that gives its result's type from those
of its operands.
"""

# %%
print(to_static(scaled).lower(paddle.static.InputSpec([None, 4096], stop_gradient=True)))

# %% [markdown]
"""
## In Paddle

| Here | There |
|---|---|
| `to_static` | `to_static` in `jit/api.py`. This course is about `full_graph=True`. |
| The trace | `ConcreteProgram` in `jit/dy2static/program_translator.py` runs the function on `pir.Value`s. |
| No counterpart | With `full_graph=False`, `OpcodeExecutor` in `jit/sot/opcode_translator/executor/opcode_executor.py` traces bytecode, and goes back to Python at what it cannot trace. |

## Exercises

**1.** A traced loop is right for some inputs. Return an example for which the trace of `shrink` is right
on `[3, 4]`, but do not use an example with the same sum.
"""


# %%
def lucky_example():
    raise NotImplementedError


@exercise(lucky_example)
def check(lucky_example):
    example, x = np.array(lucky_example(), float), np.array([3.0, 4.0])
    assert example.sum() != x.sum()
    assert np.allclose(run(trace(shrink, example), x), shrink(x)), "It halves too often, or too seldom."


# %% [markdown]
"""
**2.** Make the toy safe. It cannot take the other side of a branch, but it can notice that it should have.
`Guarded` records what each test gave. Write a `run` that raises `ValueError` when a test now gives
something else. In a line `(None, "expect", [name, outcome])`, `outcome` is what `name` was in the trace.
"""


# %%
class Guarded(Traced):
    def record(self, op, *others):
        result = super().record(op, *others)
        return Guarded(result.name, result.example, self.lines)

    def __bool__(self):
        self.lines.append((None, "expect", [self.name, bool(self.example)]))
        return bool(self.example)


def run_guarded(program, x):
    raise NotImplementedError


@exercise(run_guarded)
def check(run_guarded):
    lines = []
    program = lines, shrink(Guarded("x", np.array([1.0, 2.0]), lines)).name
    assert np.allclose(run_guarded(program, np.array([2.0, 2.0])), [0.5, 0.5])
    for x in ([16.0, 16.0], [0.1, 0.1]):
        try:
            run_guarded(program, np.array(x))
        except ValueError:
            continue
        raise AssertionError(f"{x} needs another number of iterations, so it should raise.")


# %% [markdown]
"""
**3.** Write the type rule of `add`: the shape that two shapes broadcast to. `None` is an unknown size.
Raise `ValueError` if they cannot fit. What must an unknown size be, if it meets a 3? And if it meets a 1?
"""


# %%
def broadcast(a, b):
    raise NotImplementedError


@exercise(broadcast)
def check(broadcast):
    assert broadcast((2, 1), (3,)) == (2, 3)
    assert broadcast((), (None, 4)) == (None, 4)
    assert broadcast((None, None, None), (3, 1, None)) == (3, None, None)
    try:
        broadcast((2,), (3,))
    except ValueError:
        return
    raise AssertionError("2 and 3 do not fit.")
