# %% [markdown]
"""
# 14. Limits, and error messages

This is good Python, and runs in eager mode. Why can it not be a program?
"""

# %%
import time

from course import exercise, fails, show

import refrt as paddle
from refrt.jit import ConversionError, to_static
from refrt_viz import draw

paddle.jit.set_backend("reference")


def summary(x):
    if x.max() > 10:
        y = x.sum()
    else:
        y = x
    return y * 2


small, large = paddle.to_tensor([1.0, 2.0]), paddle.to_tensor([10.0, 20.0])
print(summary(small).numpy(), summary(large).numpy())
with fails(ConversionError):
    to_static(summary)(small)

# %% [markdown]
"""
Every value in a program has one type, and all that came after chapter 3 leans on that. So some functions
must be refused. The craft is to refuse as few as possible, never to guess, and to say what to do.

## Build it: merging two paths

After an `if`, a variable needs a type that covers both sides. That is the *join* of the two. A size can be
forgotten, since kernels can take sizes at run time. A rank or a dtype cannot, since it decides which ops
the rest of the trace records.
"""


# %%
def join(a, b):
    (dtype, shape), (other_dtype, other_shape) = a, b
    if dtype != other_dtype or len(shape) != len(other_shape):
        return None
    return dtype, tuple(m if m == n else None for m, n in zip(shape, other_shape))


print(join(("f32", (2, 3)), ("f32", (5, 3))), join(("f32", (2,)), ("f32", ())))

# %% [markdown]
"""
What if there is no join? To raise at once would refuse a great deal of harmless code, because branches are
full of temporaries that nobody looks at again. So *poison* the variable, and raise only if it is read.
"""


# %%
class Poison(str):
    """Takes the place of a variable, and says what is wrong with it."""


def merge(then, otherwise):
    return {
        name: join(then[name], otherwise[name])
        or Poison(f"`{name}` is {then[name]} on one path and {otherwise[name]} on the other")
        for name in then
    }


def read(variables, name):
    if isinstance(variables[name], Poison):
        raise TypeError(variables[name])
    return variables[name]


after = merge({"y": ("f32", (2,)), "tmp": ("f32", ())}, {"y": ("f32", (5,)), "tmp": ("i64", (3,))})
print(read(after, "y"))
with fails(TypeError):
    read(after, "tmp")

# %% [markdown]
"""
## The real thing

Those are [`join`](../refrt/ir/types.py) and [`Poison`](../refrt/jit/dy2static/state/markers.py). Here `tmp`
has no type after the `if`, and nobody minds. `y` forgets its size.
"""


# %%
@to_static
def harmless(x):
    if x.max() > 10:
        tmp = x.sum()
        y = x / tmp
    else:
        tmp = [x, x]
        y = paddle.concat(tmp)
    return y


print(harmless(small).numpy(), harmless(large).numpy())
show(draw(harmless.lower(small)), "joined")

# %% [markdown]
"""
### Two times

Nearly every other limit comes from one fact. A converted function has two times: Python runs once, *while
tracing*, and tensors get their numbers later, *on each run*. So Python cannot have a tensor's value:
"""


# %%
def unfold(x, rank):
    return x.reshape([1] * (int(rank) - 1) + [-1])


with fails(ConversionError):
    to_static(unfold)(small, paddle.to_tensor(3))

# %% [markdown]
"""
And what Python gets from the world while tracing would be frozen. No guard can cover a clock:
"""


# %%
def stamped(x):
    return x + time.time()


with fails(ConversionError):
    to_static(stamped)(small)

# %% [markdown]
"""
Each message has the same three parts: what is wrong, your line, and a way out.
[Supported Python](../docs/python.md) lists all the refusals, and the few known differences from eager mode.

### Errors that belong to the run

The trace goes down both sides of a branch, so it meets every `raise`, even one that no run will reach. It
must not raise then. The exception becomes a node, and only the runs that get there raise it.
"""


# %%
@to_static
def checked_log(x):
    if x.min() <= 0:
        raise ValueError("log needs positive numbers")
    return paddle.log(x)


print(checked_log(small).numpy())
with fails(ValueError):
    checked_log(-small)

# %% [markdown]
"""
When that happens your Python is long gone, so how does the error know your line? Every node has kept its
[`Location`](../refrt/ir/location.py) since chapter 3, through every pass.

### When you are stuck

| To find out | Use |
|---|---|
| Whether conversion is to blame | `paddle.jit.enable_to_static(False)`, and your usual debugger |
| How your code was rewritten | `function.code` |
| What was traced, and what each pass did | `function.lower(x).stages` |
| Why it was traced again | `function.retrace_reasons` |
| Whether a kernel is to blame | `paddle.jit.set_backend("reference")`, or `oracle.check` |
| What a value is in the middle of a run | `print` in the function, or a [`Stepper`](../refrt/runtime/stepper.py) |
| All of it, on one page | `refrt explain model.py:function --input 'f32[2]'` |

## In Paddle

| Here | There |
|---|---|
| A variable with no value on some path | `UndefinedVar` in `jit/dy2static/utils.py` |
| Finding the user's line | `OriginInfo` in `jit/dy2static/origin_info.py` maps rewritten lines back. |
| The message | `ErrorData` and `SuggestionDict` in `jit/dy2static/error.py` |
| Not refusing | With `full_graph=False`, a `BreakGraphError` in `jit/sot/utils/exceptions.py` ends the program there, and Python takes over. More code runs, but not as one program. |

## Exercises

Each function is refused. Change it so that it converts, and computes the same.

**1.** The paths disagree about a rank.
"""


# %%
def spread(x):
    centre = x.mean() if x.max() > 10 else x / 2
    return x - centre


@exercise(spread)
def check(spread):
    static = to_static(spread)
    assert (static(small).tolist(), static(large).tolist()) == ([0.5, 1], [-5, 5])


# %% [markdown]
"""
**2.** Python cannot sort by a tensor's value. Keep `scores` a tensor, and make it work for any number of rows.
"""


# %%
def ranked(rows, scores):
    order = sorted(range(len(rows)), key=lambda k: scores[k])
    return paddle.stack([rows[k] for k in order])


@exercise(ranked)
def check(ranked):
    static = to_static(ranked)
    results = [static([small, large], scores).tolist() for scores in (+small, -small)]
    assert results == [[[1, 2], [10, 20]], [[10, 20], [1, 2]]] and static.get_traced_count() == 1


# %% [markdown]
"""
**3.** A tensor ends this recursion, so a trace, which takes both sides, would never end.
"""


# %%
def gcd(a, b):
    return a if b == 0 else gcd(b, a % b)


@exercise(gcd)
def check(gcd):
    static = to_static(gcd)
    for a, b, expected in [(48, 18, 6), (7, 0, 7), (832040, 514229, 1)]:
        assert int(static(paddle.to_tensor(a), paddle.to_tensor(b))) == expected


# %% [markdown]
"""
## Where to go from here

You have now built a tape, a tracer, an IR, a rewriter, a cache, a differentiator, a scheduler, a kernel
compiler, a replayer, a file format and an oracle. [Architecture](../docs/architecture.md) follows one call
through the real ones, and [CONTRIBUTING](../CONTRIBUTING.md) shows how to add an op, a pass or a backend.
Or open Paddle's `jit/dy2static/program_translator.py`: you will know your way round.
"""
