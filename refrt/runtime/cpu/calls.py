"""The Python that every call of a plan runs. It is written out, since loops would take a third longer.

All checking is left to the compiled loop. For `x * y + 1` the call is:

    def call(buffers):
        try: workspace = workspaces.pop()
        except IndexError: workspace = aligned_bytes(56)
        arrays = (workspace, *constants, *buffers, empty((8,), float32), *tables, 0)
        if outcome := replay(arrays): return carry_on(outcome, arrays, buffers)
        workspaces.append(workspace)
        return [arrays[4]]
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from refrt.runtime.backend import Replay, define_call
from refrt.runtime.capture.plan import Plan
from refrt.runtime.cpu.assembler import Assembly
from refrt.runtime.shelf import Shelf
from refrt_kernels.cpu.threads import replay_function
from refrt_kernels.views import View, aligned_bytes

SMALL_BYTES = 4096
"""NumPy allocates less than this quickly enough. More costs a page fault for every page."""

workspaces: list[np.ndarray] = []
"""Arenas that no call is using. All plans share them, so there is one for each thread that calls at once."""


def write_call(plan: Plan, assembly: Assembly, carry_on: Callable[..., Any]) -> Replay:
    """`carry_on` takes over a run that has come back before its end."""
    names: dict[str, Any] = {"workspaces": workspaces, "aligned_bytes": aligned_bytes, "empty": np.empty}
    names |= {"replay": replay_function(), "carry_on": carry_on}
    views = plan.outputs
    if sum(view.memory.nbytes for view in views) < SMALL_BYTES and all(view.is_dense for view in views):
        names |= {view.dtype.name: view.dtype for view in views}
        outputs = [f"empty({tuple(map(int, view.shape))}, {view.dtype.name})" for view in views]
    else:
        names["shelf"], outputs = Shelf(views, new_array), ["*shelf.take()"]
    names |= {"constants": tuple(plan.constants.values()), "tables": tuple(assembly.tables)}
    lines = [
        "try: workspace = workspaces.pop()",
        f"except IndexError: workspace = aligned_bytes({assembly.workspace_bytes})",
        f"arrays = ({', '.join(['workspace, *constants, *buffers', *outputs, '*tables'])}, 0)",
        "if outcome := replay(arrays): return carry_on(outcome, arrays, buffers)",
        "workspaces.append(workspace)",
        f"return [{', '.join(f'arrays[{slot}]' for slot in plan.results)}]",
    ]
    return define_call(lines, names)


def new_array(view: View) -> np.ndarray:
    nbytes = view.memory.nbytes
    memory = np.empty(nbytes, np.uint8) if nbytes < SMALL_BYTES else aligned_bytes(nbytes)
    return np.ndarray(view.shape, view.dtype, memory, 0, view.byte_strides)
