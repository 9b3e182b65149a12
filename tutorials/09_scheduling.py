# %% [markdown]
"""
# 9. Scheduling, priorities and memory

These two functions have the same graph, and give the same answer. One needs three times the memory.
"""

# %%
import heapq

import networkx as nx
from course import exercise, show, sketch

import refrt as paddle
from refrt.jit import scheduling_priority, to_static
from refrt.runtime import POLICIES, peak_bytes, schedule
from refrt_viz import draw

paddle.jit.set_backend("reference")


@to_static
def all_at_once(x):
    a, b, c = paddle.exp(x), paddle.sin(x), paddle.cos(x)
    return a.sum() + b.sum() + c.sum()


@to_static
def one_by_one(x):
    return paddle.exp(x).sum() + paddle.sin(x).sum() + paddle.cos(x).sum()


million = paddle.static.InputSpec([1_000_000], stop_gradient=True)
for function in (all_at_once, one_by_one):
    print(f"{function.__name__}: {peak_bytes(function.lower(million).forward.body) / 1e6:.0f} MB")

# %% [markdown]
"""
A graph says what must come before what, and no more. Any order that respects the edges, a *topological*
order, gives the same answer. Choosing one is *scheduling*. Eager mode has no choice; a program does.

## Build it: a scheduler

A node is *ready* when all that it depends on has run. Keep the ready nodes in a heap, and always take the
one of lowest rank. The rank is the *policy*. Whatever it is, the order is a legal one.
"""

# %%
graph = nx.DiGraph()
graph.add_nodes_from(["exp", "sin", "cos"], size=1000)
graph.add_nodes_from(["sum 1", "sum 2", "sum 3", "total"], size=1)
graph.add_edges_from([("exp", "sum 1"), ("sin", "sum 2"), ("cos", "sum 3")])
graph.add_edges_from((f"sum {k}", "total") for k in (1, 2, 3))
show(sketch(graph.edges), "toy_graph")


def order_by(graph, rank):
    position = {node: k for k, node in enumerate(graph)}  # Ties go to program order.
    waiting_for = dict(graph.in_degree)
    ready = sorted((rank(node), position[node], node) for node in graph if not waiting_for[node])
    order = []
    while ready:
        *_, node = heapq.heappop(ready)
        order.append(node)
        for user in graph.successors(node):
            waiting_for[user] -= 1
            if not waiting_for[user]:
                heapq.heappush(ready, (rank(user), position[user], user))
    return order


# %% [markdown]
"""
A value is *alive* from when it is made until its last user has run. Then its memory can go. So the order
decides the peak.
"""


# %%
def peak(graph, order):
    users_left, alive, most = dict(graph.out_degree), 0, 0
    for node in order:
        alive += graph.nodes[node]["size"]
        most = max(most, alive)
        for operand in graph.predecessors(node):
            users_left[operand] -= 1
            alive -= 0 if users_left[operand] else graph.nodes[operand]["size"]
    return most


for name, rank in [("as written", lambda node: 0), ("small first", lambda node: graph.nodes[node]["size"])]:
    order = order_by(graph, rank)
    print(f"{name:12} peak {peak(graph, order)}:", ", ".join(order))

# %% [markdown]
"""
## The real thing

[`schedule`](../refrt/runtime/scheduler.py) is the same algorithm, with four policies. `critical_path`
starts the longest chain first, which suits hardware that runs several nodes at once, and costs memory.
"""

# %%
program = all_at_once.lower(million).forward
for policy in POLICIES:
    names = [node.name for node in schedule(program.body, policy)]
    print(f"{policy:14} {peak_bytes(program.body, policy) / 1e6:2.0f} MB:", *names)

show(draw(program, "schedule"), "as_written")

# %% [markdown]
"""
### Priorities

Converted functions run under the `priority` policy, in which *you* give the ranks. As with `no_grad`, the
`with` block is read during the trace, and leaves a number on each node. The lowest goes first, and the
default is 0. In Paddle this is how a distributed job starts its communication early, so that it overlaps
with computing.
"""


