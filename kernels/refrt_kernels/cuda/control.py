"""The small kernels that steer a graph, and that tell the host how it went."""

from __future__ import annotations

from refrt_kernels.cuda.kernel import CudaKernel
from refrt_kernels.views import View

_TEST = """def test(status, condition, handle):
    take_turn()
    holds = pointer(look_up(condition), uint8)[0] != 0
    set_condition(handle, holds and pointer(status, int64)[0] == 0)
"""

_REPORT = """def report(status, mailbox):
    take_turn()
    pointer(mailbox, int64)[0] = pointer(status, int64)[0]
"""

NOTHING = CudaKernel("def nothing(status):\n    take_turn()\n", [])
"""Stands in the body of a conditional node that would be empty."""

REPORT = CudaKernel(_REPORT, [])
"""Sends the status word to the host. Whoever launches it adds the mailbox's address."""


def write_test(condition: View) -> CudaKernel:
    """Whoever records it adds the last argument, the node's handle. A fault ends every loop."""
    return CudaKernel(_TEST, [condition])
