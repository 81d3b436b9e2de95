"""Primitives that combine elements along dimensions."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from ranvier.core import dtypes
from ranvier.core.dispatch import apply, scalar
from ranvier.core.errors import ShapeError
from ranvier.core.graph import Primitive, Spec, Typed, each
from ranvier.core.primitives import elementwise, views
from ranvier.core.shapes import Shape

if TYPE_CHECKING:
    from ranvier.core.tensor import Tensor

Array = np.ndarray[Any, Any]


def _reduced(x: Typed, *, dims: Shape) -> Spec:
    return tuple(1 if dim in dims else size for dim, size in enumerate(x.shape)), x.dtype


def _not_empty(x: Typed, *, dims: Shape) -> Spec:
    if any(x.shape[dim] == 0 for dim in dims):
        raise ShapeError(f"max, min: shape {x.shape} has no elements along dimensions {dims}")
    return _reduced(x, dims=dims)


def _sum(x: Array, *, dims: Shape) -> Any:
    # NumPy adds pairwise only along the last dimension; elsewhere a long float32 sum would drift.
    long = x.dtype == np.float32 and prod(x.shape[dim] for dim in dims if dim != x.ndim - 1) > 512
    return np.add.reduce(x, dims, np.float64 if long else x.dtype, keepdims=True)


def _shared_by_ties(g: Tensor, out: Tensor, x: Tensor, *, dims: Shape) -> Tensor:
    chosen = (x == out).to(g.dtype)
    return chosen * (g / apply(sum_, chosen, dims=dims))


def _product_of_others(g: Tensor, out: Tensor, x: Tensor, *, dims: Shape) -> Tensor:
    zero = x == 0
    safe = apply(elementwise.where, zero, scalar(1, x.dtype), x)
    zeros = zero.to(x.dtype)
    no_other_zero = apply(sum_, zeros, dims=dims) == zeros
    return g * (apply(prod_, safe, dims=dims) / safe) * no_other_zero


# Each keeps the reduced dimensions, with size 1, and the operand's type. `dims` is sorted and not negative.
sum_: Primitive = Primitive(
    "sum", "compute", _reduced, _sum, each(lambda g, out, x, *, dims: apply(views.expand, g, shape=x.shape))
)
prod_: Primitive = Primitive(
    "prod",
    "compute",
    _reduced,
    lambda x, *, dims: np.multiply.reduce(x, dims, x.dtype, keepdims=True),
    each(_product_of_others),
)
max_ = Primitive("max", "compute", _not_empty, lambda x, *, dims: x.max(dims, keepdims=True), each(_shared_by_ties))
min_ = Primitive("min", "compute", _not_empty, lambda x, *, dims: x.min(dims, keepdims=True), each(_shared_by_ties))


def _sums_from_end(g: Tensor, out: Tensor, x: Tensor) -> Tensor:
    return apply(cumsum, g.flip(-1)).flip(-1)


# Running sums along the last dimension.
cumsum: Primitive = Primitive(
    "cumsum",
    "compute",
    lambda x: (x.shape, x.dtype),
    lambda x: np.cumsum(x, -1, np.float64 if x.dtype == np.float32 else x.dtype),
    each(_sums_from_end),
)


def _argsort(x: Array, *, descending: bool) -> Array:
    if not descending:
        return np.argsort(x, kind="stable")
    return x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]


# The positions that sort the last dimension. Equal elements keep their order, and NaN is the largest value.
argsort = Primitive("argsort", "compute", lambda x, *, descending: (x.shape, dtypes.int64), _argsort)
