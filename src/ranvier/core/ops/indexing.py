"""`x[...]`, reading and writing, as in PyTorch."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from ranvier.core import dtypes, storage
from ranvier.core.dispatch import apply, array_of, constant, is_tensor, wrap
from ranvier.core.errors import ShapeError, index_error
from ranvier.core.modes import mode
from ranvier.core.ops import creation, inplace
from ranvier.core.ops.arguments import convert
from ranvier.core.ops.gathering import checked, nonzero
from ranvier.core.ops.logic import where
from ranvier.core.ops.shaping import broadcast_shapes, owned
from ranvier.core.primitives import indexing, views
from ranvier.core.shapes import Shape

if TYPE_CHECKING:
    from ranvier.core.tensor import Tensor

_NESTED = (list, tuple, range, np.ndarray, slice, type(...))


def _items(key: Any) -> list[Any]:
    """The parts of an index: None, Ellipsis, slices, ints and tensors."""
    items: list[Any] = []
    # PyTorch reads a short list like this as one index per dimension, and NumPy as one index for the first.
    if (
        isinstance(key, list)
        and len(key) < 32
        and any(x is None or is_tensor(x) or isinstance(x, _NESTED) for x in key)
    ):
        raise IndexError(
            "A list of lists, tensors or slices is ambiguous as an index. Write x[tuple(index)] to index one "
            "dimension with each, or x[rv.tensor(index)] to pick rows."
        )
    for item in key if isinstance(key, tuple) else (key,):
        if isinstance(item, (list, tuple, range, np.ndarray, bool)):
            listed = item if isinstance(item, (np.ndarray, bool)) else list(item)
            if isinstance(listed, list) and listed and _all_bools(listed):
                items += [constant(each) for each in np.nonzero(listed)]  # known now, so it works in a trace too
                continue
            item = creation.as_tensor(listed, dtypes.int64 if isinstance(listed, list) and not listed else None)
        if is_tensor(item):
            if item.dtype.is_floating_point or item.dtype is dtypes.uint8:
                raise IndexError(
                    f"Indices must be int64, int32 or bool, not {item.dtype.name}. Use .long() or .bool()."
                )
            if not item.shape and item.dtype.is_integer and mode.trace is None:
                item = int(item)
        elif item is not None and item is not Ellipsis and not isinstance(item, slice):
            if not hasattr(item, "__index__"):
                raise IndexError(f"Indices must be integers, slices, None, ... or tensors, not {type(item).__name__}")
            item = operator.index(item)
        items.append(item)
    return items


def _all_bools(values: Any) -> bool:
    return all(map(_all_bools, values)) if isinstance(values, list) else isinstance(values, (bool, np.bool_))


def _is_mask(item: Any) -> bool:
    return is_tensor(item) and item.dtype is dtypes.bool_


def _spelled_out(key: Any, shape: Shape) -> list[Any]:
    """The parts of an index, with whole slices for the dimensions that it leaves out."""
    items = _items(key)
    used = sum(x.ndim if _is_mask(x) else x is not None and x is not Ellipsis for x in items)
    gaps = [place for place, item in enumerate(items) if item is Ellipsis] or [len(items)]
    if used > len(shape) or len(gaps) > 1:
        raise IndexError(f"Too many indices for a tensor of shape {shape}")
    items[gaps[0] : gaps[0] + 1] = [slice(None)] * (len(shape) - used)
    return items


def _viewed(x: Tensor, key: Any) -> tuple[Tensor, dict[int, Tensor]]:
    """The view that the single positions and slices of `key` select, and the tensors left to index its dimensions."""
    ranges: list[range] = []
    shape: list[int] = []
    left: dict[int, Tensor] = {}
    for item in _spelled_out(key, x.shape):
        if item is None or (_is_mask(item) and not item.shape):
            if item is not None:
                left[len(shape)] = item.reshape(1)
            shape.append(1)
        elif isinstance(item, int):
            size = x.shape[len(ranges)]
            if not -size <= item < size:
                raise index_error("Indexing", item, size)
            ranges.append(range(item % size, item % size + 1))
        elif isinstance(item, slice):
            ranges.append(range(x.shape[len(ranges)])[item])
            shape.append(len(ranges[-1]))
        else:
            covered = x.shape[len(ranges) :][: item.ndim if _is_mask(item) else 1]
            if _is_mask(item) and covered != item.shape:
                raise IndexError(f"A mask of shape {item.shape} does not fit sizes {covered} of shape {x.shape}")
            left[len(shape)] = item
            ranges += map(range, covered)
            shape += covered
    result = x
    if any(chosen != range(size) for chosen, size in zip(ranges, x.shape)):
        starts, steps = tuple(r.start if r else 0 for r in ranges), tuple(r.step if len(r) > 1 else 1 for r in ranges)
        result = storage.view(views.slice_, x, starts=starts, steps=steps, shape=tuple(map(len, ranges)))
    if result.shape != tuple(shape) or (result is x and not left):
        result = storage.view(views.reshape, result, shape=tuple(shape))
    for dim in sorted((dim for dim, index in left.items() if not index.shape), reverse=True):
        result = storage.row(result.movedim(dim, 0), checked("Indexing", left.pop(dim), result.shape[dim], wrap=True))
        left = {other - (other > dim): index for other, index in left.items()}
    return result, left


@dataclass
class _Lookup:
    """Index tensors for some dimensions of a view, as one index into the rows of a table."""

    base: Tensor  # the view, with the indexed dimensions first
    table: Tensor  # `base` with those dimensions as one
    index: Tensor
    place: int  # where the index's dimensions stand in the result

    @classmethod
    def of(cls, view: Tensor, given: dict[int, Tensor]) -> _Lookup:
        indices: dict[int, Tensor] = {}
        for dim, item in given.items():
            parts = nonzero(item, as_tuple=True) if _is_mask(item) else [item]
            indices.update(enumerate(parts, dim))
        try:
            broadcast_shapes(*[index.shape for index in indices.values()])
        except ShapeError:
            raise IndexError(f"Indices of shapes {[x.shape for x in indices.values()]} do not broadcast") from None
        dims = list(indices)
        row, *others = (checked("Indexing", indices[dim], view.shape[dim], wrap=True) for dim in dims)
        for dim, index in zip(dims[1:], others):
            row = row * view.shape[dim] + index
        base = view.movedim(dims, range(len(dims)))
        table = base.reshape(prod(base.shape[: len(dims)]), *base.shape[len(dims) :]) if others else base
        return cls(base, table, row, dims[0] if dims[-1] - dims[0] < len(dims) else 0)

    def dims(self) -> tuple[range, range]:
        """The index's dimensions among the rows, and in the result."""
        return range(self.index.ndim), range(self.place, self.place + self.index.ndim)


