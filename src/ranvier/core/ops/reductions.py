"""Sums, extremes, statistics and softmax."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, overload

from ranvier.core import autograd, dtypes
from ranvier.core.dispatch import apply, is_tensor
from ranvier.core.dtypes import DType
from ranvier.core.errors import ShapeError
from ranvier.core.graph import Primitive
from ranvier.core.modes import mode
from ranvier.core.ops.arguments import Dims, convert, floating, numpy_names, require_floating, resolve_dims, working
from ranvier.core.ops.logic import positions, truth, where
from ranvier.core.ops.shaping import owned, relabel
from ranvier.core.primitives import reductions
from ranvier.core.shapes import Shape, pad_rank, resolve_dim
from ranvier.core.tape import Gradients
from ranvier.core.trace import named_scope

if TYPE_CHECKING:
    from ranvier.core.tensor import Tensor

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "count_nonzero", "cumprod", "cumsum", "log_softmax", "logsumexp",
    "max", "mean", "min", "nanmean", "nansum", "norm", "prod", "softmax", "std", "std_mean", "sum", "var", "var_mean",
]  # fmt: skip


class Selected(NamedTuple):
    """Chosen elements, and where along the dimension they were."""

    values: Tensor
    indices: Tensor


def _dims(op: str, input: Tensor, dim: Dims) -> Shape:
    return tuple(sorted(resolve_dims(op, dim, input.ndim) or range(input.ndim)))


def _dropping(kept: Tensor, dims: Shape, keepdim: bool) -> Tensor:
    return kept if keepdim else relabel(kept, tuple(size for dim, size in enumerate(kept.shape) if dim not in dims))


def _reduce(op: str, primitive: Primitive, input: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    dims = _dims(op, input, dim)
    return _dropping(apply(primitive, input, dims=dims), dims, keepdim) if dims else input.clone()


def _count(op: str, input: Tensor, dim: Dims) -> int:
    return math.prod(input.shape[each] for each in _dims(op, input, dim))


def _accumulated(input: Tensor, dtype: DType | None) -> Tensor:
    return convert(input, dtype or (input.dtype if input.dtype.is_floating_point else dtypes.int64))


@numpy_names
def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    if dtype is dtypes.bool_:
        return any(input, dim, keepdim)
    return _reduce("sum", reductions.sum_, _accumulated(input, dtype), dim, keepdim)


@numpy_names
def prod(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    return _reduce("prod", reductions.prod_, _accumulated(input, dtype), dim, keepdim)


@numpy_names
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    dtype = dtype or input.dtype
    require_floating("mean", dtype)
    total = _reduce("mean", reductions.sum_, convert(input, working(dtype)), dim, keepdim)
    return convert(total / _count("mean", input, dim), dtype)


def sum_to_size(input: Tensor, *size: Any) -> Tensor:
    """The sum over the dimensions along which a tensor of `size` was broadcast to the shape of `input`."""
    shape = tuple(size[0]) if len(size) == 1 and not isinstance(size[0], int) else size
    padded = pad_rank(shape, input.ndim)
    dims = tuple(dim for dim, (old, new) in enumerate(zip(input.shape, padded)) if old != new)
    if len(shape) > input.ndim or builtins.any(padded[dim] != 1 for dim in dims):
        raise ShapeError(f"sum_to_size: shape {shape} does not broadcast to {input.shape}")
    return relabel(sum(input, dims, True), shape) if dims else input.reshape(shape)


@numpy_names
def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return sum(input.masked_fill(input.isnan(), 0), dim, keepdim)


@numpy_names
def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return nansum(input, dim, keepdim) / sum(input == input, dim, keepdim)


def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    return sum(truth(input), dim)


@numpy_names
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    found = convert(truth(input), dtypes.int32)
    return _reduce("any", reductions.max_ if input.numel() else reductions.sum_, found, dim, keepdim) > 0


@numpy_names
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return ~any(~truth(input), dim, keepdim)


@numpy_names
def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The largest elements. Equal ones share the gradient."""
    return _reduce("amax", reductions.max_, input, dim, keepdim)


@numpy_names
def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _reduce("amin", reductions.min_, input, dim, keepdim)


def _extreme_along(op: str, primitive: Primitive, input: Tensor, dim: int, keepdim: bool, values: bool) -> Selected:
    """The first extreme along `dim`, where NaN beats every number."""
    dim = resolve_dim(op, dim, input.ndim)
    if not input.shape:
        return Selected(input.clone(), input.new_zeros((), dtype=dtypes.int64))
    x, size = input.detach(), input.shape[dim]
    best = apply(primitive, x, dims=(dim,))
    hit = (x == best) | x.isnan() if x.dtype.is_floating_point else x == best
    index = positions(size, dim, x.ndim)
    first = amin(where(hit, index, size - 1), dim, True)
    if values and mode.grad and input.requires_grad:
        best = sum(where(index == first, input, 0), dim, True)  # so that one element gets the whole gradient
    return Selected(_dropping(best, (dim,), keepdim), _dropping(convert(first, dtypes.int64), (dim,), keepdim))


