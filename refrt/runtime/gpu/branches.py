"""Putting independent kernels on parallel branches of a graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from refrt.runtime.gpu.commands import Command, Fork, OnBranch
from refrt_kernels.cuda.kernel import CudaKernel

MOST_BRANCHES = 8


class Job(NamedTuple):
    kernel: CudaKernel
    reads: set[Hashable]
    writes: set[Hashable]


def dependences(jobs: Sequence[Job]) -> list[set[int]]:
    """A job follows the last writer of all that it touches, and the readers of what it overwrites."""
    writer: dict[Hashable, int] = {}
    readers: dict[Hashable, list[int]] = defaultdict(list)
    needs = []
    for number, (_, reads, writes) in enumerate(jobs):
        needs.append({writer[memory] for memory in reads | writes if memory in writer})
        for memory in writes:
            needs[-1].update(readers.pop(memory, ()))
            writer[memory] = number
        for memory in reads - writes:
            readers[memory].append(number)
    return needs


def critical_path(needs: Sequence[set[int]]) -> set[int]:
    """The longest chain of jobs."""
    lengths: list[int] = []
    for its in needs:
        lengths.append(1 + max((lengths[need] for need in its), default=0))
    path, candidates = set(), set(range(len(needs)))
    while candidates:
        path.add(last := max(candidates, key=lambda number: (lengths[number], -number)))
        candidates = needs[last]
    return path


def fork(jobs: Sequence[Job]) -> list[Command]:
    """Crossing between branches takes time, so the longest chain has the first to itself.

    Any other job joins the branch that lets it start soonest, as if every kernel took one unit of time.
    """
    placed: list[OnBranch] = []
    ends: list[int] = []
    last = [-1] * MOST_BRANCHES
    # For each branch, the latest job of every other branch that it has waited for.
    awaited = [[-1] * MOST_BRANCHES for _ in last]
    all_needs = dependences(jobs)
    critical = critical_path(all_needs)
    for number, (job, needs) in enumerate(zip(jobs, all_needs)):
        ready = max((ends[need] for need in needs), default=0)
        start, _, branch = min(
            (max(ready, ends[tail] if tail >= 0 else 0), tail not in needs, branch)
            for branch, tail in enumerate(last)
            if (branch == 0) == (number in critical)
        )
        after = []
        for need in sorted(needs, reverse=True):
            other = placed[need].branch
            if other != branch and need > awaited[branch][other]:
                awaited[branch][other] = need
                after.append(placed[need].kernel)
        placed.append(OnBranch(job.kernel, branch, after))
        ends.append(start + 1)
        last[branch] = number
    used = sum(tail >= 0 for tail in last)
    return [Fork(used, placed)] if used > 1 else [job.kernel for job in jobs]
