"""Collections of examples that are read by position."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any

from ranvier.core import Tensor
from ranvier.core.generator import Generator
from ranvier.utils.data.samplers import host_generator


class Dataset:
    """Examples by position. A subclass writes `__getitem__` and `__len__`."""

    def __class_getitem__(cls, item_type: object) -> Any:
        return cls

    def __getitem__(self, index: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no `__getitem__` method")

    def __add__(self, other: Dataset) -> ConcatDataset:
        return ConcatDataset([self, other])


class TensorDataset(Dataset):
    """Example i is the tuple of each tensor's row i."""

    def __init__(self, *tensors: Tensor) -> None:
        if len({tensor.shape[:1] for tensor in tensors}) != 1:
            raise ValueError(f"TensorDataset: expected equal numbers of rows, got shapes {[x.shape for x in tensors]}")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return self.tensors[0].shape[0]


class Subset(Dataset):
    """The examples of `dataset` at `indices`."""

    def __init__(self, dataset: Any, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> Any:
        return self.dataset[[self.indices[i] for i in index] if isinstance(index, list) else self.indices[index]]

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset):
    """Several datasets, one after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        self.cumulative_sizes = list(accumulate(map(len, self.datasets)))

    def __getitem__(self, index: int) -> Any:
        index = range(len(self))[index]
        part = bisect_right(self.cumulative_sizes, index)
        return self.datasets[part][index - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


def random_split(dataset: Any, lengths: Sequence[float], generator: Generator | None = None) -> list[Subset]:
    """Random parts of `dataset` that share no example. `lengths` are counts, or shares that add up to 1."""
    count, sizes = len(dataset), [int(length) for length in lengths]
    if math.isclose(sum(lengths), 1):
        sizes = [int(count * share) for share in lengths]
        for spare in range(count - sum(sizes)):
            sizes[spare % len(sizes)] += 1
    if sum(sizes) != count or min(lengths) < 0:
        raise ValueError(f"random_split: the lengths {list(lengths)} add up to neither 1 nor the dataset's {count}")
    order = host_generator(generator).permutation(count).tolist()
    return [Subset(dataset, order[start:end]) for start, end in pairwise(accumulate(sizes, initial=0))]
