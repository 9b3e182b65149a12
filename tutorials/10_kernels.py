# %% [markdown]
"""
# 10. Kernels and fusion

So far a program has done just what eager mode does, one NumPy call for each op. Here is what is wrong with
that. The function needs to read 4 MB and write 4 MB. How much does it move?
"""

# %%
import math

import numba
import numpy as np
from course import exercise, show

import refrt as paddle
from refrt.jit import to_static
from refrt_viz import draw


@to_static
def gated(x):
    return paddle.tanh(x * 2 + 1) * x


def megabytes_moved(program):
    values = [value for node in program.body.nodes for value in (*node.operands, *node.results)]
    return round(sum(value.type.size * value.type.dtype.itemsize for value in values) / 1e6)


lowered = gated.lower(paddle.static.InputSpec([1_000_000], stop_gradient=True))
print(megabytes_moved(lowered.forward), "MB")

# %% [markdown]
"""
Each op writes a whole array, and the next reads it back. A processor multiplies far faster than it can
fetch from memory, so simple ops spend their time waiting. The cure is *fusion*: take one element through
all the ops while it is in a register, and then go on to the next.

## Build it: a kernel compiler

A *kernel* is a compiled loop over elements. We cannot ship one for every chain of ops, so we write it when
we meet the chain. Each pointwise op has a `formula` for one element, in terms of `a` and `b`. Paste those
into a loop, and let [Numba](https://numba.pydata.org) turn the text into machine code.
"""


# %%
def kernel_source(region):
    names = {region.arguments[0]: "x[i]"}
    lines = ["def kernel(x, y):", "    for i in range(len(x)):"]
    for node in region.nodes:
        (result,) = node.results
        if node.name == "constant":
            names[result] = f"float32({node.op.value})"
            continue
        names[result] = f"v{len(lines) - 1}"
        operands = "; ".join(f"{letter} = {names[value]}" for letter, value in zip("ab", node.operands))
        lines.append(f"        {operands}; {names[result]} = {node.op.formula}")
    return "\n".join([*lines, f"        y[i] = {names[region.results[0]]}"])


def load(source):
    names = {"tanh": math.tanh, "exp": math.exp, "float32": np.float32}
    exec(source, names)
    return names["kernel"]


source = kernel_source(lowered.forward.body)
print(source)

x, y = np.float32([-1, 0, 1, 2]), np.empty(4, "float32")
numba.njit(load(source))(x, y)
print("kernel:", y, " NumPy:", np.tanh(x * 2 + 1) * x)

# %% [markdown]
"""
One loop, and no arrays in between. That is a compiler, in twenty lines.

## The real thing

The [`fuse`](../refrt/passes/fusion.py) pass decides which nodes share a kernel, and wraps them in a `fused`
node. Its region still says what it means, so NumPy can run it too, and the two can be compared.
"""

# %%
fused = lowered.stages["fused"]
print(megabytes_moved(fused), "MB")
show(draw(fused), "fused")

# %% [markdown]
"""
Once the sizes are known, [`make_plan`](../refrt/runtime/capture/planner.py) describes each kernel, and a
backend writes it out. The CPU's takes a range of elements, so that threads can share the work.
`interleave()` computes nothing: it asks the compiler to work on several vectors of elements at a time.
"""

# %%
from refrt.runtime import load_backend
from refrt.runtime.capture.planner import make_plan

(launch,) = make_plan(fused.body, [(1000,)]).launches
print(load_backend("numba", "cpu").kernel_text(launch.kernel))
print("refrt:", gated(paddle.to_tensor(x)).numpy())

# %% [markdown]
"""
The CUDA kernel is made from the same formulas. A GPU starts thousands of threads on the same function, and
each works out from its own number which element is its job. `look_up` finds a tensor's address, and
`take_turn` waits for the kernel before this one. Printing this needs no GPU.
"""

# %%
print(load_backend("numba", "gpu").kernel_text(launch.kernel))