# %%
@to_static
def urgent_sums(x):
    a, b, c = paddle.exp(x), paddle.sin(x), paddle.cos(x)
    with scheduling_priority(-1):
        return a.sum() + b.sum() + c.sum()


show(draw(urgent_sums.lower(million).forward, "schedule"), "with_priorities")

# %% [markdown]
"""
A priority only chooses among the nodes that are ready. It cannot break an edge, and chapter 3 gave effects
their own edges. So no priority can change an answer, or make these two lines swap:
"""


# %%
@to_static
def chatty(x):
    with scheduling_priority(9):
        print("first", int(x.sum()))
    with scheduling_priority(-9):
        print("second", int(x.max()))


chatty(paddle.to_tensor([1, 2]))

# %% [markdown]
"""
### From lifetimes to addresses

The [`Interpreter`](../refrt/runtime/interpreter.py) frees each value after its last use. A captured
program (chapter 11) does better, and allocates nothing for its temporaries as it runs. Since all their
lifetimes are known, [`memory.py`](../refrt/runtime/capture/memory.py) gives each a fixed place in one
block, the *arena*. Values that are never alive together share a place. That is exercise 3.

## In Paddle

| Here | There |
|---|---|
| A node's priority | `SchedulingPriority` in `include/paddle/fluid/framework/new_executor/instruction/instruction_base.h`. A lower number goes first there too. |
| `scheduling_priority` | Passes set it: see `scheduling_priority` in `distributed/passes/auto_parallel_sharding.py`. |
| The interpreter | `Executor` in `base/executor.py` is the Python side of a C++ interpreter. |

## Exercises

**1.** Greedy policies are quick, and not always best. Find the true lowest peak of a small graph by trying
every order. networkx can list them.
"""


# %%
def lowest_peak(graph):
    raise NotImplementedError


@exercise(lowest_peak)
def check(lowest_peak):
    assert lowest_peak(graph) == 1003
    trap = nx.DiGraph([("small", "end"), ("big", "shrunk"), ("shrunk", "end")])
    nx.set_node_attributes(trap, {"small": 50, "big": 100, "shrunk": 1, "end": 1}, "size")
    assert lowest_peak(trap) == 101 < peak(trap, order_by(trap, lambda node: trap.nodes[node]["size"]))


# %% [markdown]
"""
**2.** Suppose that `sin(x).sum()` must be sent to another machine, so the sooner it is ready the better.
Keep the lines in their order, and add priorities so that it is computed first.
"""


# %%
def send_early(x):
    local = paddle.exp(x).sum()
    wave = paddle.sin(x)
    rest = paddle.cos(x).sum()
    to_send = wave.sum()
    return to_send, local + rest


@exercise(send_early)
def check(send_early):
    lowered = to_static(send_early).lower(million)
    assert lowered.forward.body.nodes[0].name == "exp", "Keep the lines in their order."
    names = [node.name for node in lowered.schedule]
    assert names[:2] == ["sin", "sum"], f"The order is {names}."


# %% [markdown]
"""
**3.** Plan an arena. Each block is `(size, first step, last step)`, and is alive at both. Return an offset
for each, so that blocks that are alive together do not overlap. Putting each at the lowest offset that is
free is good enough.
"""


# %%
def place(blocks):
    raise NotImplementedError


@exercise(place)
def check(place):
    blocks = [(64, 0, 1), (64, 1, 2), (32, 2, 4), (32, 2, 3), (64, 3, 4), (16, 4, 5)]
    offsets = place(blocks)
    assert len(offsets) == len(blocks) and min(offsets) >= 0
    for step in range(6):
        spans = sorted((at, at + size) for at, (size, a, b) in zip(offsets, blocks) if a <= step <= b)
        assert all(end <= start for (_, end), (start, _) in zip(spans, spans[1:])), f"Overlap at step {step}."
        assert spans[-1][1] <= 128, "128 bytes are enough."
