# %% [markdown]
"""
# 11. The run hook, CUDA graph states and dispatch keys

The kernels are fast now, and what is left is the Python between them. This function does almost no
arithmetic. How many times must Python step in to run it?
"""

# %%
import importlib.util
import os
import shutil

if not shutil.which("nvidia-smi"):  # No card, so use Numba's simulator. Set this before Numba is imported.
    os.environ.setdefault("NUMBA_ENABLE_CUDASIM", "1")

import numpy as np
from course import exercise, show

import refrt as paddle
from refrt.jit import CUDAGraphState, replace_run_impl_guard, to_static
from refrt.runtime import Stepper
from refrt_viz import draw


@to_static
def shrink(x):
    while x.max() > 1:
        x = x / 2
    return paddle.tanh(x)


x = paddle.to_tensor([600.0, 1000.0])
lowered = shrink.lower(x)
print(sum(1 for node in Stepper(lowered.forward, lowered.arguments)), "nodes to interpret")

# %% [markdown]
"""
On a GPU it is worse. Starting a kernel can take longer than running it, and for each `while` test Python
has to wait for the card. A *CUDA graph* is the cure: record the launches once, and replay them all with one
call.

## Build it: capture and replay

A launch is a kernel and the addresses of its arrays. So *capturing* is doing everything but the launches,
and keeping those in a list.
"""


# %%
def capture(region, example):
    arrays = {region.arguments[0]: example.copy()}
    launches = []
    for node in region.nodes:
        (result,) = node.results
        arrays[result] = np.empty(result.type.shape, result.type.dtype)
        launches.append((getattr(np, node.name), [arrays[value] for value in node.operands], arrays[result]))

    def replay(x):
        arrays[region.arguments[0]][...] = x  # The launches know only this address.
        for kernel, operands, out in launches:
            kernel(*operands, out=out)
        return arrays[region.results[0]]

    return replay


region = to_static(lambda x: x * x + x).lower(x).forward.body
replay = capture(region, x.numpy())
first = replay([1.0, 2.0])
print("first: ", first)
print("second:", replay([10.0, 20.0]))
print("first: ", first)

# %% [markdown]
"""
There is no graph walk and no allocation left. But the second call overwrote the first call's answer. This
is the classic trap of CUDA graphs: addresses are part of the recording. So are shapes, so one recording
serves one size of input.

## The real thing

A refrt [`Plan`](../refrt/runtime/capture/plan.py) holds no addresses, only *slots* in a small table that
each call fills: with the caller's own inputs, and with fresh outputs. And a plan is a tree, so a branch or
a loop is part of the recording.
"""

# %%
from refrt.runtime.capture.plan import Launch
from refrt.runtime.capture.planner import make_plan


def outline(commands, indent=""):
    for command in commands:
        if not isinstance(command, Launch):
            print(f"{indent}repeat:")
            outline(command.body, indent + "    ")
        elif command.node and command.node.name == "fused":
            names = [node.name for node in command.node.regions[0].nodes]
            print(f"{indent}launch", *(name for name in names if name not in ("constant", "reshape")))
        else:
            print(
                f"{indent}launch",
                command.node.name if command.node and not command.node.regions else "a copy",
            )


outline(make_plan(lowered.stages["fused"].body, [(2,)]).commands)

first = shrink(x)
second = shrink(x * 3)
print(first.numpy(), second.numpy())

# %% [markdown]
"""
On the CPU the plan becomes a table of kernel pointers and jumps, which one compiled loop runs
([`CpuReplay`](../refrt/runtime/cpu/replay.py)). On a GPU it becomes a CUDA graph
([`GraphReplay`](../refrt/runtime/gpu/replay.py)). There a loop is a *conditional node*, or
a single kernel if it is small, so the card tests the condition by itself. Either way, Python steps in once.

Some nodes do need Python, such as a `print`. They are interpreted, and the stretches between them are
replayed.
"""


# %%
@to_static
def noisy(x):
    y = paddle.exp(x) * 2
    print("the total is", y.sum())
    return paddle.tanh(y) + 1


print(*noisy.lower(x).obstacles, sep="\n")
show(draw(noisy.lower(x), "schedule"), "stretches")

# %% [markdown]
"""
## Who decides when to capture?

refrt does, unless you want to. A server does want to: it captures a few batch sizes at start-up, so that no
request ever waits for a capture. Paddle's way in is the *run hook*. Every converted call ends in
`run_impl(inputs, parameters, attrs)`, and a hook stands in front of that. It may set two things in `attrs`.

| State | What [`Executable.run`](../refrt/runtime/executable.py) does |
|---|---|
| `DISABLE` | Interprets. |
| `WARMUP` | Interprets, so that one-off work, such as compiling, is done before a capture. |
| `CAPTURE` | Records a graph under the *dispatch key*, and runs it. |
| `REPLAY` | Runs that key's graph. If there is none, it interprets. |

The dispatch key is the hook's name for one recording. Here it is the batch size.
"""


