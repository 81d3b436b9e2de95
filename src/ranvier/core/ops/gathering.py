"""Functions that read and write elements at positions given by a tensor."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ranvier.core import dtypes
from ranvier.core.dispatch import apply, array_of, constant, is_tensor
from ranvier.core.errors import DTypeError, ShapeError, TraceError
from ranvier.core.modes import mode
from ranvier.core.ops.arguments import Operand, convert
from ranvier.core.ops.logic import positions
from ranvier.core.ops.shaping import atleast_1d, broadcast_tensors, owned, relabel
from ranvier.core.primitives import elementwise, indexing
from ranvier.core.shapes import Shape, dense_strides, replace_dim, resolve_dim

if TYPE_CHECKING:
    from ranvier.core.tensor import Tensor

__all__ = [
    "bincount", "gather", "index_add", "index_copy", "index_fill", "index_select", "masked_select", "nonzero",
    "scatter", "scatter_add", "take", "take_along_dim",
]  # fmt: skip


def checked(op: str, index: Tensor, size: int, *, wrap: bool = False) -> Tensor:
    """`index` as int64 within range(size), or an IndexError when the values are known. `wrap` allows negative ones."""
    if not index.dtype.is_integer:
        raise DTypeError(f"{op}: indices must be integers, not {index.dtype.name}. Convert them with .long().")
    return apply(elementwise.check_index, convert(index, dtypes.int64), size=size, wrap=wrap, what=op)


def values_for_shape(op: str, input: Tensor, way_out: str) -> np.ndarray[Any, Any]:
    """The values that decide the shape of a result."""
    if mode.trace is not None:
        raise TraceError(
            f"{op} gives a shape that depends on a tensor's values, and a compiled function's shapes are fixed. "
            f"{way_out}, or do this outside the function."
        )
    return array_of(input, op)


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The indices of the elements that are not zero: one row each or, with `as_tuple`, one tensor per dimension."""
    way_out = "Keep the shape with rv.where(mask, x, 0) or masked_fill, and divide a sum by mask.sum() for a mean"
    values = values_for_shape("Indexing with a mask (or nonzero)", input, way_out)
    if as_tuple:
        return tuple(constant(np.ascontiguousarray(index)) for index in np.nonzero(np.atleast_1d(values)))
    return constant(np.ascontiguousarray(np.argwhere(values)))


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    input, mask = broadcast_tensors(input, mask)
    if mask.dtype is not dtypes.bool_:
        raise DTypeError(f"masked_select: the mask must be a bool tensor, not {mask.dtype.name}")
    return input[mask]


def _flat_positions(shape: Shape, dim: int, index: Tensor) -> Tensor:
    """For each element of `index`, the row-major position of the element that it names along `dim`."""
    strides = dense_strides(shape)
    flat = index if strides[dim] == 1 else index * strides[dim]
    for other, size in enumerate(index.shape):
        if other != dim and size != 1:
            flat = flat + positions(size, other, index.ndim, dtypes.int64) * strides[other]
    return flat


