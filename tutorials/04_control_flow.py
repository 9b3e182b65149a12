# %% [markdown]
"""
# 4. Rewriting control flow

Python lets an object decide what `+` means, but not what `if` means. It asks the test for one bool, and
runs one side. A tensor in a trace has no bool to give:
"""

# %%
import ast
import inspect

import numpy as np
from course import exercise, fails, show

import refrt as paddle
from refrt.jit import ConversionError, not_to_static, to_static
from refrt_viz import draw

paddle.jit.set_backend("reference")


def gate(x):
    y = x + 1
    if x.sum() > 0:
        y = y * 2
    else:
        y = -y
    return y


up, down = paddle.to_tensor([1.0, 2.0]), paddle.to_tensor([-3.0, -4.0])
with fails(ConversionError):
    to_static(not_to_static(lambda x: gate(x)))(up)  # Trace it, and do nothing more.

# %% [markdown]
"""
## Build it: `if` as a call

A function call *is* ours to define. So change the source: put each side in a function, and replace the
statement with a call. Each side takes the variables that either side assigns, and returns them.
"""


# %%
class IfAsCall(ast.NodeTransformer):
    def visit_If(self, node):
        self.generic_visit(node)
        names = [each for each in ast.walk(node) if isinstance(each, ast.Name)]
        assigned = "".join(sorted({f"{name.id}, " for name in names if isinstance(name.ctx, ast.Store)}))
        then, otherwise, call = ast.parse(
            f"def then({assigned}): return ({assigned})\n"
            f"def otherwise({assigned}): return ({assigned})\n"
            f"({assigned}) = if_({ast.unparse(node.test)}, then, otherwise, {assigned})"
        ).body
        then.body[:0], otherwise.body[:0] = node.body, node.orelse
        return [then, otherwise, call]


def rewrite(function):
    return ast.unparse(IfAsCall().visit(ast.parse(inspect.getsource(function))))


print(rewrite(gate))

# %% [markdown]
"""
The rewriter cannot know whether a test is a tensor, and does not need to. `if_` finds out when it is
called. A Python test, such as `self.training`, picks a side as usual. For a tensor, we trace *both* sides
and let the program choose.
"""


# %%
def if_(test, then, otherwise, *variables):
    if not isinstance(test, paddle.Tensor):
        return then(*variables) if test else otherwise(*variables)
    return [paddle.where(test, a, b) for a, b in zip(then(*variables), otherwise(*variables))]


def convert(function):
    names = dict(globals())
    exec(rewrite(function), names)
    return to_static(not_to_static(names[function.__name__]))  # refrt only traces. The rewriting is ours.


toy = convert(gate)
for x in (up, down):
    print("program:", toy(x).numpy(), " Python:", gate(x).numpy())

# %% [markdown]
"""
One program, right on both sides. That is the heart of dy2st. Now for what the toy gets wrong. `where`
computes both sides on every run, which is wasteful, and would be fatal for a loop. Worse, it finds what a
side changes by looking for assignments, and Python has other ways to change things:
"""


# %%
def double(box):
    box["value"] = box["value"] * 2


def hidden_write(x):
    box = {"value": x}
    if x.sum() > 0:
        double(box)
    return box["value"]


print("program:", convert(hidden_write)(down).numpy(), " Python:", hidden_write(down).numpy())

# %% [markdown]
"""
Tracing the first side really doubled the box, and nothing undid it. No analysis of the source can find
every such write: it may be in any callee, through any alias.

## The real thing

refrt does not analyse. The sides share the function's variables through `nonlocal`, and take and return
nothing:
"""

# %%
print(to_static(gate).code)

# %% [markdown]
"""
A further step, [`instrument.py`](../refrt/jit/dy2static/rewriting/instrument.py), which `.code` leaves
out, routes every read, write and call through the tracer. Callees are rewritten as they are called. That
lets [`if_`](../refrt/jit/dy2static/flow/branches.py) *watch* what a side does:

1. Trace the first side into a region. Before anything is written to, the
   [`Journal`](../refrt/jit/dy2static/state/journal.py) saves what it held.
2. Undo those writes, and trace the second side in the same way.
3. Each place that either side changed becomes one result of an `if` node
   ([`merge.py`](../refrt/jit/dy2static/flow/merge.py)). Only the side that is taken will run.
"""

# %%
print("program:", to_static(hidden_write)(down).numpy(), " Python:", hidden_write(down).numpy())
show(draw(to_static(hidden_write).lower(down)), "hidden_write")

