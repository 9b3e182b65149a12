"""Writing random programs, as Python source.

Each line is run eagerly as soon as it is written. So its shape is known without a solver, and a line
that raises, or whose numbers grow wild, is thrown away. Converting the source then gives a program
whose nodes have lines to be blamed on.
"""

from __future__ import annotations

import linecache
import math
import random
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from refrt.ir import Program
from refrt.jit import StaticFunction
from refrt.jit.input_spec import InputSpec
from refrt.oracle.case import Case
from refrt.oracle.draw import Draw, Scale, Scope
from refrt.oracle.recipes import MOTIFS, RECIPES, Recipe

FLOATS = "float16", "float32", "float64"
DTYPES = "float32", "float32", "float32", "float32", "float64"
"""Seeds take these in turn, unless others of `FLOATS` are asked for."""
LARGEST = 100
STRUCTURES = "if", "while", "list", "pylayer"
LAYOUTS = "transpose", "slice"
ATTEMPTS = 30
SCALES = {
    Scale((1, 2, 3, 3, 4, 4, 5, 7, 8, 9, 16, 17, 33)): 48,
    Scale((0, 0, 0, 1, 3, 4)): 10,
    # Just past a vector or a tile, so that there are whole ones and a remainder.
    Scale((1, 2, 3, 6, 7, 13, 19, 32, 37, 64, 67, 131), range(500, 12_000)): 30,
    # Enough to be cut into blocks, and to be shared among threads.
    Scale((1, 2, 3, 5, 14, 29, 70, 97, 259, 401, 1031, 8209), range(16_000, 70_000)): 12,
}
"""With the percentage of programs that have each."""

HEADER = "import refrt as paddle\nimport refrt.nn.functional as F\n"
PYLAYER = """

class Softened(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x, y):
        gate = paddle.tanh(y)
        ctx.save_for_backward(x, gate)
        return x * gate

    @staticmethod
    def backward(ctx, dz):
        x, gate = ctx.saved_tensor()
        return dz * gate, dz * x * 0.5  # On purpose, not the true derivative.
"""


@dataclass(frozen=True, eq=False)
class Generated:
    name: str
    source: str
    """A module that defines `program`."""
    arrays: Sequence[np.ndarray]
    has_unknown_sizes: bool = False
    has_gradients: bool = True

    def register(self) -> str:
        """Let the converter, and reports, find the source by its file name, which is returned."""
        file = f"<{self.name} {zlib.crc32(self.source.encode()):08x}>"
        linecache.cache[file] = len(self.source), None, self.source.splitlines(keepends=True), file
        return file

    @cached_property
    def case(self) -> Case:
        module: dict[str, Any] = {"__name__": "generated"}
        exec(compile(self.source, self.register(), "exec"), module)
        specs = [self._spec(array) for array in self.arrays]
        program = StaticFunction(module["program"]).trace(*specs).traced.program
        return Case(Program.of(self.name, program.body), self.arrays)

    def _spec(self, array: np.ndarray) -> InputSpec:
        shape = (None, *array.shape[1:]) if self.has_unknown_sizes and 0 < array.ndim < 4 else array.shape
        return InputSpec(shape, array.dtype, None, array.dtype.kind != "f" or not self.has_gradients)


def generate(seed: int, dtypes: Sequence[str] = DTYPES, without: Collection[str] = ()) -> Generated:
    """Equal arguments give equal programs. `without` names recipes and structures to leave out."""
    chance = random.Random(f"program {seed}")
    (scale,) = chance.choices(list(SCALES), list(SCALES.values()))
    layouts = [name for name in LAYOUTS if name not in without]
    writer = Writer(Scope(seed, dtypes[seed % len(dtypes)], scale, layouts), without)
    writer.block(chance.randint(1, 4))
    return writer.finish(f"seed {seed}", has_unknown_sizes=chance.random() < 0.15)