def gather_trusted(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """`gather` for indices that are known to be in range."""
    return apply(indexing.take, input.flatten(), _flat_positions(input.shape, dim, index))


def _along(op: str, input: Tensor, dim: int, index: Tensor) -> tuple[Tensor, int, Tensor]:
    input, index = atleast_1d(input), atleast_1d(index)
    dim = resolve_dim(op, dim, input.ndim)
    pairs = zip(replace_dim(index.shape, dim), replace_dim(input.shape, dim))
    if index.ndim != input.ndim or any(count > size for count, size in pairs):
        raise ShapeError(f"{op}: indices of shape {index.shape} must fit in {input.shape} except in dimension {dim}")
    return input, dim, checked(op, index, input.shape[dim])


def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The elements that `index` names along `dim`: for dim=1, result[i, j] = input[i, index[i, j]]."""
    return relabel(gather_trusted(*_along("gather", input, dim, index)), index.shape)


def take(input: Tensor, index: Tensor) -> Tensor:
    return apply(indexing.take, input.flatten(), checked("take", index, input.numel(), wrap=True))


def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return take(input, indices.flatten())
    dim = resolve_dim("take_along_dim", dim, input.ndim)
    shape = np.broadcast_shapes(replace_dim(input.shape, dim, 1), replace_dim(indices.shape, dim, 1))
    input, indices = (x.broadcast_to(replace_dim(shape, dim, x.shape[dim])) for x in (input, indices))
    return gather_trusted(input, dim, checked("take_along_dim", indices, input.shape[dim], wrap=True))


def _source(op: str, src: Operand, input: Tensor) -> Tensor:
    if is_tensor(src) and src.shape and src.dtype is not input.dtype:
        raise DTypeError(f"{op}: cannot write {src.dtype.name} into {input.dtype.name}. Convert it with .to().")
    return convert(src, input.dtype)


def _scatter(op: str, input: Tensor, dim: int, index: Tensor, src: Operand, add: bool) -> Tensor:
    base, dim, index = _along(op, input, dim, index)
    rows = _source(op, src, input)
    if rows.shape and rows.shape != index.shape:
        if rows.ndim != index.ndim or any(count > size for count, size in zip(index.shape, rows.shape)):
            raise ShapeError(f"{op}: indices of shape {index.shape} must fit in the source, of shape {rows.shape}")
        rows = rows[tuple(map(slice, index.shape))]
    flat = _flat_positions(base.shape, dim, index)
    return relabel(apply(indexing.scatter, base.flatten(), flat, rows.broadcast_to(index.shape), add=add), input.shape)


def scatter(input: Tensor, dim: int, index: Tensor, src: Any = None, *, value: Any = None) -> Tensor:
    """A copy with `src` written where `index` says along `dim`: for dim=1, result[i, index[i, j]] = src[i, j]."""
    return _scatter("scatter", input, dim, index, value if src is None else src, add=False)


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return _scatter("scatter_add", input, dim, index, src, add=True)


def _rows(op: str, input: Tensor, dim: int, index: Tensor, wrap: bool = False) -> tuple[Tensor, Tensor]:
    if index.ndim > 1:
        raise IndexError(f"{op}: expected a vector of indices, got shape {index.shape}")
    table = atleast_1d(input).movedim(dim, 0)
    return table, checked(op, atleast_1d(index), table.shape[0], wrap=wrap)


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    return owned(apply(indexing.take, *_rows("index_select", input, dim, index)).movedim(0, dim))


def _put_rows(op: str, input: Tensor, dim: int, index: Tensor, source: Operand, add: bool = False) -> Tensor:
    table, index = _rows(op, input, dim, index, wrap=op == "index_fill")
    rows, shape = _source(op, source, input), index.shape + table.shape[1:]
    rows = rows.movedim(dim, 0) if rows.shape else rows.broadcast_to(shape)
    if rows.shape != shape:
        raise ShapeError(f"{op}: {len(index)} indices into {input.shape} do not fit a source of shape {rows.shape}")
    return relabel(owned(apply(indexing.scatter, table, index, rows, add=add).movedim(0, dim)), input.shape)


def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    return _put_rows("index_add", input, dim, index, source if alpha == 1 else source * alpha, add=True)


def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return _put_rows("index_copy", input, dim, index, source)


def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    return _put_rows("index_fill", input, dim, index, value)


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, ... occurs, or the sum of its weights."""
    values = values_for_shape("bincount", input, "Add into rv.zeros(n) with index_add")
    amounts = input.new_ones(input.shape, dtype=dtypes.int64) if weights is None else weights
    size = max(int(values.max()) + 1 if values.size else 0, minlength)
    return _put_rows("bincount", amounts.new_zeros(size), 0, input, amounts, add=True)