# %%
def in_state(state):
    def hook(run_impl, inputs, parameters, attrs):
        graph = {"cuda_graph_state": state, "cuda_graph_dispatch_key": inputs[0].shape[0]}
        return run_impl(inputs, parameters, (attrs[0], graph))

    return replace_run_impl_guard(hook)


@to_static(input_spec=[paddle.static.InputSpec([None])])
def serve(x):
    return x * x + x


def captured_keys(function):
    return sorted(key for key, *shapes in function.cache.entries[0].program.forward.graphs)


for state, size in [("WARMUP", 2), ("CAPTURE", 2), ("CAPTURE", 4), ("REPLAY", 2), ("REPLAY", 3)]:
    with in_state(CUDAGraphState[state]):
        y = serve(paddle.arange(size, dtype="float32"))
    print(f"{state:8} size {size}: {y.numpy()!s:18} graphs: {captured_keys(serve)}")

# %% [markdown]
"""
One trace, since the size is unknown; one graph for each size that we chose; and the right answer for the
size that we did not.

## On the GPU

Nothing changes but the device. This cell uses your card if you have one. Otherwise it runs the same CUDA
kernels in Numba's simulator, as it did for this page. [The GPU](../docs/gpu.md) says what has been tested
where.
"""

# %%
if importlib.util.find_spec("numba_cuda"):
    paddle.set_device("gpu")
    for state in (CUDAGraphState.WARMUP, CUDAGraphState.CAPTURE, CUDAGraphState.REPLAY):
        with in_state(state):
            y = shrink(paddle.to_tensor([600.0, 1000.0]))
        print(f"{state.name:8}", y.place, y.numpy())
    paddle.set_device("cpu")
else:
    print('This cell needs numba-cuda, even for the simulator: pip install ".[cuda12]"')

# %% [markdown]
"""
## In Paddle

| Here | There |
|---|---|
| The hook | `replace_run_impl_guard` and `run_impl` in `jit/dy2static/pir_partial_program.py` |
| The states | `CUDAGraphState` in `jit/dy2static/utils.py` |
| The key | `cuda_graph_dispatch_key` in `jit/dy2static/pir_partial_program.py`. It goes into the key of the cached scope, which holds a run's tensors. |
| Capturing by hand | `CUDAGraph` in `device/cuda/graphs.py` |

## Exercises

**1.** Repair the toy with slots. Return a `replay` that never copies its input, and never overwrites an
earlier answer. Do the walk over the nodes once, not in each call.
"""


# %%
def capture_with_slots(region):
    raise NotImplementedError


@exercise(capture_with_slots)
def check(capture_with_slots):
    region = to_static(lambda x: x * x + x).lower(x).forward.body
    replay = capture_with_slots(region)
    region.nodes.clear()  # A replay has no more need of the program.
    first, second = replay(np.float32([1, 2])), replay(np.float32([10, 20]))
    assert (first.tolist(), second.tolist()) == ([2, 6], [110, 420])


# %% [markdown]
"""
**2.** Write the hook that a server would use. For each batch size, the first call warms up, the second
captures, and the others replay.
"""


# %%
def make_server_hook():
    raise NotImplementedError


@exercise(make_server_hook)
def check(make_server_hook):
    hook, seen = make_server_hook(), []

    def spy(run_impl, inputs, parameters, attrs):
        def watched(inputs, parameters, attrs):
            seen.append(f"{attrs[1]['cuda_graph_state'].name[0]}{attrs[1]['cuda_graph_dispatch_key']}")
            return run_impl(inputs, parameters, attrs)

        return hook(watched, inputs, parameters, attrs)

    with replace_run_impl_guard(spy):
        for size in (2, 2, 4, 2, 4, 2, 4):
            assert serve(paddle.ones([size])).tolist() == [2] * size
    assert seen == ["W2", "C2", "W4", "R2", "C4", "R2", "R4"]


# %% [markdown]
"""
**3.** A graph for every size is too many. Call `function`, which works element by element, on `x` padded
to the next power of two, and cut the padding off the result.
"""


# %%
def call_padded(function, x):
    raise NotImplementedError


@exercise(call_padded)
def check(call_padded):
    function = to_static(lambda x: x * x + x, input_spec=[paddle.static.InputSpec([None])])
    with in_state(CUDAGraphState.CAPTURE):
        for size in range(1, 9):
            y = call_padded(function, paddle.arange(size, dtype="float32"))
            assert y.tolist() == [k * k + k for k in range(size)]
    assert captured_keys(function) == [1, 2, 4, 8]