# %% [markdown]
"""
### Beyond pointwise ops

refrt has no softmax kernel, and no layer-norm kernel. [`decompose`](../refrt/passes/decompose.py) breaks
such ops into pointwise ops and reductions, and fusion joins them again *with their neighbours*. A row is
small enough to stay in the cache while one kernel passes over it several times. A matrix product has
loops of another shape, so it keeps a kernel of its own.
"""


# %%
@to_static
def attend(scores, values):
    weights = paddle.nn.functional.softmax(scores * 0.125)
    return weights @ values


stages = attend.lower(paddle.ones([16, 32]), paddle.ones([32, 8])).stages
for stage in ("traced", "decomposed", "fused"):
    print(f"{stage:11}", *(node.name for node in stages[stage].body.nodes if node.name != "constant"))
show(draw(stages["fused"]), "softmax")

# %% [markdown]
"""
Reshaping, transposing, slicing and broadcasting usually need no kernel at all. Element `[i, j]` of an
array is at `offset + i * strides[0] + j * strides[1]`, so they only change the numbers in that sum
([`View`](../kernels/refrt_kernels/views.py)). That is exercise 3.

Compiling takes a moment, so kernels are cached on disk. [Kernels](../docs/kernels.md) covers matrix products,
threads and the rest.

## In Paddle

Paddle ships a hand-written C++ or CUDA kernel for each op, in a library called PHI. Its fusing compiler is
called CINN.

| Here | There |
|---|---|
| Choosing a backend | `Backend` and `cinn_is_enabled` in `jit/dy2static/utils.py` |
| `decompose` | `decompose` in `decomposition/decomp.py` |
| A kernel for one op | `SoftmaxKernel` in `include/paddle/phi/kernels/softmax_kernel.h` |

## Exercises

**1.** Fuse a reduction. Given a region of pointwise ops, return the source of a `kernel(x, y)` that puts the
*sum* of the region's results in `y[0]`, with no array in between. You can start from `kernel_source`.
"""


# %%
def summing_source(region):
    raise NotImplementedError


@exercise(summing_source)
def check(summing_source):
    region = to_static(lambda x: paddle.exp(x) * x).lower(paddle.ones([4])).forward.body
    kernel, total = load(summing_source(region)), np.full(1, np.nan)
    kernel(x, total)
    assert np.allclose(total, np.sum(np.exp(x) * x))


# %% [markdown]
"""
**2.** Fusing two nodes is not always legal. In `a = exp(x); b = a @ w; c = a + b`, one kernel for `a` and `c`
would have to run both before and after `b`. Say whether the two ends of an edge may be fused.
"""

# %%
import networkx as nx


def may_fuse(graph, producer, user):
    raise NotImplementedError


@exercise(may_fuse)
def check(may_fuse):
    def block(x, w):
        a = paddle.exp(paddle.sin(x))
        return paddle.tanh(a + (a @ w).abs())

    graph = to_static(block).lower(paddle.ones([2, 2]), paddle.ones([2, 2])).forward.graph
    assert nx.is_directed_acyclic_graph(graph)
    illegal = [(a.name, b.name) for a, b in graph.edges if not may_fuse(graph, a, b)]
    assert illegal == [("exp", "add")]


# %% [markdown]
"""
**3.** A view is `(shape, strides, offset)`, counted in elements. Given a view of a matrix `m`, return the
view of `m.T[::-1, 1:]`, without touching any data.
"""


# %%
def turned(shape, strides, offset):
    raise NotImplementedError


@exercise(turned)
def check(turned):
    def read(shape, strides, offset):
        return np.fromfunction(lambda i, j: offset + i * strides[0] + j * strides[1], shape, dtype=int)

    for view in [((3, 4), (4, 1), 0), ((2, 3), (1, 10), 5)]:
        assert np.array_equal(read(*turned(*view)), read(*view).T[::-1, 1:])
