"""The forms that data may take, behind one way to read batches of it."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ranvier.core import dtypes, trees
from ranvier.core.dispatch import array_of, is_tensor
from ranvier.core.ops.creation import from_numpy
from ranvier.errors import InputError
from ranvier.nn import Module
from ranvier.utils.data import DataLoader, TensorDataset, default_collate
from ranvier.utils.data.loader import prefetched

Array = np.ndarray[Any, Any]
Batch = tuple[Any, ...]  # tensors, or tuples and dicts of them
Rows = Array | Sequence[int]

_CHECKED_BYTES = 2**26  # of each array, for the fingerprint


class Arrays:
    """Arrays with one row per example. They are never copied whole, so they may be memory maps."""

    def __init__(self, parts: Iterable[Any], what: str) -> None:
        leaves, self.structure = trees.flatten(tuple(np.asarray(x) if isinstance(x, list) else x for x in parts))
        self.arrays = [array_of(x if is_tensor(x) else from_numpy(np.asanyarray(x)), what) for x in leaves]
        shapes = [array.shape for array in self.arrays]
        if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
            raise InputError(f"The arrays of {what} must each have one row per example, but their shapes are {shapes}.")

    def __len__(self) -> int:
        return len(self.arrays[0])

    def fetch(self, rows: Rows) -> Batch:
        return trees.unflatten(self.structure, [from_numpy(np.ascontiguousarray(x[rows])) for x in self.arrays])

    def stream(self, batches: Iterable[Rows]) -> Iterator[Batch]:
        return map(self.fetch, batches)

    def fingerprint(self) -> str:
        """Text that changes with the data. Of a huge array it covers evenly spaced rows."""
        checksum = 0
        for array in self.arrays:
            sample = np.ascontiguousarray(array[:: array.nbytes // _CHECKED_BYTES + 1])
            checksum = zlib.crc32(sample.view(np.uint8).data, checksum)
        return f"shapes {', '.join(str(array.shape) for array in self.arrays)} with checksum {checksum:08x}"


class Examples:
    """A dataset that Python reads one example at a time."""

    def __init__(self, loader: DataLoader) -> None:
        self.loader = loader

    def __len__(self) -> int:
        return len(self.loader.dataset)

    def fetch(self, rows: Rows) -> Batch:
        batch = self.loader.fetch(rows.tolist() if isinstance(rows, np.ndarray) else rows)
        leaves, structure = trees.flatten(tuple(batch) if isinstance(batch, tuple | list) else (batch,))
        return trees.unflatten(structure, [from_numpy(x) if isinstance(x, np.ndarray) else x for x in leaves])

    def stream(self, batches: Iterable[Rows]) -> Iterator[Batch]:
        return prefetched(self.fetch, batches, max(self.loader.num_workers, 1))

    def fingerprint(self) -> str:
        return f"a dataset of {len(self)} examples"


Source = Arrays | Examples


def source_of(data: Any, what: str) -> Source:
    """A reader for `data`, which errors call `what`."""
    if hasattr(data, "__array__"):
        data = (data,)
    source: Source
    if isinstance(data, tuple) or (isinstance(data, list) and data and all(hasattr(x, "__array__") for x in data)):
        source = Arrays(data, what)
    elif isinstance(data, DataLoader) or (hasattr(data, "__getitem__") and not isinstance(data, str | bytes | dict)):
        loader = data if isinstance(data, DataLoader) else DataLoader(data)
        plain = type(loader.dataset) is TensorDataset and loader.collate_fn is default_collate
        source = Arrays(loader.dataset.tensors, what) if plain else Examples(loader)
    else:
        raise TypeError(
            f"Expected {what} as a tuple of arrays, a dataset with `__len__` and `__getitem__`, or Ranvier's "
            f"DataLoader, but got {type(data).__module__}.{type(data).__name__}."
        )
    if not len(source):
        raise InputError(f"There are no rows in {what}.")
    return source


def own_batches(data: Any) -> Any:
    """The batch sampler of a `DataLoader` that was given an order of its own, or else None."""
    return data.batch_sampler if isinstance(data, DataLoader) and data.has_own_order else None


def as_inputs(model: Module, tree: Any) -> Any:
    """`tree` with NumPy's default float64 narrowed to float32, unless the model works in float64."""
    if any(parameter.dtype is dtypes.float64 for parameter in model.parameters()):
        return tree
    leaves, structure = trees.flatten(tree)
    return trees.unflatten(structure, [x.float() if is_tensor(x) and x.dtype is dtypes.float64 else x for x in leaves])


def split_targets(batch: Sequence[Any]) -> tuple[Sequence[Any], Any]:
    """A batch's inputs and its targets. Whole numbers among those are widened to the int64 that losses take."""
    if not isinstance(batch, tuple | list) or len(batch) < 2:
        raise InputError("A batch needs inputs and targets, as in (x, y). An autoencoder's data is (x, x).")
    leaves, structure = trees.flatten(batch[-1])
    return batch[:-1], trees.unflatten(
        structure, [y.long() if is_tensor(y) and y.dtype.is_integer else y for y in leaves]
    )
