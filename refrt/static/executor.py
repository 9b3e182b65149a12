"""Running a static program. It is compiled and differentiated exactly as a converted function is."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from refrt import ir, tensor
from refrt.core import Tensor, assign, devices
from refrt.core.grad_mode import GradMode
from refrt.core.thread import suspended
from refrt.jit.partial_program import AUTOMATIC, PartialProgram
from refrt.jit.program_cache import MAX_PROGRAMS
from refrt.runtime import get_backend
from refrt.static.program import Program, default_main_program


class Executor:
    def __init__(self, place: object = None) -> None:
        self.device = devices.device_name(devices.get_device() if place is None else place)
        self._compiled = functools.lru_cache(MAX_PROGRAMS)(self._compile)

    def run(
        self, program: Program | None = None, feed: Mapping[str, Any] | None = None, fetch_list: Any = None,
        *, return_numpy: bool = True, use_program_cache: bool = False,
    ) -> list[Any]:  # fmt: skip
        """Compute the variables in `fetch_list`, and take a step with each optimizer. It always caches."""
        program = default_main_program() if program is None else program
        if not isinstance(program, Program):
            raise TypeError(f"an Executor runs a Program, not {type(program).__name__}")
        if not isinstance(feed, Mapping | None):
            raise TypeError(f"`feed` must be a dict from names to arrays, not {type(feed).__name__}")
        fetched = list(fetch_list) if isinstance(fetch_list, list | tuple) else [fetch_list]
        fetched = [] if fetch_list is None else fetched
        variables = [x for x in fetched if not _has_numbers(x)]
        with suspended(), GradMode(True):
            computed = iter(self._run(program, feed or {}, variables))
            results = [x if _has_numbers(x) else next(computed) for x in fetched]
            return [x.numpy() if return_numpy else x.detach().clone() for x in results]

    def _run(self, program: Program, feed: Mapping[str, Any], variables: list[Tensor]) -> list[Tensor]:
        written, losses = program.written(), [update.loss for update in program.updates]
        results = (*map(program.value, variables + written), *losses)
        node_count = len(program.trace.builder.region.nodes)
        if not results and not node_count:  # A startup program.
            return []
        runner, tensors = self._compiled(program, results, node_count, get_backend())
        inputs = [
            self._fed(x.name, argument.type, feed) if id(x) in program.feeds else self._placed(x)
            for x, argument in zip(tensors, runner.lowered.traced.body.arguments)
        ]
        outputs = runner.run_impl(inputs, [], AUTOMATIC)
        with GradMode(False):
            for target, new in zip(written, outputs[len(variables) :]):
                assign(target, new)
        for update, loss in zip(program.updates, outputs[len(variables) + len(written) :]):
            loss.backward(retain_graph=True)
            update.optimizer.step()
            for x in tensors:
                x.grad = None
        return outputs[: len(variables)]

    def _compile(
        self, program: Program, results: tuple[ir.Value, ...], node_count: int, backend: str
    ) -> tuple[PartialProgram, list[Tensor]]:
        """`node_count` is part of the cache's key, since a program may grow after it has run."""
        closed, tensors = program.closed(results)
        return PartialProgram(closed, backend, self.device), tensors

    def _fed(self, name: str, expected: ir.Type, feed: Mapping[str, Any]) -> Tensor:
        if name not in feed:
            raise ValueError(f"the program reads the input {name!r}, but the feed has only {list(feed)}")
        if isinstance(feed[name], Tensor) and not _has_numbers(feed[name]):
            raise TypeError(f"{name!r} was fed a variable, which has no numbers; feed it a NumPy array")
        given = tensor.to_tensor(feed[name], place=self.device)
        if not expected.admits(given.type):
            raise ValueError(f"the input {name!r} is {expected}, but it was fed {given.type}")
        return given

    def _placed(self, x: Tensor) -> Tensor:
        """Parameters move to the executor's device, and stay there."""
        x._data = devices.to_device(x._current()._data, self.device)
        return x


def _has_numbers(x: Any) -> bool:
    return isinstance(x, Tensor) and type(x._data) is not ir.Value
