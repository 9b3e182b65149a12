# %% [markdown]
"""
# 13. Write a backend, and check it

You have written a backend for a new chip. Is it right? The usual test is `np.allclose` against a reference.
Here it fails a correct sum, and passes a wrong `tanh`.
"""

# %%
import numpy as np
from course import exercise, show

import refrt as paddle
from refrt import oracle
from refrt.jit import to_static
from refrt.runtime import Interpreter, ReferenceBackend
from refrt_viz import draw

a, b, c = np.float32([1e4, 0.1, -1e4])
print("a sum in another order passes:", np.allclose((a + b) + c, (a + c) + b, rtol=1e-3, atol=1e-5))

small = np.float32([1e-6, 5e-6])
print("a tanh that gives zero passes:", np.allclose(0 * small, np.tanh(small), rtol=1e-3, atol=1e-5))

# %% [markdown]
"""
No fixed tolerance suits both. And when a big model does differ, `False` does not say which of its thousand
ops is at fault. An *oracle* answers both questions: is it wrong, and where?

## Build it: a backend

A backend is anything that turns a program and its arguments into results. This one knows five ops, and has
a bug that real ones have had: it computes `exp(x) - 1` just as it is written.
"""

# %%
KERNELS = {
    "add": np.add,
    "multiply": np.multiply,
    "divide": np.divide,
    "tanh": np.tanh,
    "expm1": lambda x: np.float32(np.exp(np.float64(x))) - 1,  # Even a perfectly rounded exp will not do.
}


class Chip(oracle.Backend):
    ops = set(KERNELS)

    def run(self, program, arrays):
        values = dict(zip(program.body.arguments, arrays))
        for node in program.body.nodes:
            operands = [values[value] for value in node.operands]
            values[node.results[0]] = (
                node.op.value if node.name == "constant" else KERNELS[node.name](*operands)
            )
        return [values[value] for value in program.body.results]


def model(x):
    rate = x * 1e-5
    growth = paddle.expm1(rate)
    return paddle.tanh(growth / rate) + x


x = paddle.to_tensor([0.3, 0.7])
program = to_static(model).lower(x).traced
print(f"chip: {Chip().run(program, [x.numpy()])[0][0]:.4f}  reference: {float(model(x)[0]):.4f}")

# %% [markdown]
"""
## Build it: blame

Every node after a wrong one is wrong too, so comparing whole runs blames the innocent. Judge each node
*alone*: give it the reference's operands, and compare with the same op in float64, whose own rounding is too
small to matter. Count the error in *ulps*, the gaps between neighbouring float32 numbers at that size. A
good kernel is within a few.
"""


# %%
class Blame(Interpreter):
    def __init__(self):
        super().__init__(ReferenceBackend())
        self.ulps = {}

    def run_node(self, node, operands):
        if node.name in KERNELS:
            truth = node.op.reference(*(np.float64(operand) for operand in operands))
            error = np.abs(KERNELS[node.name](*operands) - truth)
            self.ulps[node] = float(np.max(error / np.spacing(np.abs(np.float32(truth)))))
        return super().run_node(node, operands)


blame = Blame()
blame(program.body, [x.numpy()])
for node, ulps in blame.ulps.items():
    print(f"{node.name:9}", "fine" if ulps < 8 else f"off by over {10 ** int(np.log10(ulps)):,} ulps")

# %% [markdown]
"""
`exp(x)` is close to 1, so subtracting 1 leaves little but its rounding error.

## The real thing

[`oracle.check`](../refrt/oracle/checking.py) does this with a tolerance that is worked out for each op and
each element ([`rounding.py`](../refrt/oracle/rounding.py)). A sum is allowed an error in proportion to the
sizes of its *terms*. Then the oracle *shrinks* the failure to the
smallest program and input that still show it.
"""

# %%
report = oracle.check(model, x, backend=Chip(), isolate=False)
finding = report.finding
print(f"{report.verdict}: {finding.title}\n{finding.node.location}")
print(finding.reproducer.program)

# %% [markdown]
"""
`print(report)` adds the numbers. By default the backend runs in a child process, so that a crash or a hang
is a finding too; `isolate=False` is quicker. Mend the kernel, and check again:
"""

# %%
KERNELS["expm1"] = np.expm1
print(oracle.check(model, x, backend=Chip(), isolate=False).verdict)

# %% [markdown]
"""
### One op at a time

A real backend grows op by op. With [`Stepwise`](../refrt/oracle/backend.py) you write the ops that you
have, and NumPy does the others, with the branches and loops. This `sqrt` is a few steps of Newton's method.
That is plenty near 1, where its author tested it.
"""


# %%
class Newton(oracle.Stepwise):
    def compute(self, node, operands):
        if node.name != "sqrt":
            return super().compute(node, operands)
        (x,) = operands
        y = np.ones_like(x)
        for _ in range(5):
            y = (y + x / y) / 2
        return [y]


def climb(x):
    total = x
    while x.max() < 1000:
        total = total + paddle.sqrt(x)
        x = x * 4
    return total


report = oracle.check(climb, paddle.to_tensor([1.0, 2.0]), backend=Newton(), isolate=False)
print(f"{report.verdict}: {report.finding.title}", *report.finding.trail, sep="\n")

