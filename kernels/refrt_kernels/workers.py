"""Compiling many kernels side by side. Numba holds the GIL, so that takes other processes."""

from __future__ import annotations

import multiprocessing
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from refrt_kernels.cache import cached, is_cached
from refrt_kernels.progress import with_progress

LINES_PER_WORKER = 120
"""About as much source as can be compiled in the time that another process takes to start."""
IDLE_SECONDS = 10
"""A worker whose parent has been killed ends after this long."""


class Job(NamedTuple):
    key: str
    """All that shapes the code."""
    lines: int
    build: Callable[[], bytes]
    """It may be pickled."""


def built(target: str, jobs: Sequence[Job]) -> Iterator[bytes]:
    """The code of each job, from the cache where it can be."""
    missing = [job for job in jobs if not is_cached(target, job.key)]
    if (workers := _workers_for(missing)) > 1:
        return with_progress(_built_elsewhere(target, jobs, workers), len(jobs))
    return with_progress((cached(target, job.key, job.build) for job in jobs), len(jobs))


def _workers_for(jobs: Sequence[Job]) -> int:
    wanted = min(len(jobs), sum(job.lines for job in jobs) // LINES_PER_WORKER)
    if wanted < 3 or not _is_in_charge():
        return 1
    import loky

    return min(wanted, loky.cpu_count())


def _is_in_charge() -> bool:
    """No pool can start once the main thread has ended. And a member of a pool has busy siblings."""
    main = threading.main_thread()
    return threading.current_thread() is main and main.is_alive() and not multiprocessing.parent_process()


def _built_elsewhere(target: str, jobs: Sequence[Job], workers: int) -> Iterator[bytes]:
    """Unlike Python's own pools, loky's neither fork nor run the user's script again."""
    import loky

    pool = loky.ProcessPoolExecutor(workers, timeout=IDLE_SECONDS, initializer=_leave_ctrl_c_to_the_parent)
    longest_first = sorted(jobs, key=lambda job: -job.lines)
    futures = {job: pool.submit(cached, target, job.key, job.build) for job in longest_first}
    try:
        yield from (futures[job].result() for job in jobs)
    finally:
        for future in futures.values():
            future.cancel()
        pool.shutdown()


def _leave_ctrl_c_to_the_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
