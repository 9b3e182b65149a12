# %% [markdown]
"""
# 5. Guards and the program cache

Tracing is slow, so we want to trace once and keep the program. The obvious cache has one program for each
shape of input. Here it is, giving a wrong answer:
"""

# %%
from course import exercise, show

import refrt as paddle
from refrt.jit import to_static
from refrt.static import InputSpec
from refrt_viz import draw

paddle.jit.set_backend("reference")


class Settings:
    def __init__(self):
        self.square, self.scale, self.author = False, 2.0, "nobody"


def model(x, settings):
    return x * x if settings.square else x * settings.scale


class Traced(str):
    """Chapter 2's tracer, cut down to one op. The program is a Python expression."""

    def __mul__(self, other):
        return Traced(f"({self} * {other})")


def trace(settings):
    return eval(f"lambda x: {model(Traced('x'), settings)}")


programs = {}


def call_by_shape(x, settings):
    if tuple(x.shape) not in programs:
        programs[tuple(x.shape)] = trace(settings)
    return programs[tuple(x.shape)](x)


x, settings = paddle.to_tensor([1.0, 2.0]), Settings()
call_by_shape(x, settings)
settings.scale = 10.0
print("program:", call_by_shape(x, settings).numpy(), " Python:", model(x, settings).numpy())

# %% [markdown]
"""
## Build it: remember what was read

We could put all of `settings` in the key. But a function can also read globals, closures, and attributes
of attributes. We cannot hash the world.

We do not have to. A trace can depend only on what it *read*. So watch the reads, and keep each as a
*guard*: "`scale` was 2.0". While all its guards hold, tracing again would give the same program.
"""


# %%
def watched(settings, guards):
    class Watcher:
        def __getattr__(self, name):
            guards[name] = getattr(settings, name)
            return guards[name]

    return Watcher()


entries = []


def call_with_guards(x, settings):
    for shape, guards, program in entries:
        if shape == x.shape and all(getattr(settings, name) == was for name, was in guards.items()):
            return "reused", program(x)
    guards = {}
    program = trace(watched(settings, guards))
    entries.append((x.shape, guards, program))
    return f"traced, with guards {guards}", program(x)


settings = Settings()
changes = [("scale", 2.0), ("scale", 10.0), ("author", "me"), ("square", True), ("scale", 3.0)]
for name, value in changes:
    setattr(settings, name, value)
    how, y = call_with_guards(x, settings)
    print(f"{name + ' = ' + repr(value):14} {y.numpy()!s:10} {how}")

# %% [markdown]
"""
`author` is never read, so it never matters. And look at the last line: with `square` on, `scale` is not
read either. Guards are exactly as strict as the path that the trace took.

## The real thing

Chapter 4's rewriting sends every read through the tracer, so refrt needs no `Watcher`. It notes each read
in [`Guards`](../refrt/jit/dy2static/state/guards.py), and the
[`ProgramCache`](../refrt/jit/program_cache.py) tells you which guard failed.
"""

# %%
static, settings = to_static(model), Settings()
for name, value in changes:
    setattr(settings, name, value)
    static(x, settings)
static(paddle.ones([3]), settings)
print(f"{static.get_traced_count()} traces, because:", *static.retrace_reasons, sep="\n")

# %% [markdown]
"""
Guards run on every call, so they are written out as one flat Python function. It walks the same paths as
the trace did. Each `c` is a constant: a value to compare with, or the reason to give. The last line hands
over the tensors that it found on the way.
"""

# %%
static = to_static(model)
static(x, Settings())
print(static.cache.entries[0].check.source)

# %% [markdown]
"""
### Tensors are inputs, not constants

For a tensor, only the type is guarded. Its numbers are an argument of the program, even if the function
found it by itself, as it does a Layer's weights. And a guard remembers the *path*, `self.weight`, and not
the object. So neither training nor replacing a weight needs a new trace.
"""