class Writer:
    def __init__(self, scope: Scope, without: Collection[str] = ()) -> None:
        self.scope, self.random, self.without = scope, scope.random, without
        motifs = ([[name for name in group if name not in without] for group in one] for one in MOTIFS)
        self.motifs = [list(filter(None, motif)) for motif in motifs if any(motif)]
        self.lines: list[str] = []
        self.depth, self.count = 0, 0
        self.module: dict[str, Any] = {}
        exec(HEADER + PYLAYER, self.module)

    def finish(self, name: str, **options: bool) -> Generated:
        """Whatever nothing else reads is a result."""
        words = [word for line in self.lines for word in _words(line.partition(" = ")[2] or line)]
        results = [name for name in self.scope.floats if name not in words] or self.scope.floats[-1:]
        inputs = {name: array for name, array in self.scope.inputs.items() if name in words}
        body = "".join(f"    {line}\n" for line in [*self.lines, f"return {', '.join(results)}"])
        source = f"{HEADER}{PYLAYER * ('Softened' in words)}\n\ndef program({', '.join(inputs)}):\n{body}"
        return Generated(name, source, list(inputs.values()), **options)

    def write(self, line: str) -> None:
        self.lines.append("    " * self.depth + line)

    def assign(self, recipe: Recipe, name: str | None = None, follows: str | None = None) -> str | None:
        """Write `name = ...`, unless the recipe does not suit what it draws."""
        scope = self.scope
        try:
            expression = recipe(Draw(scope, follows))
            value = eval(expression, self.module, scope.values)
        except (ArithmeticError, IndexError, TypeError, ValueError):
            return None
        if name is None:
            if not self.is_tame(value.numpy()):
                return None
            name = self.fresh("v")
            scope.floats.append(name)
        scope.values[name] = value
        self.write(f"{name} = {expression}")
        return name

    def is_tame(self, array: np.ndarray) -> bool:
        sizes, elements = self.scope.scale
        fits = (array.size > 0 or 0 in sizes) and array.size < elements.stop and array.ndim <= 4
        return fits and bool((abs(array) <= LARGEST).all())

    def insist(self, recipes: Sequence[Recipe], follows: str | None = None) -> str | None:
        attempts = (self.assign(self.random.choice(recipes), follows=follows) for _ in range(ATTEMPTS))
        return next(filter(None, attempts), None)

    def motif(self) -> None:
        last = None
        for group in self.random.choice(self.motifs):
            last = self.insist([RECIPES[name] for name in group], last) or last
        if last is None:
            self.assign(lambda d: d.new(3))

    def fresh(self, stem: str) -> str:
        self.count += 1
        return f"{stem}{self.count}"

    def block(self, parts: int) -> None:
        structures = [name for name in STRUCTURES if name not in self.without]
        for _ in range(parts):
            if structures and self.scope.floats and self.depth < 2 and self.random.random() < 0.3:
                self.structure(self.random.choice(structures))
            else:
                self.motif()

    def structure(self, kind: str) -> None:
        if kind == "pylayer":
            self.insist([lambda d: f"Softened.apply({d.x}, {d.same})"])
        elif kind == "if":
            self.branch(Draw(self.scope).x)
        else:
            self.loop(Draw(self.scope).x, collects=kind == "list")

    @contextmanager
    def indented(self, heading: str) -> Iterator[None]:
        self.write(heading)
        visible, self.depth = list(self.scope.floats), self.depth + 1
        yield
        self.scope.floats, self.depth = visible, self.depth - 1

    def condition(self) -> str:
        draw = Draw(self.scope)
        return f"{draw.x}.sum() {draw.pick('<', '>')} {draw.number}"

    def mix_into(self, name: str, anchor: str) -> None:
        """End a block by giving `name` the shape of `anchor`. The tanh keeps a loop from blowing up."""
        self.block(1)
        last = self.scope.floats[-1]
        shape = self.scope.shape(last)
        part = (
            last if shape == self.scope.shape(anchor) else f"{last}.sum() * {1 / (1 + math.prod(shape)):.2}"
        )
        self.assign(lambda d: f"paddle.tanh({anchor} * 0.7 + {part})", name)

    def branch(self, anchor: str) -> None:
        name = self.fresh("v")
        for heading in (f"if {self.condition()}:", "else:"):
            with self.indented(heading):
                self.mix_into(name, anchor)
        self.scope.floats.append(name)

    def loop(self, anchor: str, collects: bool) -> None:
        name, counter, items = self.fresh("v"), self.fresh("i"), self.fresh("items")
        trips = self.scope.input(np.array(self.random.choice([0, 1, 2, 3, 4, 7][collects:])))
        self.assign(lambda d: anchor, name)
        self.scope.floats.append(name)
        if collects:
            self.write(f"{items} = []")
        if is_for := self.random.random() < 0.5:
            heading = f"for {counter} in range({trips}):"
        else:
            self.write(f"{counter} = paddle.zeros([], 'int64')")
            heading = f"while {counter} < {trips}:"
        with self.indented(heading):
            self.mix_into(name, name)
            if collects:
                self.write(f"{items}.append({name})")
            if not is_for:
                self.write(f"{counter} = {counter} + 1")
            if "if" not in self.without and self.random.random() < 0.25:
                with self.indented(f"if {self.condition()}:"):
                    self.write("break")
        if collects:
            self.write(f"{name} = paddle.stack({items}).mean(0)")
        # Reading it once more makes it a result even if nothing else follows.
        self.assign(lambda d: f"{name} * 2")


def _words(text: str) -> list[str]:
    return "".join(c if c.isalnum() or c == "_" else " " for c in text).split()