checked = report.finding.case.program
show(draw(checked, colour_by={report.finding.node: 1}, colour_label="blamed"), "blamed")

# %% [markdown]
"""
The report names the iteration too, since the first few were fine. Now we can settle the two cases that
`allclose` got wrong:
"""


# %%
class Opening(oracle.Stepwise):
    def compute(self, node, operands):
        if node.name == "sum":
            return super().compute(node, [np.sort(operands[0])])
        if node.name == "tanh":
            return [0 * operands[0]]
        return super().compute(node, operands)


for name, numbers in [("sum", np.float32([a, c, b])), ("tanh", small)]:
    report = oracle.check(getattr(paddle, name), numbers, backend=Opening(), gradients=False, isolate=False)
    print(f"{name}: {report.verdict}")

# %% [markdown]
"""
### Programs that you did not think of

Your own models use the shapes and values that you had in mind when you wrote the kernels. This `tanh` takes
eight elements at a time, as a vector unit would, and is right for sizes such as 4, 64 or 1024.
[`oracle.fuzz`](../refrt/oracle/fuzzing.py) makes up programs from the ops that a backend declares, and
groups the failures by cause.
"""


# %%
class ByEights(oracle.Stepwise):
    ops = {"add", "multiply", "tanh"}

    def compute(self, node, operands):
        if node.name != "tanh":
            return super().compute(node, operands)
        x, y = operands[0].ravel(), np.zeros(operands[0].size, operands[0].dtype)
        for start in range(0, max(x.size - 7, 1), 8):
            y[start : start + 8] = np.tanh(x[start : start + 8])
        return [y.reshape(operands[0].shape)]


campaign = oracle.fuzz(ByEights(), count=12, seed=0, gradients=False, isolate=False)
for group in campaign.groups:
    print(group.title, group.report.finding.reproducer.program, sep="\n")

# %% [markdown]
"""
The shape is the clue: the kernel forgets what is left over after the last full eight.

`oracle.conformance_tests(Newton)` gives a pytest suite, and `refrt check` does all this from the command
line. [The oracle](../docs/oracle.md) covers those.

## In Paddle

| Here | There |
|---|---|
| A backend for single ops | A *custom device*: `C_DeviceInterface` in `include/paddle/phi/backends/device_ext.h` |
| A backend for whole programs | A *custom engine*: `C_CustomEngineInterface` in `include/paddle/fluid/custom_engine/custom_engine_ext.h` |
| Comparing two runs | `compare_accuracy` in `amp/debugging.py` compares logs of each op's results. |

With Paddle installed, `backend="paddle"` puts Paddle itself before the oracle.

## Exercises

**1.** Write the tolerance for a float32 sum. Each addition may be off by `2**-24` times its result, and no
partial sum is larger than the sum of the terms' magnitudes. It must pass every order of adding, and still
catch a lost term.
"""


# %%
def sum_tolerance(terms):
    raise NotImplementedError


@exercise(sum_tolerance)
def check(sum_tolerance):
    random = np.random.default_rng(0)
    for scale in (1e-9, 1.0, 1e9):
        terms = np.float32([1e3, -1e3, 0.3, 0.7, -1.1, 0.1]) * np.float32(scale)
        truth, tolerance = terms.sum(dtype="float64"), sum_tolerance(terms)
        for _ in range(20):
            assert abs(random.permutation(terms).cumsum()[-1] - truth) <= tolerance, "That is too strict."
        assert abs(terms[:-1].cumsum()[-1] - truth) > tolerance, "That misses a lost term."


# %% [markdown]
"""
**2.** This softmax passes on ordinary inputs, and not on large ones. Print the report to see what the
oracle found, and mend it.
"""


# %%
class Softmax(oracle.Stepwise):
    def compute(self, node, operands):
        if node.name != "softmax":
            return super().compute(node, operands)
        with np.errstate(all="ignore"):
            weights = np.exp(operands[0])
            return [weights / weights.sum(-1, keepdims=True)]


@exercise(Softmax)
def check(Softmax):
    for scale in (1.0, 100.0):
        scores = paddle.to_tensor([[1.0, 2.0, 2.01], [-3.0, -2.0, -2.5]]) * scale
        report = oracle.check(
            lambda x: paddle.nn.functional.softmax(x), scores, backend=Softmax(), isolate=False
        )
        assert report.verdict == "agrees", f"At scale {scale}: {report.finding.title}."


# %% [markdown]
"""
**3.** Write a shrinker. `is_wrong(numbers)` says whether a list still shows the fault. Drop items until no
single one can go.
"""


# %%
def shrink(numbers, is_wrong):
    raise NotImplementedError


@exercise(shrink)
def check(shrink):
    assert shrink([3, 200, 7, 1], lambda numbers: max(numbers, default=0) > 88) == [200]
    assert shrink([5, 1, 8, 2, 9], lambda numbers: 1 in numbers and 9 in numbers) == [1, 9]
    needs_two_rounds = shrink([1, 2, 3], lambda numbers: numbers in ([1, 2, 3], [1, 3], [3]))
    assert needs_two_rounds == [3], "Dropping one item may let an earlier one go."
