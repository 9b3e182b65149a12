"""Datasets, samplers and the DataLoader."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from refrt import tensor
from refrt.core import Tensor
from refrt.tensor.publishing import missing_names


class Dataset:
    """Samples by position."""

    def __getitem__(self, idx: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no __getitem__ method")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} has no __len__ method")


class IterableDataset(Dataset):
    """A stream of samples."""

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} has no __iter__ method")

    def __len__(self) -> int:
        raise TypeError("an IterableDataset has no length")


class TensorDataset(Dataset):
    def __init__(self, tensors: Sequence[Tensor]) -> None:
        if len({len(x) for x in tensors}) != 1:
            raise ValueError(f"the tensors must have one length, got {[len(x) for x in tensors]}")
        self.tensors = tensors

    def __getitem__(self, idx: int) -> tuple[Tensor, ...]:
        return tuple(x[idx] for x in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset):
    def __init__(self, dataset: Dataset, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, idx: int) -> Any:
        return self.dataset[self.indices[idx]]

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset):
    def __init__(self, datasets: Iterable[Dataset]) -> None:
        self.datasets = list(datasets)
        self.starts = [0, *itertools.accumulate(map(len, self.datasets))]

    def __getitem__(self, idx: int) -> Any:
        position = range(len(self))[idx]
        which = bisect.bisect_right(self.starts, position) - 1
        return self.datasets[which][position - self.starts[which]]

    def __len__(self) -> int:
        return self.starts[-1]


def random_split(dataset: Dataset, lengths: Sequence[float]) -> list[Subset]:
    """`lengths` are counts, or fractions that sum to 1."""
    counts = [int(length) for length in lengths]
    if abs(sum(lengths) - 1) < 1e-9:
        counts = [int(length * len(dataset)) for length in lengths]
        counts = [count + (part < len(dataset) - sum(counts)) for part, count in enumerate(counts)]
    if sum(counts) != len(dataset):
        raise ValueError(f"lengths {list(lengths)} do not add up to the dataset's {len(dataset)} samples")
    order = iter(RandomSampler(dataset))
    return [Subset(dataset, list(itertools.islice(order, count))) for count in counts]


class Sampler:
    """The order in which a dataset's positions are visited."""

    def __init__(self, data_source: Any = None) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} has no __iter__ method")


class SequenceSampler(Sampler):
    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler):
    """It draws from refrt's random state, so `seed()` fixes the order."""

    def __init__(self, data_source: Any, replacement: bool = False, num_samples: int | None = None) -> None:
        if not replacement and (num_samples or 0) > len(data_source):
            raise ValueError(f"cannot draw {num_samples} of {len(data_source)} samples without replacement")
        self.data_source, self.replacement, self.num_samples = data_source, replacement, num_samples

    def __iter__(self) -> Iterator[int]:
        size = len(self.data_source)
        drawn = tensor.randint(size, shape=[len(self)]) if self.replacement else tensor.randperm(size)
        return iter(drawn[: len(self)].tolist())

    def __len__(self) -> int:
        return len(self.data_source) if self.num_samples is None else self.num_samples


def _batches(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    rest = iter(items)
    while (batch := list(itertools.islice(rest, size))) and (len(batch) == size or not drop_last):
        yield batch


class BatchSampler(Sampler):
    def __init__(
        self, dataset: Any = None, sampler: Any = None, shuffle: bool = False, batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:  # fmt: skip
        if (dataset is None) == (sampler is None) or (shuffle and sampler is not None):
            raise ValueError("give either a dataset, which may be shuffled, or a sampler")
        if batch_size < 1:
            raise ValueError(f"batch_size must be positive, got {batch_size}")
        self.sampler = (
            (RandomSampler if shuffle else SequenceSampler)(dataset) if sampler is None else sampler
        )
        self.batch_size, self.drop_last = batch_size, drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return _batches(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return (len(self.sampler) + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size


def default_collate_fn(batch: Sequence[Any]) -> Any:
    """Stack the samples field by field."""
    first = batch[0]
    if isinstance(first, Mapping):
        return {key: default_collate_fn([sample[key] for sample in batch]) for key in first}
    if isinstance(first, list | tuple):
        return [default_collate_fn(field) for field in zip(*batch, strict=True)]
    if isinstance(first, str | bytes):
        return list(batch)
    return tensor.stack(batch) if isinstance(first, Tensor) else np.stack(batch)


def _with_tensors(batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return {key: _with_tensors(value) for key, value in batch.items()}
    if isinstance(batch, list | tuple):
        return list(map(_with_tensors, batch))
    return tensor.to_tensor(batch) if isinstance(batch, np.ndarray) else batch


class DataLoader:
    """Batches of tensors. They are read in the calling thread, in the same order for any `num_workers`."""

    def __init__(
        self, dataset: Any, *, batch_sampler: Any = None, batch_size: int | None = 1, shuffle: bool = False,
        drop_last: bool = False, collate_fn: Callable[[Any], Any] | None = None, num_workers: int = 0,
    ) -> None:  # fmt: skip
        is_stream = isinstance(dataset, IterableDataset)
        if is_stream and (shuffle or batch_sampler is not None):
            raise ValueError(
                "an IterableDataset has an order of its own: it takes no shuffle or batch_sampler"
            )
        if batch_sampler is not None and (batch_size != 1 or shuffle or drop_last):
            raise ValueError("a batch_sampler already settles batch_size, shuffle and drop_last")
        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.collate_fn = collate_fn or (default_collate_fn if batch_size else lambda sample: sample)
        if batch_sampler is None:
            batch_sampler = BatchSampler(
                dataset, None, shuffle, 1 if batch_size is None else batch_size, drop_last
            )
        self.batch_sampler = batch_sampler

    def __iter__(self) -> Iterator[Any]:
        batches: Iterable[list[Any]]
        if isinstance(self.dataset, IterableDataset):
            batches = _batches(self.dataset, self.batch_size or 1, self.drop_last)
        else:
            batches = ([self.dataset[index] for index in indices] for indices in self.batch_sampler)
        for samples in batches:
            yield _with_tensors(self.collate_fn(samples if self.batch_size else samples[0]))

    __call__ = __iter__

    def __len__(self) -> int:
        return len(self.batch_sampler)


__all__ = [
    "BatchSampler", "ConcatDataset", "DataLoader", "Dataset", "IterableDataset", "RandomSampler", "Sampler",
    "SequenceSampler", "Subset", "TensorDataset", "default_collate_fn", "random_split",
]  # fmt: skip
__getattr__ = missing_names(__name__)