def _position(op: str, primitive: Primitive, input: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    if dim is None:
        return relabel(_position(op, primitive, input.flatten(), 0, False), (1,) * input.ndim * keepdim)
    return _extreme_along(op, primitive, input, dim, keepdim, values=False).indices


@numpy_names
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _position("argmax", reductions.max_, input, dim, keepdim)


@numpy_names
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _position("argmin", reductions.min_, input, dim, keepdim)


@overload
def max(input: Tensor, dim: Tensor | None = None) -> Tensor: ...
@overload
def max(input: Tensor, dim: int, keepdim: bool = False) -> Selected: ...
@numpy_names
def max(input: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    """The largest element; along a dimension, the values and their indices; with a second tensor, `maximum`."""
    if is_tensor(dim):
        return input.maximum(dim)
    return amax(input) if dim is None else _extreme_along("max", reductions.max_, input, dim, keepdim, values=True)


@overload
def min(input: Tensor, dim: Tensor | None = None) -> Tensor: ...
@overload
def min(input: Tensor, dim: int, keepdim: bool = False) -> Selected: ...
@numpy_names
def min(input: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    """The smallest element; along a dimension, the values and their indices; with a second tensor, `minimum`."""
    if is_tensor(dim):
        return input.minimum(dim)
    return amin(input) if dim is None else _extreme_along("min", reductions.min_, input, dim, keepdim, values=True)


@numpy_names
def var(
    input: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, *, correction: float | None = None
) -> Tensor:
    """The variance, dividing by the count less `correction`, which is 1 unless `unbiased` is False."""
    require_floating("var", input.dtype)
    if isinstance(dim, bool):
        return var(input, None, dim, keepdim)
    x = convert(input, working(input.dtype))
    centred = x - mean(x, dim, True)
    freedom = _count("var", x, dim) - (int(unbiased) if correction is None else correction)
    return convert(sum(centred * centred, dim, keepdim) / builtins.max(freedom, 0), input.dtype)


def _root(x: Tensor, p: float = 2) -> Tensor:
    """The `p`th root, with a gradient of zero at zero."""
    if not (mode.grad and x.requires_grad):
        return x ** (1 / p)
    zero = x == 0
    return where(zero, 0 if p > 0 else math.inf, where(zero, 1, x) ** (1 / p))


def std(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """The standard deviation; the arguments are those of `var`."""
    require_floating("std", input.dtype)
    return convert(_root(var(convert(input, working(input.dtype)), *args, **kwargs)), input.dtype)


@numpy_names
def var_mean(
    input: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, *, correction: float | None = None
) -> tuple[Tensor, Tensor]:
    variance = var(input, dim, unbiased, keepdim, correction=correction)
    return variance, mean(input, None if isinstance(dim, bool) else dim, keepdim)


def std_mean(input: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    variance, average = var_mean(input, *args, **kwargs)
    return _root(variance), average


@numpy_names
def norm(
    input: Tensor, p: float | str | None = 2, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The `p`-norm of the elements along `dim`, taken as one vector."""
    dtype = dtype or input.dtype
    require_floating("norm", dtype)
    x = convert(input, working(dtype))
    if p in (2, "fro") or p is None:
        result = _root(sum(x * x, dim, keepdim))
    elif isinstance(p, str):
        raise ValueError(f'norm: p must be a number or "fro", not {p!r}')
    elif math.isinf(p):
        result = (amax if p > 0 else amin)(x.abs(), dim, keepdim)
    elif p in (0, 1):
        result = sum(x.abs() if p else x != 0, dim, keepdim)
    else:
        result = _root(sum(x.abs() ** p, dim, keepdim), p)
    return convert(result, dtype)


@numpy_names
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    dtype, dims = floating(input.dtype), _dims("logsumexp", input, dim)
    x = convert(input, working(dtype))
    with named_scope("logsumexp"):
        top = (amax if x.numel() else sum)(x.detach(), dims, True)
        top = where(top.isinf(), 0, top)
        return _dropping(convert(sum((x - top).exp(), dims, True).log() + top, dtype), dims, keepdim)


Formula = Callable[["Tensor", int], tuple["Tensor", Callable[["Tensor"], Gradients]]]


def _normalised(op: str, formula: Formula, input: Tensor, dim: int, dtype: DType | None) -> Tensor:
    dtype, dim = dtype or input.dtype, resolve_dim(op, dim, input.ndim)
    require_floating(op, dtype)
    if not input.numel():
        return convert(input, dtype).clone()
    with named_scope(op):
        logits = convert(input, working(dtype))
        return convert(autograd.with_gradient(lambda x: formula(x - amax(x.detach(), dim, True), dim), logits), dtype)


def _softmax(shifted: Tensor, dim: int) -> tuple[Tensor, Callable[[Tensor], Gradients]]:
    weights = shifted.exp()
    out = weights / sum(weights, dim, True)
    return out, lambda g: [out * (g - sum(g * out, dim, True))]


def _log_softmax(shifted: Tensor, dim: int) -> tuple[Tensor, Callable[[Tensor], Gradients]]:
    out = shifted - sum(shifted.exp(), dim, True).log()
    return out, lambda g: [g - out.exp() * sum(g, dim, True)]


@numpy_names
def softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    return _normalised("softmax", _softmax, input, dim, dtype)


@numpy_names
def log_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    return _normalised("log_softmax", _log_softmax, input, dim, dtype)


@numpy_names
def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    x, dim = _accumulated(input, dtype), resolve_dim("cumsum", dim, input.ndim)
    return owned(apply(reductions.cumsum, x.movedim(dim, -1)).movedim(-1, dim)) if x.shape else x.clone()


@numpy_names
def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    x, dim = _accumulated(input, dtype), resolve_dim("cumprod", dim, input.ndim)
    size, reach = x.shape[dim] if x.shape else 1, 1
    result = x.clone()
    while reach < size:  # each round doubles the run of elements that a position holds the product of
        earlier = result.narrow(dim, 0, size - reach)
        factors = x.new_ones(x.shape)
        factors.narrow(dim, reach, size - reach).copy_(earlier)
        result, reach = result * factors, 2 * reach
    return result
