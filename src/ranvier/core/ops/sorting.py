"""Sorting, and what follows from it. Every sort is stable, and NaN counts as the largest value."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ranvier.core import dtypes
from ranvier.core.dispatch import apply, constant, is_tensor
from ranvier.core.errors import ShapeError
from ranvier.core.ops.arguments import Operand, convert, numpy_names, promoted, sizes
from ranvier.core.ops.gathering import gather_trusted, index_select, values_for_shape
from ranvier.core.ops.logic import positions, where
from ranvier.core.ops.reductions import Selected
from ranvier.core.ops.shaping import atleast_1d, owned, relabel
from ranvier.core.primitives import indexing, reductions
from ranvier.core.shapes import replace_dim, resolve_dim

if TYPE_CHECKING:
    from ranvier.core.tensor import Tensor

__all__ = ["argsort", "bucketize", "kthvalue", "median", "repeat_interleave", "searchsorted", "sort", "topk", "unique"]


@numpy_names
def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    order = apply(reductions.argsort, atleast_1d(input).movedim(dim, -1), descending=bool(descending))
    return relabel(owned(order.movedim(-1, dim)), input.shape)


def _ranked(op: str, input: Tensor, dim: int, descending: bool, start: int, count: int | None) -> Selected:
    """The `count` elements along `dim` from rank `start` on."""
    x, dim = atleast_1d(input), resolve_dim(op, dim, input.ndim)
    order = argsort(x, dim, descending)
    if count is not None:
        if start < 0 or not 0 <= count <= x.shape[dim] - start:
            raise ShapeError(f"{op}: k={start + count} is out of range for dimension {dim} of shape {input.shape}")
        order = owned(order.narrow(dim, start, count))
    shape = order.shape if input.shape or count == 0 else ()
    # The gradient keeps `order`, so the caller gets a copy to write to.
    return Selected(relabel(gather_trusted(x, dim, order), shape), relabel(order.clone(), shape))


@numpy_names
def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Selected:
    return _ranked("sort", input, dim, descending, 0, None)


@numpy_names
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Selected:
    if k == 1 and largest and input.numel():
        return input.max(dim, True)
    return _ranked("topk", input, dim, largest, 0, k)


def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Selected:
    found = _ranked("kthvalue", input, dim, False, k - 1, 1)
    return found if keepdim else Selected(*[owned(x.squeeze(dim)) for x in found])


@numpy_names
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower of the middle elements, or NaN if there is one; along a dimension, the values and their indices."""
    if dim is None:
        return median(input.flatten(), 0).values
    middle = kthvalue(input, (atleast_1d(input).shape[dim] + 1) // 2, dim, keepdim)
    top = input.max(dim, keepdim)
    return Selected(*[where(top.values.isnan(), a, b) for a, b in zip(top, middle)])


def searchsorted(
    sorted_sequence: Tensor, input: Operand, *, out_int32: bool = False, right: bool = False, side: str | None = None
) -> Tensor:
    """Where each value would go in the last dimension of `sorted_sequence`: before its equals, or `right` of them."""
    table, values = promoted(sorted_sequence, input)
    *batch, size = table.shape
    if batch and tuple(batch) != values.shape[:-1]:
        raise ShapeError(f"searchsorted: shapes {table.shape} and {values.shape} must agree but for the last size")
    count = values.new_zeros(values.shape, dtype=dtypes.int64)
    for bit in reversed(range(size.bit_length())):
        more = count + (1 << bit)
        last = more.minimum(size) - 1
        element = gather_trusted(table, len(batch), last) if batch else apply(indexing.take, table, last)
        beyond = element > values if right or side == "right" else element >= values
        count = where(beyond | (more > size), count, more)
    return convert(count, dtypes.int32 if out_int32 else dtypes.int64)


def bucketize(input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


def repeat_interleave(
    input: Tensor, repeats: int | Tensor, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """A copy with each element along `dim` repeated in place, all equally often or each as a tensor says."""
    x = input.flatten() if dim is None else input
    dim = resolve_dim("repeat_interleave", dim or 0, x.ndim)
    size = x.shape[dim]
    if not is_tensor(repeats):
        (count,) = sizes("repeat_interleave", [repeats])
        repeated = x.unsqueeze(dim + 1).expand(replace_dim(x.shape, dim, size, count))
        return relabel(repeated.clone(), replace_dim(x.shape, dim, size * count))
    counts = repeats.broadcast_to((size,))
    if output_size is None:
        values = values_for_shape("repeat_interleave", counts, "Pass output_size")
        return index_select(x, dim, constant(np.repeat(np.arange(size), values)))
    return index_select(x, dim, searchsorted(counts.cumsum(0), positions(output_size), right=True))


def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements in order; if asked, also each element's place among them, and their counts."""
    values = values_for_shape("unique", input, "Use sort")
    found = np.unique(values, return_inverse=True, return_counts=True, axis=dim, equal_nan=False)
    distinct, inverse, counts = (constant(np.array(array, order="C")) for array in found)
    extra = [relabel(inverse, input.shape if dim is None else (input.shape[dim],))] * return_inverse
    extra += [counts] * return_counts
    return (distinct, *extra) if extra else distinct
