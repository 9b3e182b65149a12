"""Orders in which to visit a dataset."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from refrt import tensor
from refrt.tensor.sizes import require_positive_ints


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


class SubsetRandomSampler(Sampler):
    def __init__(self, indices: Sequence[int]) -> None:
        self.indices = indices

    def __iter__(self) -> Iterator[int]:
        return (self.indices[position] for position in RandomSampler(self.indices))

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler):
    def __init__(self, weights: Any, num_samples: int, replacement: bool = True) -> None:
        self.weights, self.num_samples, self.replacement = weights, num_samples, replacement

    def __iter__(self) -> Iterator[int]:
        weights = tensor.to_tensor(self.weights, "float64")
        return iter(tensor.multinomial(weights, self.num_samples, self.replacement).flatten().tolist())

    def __len__(self) -> int:
        return self.num_samples * (np.size(self.weights) // np.shape(self.weights)[-1])


def batches(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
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
        require_positive_ints(batch_size=batch_size)
        self.sampler = (
            (RandomSampler if shuffle else SequenceSampler)(dataset) if sampler is None else sampler
        )
        self.batch_size, self.drop_last = batch_size, drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return batches(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return (len(self.sampler) + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size


class DistributedBatchSampler(BatchSampler):
    """The share of one of several replicas. They shuffle alike, since the epoch is the seed."""

    def __init__(
        self, dataset: Any, batch_size: int, num_replicas: int | None = None, rank: int | None = None,
        shuffle: bool = False, drop_last: bool = False,
    ) -> None:  # fmt: skip
        self.dataset, self.shuffle, self.epoch = dataset, shuffle, 0
        self.nranks, self.local_rank = num_replicas or 1, rank or 0
        if not 0 <= self.local_rank < self.nranks:
            raise ValueError(f"there is no rank {rank} among {self.nranks} replicas")
        super().__init__(None, range(-(-len(dataset) // self.nranks)), False, batch_size, drop_last)

    def __iter__(self) -> Iterator[list[int]]:
        order = np.resize(np.arange(len(self.dataset)), len(self.sampler) * self.nranks)  # Equal shares.
        if self.shuffle:
            np.random.RandomState(self.epoch).shuffle(order)
            self.epoch += 1
        for everyones in batches(order, self.batch_size * self.nranks, self.drop_last):
            yield np.split(np.array(everyones), self.nranks)[self.local_rank].tolist()

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch
