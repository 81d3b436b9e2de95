"""Primitives that move elements to and from positions.

`take` and `scatter` trust their int64 indices; see `elementwise.check_index`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ranvier.core import dtypes
from ranvier.core.dispatch import apply
from ranvier.core.errors import DTypeError, ShapeError
from ranvier.core.graph import Primitive, Spec, Typed, each
from ranvier.core.primitives import views
from ranvier.core.shapes import replace_dim

if TYPE_CHECKING:
    from ranvier.core.tensor import Tensor

Array = np.ndarray[Any, Any]

# 0, 1, ..., size - 1 in an integer type.
iota = Primitive(
    "iota",
    "movement",
    lambda *, size, dtype: ((size,), dtype),
    lambda *, size, dtype: np.arange(size, dtype=dtype.numpy),
)


def _joined(*parts: Typed, dim: int) -> Spec:
    first = parts[0]
    for part in parts:
        if len(part.shape) != len(first.shape) or replace_dim(part.shape, dim) != replace_dim(first.shape, dim):
            raise ShapeError(f"cat: shapes {first.shape} and {part.shape} must agree except in dimension {dim}")
        if part.dtype is not first.dtype:
            raise DTypeError(f"cat: cannot join {first.dtype.name} and {part.dtype.name}")
    return replace_dim(first.shape, dim, sum(part.shape[dim] for part in parts)), first.dtype


def _own_part(index: int, g: Tensor, out: Tensor, *parts: Tensor, dim: int) -> Tensor:
    starts = replace_dim((0,) * g.ndim, dim, sum(part.shape[dim] for part in parts[:index]))
    return apply(views.slice_, g, starts=starts, steps=(1,) * g.ndim, shape=parts[index].shape)


concat = Primitive("concat", "movement", _joined, lambda *parts, dim: np.concatenate(parts, dim), _own_part)


def _taken(table: Typed, index: Typed) -> Spec:
    if index.dtype is not dtypes.int64:
        raise DTypeError(f"take: indices must be int64, not {index.dtype.name}")
    return index.shape + table.shape[1:], table.dtype


# Rows of a table: table[index].
take: Primitive = Primitive(
    "take",
    "movement",
    _taken,
    lambda table, index: np.take(table, index, 0),
    each(lambda g, out, table, index: apply(scatter, views.filled(0, table.shape, g), index, g, add=True), None),
    lambda base, part, *, index: apply(scatter, base, index, part, add=False),
)


def _scattered(base: Typed, index: Typed, rows: Typed, *, add: bool) -> Spec:
    if _taken(base, index) != (rows.shape, rows.dtype):
        raise ShapeError(f"scatter: cannot write {rows.shape} into {base.shape} at indices of shape {index.shape}")
    return base.shape, base.dtype


def _scatter(base: Array, index: Array, rows: Array, *, add: bool) -> Array:
    result = np.array(base, order="C")
    if add:
        # Only one-dimensional `at` is fast.
        width = result[:1].size
        np.add.at(result.reshape(-1), (index[..., None] * width + np.arange(width)).reshape(-1), rows.reshape(-1))
    else:
        result[index.reshape(-1)] = rows.reshape(index.size, *base.shape[1:])
    return result


def _rest_of_base(g: Tensor, out: Tensor, base: Tensor, index: Tensor, rows: Tensor, *, add: bool) -> Tensor:
    return g if add else apply(scatter, g, index, views.filled(0, rows.shape, g), add=False)


# `base` with base[index] = rows, where the last of equal indices wins, or with `add`, base[index] += rows for each.
scatter: Primitive = Primitive(
    "scatter",
    "compute",
    _scattered,
    _scatter,
    each(_rest_of_base, None, lambda g, out, base, index, rows, *, add: apply(take, g, index)),
)
