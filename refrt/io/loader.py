"""Turning samples into batches of tensors."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from refrt import tensor
from refrt.core import Tensor
from refrt.core.checks import require_type
from refrt.core.static_mode import each_at_once
from refrt.io import workers
from refrt.io.datasets import IterableDataset
from refrt.io.samplers import BatchSampler, batches


def default_collate_fn(batch: Sequence[Any]) -> Any:
    """Stack the samples field by field."""
    first = batch[0]
    if isinstance(first, Mapping):
        return {key: default_collate_fn([sample[key] for sample in batch]) for key in first}
    if isinstance(first, list | tuple):
        return [default_collate_fn(field) for field in zip(*batch, strict=True)]
    if isinstance(first, str | bytes):
        return list(batch)
    shapes = {tuple(sample.shape) if hasattr(sample, "shape") else () for sample in batch}
    if len(shapes) > 1:
        raise ValueError(f"samples of shapes {sorted(shapes)} cannot form a batch; pad them in a collate_fn")
    return tensor.stack(batch) if isinstance(first, Tensor) else np.stack(batch)


def _with_tensors(batch: Any, place: Any) -> Any:
    if isinstance(batch, Mapping):
        return {key: _with_tensors(value, place) for key, value in batch.items()}
    if isinstance(batch, list | tuple):
        return [_with_tensors(item, place) for item in batch]
    batch = tensor.to_tensor(batch) if isinstance(batch, np.ndarray) else batch
    return batch.to(place) if isinstance(batch, Tensor) and place is not None else batch


class DataLoader:
    """Batches of tensors, in the same order for any `num_workers`. Each worker reads all of a stream.

    `return_list` is for static graphs, and `use_buffer_reader`, `use_shared_memory` and `persistent_workers`
    tune how Paddle moves the batches. None of them changes what arrives.
    """

    def __init__(
        self, dataset: Any, *, places: Any = None, return_list: bool = True, batch_sampler: Any = None,
        batch_size: int | None = 1, shuffle: bool = False, drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None, num_workers: int = 0, use_buffer_reader: bool = True,
        prefetch_factor: int = 2, use_shared_memory: bool = True, timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None, persistent_workers: bool = False,
    ) -> None:  # fmt: skip
        if isinstance(dataset, IterableDataset) and (shuffle or batch_sampler is not None):
            raise ValueError(
                "an IterableDataset has an order of its own: it takes no shuffle or batch_sampler"
            )
        if not hasattr(dataset, "__getitem__"):
            raise TypeError(f"a DataLoader reads a Dataset, not a {type(dataset).__name__}")
        if batch_sampler is not None and (batch_size != 1 or shuffle or drop_last):
            raise ValueError("a batch_sampler already settles batch_size, shuffle and drop_last")
        require_type(num_workers, numbers.Integral, "num_workers", "an int")
        require_type(collate_fn, (Callable, type(None)), "collate_fn", "a function")
        if num_workers < 0 or prefetch_factor < 1:
            raise ValueError(
                f"num_workers must be >= 0 and prefetch_factor >= 1, got {num_workers} and {prefetch_factor}"
            )
        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.place = places[0] if isinstance(places, list | tuple) else places
        self.collate_fn = collate_fn or (default_collate_fn if batch_size else None)
        self.num_workers, self.worker_init_fn = num_workers, worker_init_fn
        self.prefetch_factor, self.timeout = prefetch_factor, timeout
        if batch_sampler is None:
            size = 1 if batch_size is None else batch_size
            batch_sampler = BatchSampler(dataset, None, shuffle, size, drop_last)
        self.batch_sampler = batch_sampler

    def __iter__(self) -> Iterator[Any]:
        return each_at_once(self._batches())  # A static program is fed numbers, not variables.

    def _batches(self) -> Iterator[Any]:
        is_stream = isinstance(self.dataset, IterableDataset)
        requests = itertools.repeat(None) if is_stream else iter(self.batch_sampler)
        reader = _Reader(self.dataset, self.batch_size, self.drop_last, self.collate_fn)
        if self.num_workers:
            settings = self.num_workers, self.worker_init_fn, self.prefetch_factor, self.timeout
            found = workers.answers(reader, requests, *settings)
        else:
            found = itertools.takewhile(bool, map(reader, requests))
        for (batch,) in found:
            yield _with_tensors(batch, self.place)

    __call__ = __iter__

    def __len__(self) -> int:
        return len(self.batch_sampler)


@dataclass
class _Reader:
    dataset: Any
    batch_size: int | None
    drop_last: bool
    collate: Callable[[Any], Any] | None
    stream: Iterator[list[Any]] | None = None

    def __call__(self, indices: Sequence[int] | None) -> list[Any]:
        """The batch at `indices`, or a stream's next one, in a list. At a stream's end the list is empty."""
        if indices is not None:
            samples = [self.dataset[index] for index in indices]
        else:
            self.stream = self.stream or batches(self.dataset, self.batch_size or 1, self.drop_last)
            if not (samples := next(self.stream, [])):
                return []
        batch = samples if self.batch_size else samples[0]
        return [batch if self.collate is None else self.collate(batch)]