# %%
layer = to_static(paddle.nn.Linear(2, 1))
layer(x)
layer.weight = paddle.create_parameter([2, 1], "float32")
layer.weight.set_value(paddle.to_tensor([[10.0], [100.0]]))
print(layer(x).numpy(), "after", layer.forward.get_traced_count(), "trace")

# %% [markdown]
"""
### When guards are too strict

A float that changes on every call, such as a temperature, would mean a trace on every call. Once a float
has caused two traces, it becomes an input too.
"""

# %%
static, settings = to_static(model), Settings()
for step in range(100):
    settings.scale = 1.0 + step
    static(x, settings)
print(static.get_traced_count(), "traces for 100 calls")

first, last = (static.cache.entries[k].program.lowered.traced for k in (-1, 0))
show(draw(last, against=first), "a_float_becomes_an_input")

# %% [markdown]
"""
Sizes are up to you. `None` in an `InputSpec` says that one program should serve them all.
"""

# %%
for spec in (None, [InputSpec([None])]):
    mean = to_static(lambda x: x.sum() / x.shape[0], input_spec=spec)
    results = [float(mean(paddle.arange(size, dtype="float32"))) for size in range(1, 6)]
    print(results, "traces:", mean.get_traced_count())

# %% [markdown]
"""
### Writes

Guards cover what a function reads. What it *writes* must happen on every call as well, though its Python
runs only once. The journal of chapter 4 knows those writes, and
[`results.py`](../refrt/jit/dy2static/results.py) makes a second flat function that repeats them.
"""

# %%
history = []


@to_static
def logged(x):
    history.append(x.sum())
    return x * 2


logged(logged(logged(x)))
print([float(total) for total in history], "traces:", logged.get_traced_count())

# %% [markdown]
"""
## In Paddle

| Here | There |
|---|---|
| The cache | `ProgramCache` in `jit/dy2static/program_translator.py` |
| What it is keyed on | `CacheKey` in `jit/dy2static/program_translator.py`: the arguments, the Layer and a few flags, compared by their hash. A changed global or attribute is not seen. |
| Guards | `make_guard` in `jit/sot/opcode_translator/executor/guard.py`, only with `full_graph=False` |
| `InputSpec` | `FunctionSpec` in `jit/dy2static/function_spec.py` |

## Exercises

**1.** The toy compares with `==`, and that is not good enough. `1 == 1.0`, yet they give an int tensor
different dtypes. `0.0 == -0.0`, yet `x / 0.0` and `x / -0.0` differ. And `nan != nan`, so that guard never
holds. Hashes are worse still: `hash(-1) == hash(-2)`. Write a test that is right for numbers, strings,
`None` and tuples of them.
"""


# %%
def same(a, b):
    raise NotImplementedError


@exercise(same)
def check(same):
    def values():
        return [1, 1.0, True, 0.0, -0.0, float("nan"), -1, -2, "1", None, (1, 2), (1.0, 2), (1,), ((-0.0,),)]

    for i, a in enumerate(values()):
        for j, b in enumerate(values()):
            assert same(a, b) == (i == j), f"same({a!r}, {b!r}) should be {i == j}."


# %% [markdown]
"""
**2.** This function is traced again for each `position`, because an int stays a constant. Change only how
it is *called*, so that one trace serves.
"""


# %%
@to_static
def pick(table, position):
    return table[position] * 2


def pick_all(table):
    return [pick(table, position) for position in range(len(table))]


@exercise(pick_all)
def check(pick_all):
    before = pick.get_traced_count()
    assert [float(y) for y in pick_all(paddle.arange(6.0))] == [0, 2, 4, 6, 8, 10]
    traces = pick.get_traced_count() - before
    assert traces <= 1 <= pick.get_traced_count(), f"That took {traces} traces."
    pick_all(paddle.arange(7.0))
    assert pick.get_traced_count() - before <= 2, "A table of another length should take one more trace."