# %% [markdown]
"""
### Loops

A `while` becomes a call in the same way, and then a node whose body is traced once and run many times. The
values that one iteration hands to the next are *carried*. Which are they? Below, `steps` starts as the
Python number 0, and a trace that believed that would write `0 + 1` into the body.

[`while_`](../refrt/jit/dy2static/flow/loops.py) finds out by trying. It traces the body, and asks the
journal what changed. It makes those things arguments of the body, and traces again, until nothing new
changes. The dashed arrows are the result.
"""


# %%
@to_static
def halve(x):
    steps = 0
    while x.max() >= 1:
        x = x / 2
        steps += 1
    return x, steps


x, steps = halve(paddle.to_tensor([3.0, 20.0]))
print(x.numpy(), steps)
show(draw(halve.lower(up)), "loop")

# %% [markdown]
"""
A loop whose test is never a tensor just runs in Python, and is *unrolled*, as in chapter 2. That is what
you want for `for layer in self.layers`.

### Jumps

A `break` cannot leave a nested function, and a graph has no jumps anyway. So before anything else,
[`jumps.py`](../refrt/jit/dy2static/rewriting/jumps.py) turns `break`, `continue` and `return` into flags. A
jump clears its flag, and whatever it would have skipped goes under an `if`. From there on, a flag is one more
carried value.
"""


# %%
@to_static
def halve_at_most(x, times):
    while times > 0:
        if x.max() < 1:
            break
        x = x / 2
        times = times - 1
    return x


print(halve_at_most.code)

# %% [markdown]
"""
## In Paddle

| Here | There |
|---|---|
| The rewriting steps | `DygraphToStaticAst` in `jit/dy2static/transformers/transform.py` |
| `if` as a call | `IfElseTransformer` in `jit/dy2static/transformers/ifelse_transformer.py`. Like our toy, it finds the changed variables by reading the source. |
| Jumps as flags | `BreakContinueTransformer` in `jit/dy2static/transformers/break_continue_transformer.py` |
| `if_`, `while_` | `convert_ifelse` and `convert_while_loop` in `jit/dy2static/convert_operators.py` |
| Rewriting callees | `convert_call` in `jit/dy2static/convert_call_func.py` |

## Exercises

**1.** `a and b` is control flow too, since `b` may never be evaluated. Write `and_` for the toy. Its right
side comes as a function. Use `paddle.logical_and` when the left is a tensor.
"""


# %%
def and_(left, right):
    raise NotImplementedError


@exercise(and_)
def check(and_):
    assert and_([], lambda: 1 / 0) == [], "With a false Python value on the left, that is the answer."
    assert and_(3, lambda: "right") == "right"
    both = to_static(not_to_static(lambda x: and_(x.sum() > 0, lambda: x.max() < 5)))
    assert [bool(both(x)) for x in (up, down, up * 9)] == [True, False, False]


# %% [markdown]
"""
**2.** Give the toy a journal, for one dict. Trace each side, undo what it wrote, and leave in `box` a
`paddle.where` for each key that either side changed.
"""


# %%
def if_with_journal(test, then, otherwise, box):
    raise NotImplementedError


@exercise(if_with_journal)
def check(if_with_journal):
    for x, expected in [(up, [2, 4]), (down, [-2, -3])]:
        box = {"value": x, "other": x}
        if_with_journal(x.sum() > 0, lambda b: double(b), lambda b: b.update(value=b["value"] + 1), box)
        assert box["value"].tolist() == expected
        assert box["other"] is x, "Leave alone what neither side changed."


# %% [markdown]
"""
**3.** Do the work of `jumps.py` by hand. Write `first_big` again with no `break` and no `continue`, and
with one `return`, at the end.
"""


# %%
def first_big(numbers):
    total = 0
    for number in numbers:
        if number < 0:
            continue
        if number > 9:
            return number
        total += number
        if total > 12:
            break
    return -total


def first_big_with_flags(numbers):
    raise NotImplementedError


@exercise(first_big_with_flags)
def check(answer):
    for numbers in np.random.default_rng(0).integers(-5, 12, (200, 5)).tolist():
        assert answer(numbers) == first_big(numbers), f"It differs on {numbers}."
    kinds = [type(node) for node in ast.walk(ast.parse(inspect.getsource(answer)))]
    assert ast.Break not in kinds and ast.Continue not in kinds and kinds.count(ast.Return) == 1
