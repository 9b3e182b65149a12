"""Collections of samples."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from refrt.core import Tensor
from refrt.core.checks import require_type
from refrt.io.samplers import RandomSampler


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
        require_type(tensors, list | tuple, "tensors", "a list of tensors")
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


class ComposeDataset(Dataset):
    """Datasets side by side: a sample has the fields of all."""

    def __init__(self, datasets: Iterable[Dataset]) -> None:
        self.datasets = list(datasets)
        if len(set(lengths := list(map(len, self.datasets)))) != 1:
            raise ValueError(f"the datasets must have one length, got {lengths}")

    def __getitem__(self, idx: int) -> tuple[Any, ...]:
        samples = [dataset[idx] for dataset in self.datasets]
        return tuple(field for x in samples for field in (x if isinstance(x, list | tuple) else [x]))

    def __len__(self) -> int:
        return len(self.datasets[0])


class ChainDataset(IterableDataset):
    def __init__(self, datasets: Iterable[IterableDataset]) -> None:
        self.datasets = list(datasets)

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self.datasets)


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
