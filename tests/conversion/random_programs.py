"""Seeded random Python programs, and their comparison with eager mode.

    python tests/conversion/random_programs.py 10000    # a long run; prints each program that differs

The programs nest branches, loops, jumps, closures, in-place writes, no_grad and PyLayers.
"""

import linecache
import random
import sys
from collections import Counter

import numpy as np

import refrt as paddle

TENSORS, NUMBERS = ("a", "b", "c", "box.t", "table['t']"), ("k", "box.n")
PRELUDE = """
def program(x, y, n):
    a, b, c, k = x * 1.0, y * 0.5, paddle.zeros_like(x), 1
    box, table, log = Box(x + y), {"t": x - y}, [y * 2.0]
    own = x * 0.25
    alias, row = own, own[1:]

    def bump(step):
        nonlocal c, k
        c = c * 0.5 + step
        k += 1
        if step.sum() > 0.3:
            return c * 2
        return step

    def everything():
        return a, b, c, k, box.t, box.n, table["t"], paddle.stack(log), alias * 1, row * 1
"""


class Box:
    def __init__(self, t):
        self.t, self.n = t, 0


class Skewed(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, u, unused):
        y = paddle.tanh(u)
        ctx.save_for_backward(y)
        return y, u * 2

    @staticmethod
    def backward(ctx, dy, other):
        (y,) = ctx.saved_tensor()
        if dy.sum() > 0:
            return dy * (2 + y) + other, dy * 0.5
        return dy - other, other + 1


class Writer:
    def __init__(self, seed):
        self.random, self.serial = random.Random(seed), 0
        self.pick = self.random.choice

    def tensor(self, depth=2):
        if depth == 0 or self.random.random() < 0.25:
            return self.pick([*TENSORS, "x", "y", "log[-1]", "own * 1"])
        u, v = self.tensor(depth - 1), self.tensor(depth - 1)
        return self.pick(
            [
                f"paddle.sin({u})", f"paddle.tanh({u} * {v})", f"({u} + {v}) * 0.5",
                f"({u} - 0.1 * {self.pick(NUMBERS)})",
                f"Skewed.apply({u}, {v})[{self.pick([0, 1])}]", f"({u}).detach()", f"bump({u})",
                f"({u} if {self.test(0)} else {v})",
            ]
        )  # fmt: skip

    def test(self, depth=1):
        if depth and self.random.random() < 0.3:
            return f"({self.pick(['', 'not '])}{self.test(0)} {self.pick(['and', 'or'])} {self.test(0)})"
        limit = round(self.random.uniform(-1, 1), 3)
        tensor, number = self.pick(TENSORS), self.pick(NUMBERS)
        return self.pick(
            [
                f"{tensor}.sum() > {limit}",
                f"{tensor}[0] < {limit}",
                f"{number} % 2 == 0",
                "n > 1",
                "len(log) > 1",
            ]
        )

    def block(self, depth, in_loop):
        lines = [line for _ in range(self.random.randint(1, 3)) for line in self.statement(depth, in_loop)]
        return [f"    {line}" for line in lines]

    def statement(self, depth, in_loop):
        if depth == 0 or self.random.random() < 0.45:
            return self.simple_statement(in_loop)
        kind = self.pick(["if", "if", "for", "while", "no_grad", "try"])
        body = self.block(depth - 1, in_loop or kind in ("for", "while"))
        otherwise = ["else:", *self.block(depth - 1, in_loop)] if self.random.random() < 0.4 else []
        self.serial += 1
        i = f"i{self.serial}"
        if kind == "if":
            return [f"if {self.test()}:", *body, *otherwise]
        if kind == "for":
            items = self.pick(
                ["range(n)", "range(2)", "range(n, 0, -2)", "(1, 2)", "range(10)" * (depth == 1) or "[3]"]
            )
            return [f"for {i} in {items}:", f"    box.n += {i}", *body, *otherwise]
        if kind == "while":
            return [f"{i} = 0", f"while {i} < 3 and {self.test(0)}:", f"    {i} += 1", *body, *otherwise]
        if kind == "try":
            return ["try:", *body, "finally:", f"    b = {self.tensor(1)}"]
        return [f"with paddle.{self.pick(['no_grad', 'no_grad', 'enable_grad'])}():", *body]

    def simple_statement(self, in_loop):
        jump = self.pick(["return everything()", *["break", "continue"] * 2 * in_loop])
        value = self.tensor()
        return self.pick(
            [
                *[[f"{self.pick(TENSORS)} = {value}"]] * 4, [f"{self.pick(NUMBERS)} += 1"],
                [f"log.append({value})"],
                [f"a, b = b, {value}"], [f"own.add_({value} * 0.1)"], [f"own[0] = ({value}).mean()"],
                [f"row[1] = ({value})[2]"], *[[f"if {self.test()}:", f"    {jump}"]] * 2,
            ]
        )  # fmt: skip


def make_program(seed):
    writer = Writer(seed)
    body = writer.block(3, False) + writer.block(2, False) if seed % 10 == 0 else writer.block(2, False)
    source = PRELUDE + "\n".join([*body, "    return everything()", ""])
    name = f"<random program {seed}>"
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    namespace = {"paddle": paddle, "Box": Box, "Skewed": Skewed}
    exec(compile(source, name, "exec"), namespace)
    return source, namespace["program"]


def observe(function, seed, trips):
    """The outputs, and the gradients that a random subset of them gives."""
    generator = np.random.default_rng([seed, trips])
    x, y = (paddle.to_tensor(generator.standard_normal(3), stop_gradient=False) for _ in "xy")
    outputs = function(x, y, paddle.to_tensor(trips))
    chosen = [out for out in outputs if generator.random() < 0.6 and isinstance(out, paddle.Tensor)]
    (sum((out * (k + 1)).sum() for k, out in enumerate(chosen)) + x.sum() + y.sum()).backward()
    return [out.numpy() if isinstance(out, paddle.Tensor) else out for out in (*outputs, x.grad, y.grad)]


def compare(seed, backend="reference"):
    """Raises unless the converted program agrees with eager mode. Returns it."""
    source, program = make_program(seed)
    converted = paddle.jit.to_static(program, backend=backend)
    for trips in (2, 0, 3):
        for got, want in zip(observe(converted, seed, trips), observe(program, seed, trips), strict=True):
            assert type(got) is type(want), source
            np.testing.assert_allclose(got, want, rtol=1e-7, atol=1e-9, err_msg=source, strict=True)
    return converted


if __name__ == "__main__":
    verdicts = Counter()
    for seed in range(*map(int, sys.argv[1:])):
        try:
            compare(seed)
            verdicts["agree"] += 1
        except Exception as error:
            verdicts[type(error).__name__] += 1
            print(f"seed {seed}: {type(error).__name__}: {' '.join(str(error).split())[:200]}", flush=True)
        if verdicts.total() % 500 == 0:
            print(dict(verdicts), flush=True)
    print("in all:", dict(verdicts))
