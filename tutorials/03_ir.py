# %% [markdown]
"""
# 3. The program is a graph

This function wastes effort twice. You can probably see where. How can a program see it?
"""

# %%
import networkx as nx
import numpy as np
from course import exercise, fails, show, sketch

import refrt as paddle
from refrt.jit import to_static
from refrt_viz import draw

paddle.jit.set_backend("reference")


def wasteful(x, w):
    a = paddle.exp(x)
    b = paddle.exp(x)
    c = paddle.sin(w)
    d = a * w
    e = c * c  # noqa: F841
    return d + b


# %% [markdown]
"""
## Build it: two passes

A program in a form that tools can work on is an *intermediate representation*, or IR. Ours obeys two rules.

1. **Each name is assigned once.** This is called SSA, for static single assignment. A name then means the
   same value everywhere.
2. **Nothing is changed in place.** An op's result depends on its operands, and on nothing else.

Together they mean that the order of the lines hardly matters. What matters is who uses whom, and that is a
directed acyclic graph, a DAG.
"""

# %%
lines = {
    "a": ("exp", "x"),
    "b": ("exp", "x"),
    "c": ("sin", "w"),
    "d": ("multiply", "a", "w"),
    "e": ("multiply", "c", "c"),
    "out": ("add", "d", "b"),
}


def graph_of(lines):
    return nx.DiGraph((operand, name) for name, (_, *operands) in lines.items() for operand in operands)


label = {"x": "x", "w": "w"} | {name: f"{name} = {line[0]}" for name, line in lines.items()}
show(sketch((label[start], label[end]) for start, end in graph_of(lines).edges), "toy_graph")

# %% [markdown]
"""
A *pass* is a function from a program to a program that means the same. A line is *dead* if no path leads
from it to the result. And by rule 2, two lines with the same op and operands have the same value, so the
second is a *common subexpression*.
"""


# %%
def without_dead(lines):
    live = nx.ancestors(graph_of(lines), "out") | {"out"}
    return {name: line for name, line in lines.items() if name in live}


def without_repeats(lines):
    first, renamed = {}, {}
    for name, (op, *operands) in lines.items():
        line = (op, *(renamed.get(operand, operand) for operand in operands))
        renamed[name] = first.setdefault(line, name)
    return {name: line for line, name in first.items()}


print(*without_repeats(without_dead(lines)).items(), sep="\n")

# %% [markdown]
"""
Try that on Python source, where `x[0] = 1` might stand between the two `exp`s, and you will see what the
two rules buy.

## The real thing

refrt's IR is four small classes in [`ir/graph.py`](../refrt/ir/graph.py). A `Node` applies an op to
`Value`s and makes new ones. A `Region` has arguments, nodes and results. A `Program` is a region with a
name. Its `graph` is an ordinary `networkx.DiGraph` of nodes, and each node remembers your line.
"""

# %%
x, w = paddle.to_tensor([1.0, 2.0]), paddle.to_tensor([3.0, 4.0])
program = to_static(wasteful).lower(x, w).traced
print(program)

for node in nx.dag_longest_path(program.graph):
    print(f"{node.name:9} from `{node.location.text}`")

# %% [markdown]
"""
The tracer has already dropped the dead lines, with
[`remove_dead_code`](../refrt/passes/dead_code.py). [`simplify`](../refrt/passes/simplify.py) finds the
repeat. A pass never changes its argument, so we can draw before and after.
"""

# %%
from refrt.passes import simplify

show(draw(simplify(program), against=program), "simplified")

# %% [markdown]
"""
### What about code that does change things?

Users do write in place. The trick is that a `Tensor` is only a *handle* on a value. A write makes a new
value, and points the handle at it. A `print` has no result, so it would look dead. Such a node is marked as
an *effect*: it always runs, and an extra edge keeps it in order with the other effects.
"""


# %%
@to_static
def impure(x):
    y = paddle.exp(x)
    print(y)
    y.add_(x)
    print(x)
    return y


program = impure.lower(x).traced
for start, end, values in program.graph.edges(data="values"):
    print(f"{start.name:8} -> {end.name:8}", "data" if values else "order only")

