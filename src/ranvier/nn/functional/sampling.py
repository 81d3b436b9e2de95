"""Reading one dimension of a tensor at positions that are known beforehand."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from ranvier.core import Tensor
from ranvier.core.dispatch import apply, constant
from ranvier.core.primitives import indexing
from ranvier.core.shapes import replace_dim

Array = np.ndarray[Any, Any]

# Up to this many elements per tap, multiplying by a mostly empty matrix beats gathering, and scattering the gradient.
_MATRIX_PER_TAP = 32


def select(x: Tensor, dim: int, index: Array) -> Tensor:
    """The elements of `x` at `index` along `dim`."""
    return apply(indexing.take, x.movedim(dim, 0), constant(index.astype(np.int64))).movedim(0, dim)


def blend(x: Tensor, dim: int, taps: Array, weights: Array) -> Tensor:
    """Along `dim` of (..., channels, ...), element i is the sum of weights[i, j] * x[taps[i, j]]."""
    size, (count, width) = x.shape[dim], taps.shape
    if size > _MATRIX_PER_TAP * width:
        factors = constant(weights.astype(x.dtype.numpy).reshape(count, width, *[1] * (x.ndim - dim - 1)))
        return (select(x, dim, taps.ravel()).unflatten(dim, (count, width)) * factors).sum(dim + 1)
    matrix = np.zeros((count, size))
    np.add.at(matrix, (np.arange(count)[:, None], taps), weights)
    channels = 1 if dim > 1 else 0
    x = x.movedim(channels, -1)  # as images lie in memory
    rows = x.reshape(prod(x.shape[: dim - 1]), size, prod(x.shape[dim:]))
    product = constant(matrix.astype(x.dtype.numpy)) @ rows
    return product.reshape(replace_dim(x.shape, dim - 1, count)).movedim(-1, channels)
