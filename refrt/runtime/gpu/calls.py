"""The Python that every call of a plan runs. It is written out, since a loop would take three times as long.

For `x * y` it is:

    def call(buffers):
        current_device()
        if len(buffers) != 2: refuse(buffers)
        [x1, x2] = buffers
        if type(x1) is not GpuArray or x1.kind is not kind1: x1 = admit(buffers, 0)
        if type(x2) is not GpuArray or x2.kind is not kind2: x2 = admit(buffers, 1)
        x3 = GpuArray(kind3)
        with lock: launch((x1.address, x2.address, x3.address, ))
        return [x3]
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NoReturn

from refrt.ir import TensorType
from refrt.runtime.backend import Buffer, Replay, define_call
from refrt.runtime.capture.plan import Plan
from refrt.runtime.gpu.device import Launch, current_device, lock
from refrt.runtime.gpu.memory import GpuArray, kind_of, upload
from refrt.runtime.shelf import Shelf
from refrt_kernels.views import View

WORTH_A_SHELF = 4
"""Fewer outputs than this come from the pool quickly enough."""


def write_call(plan: Plan, fixed: Sequence[GpuArray], launch: Launch) -> Replay:
    """The array in slot `n` is called `xn`. The `fixed` ones are the arena and the constants."""
    names: dict[str, Any] = {"GpuArray": GpuArray, "current_device": current_device, "lock": lock}
    names |= {"launch": launch, "admit": functools.partial(_admit, plan.arguments)}
    names |= {"refuse": functools.partial(_refuse, plan.arguments)}
    names |= {f"x{slot}": array for slot, array in enumerate(fixed)}
    names |= {f"kind{x.memory.slot}": kind_of(x.dtype, x.shape) for x in (*plan.arguments, *plan.outputs)}
    arguments, outputs = ([view.memory.slot for view in views] for views in (plan.arguments, plan.outputs))
    lines = ["current_device()", f"if len(buffers) != {len(arguments)}: refuse(buffers)"]
    lines.append(f"{_listed(arguments)} = buffers")
    for position, n in enumerate(arguments):
        lines.append(
            f"if type(x{n}) is not GpuArray or x{n}.kind is not kind{n}: x{n} = admit(buffers, {position})"
        )
    if len(outputs) >= WORTH_A_SHELF:
        names["shelf"] = Shelf(plan.outputs, lambda view: GpuArray(kind_of(view.dtype, view.shape)))
        lines.append(f"{_listed(outputs)} = shelf.take()")
    else:
        lines += [f"x{n} = GpuArray(kind{n})" for n in outputs]
    lines.append(f"with lock: launch(({''.join(f'x{n}.address, ' for n in arguments + outputs)}))")
    lines.append(f"return {_listed(plan.results)}")
    return define_call(lines, names)


def _listed(slots: Sequence[int]) -> str:
    return f"[{', '.join(f'x{slot}' for slot in slots)}]"


def _admit(expected: Sequence[View], buffers: Sequence[Buffer], position: int) -> GpuArray:
    buffer, view = buffers[position], expected[position]
    if buffer.shape != view.shape or buffer.dtype != view.dtype:
        _refuse(expected, buffers)
    return upload(buffer)


def _refuse(expected: Sequence[View], buffers: Sequence[Buffer]) -> NoReturn:
    wanted, got = (", ".join(str(TensorType(x.dtype, x.shape)) for x in side) for side in (expected, buffers))
    raise ValueError(f"the program takes ({wanted}), but was given ({got})")
