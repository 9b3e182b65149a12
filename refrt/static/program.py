"""Static-graph mode: a trace that stays open, so that ordinary statements add ops to a program.

`to_static` opens a trace, runs one function and closes it. Here the script itself is that function.
Nothing rewrites it, so it must spell control flow as `static.nn.cond` and `while_loop`.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from refrt import ir
from refrt.core import Parameter, Tensor, state
from refrt.core.static_mode import in_static_mode
from refrt.core.thread import suspended
from refrt.jit.dy2static.errors import refuse
from refrt.jit.dy2static.recorder import FullTrace
from refrt.jit.input_spec import InputSpec
from refrt.optimizer import Optimizer
from refrt.passes import remove_dead_code


class OpenTrace(FullTrace):
    """It refuses what a script means to happen once, but a program would repeat in every run."""

    def store(self, target: Tensor, new: Tensor) -> None:
        if isinstance(target, Parameter) and target._track is not None:
            self.refuse("A static program cannot write to a parameter.", "use `set_value` or an optimizer")
        super().store(target, new)

    def set_stop_gradient(self, tensor: Tensor, stop: bool) -> None:
        if type(tensor._data) is ir.Value or self.has_written(tensor):
            super().set_stop_gradient(tensor, stop)
            return
        with suspended():
            tensor.stop_gradient = stop
        self.lift(tensor)  # Later ops read it through an argument that has the new flag.

    def backpropagate(self, outputs: Any, seeds: Any, targets: Any, retain_graph: bool) -> list[Any]:
        if targets is None:
            self.refuse("A static program has no `backward()`.", "use `optimizer.minimize(loss)`")
        return super().backpropagate(outputs, seeds, targets, retain_graph)

    def arguments(self) -> list[tuple[Tensor, ir.Value]]:
        """Each argument of the program, after the tensor that it stands for."""
        return [(x, value) for (x, _), value in zip(self.inputs, self.builder.open_regions[0].arguments)]

    def has_written(self, tensor: Tensor) -> bool:
        now = self.handle(tensor)._data
        return now.producer is not None or not any(x is tensor and v is now for x, v in self.arguments())


class Update(NamedTuple):
    optimizer: Optimizer
    loss: ir.Value
    position: int
    """How many nodes the program had when `minimize` was called."""


class Program:
    """The ops that were called while this was the default main program."""

    def __init__(self) -> None:
        self.trace = OpenTrace()
        self.feeds: dict[int, Tensor] = {}
        """By id, the tensors without numbers that the `data` variables stand for."""
        self.named: dict[str, Tensor] = {}
        """The parameters that were given a name. Programs with one startup program share them."""
        self.updates: list[Update] = []
        self.is_for_test = False

    def all_parameters(self) -> list[Tensor]:
        return list({id(x): x for x, _ in self.trace.inputs if isinstance(x, Parameter)}.values())

    def state_dict(self) -> dict[str, Tensor]:
        return {parameter.name: parameter for parameter in self.all_parameters()}

    def written(self) -> list[Tensor]:
        """What a run changes in place, such as running statistics and the random state."""
        outsiders = {id(x): x for x, _ in self.trace.inputs if id(x) not in self.feeds}
        return [] if self.is_for_test else [x for x in outsiders.values() if self.trace.has_written(x)]

    def value(self, variable: Any) -> ir.Value:
        if not isinstance(variable, Tensor):
            raise TypeError(f"expected a variable of the program, not {variable!r:.60}")
        if type(variable._data) is ir.Value and variable._data.region is not self.trace.builder.region:
            raise ValueError("this variable belongs to another program")
        with _building(self):
            return self.trace.value(variable)

    def minimize(self, optimizer: Optimizer, loss: Tensor) -> None:
        """An optimizer that was given no parameters takes all those that the program has so far."""
        if not optimizer._parameter_list:
            optimizer._set_parameters(self.all_parameters())
        self.updates.append(Update(optimizer, self.value(loss), len(self.trace.builder.region.nodes)))

    def clone(self, for_test: bool = False) -> Program:
        """Both share their ops and parameters. With `for_test`, a run of the clone changes nothing."""
        if for_test and self.written():
            raise NotImplementedError(
                "this program draws random numbers or updates statistics, and its ops have no test mode; "
                "call the model again after `model.eval()`, under another `program_guard`"
            )
        clone = copy.copy(self)
        clone.updates = [] if for_test else list(self.updates)
        clone.is_for_test = self.is_for_test or for_test
        return clone

    def closed(self, results: Sequence[ir.Value]) -> tuple[ir.Program, list[Tensor]]:
        """Just what computes `results`, and the tensor behind each argument that it reads."""
        traced = self.trace.builder.region
        for update in self.updates:
            self._refuse_late_reads(update)
        whole = ir.Builder().copy_region(ir.Region(traced.arguments, traced.nodes, list(results)))
        body = remove_dead_code(ir.Program.of("main", whole)).body
        used = {*body.results, *(operand for node in body.nodes for operand in node.operands)}
        tensors = [x for (x, _), argument in zip(self.trace.inputs, body.arguments) if argument in used]
        body.arguments = [argument for argument in body.arguments if argument in used]
        return ir.Program.of("main", body), tensors

    def _refuse_late_reads(self, update: Update) -> None:
        """Optimizers step after the whole run, so such an op would see the old numbers."""
        trained = set(map(id, update.optimizer._parameter_list))
        stale = {value for x, value in self.trace.arguments() if id(x) in trained and not value.stop_gradient}
        for node in self.trace.builder.region.nodes[update.position :]:
            if not stale.isdisjoint(node.operands):
                problem = "This reads a parameter after `minimize` has updated it."
                refuse(problem, "call `minimize` last, or put this in another program", node.location)

    def __str__(self) -> str:
        return str(ir.Program.of("main", self.trace.builder.region))


_defaults = {"main": Program(), "startup": Program()}
_defaults["main"].named = _defaults["startup"].named


def default_main_program() -> Program:
    return state.program or _defaults["main"]


def default_startup_program() -> Program:
    """It stays empty, because a parameter is initialised when it is made."""
    return _defaults["startup"]


def enable_static() -> None:
    """In this thread, add ops to the default main program instead of computing them."""
    if state.trace is not None and not in_static_mode():
        state.trace.refuse("Converted code cannot switch to static-graph mode.", "do not convert it")
    state.program = default_main_program()
    state.trace = state.program.trace


@contextmanager
def _building(program: Program) -> Iterator[None]:
    outer = state.program, state.trace
    state.program, state.trace = program, program.trace
    try:
        yield
    finally:
        state.program, state.trace = outer


@contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Add the ops that are called inside to `main_program`."""
    startup_program = default_startup_program() if startup_program is None else startup_program
    for program in (main_program, startup_program):
        if not isinstance(program, Program):
            raise TypeError(f"program_guard needs a Program, not {type(program).__name__}")
    _require_static_mode("program_guard")
    startup_program.named |= main_program.named
    main_program.named = startup_program.named
    with _building(main_program):
        yield


def data(name: str, shape: Sequence[int | None], dtype: Any = None, lod_level: int = 0) -> Tensor:
    """An input, which each run is fed under `name`. A size of None or -1 may differ from run to run."""
    _require_static_mode("data")
    if not isinstance(name, str):
        raise TypeError(f"data(): `name` must be a string, not {type(name).__name__}")
    if lod_level:
        raise NotImplementedError("refrt has no ragged tensors, so lod_level must be 0")
    program, spec = default_main_program(), InputSpec(shape, dtype, name, stop_gradient=True)
    with suspended():
        feed = spec.stand_in()
    feed.name, program.feeds[id(feed)] = name, feed
    variable = program.trace.lift(feed, spec.type)
    variable.name = name
    return variable


def _require_static_mode(what: str) -> None:
    if not in_static_mode():
        raise RuntimeError(f"`static.{what}` is for static-graph mode; call `enable_static()` first")
