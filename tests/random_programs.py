"""Small seeded programs with branches, loops, priorities and effects, built straight in the IR."""

import random

import numpy as np

from refrt.ir import FLOAT32, INT64, Builder, Location, Program, TensorType, verify
from refrt.ops import control, effects, layout, linalg, pointwise, reductions
from refrt.ops.creation import Constant

SQUARE = TensorType(FLOAT32, (4, 4))


class Generator(Builder):
    def __init__(self, seed, log):
        super().__init__()
        self.random, self.log = random.Random(seed), log

    def constant(self, value, dtype=FLOAT32):
        return self.apply(Constant(np.array(value, dtype)))

    def block(self, pool, length, depth):
        pool = list(pool)
        kinds = (
            [self.arithmetic] * 4 + [self.product, self.normalise] + [self.branch, self.loop] * (depth > 0)
        )
        for _ in range(length):
            self.priority = self.random.choice([0, 0, -1, 1, 2])
            self.location = Location("random.py", self.random.randrange(1, 99), "forward")
            pool += self.random.choice(kinds)(*self.random.choices(pool, k=2), pool, depth)
            if self.log is not None and self.random.random() < 0.3:
                tag = self.random.random()
                note = effects.Callback("note", lambda x, tag=tag: self.log.append((tag, x.tolist())))
                self.emit(note, [self.random.choice(pool)])
        return [pool[-1], self.random.choice(pool)]

    def arithmetic(self, a, b, *_):
        op = self.random.choice([pointwise.ADD, pointwise.SUBTRACT, pointwise.MULTIPLY])
        if self.random.random() < 0.3:
            b = self.apply(layout.Transpose((1, 0)), b)
        return [self.apply(pointwise.TANH, self.apply(op, a, b))]

    def product(self, a, b, *_):
        return [self.apply(pointwise.TANH, self.apply(linalg.MatMul(), a, b))]

    def normalise(self, a, b, *_):
        total = self.apply(reductions.Sum((self.random.randrange(2),), keepdim=True), b)
        return [self.apply(reductions.Softmax(1), self.apply(pointwise.MULTIPLY, a, total))]

    def branch(self, a, b, pool, depth):
        test = self.apply(pointwise.LESS, self.apply(reductions.Sum((0, 1)), a), self.constant(0.37))
        arms = []
        for _ in range(2):
            with self.inside() as arm:
                arm.results = self.block(pool, self.random.randrange(3), depth - 1)
            arms.append(arm)
        return self.emit(control.IF, [test, *self.close(*arms)], arms).results

    def loop(self, a, b, pool, depth):
        zero, trips = self.constant(0, INT64), self.constant(self.random.randrange(4), INT64)
        with self.inside() as body:
            count, x, y = (body.add_argument(value.type) for value in (zero, a, b))
            count = self.apply(pointwise.ADD, count, self.constant(1, INT64))
            new, _ = self.block([x, y, pool[0]], 2, depth - 1)
            # `x` moves over to `y`, which a plan gets wrong if it overwrites `x` too early.
            body.results = [self.apply(pointwise.LESS, count, trips), count, new, x]
        first = self.apply(pointwise.LESS, zero, trips)
        return self.emit(control.WHILE, [first, zero, a, b, *self.close(body)], [body]).results[1:]


def random_program(seed, log=None, length=8, depth=2):
    """A program and arguments for it. Given a `log`, it has callbacks that append to that."""
    generator = Generator(seed, log)
    body = generator.region
    body.results = generator.block([body.add_argument(SQUARE, name=name) for name in "xy"], length, depth)
    program = Program.of("random", body)
    verify(program)
    return program, list(np.random.default_rng(seed).standard_normal((2, 4, 4), FLOAT32))