def _picked(x: Tensor, key: tuple[Any, ...]) -> Tensor:
    """The view that `_viewed` gives for integers alone, on NumPy and without history. Datasets index this way."""
    for position, size in zip(key, x.shape):
        if not -size <= position < size:
            raise index_error("Indexing", position, size)
    data, rest = array_of(x, "Indexing")[(*key, ...)], x.shape[len(key) :]
    starts, shape = (*map(operator.mod, key, x.shape), *[0] * len(rest)), (1,) * len(key) + rest
    region = {"starts": starts, "steps": (1,) * len(shape), "shape": shape}
    part = storage.link(wrap(data.reshape(shape)), x, views.slice_, region)
    return storage.link(wrap(data), part, views.reshape, {"shape": rest})


def getitem(x: Tensor, key: Any) -> Tensor:
    parts = key if isinstance(key, tuple) else (key,)
    if mode.trace is None and set(map(type, parts)) == {int} and len(parts) <= x.ndim and not x.requires_grad:
        return _picked(x, parts)
    view, left = _viewed(x, key)
    if not left:
        return view
    lookup = _Lookup.of(view, left)
    return owned(apply(indexing.take, lookup.table, lookup.index).movedim(*lookup.dims()))


def _fitted(value: Tensor, shape: Shape) -> Tensor:
    extra = value.ndim - len(shape)
    if extra > 0 and prod(value.shape[:extra]) == 1:
        value = value.reshape(value.shape[extra:])
    if value.ndim > len(shape) or any(size not in (1, fit) for size, fit in zip(value.shape[::-1], shape[::-1])):
        raise ShapeError(f"Cannot write a value of shape {value.shape} to an indexed part of shape {shape}")
    return value.broadcast_to(shape)


def setitem(x: Tensor, key: Any, value: Any, accumulate: bool = False) -> None:
    value = creation.tensor(value, x.dtype) if isinstance(value, (list, tuple)) else convert(value, x.dtype)
    view, left = _viewed(x, key)
    if not left:
        inplace.copy_(view, view + value if accumulate else _fitted(value, view.shape))
        return
    (dim, mask), *others = left.items()
    if _is_mask(mask) and not others and not accumulate:
        after = view.shape[dim + mask.ndim :]
        if prod(value.shape[: max(value.ndim - len(after), 0)]) == 1:  # the same for each, so their count is not needed
            inplace.copy_(view, where(mask.reshape(mask.shape + (1,) * len(after)), _fitted(value, after), view))
            return
    lookup = _Lookup.of(view, left)
    rest, (among_rows, in_result) = lookup.table.shape[1:], lookup.dims()
    rows = _fitted(value, rest[: lookup.place] + lookup.index.shape + rest[lookup.place :]).movedim(
        in_result, among_rows
    )
    table = apply(indexing.scatter, lookup.table, lookup.index, rows, add=accumulate)
    inplace.copy_(lookup.base, table.reshape(lookup.base.shape))


def index_put_(input: Tensor, indices: tuple[Any, ...], values: Tensor, accumulate: bool = False) -> Tensor:
    """`input[indices] = values` or, with `accumulate`, adds the values; an index may then occur several times."""
    setitem(input, tuple(indices), values, accumulate)
    return input


def index_put(input: Tensor, indices: tuple[Any, ...], values: Tensor, accumulate: bool = False) -> Tensor:
    return index_put_(input.clone(), indices, values, accumulate)
