"""Orders in which to read a dataset."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from ranvier.core.generator import Generator, default_generator


def host_generator(generator: Generator | None = None) -> np.random.Generator:
    """A NumPy generator seeded by one draw from `generator`, so that `rv.manual_seed` governs it."""
    return np.random.default_rng((generator or default_generator).key().tolist())


class Sampler:
    """Positions in a dataset, anew for each epoch. A subclass writes `__iter__` and `__len__`."""

    def __class_getitem__(cls, item_type: object) -> Any:
        return cls

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} has no `__iter__` method")


@dataclass(eq=False)
class SequentialSampler(Sampler):
    """Every position, in order."""

    data_source: Sized

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


@dataclass(eq=False)
class RandomSampler(Sampler):
    """`num_samples` random positions, by default as many as there are."""

    data_source: Sized
    replacement: bool = False
    num_samples: int | None = None
    generator: Generator | None = None

    def __iter__(self) -> Iterator[int]:
        rng, count = host_generator(self.generator), len(self.data_source)
        for start in range(0, len(self), count or 1):
            yield from rng.choice(count, min(count, len(self) - start), self.replacement).tolist()

    def __len__(self) -> int:
        return len(self.data_source) if self.num_samples is None else self.num_samples


@dataclass(eq=False)
class SubsetRandomSampler(Sampler):
    """`indices` in a random order."""

    indices: Sequence[int]
    generator: Generator | None = None

    def __iter__(self) -> Iterator[int]:
        return iter(host_generator(self.generator).permutation(np.asarray(self.indices)).tolist())

    def __len__(self) -> int:
        return len(self.indices)


@dataclass(eq=False)
class WeightedRandomSampler(Sampler):
    """`num_samples` positions, each drawn in proportion to its weight."""

    weights: Any
    num_samples: int
    replacement: bool = True
    generator: Generator | None = None

    def __iter__(self) -> Iterator[int]:
        weights, rng = np.asarray(self.weights, np.float64), host_generator(self.generator)
        return iter(rng.choice(len(weights), self.num_samples, self.replacement, weights / weights.sum()).tolist())

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler):
    """The positions from `sampler`, in lists of `batch_size`."""

    def __init__(self, sampler: Iterable[int], batch_size: int, drop_last: bool) -> None:
        if not isinstance(batch_size, int) or batch_size < 1:
            raise ValueError(f"batch_size must be a whole number of at least 1, got {batch_size!r}")
        self.sampler: Any = sampler
        self.batch_size, self.drop_last = batch_size, drop_last

    def __iter__(self) -> Iterator[list[int]]:
        positions = iter(self.sampler)
        while len(batch := list(islice(positions, self.batch_size))) >= (self.batch_size if self.drop_last else 1):
            yield batch

    def __len__(self) -> int:
        return (len(self.sampler) + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size
