"""The processes that read for a DataLoader."""

from __future__ import annotations

import concurrent.futures
import itertools
import random
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from refrt import tensor
from refrt.core.devices import set_device
from refrt.core.random import seed


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    dataset: Any
    seed: int


_info: WorkerInfo | None = None
_reader: Any = None


def get_worker_info() -> WorkerInfo | None:
    """In a worker, which one it is. An `IterableDataset` uses this to read only its share."""
    return _info


def _settle_in(reader: Any, info: WorkerInfo, init: Any) -> None:
    """A forked worker starts with its parent's random state, and would repeat its siblings' draws."""
    global _info, _reader
    _info, _reader = info, reader
    set_device("cpu")
    for reseed in (seed, random.seed, np.random.seed):
        reseed(info.seed)
    if init is not None:
        init(info.id)


def _read(request: Any) -> Any:
    return _reader(request)


def answers(
    reader: Any, requests: Iterator[Any], count: int, init: Any, prefetch: int, timeout: float
) -> Iterator[Any]:
    """`map(reader, requests)`, with the workers taking turns. One that answers with nothing retires.

    Each has an executor of its own, so that the turns, and with them the random draws, are always the same.
    """
    import multiprocessing  # It would add to the time of `import refrt`.

    pending: deque[tuple[Any, Any]] = deque()

    def ask(worker: Any) -> None:
        pending.extend((worker, worker.submit(_read, request)) for request in itertools.islice(requests, 1))

    # Paddle forks, so its users' scripts have no `__main__` test, and their datasets need not pickle.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else None)
    with ExitStack() as cleanup:
        workers = []
        for number, own_seed in enumerate(tensor.randint(2**32, shape=[count]).tolist()):
            info = WorkerInfo(number, count, reader.dataset, own_seed)
            workers.append(
                concurrent.futures.ProcessPoolExecutor(1, context, _settle_in, (reader, info, init))
            )
            cleanup.callback(workers[-1].shutdown, wait=False, cancel_futures=True)
        for worker in workers * prefetch:
            ask(worker)
        while pending:
            worker, future = pending.popleft()
            if not concurrent.futures.wait([future], timeout or None).done:
                raise TimeoutError(f"a DataLoader's worker gave no batch for {timeout} seconds")
            if answer := future.result():
                ask(worker)
                yield answer
