"""Reading a dataset in batches, ahead of their use."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from ranvier.core import generator as random
from ranvier.core.dispatch import is_tensor, wrap
from ranvier.core.errors import ShapeError
from ranvier.core.ops.joining import stack
from ranvier.utils.data.datasets import Subset, TensorDataset
from ranvier.utils.data.samplers import BatchSampler, RandomSampler, SequentialSampler


class DataLoader:
    """The batches of `dataset`, anew each time that it is iterated over.

    Workers are threads. `pin_memory` and `persistent_workers` are accepted, and have nothing to do.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool | None = None,
        sampler: Iterable[int] | None = None,
        batch_sampler: Iterable[Sequence[int]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        *,
        generator: random.Generator | None = None,
        persistent_workers: bool = False,
    ) -> None:
        if not hasattr(dataset, "__getitem__") or not hasattr(dataset, "__len__"):
            raise TypeError(f"DataLoader: a dataset has `__len__` and `__getitem__`, unlike {type(dataset).__name__}")
        if sampler is not None and shuffle:
            raise ValueError("DataLoader: a sampler sets the order, so leave out `shuffle`")
        if batch_sampler is not None and (batch_size != 1 or shuffle or sampler is not None or drop_last):
            raise ValueError("DataLoader: with a batch_sampler, leave out batch_size, shuffle, sampler and drop_last")
        self.has_own_order = sampler is not None or batch_sampler is not None
        if sampler is None:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        self.dataset, self.sampler, self.drop_last, self.num_workers = dataset, sampler, drop_last, num_workers
        self.batch_size = batch_size if batch_sampler is None else None
        self.batch_sampler: Any = (
            BatchSampler(sampler, batch_size, drop_last) if batch_sampler is None else batch_sampler
        )
        self.collate_fn = collate_fn or default_collate

    def __len__(self) -> int:
        return len(self.batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        if self.num_workers:
            return prefetched(self.fetch, self.batch_sampler, self.num_workers)
        return map(self.fetch, self.batch_sampler)

    def fetch(self, positions: Sequence[int]) -> Any:
        """The batch of the examples at `positions`."""
        dataset = self.dataset
        while type(dataset) is Subset:
            dataset, positions = dataset.dataset, [dataset.indices[i] for i in positions]
        if type(dataset) is TensorDataset and self.collate_fn is default_collate:
            return list(dataset[wrap(np.array(positions, np.int64))])
        return self.collate_fn([dataset[position] for position in positions])


def prefetched(fetch: Callable[[Any], Any], keys: Iterable[Any], workers: int) -> Generator[Any, None, None]:
    """`fetch` of each key, in order. Threads work ahead, each by two results at most."""
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(workers, "ranvier-loader")
    try:
        submitted = (pool.submit(fetch, key) for key in keys)
        pending = deque(islice(submitted, 2 * workers))
        while pending:
            result = pending.popleft().result()
            pending.extend(islice(submitted, 1))
            yield result
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def default_collate(batch: Sequence[Any]) -> Any:
    """The examples as one batch: numbers, arrays and tensors are stacked, wherever they lie in tuples and dicts."""
    first = batch[0]
    if is_tensor(first) or isinstance(first, np.ndarray):
        if odd := [example.shape for example in batch if example.shape != first.shape]:
            raise ShapeError(
                f"Examples of shapes {first.shape} and {odd[0]} cannot share a batch. Pad them in a `collate_fn`."
            )
        return stack(list(batch)) if is_tensor(first) else wrap(np.stack(batch))
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, int | float | np.generic):
        return wrap(np.array(batch))
    if isinstance(first, Mapping):
        return {key: default_collate([example[key] for example in batch]) for key in first}
    if isinstance(first, Sequence):
        if len(set(map(len, batch))) > 1:
            raise ShapeError("Examples of different lengths cannot share a batch. Pad them in a `collate_fn`.")
        parts = [default_collate(part) for part in zip(*batch)]
        return type(first)(*parts) if hasattr(first, "_fields") else parts
    raise TypeError(f"A {type(first).__name__} cannot be put in a batch. Return arrays or tensors from the dataset.")