# %% [markdown]
"""
### What about loops?

A loop would be a cycle. Instead it is a single node that *owns* a region, and so is an `if`. A region is
*closed*: it uses nothing from outside, and whatever it needs is an operand of its node. So every level is
a DAG, and its edges are the whole story. Below, `w` enters the body as `%w#1`.
"""


# %%
@to_static
def grow(x, w):
    while x.sum() < 100:
        x = x * w
    return x


print(grow.lower(x, w))

# %% [markdown]
"""
### Write a pass

Most passes copy a program node by node, and change what interests them. A
[`Rewriter`](../refrt/passes/rewrite.py) does the copying, inside loops and branches too. This one turns
`x * x` into `x + x`, which is wrong, of course. [`verify`](../refrt/ir/verifier.py) checks types and the
rules above, and cannot know that. Chapter 13 builds something that can.
"""

# %%
from refrt.ir import InvalidProgram, verify
from refrt.ops.pointwise import ADD
from refrt.passes.rewrite import Rewriter
from refrt.runtime import Interpreter


class Careless(Rewriter):
    def node(self, node, operands):
        if node.name == "multiply" and operands[0] is operands[1]:
            return [self.builder.apply(ADD, *operands)]
        return super().node(node, operands)


changed = Careless().program(to_static(lambda x: paddle.exp(x * x)).lower(x).traced)
verify(changed)
print([node.name for node in changed.body.nodes])

changed.body.nodes.reverse()
with fails(InvalidProgram):
    verify(changed)

# %% [markdown]
"""
## In Paddle

Paddle's IR is called PIR. It is C++, and the package ships its headers.

| Here | There |
|---|---|
| `Node` | `Operation` in `include/paddle/pir/include/core/operation.h` |
| `Value` | `Value` in `include/paddle/pir/include/core/value.h` |
| `Region` | `Block` in `include/paddle/pir/include/core/block.h`. A block may use values from outside itself. |
| `simplify` | `apply_general_passes` in `jit/dy2static/pir_partial_program.py` |

## Exercises

**1.** Add *constant folding* to the toy. An operand is a name or a number. If all of a line's operands are
numbers, compute it now with `getattr(np, op)`, drop the line, and give its users the number.
"""


# %%
def fold_constants(lines):
    raise NotImplementedError


@exercise(fold_constants)
def check(fold_constants):
    lines = {"a": ("add", 1.0, 2.0), "b": ("multiply", "a", "a"), "out": ("add", "x", "b")}
    assert fold_constants(lines) == {"out": ("add", "x", 9.0)}


# %% [markdown]
"""
**2.** Which ops of a real program would have to run again if one argument changed? Return the set of
nodes. Arguments are not nodes of `program.graph`, so start from the nodes that have it among their
`operands`.
"""


# %%
def affected(program, argument):
    raise NotImplementedError


@exercise(affected)
def check(affected):
    program = to_static(lambda x, w: paddle.tanh(paddle.exp(x) + paddle.sin(w))).lower(x, w).traced
    first, second = program.body.arguments
    assert {node.name for node in affected(program, first)} == {"exp", "add", "tanh"}
    assert {node.name for node in affected(program, second)} == {"sin", "add", "tanh"}


# %% [markdown]
"""
**3.** Write a correct pass: `abs(abs(x))` is `abs(x)`, and `abs(exp(x))` is `exp(x)`. A value's `producer`
is the node that made it, or `None` for an argument.
"""


# %%
class FewerAbs(Rewriter):
    def node(self, node, operands):
        raise NotImplementedError


@exercise(FewerAbs)
def check(FewerAbs):
    def twice(x):
        while x.sum() < 10:
            x = x.abs().abs() + x.exp().abs()
        return x

    before = to_static(twice).lower(x).traced
    after = FewerAbs().program(before)
    verify(after)
    assert [node.name for node in after.body.walk()].count("abs") == 1
    arrays = [np.float32([-3, 1])]
    assert np.allclose(Interpreter()(after.body, arrays), Interpreter()(before.body, arrays))
