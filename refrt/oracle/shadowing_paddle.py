"""Shadow mode inside real Paddle, which has the same run hook.

The hook's `run` is a bound method, and its owner has the program as it was before differentiation.
That is serialised, turned into an ordinary saved model, and read like any other.
"""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from refrt import jit
from refrt.core import Tensor
from refrt.ir import Program, Region
from refrt.ops.creation import Uniform
from refrt.oracle.adapters.paddle import Paddle
from refrt.oracle.backend import TIMEOUT
from refrt.oracle.case import Case
from refrt.oracle.checking import running
from refrt.oracle.report import Report
from refrt.oracle.shadowing import Watcher
from refrt.passes import remove_dead_code


@contextmanager
def shadow_paddle() -> Iterator[list[Report]]:
    """Like `shadow`, for the calls of `paddle.jit.to_static` functions and of models that Paddle loaded."""
    watcher, backend = Watcher(), Paddle()
    models: dict[Any, Any] = {}

    def hook(run: Any, inputs: list[Any], parameters: list[Any], attrs: Any) -> Any:
        if not watcher.wants(program := run.__self__.origin_runnable_program):
            return run(inputs, parameters, attrs)
        tensors = dict(zip([*program.x_names, *program.param_names], map(_copied, [*inputs, *parameters])))
        outputs = run(inputs, parameters, attrs)
        try:
            if program not in models:
                models[program] = _loaded(program)
            case = _case(models[program], tensors, len(outputs))
        except (ValueError, RuntimeError, NotImplementedError) as reason:
            watcher.decline(program, Report("a Paddle program", backend, declined={"forward": str(reason)}))
        else:
            watcher.check(program, case, runner, [output.numpy() for output in outputs])
        return outputs

    from paddle.jit.dy2static.pir_partial_program import replace_run_impl_guard

    # Suspects are run in another process. In this one, they would come back through the hook.
    with running(backend, True, TIMEOUT) as runner, replace_run_impl_guard(hook):
        yield watcher.reports


def _copied(tensor: Any) -> Tensor:
    copy = Tensor(tensor.numpy().copy())
    copy.stop_gradient = tensor.stop_gradient or copy.dtype.kind != "f"
    return copy


def _loaded(program: Any) -> Any:
    import paddle

    with tempfile.TemporaryDirectory(prefix="refrt-") as folder:
        path = Path(folder, "paddle_program.json")
        # Serialising changes the program that it is given.
        paddle.base.core.serialize_pir_program(program.program.clone(), str(path))
        raw = json.loads(path.read_bytes())
        block = raw["program"]["regions"][0]["blocks"][0]
        ends = {op["A"][0]["AT"]["D"]: op for op in block["ops"] if op["#"] == "0.shadow_output"}
        block["ops"] = [
            _as_input(op) if op["#"] == "p" else op for op in block["ops"] if op not in ends.values()
        ]
        block["ops"] += (_as_fetch(ends[name], k) for k, name in enumerate(program.out_names))
        path.write_text(json.dumps(raw), "utf-8")
        return jit.load(path)


def _named(name: str) -> list[Any]:
    return [{"N": "name", "AT": {"#": "0.a_str", "D": name}}]


def _as_input(parameter: Any) -> Any:
    """Weights change from call to call, so they are fed like any input."""
    return {"#": "1.data", "A": _named(parameter["A"][3]), "I": [], "O": [parameter["O"]], "OA": []}


def _as_fetch(output: Any, position: int) -> Any:
    result = {"%": 2**30 + position, "TT": {"#": "NULL"}}
    return {"#": "1.fetch", "A": _named(f"output_{position}"), "I": output["I"], "O": [result], "OA": []}


def _case(model: Any, tensors: dict[str, Tensor], outputs: int) -> Case:
    case = Case.of(model, *(tensors[spec.name] for spec in model.forward.specs))
    body = case.program.body
    # Any further results are the new values of what it updates in place, such as running means.
    program = remove_dead_code(
        Program.of("a Paddle program", Region(body.arguments, body.nodes, body.results[:outputs]))
    )
    if any(isinstance(node.op, Uniform) for node in program.body.walk()):
        raise ValueError("it draws random numbers, and refrt would draw others")
    return Case(program, case.arrays)
