"""Primitives that show the same elements differently, and so are only strides in compiled code."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from ranvier.core.dispatch import apply, scalar
from ranvier.core.errors import DTypeError, ShapeError
from ranvier.core.graph import Primitive, Spec, Typed, each
from ranvier.core.shapes import Shape, inverse_order, pad_rank, reshape_strides

if TYPE_CHECKING:
    from ranvier.core.tensor import Tensor

Array = np.ndarray[Any, Any]


def filled(value: float, shape: Shape, like: Typed) -> Tensor:
    """One value at every position, taking no memory."""
    return apply(expand, scalar(value, like.dtype), shape=shape)


def _reshaped(x: Typed, *, shape: Shape) -> Spec:
    if prod(shape) != prod(x.shape):
        raise ShapeError(f"reshape: shape {x.shape} has {prod(x.shape)} elements and cannot become {shape}")
    return shape, x.dtype


reshape: Primitive = Primitive(
    "reshape",
    "view",
    _reshaped,
    lambda x, *, shape: x.reshape(shape),
    each(lambda g, out, x, *, shape: apply(reshape, g, shape=x.shape)),
    lambda base, part, *, shape: apply(reshape, part, shape=base.shape),
)


def _permuted(x: Typed, *, order: Shape) -> Spec:
    if sorted(order) != list(range(len(x.shape))):
        raise ShapeError(f"permute: {order} is not an ordering of the dimensions of shape {x.shape}")
    return tuple(x.shape[dim] for dim in order), x.dtype


permute: Primitive = Primitive(
    "permute",
    "view",
    _permuted,
    lambda x, *, order: x.transpose(order),
    each(lambda g, out, x, *, order: apply(permute, g, order=inverse_order(order))),
    lambda base, part, *, order: apply(permute, part, order=inverse_order(order)),
)


def _expanded(x: Typed, *, shape: Shape) -> Spec:
    sizes = pad_rank(x.shape, len(shape))
    if len(sizes) != len(shape) or any(old not in (1, new) or new < 0 for old, new in zip(sizes, shape, strict=True)):
        raise ShapeError(f"expand: shape {x.shape} cannot be broadcast to {shape}")
    return shape, x.dtype


expand = Primitive(
    "expand", "view", _expanded, lambda x, *, shape: np.broadcast_to(x, shape), each(lambda g, out, x, *, shape: g)
)


def _check_region(op: str, outer: Shape, starts: Shape, steps: Shape, shape: Shape) -> None:
    # Compiled code trusts these bounds.
    if not len(outer) == len(starts) == len(steps) == len(shape) or any(
        count < 0 or step == 0 or (count and not (0 <= start < size and 0 <= start + (count - 1) * step < size))
        for size, start, step, count in zip(outer, starts, steps, shape, strict=True)
    ):
        raise ShapeError(f"{op}: shape {shape} from {starts} in steps of {steps} does not lie within {outer}")


def _region(starts: Shape, steps: Shape, shape: Shape) -> tuple[Any, ...]:
    index = []
    for start, step, count in zip(starts, steps, shape, strict=True):
        stop = start + count * step
        index.append(np.s_[start : stop if stop >= 0 else None : step] if count else np.s_[0:0])
    return (*index, ...)


def _sliced(x: Typed, *, starts: Shape, steps: Shape, shape: Shape) -> Spec:
    _check_region("slice", x.shape, starts, steps, shape)
    return shape, x.dtype


# Along each dimension, `shape` elements from `starts`, `steps` apart. A step may be negative.
slice_: Primitive = Primitive(
    "slice",
    "view",
    _sliced,
    lambda x, **region: x[_region(**region)],
    each(lambda g, out, x, *, shape, **where: apply(update_slice, filled(0, x.shape, g), g, **where)),
    lambda base, part, *, shape, **where: apply(update_slice, base, part, **where),
)


def _updated(base: Typed, part: Typed, *, starts: Shape, steps: Shape) -> Spec:
    _check_region("update_slice", base.shape, starts, steps, part.shape)
    if base.dtype is not part.dtype:
        raise DTypeError(f"update_slice: cannot write {part.dtype} into {base.dtype}")
    return base.shape, base.dtype


def _update_slice(base: Array, part: Array, *, starts: Shape, steps: Shape) -> Array:
    result = np.array(base, order="C")
    result[_region(starts, steps, part.shape)] = part
    return result


# `base` with one slice replaced. On a constant base, this is padding.
update_slice: Primitive = Primitive(
    "update_slice",
    "movement",
    _updated,
    _update_slice,
    each(
        lambda g, out, base, part, **where: apply(update_slice, g, filled(0, part.shape, g), **where),
        lambda g, out, base, part, **where: apply(slice_, g, shape=part.shape, **where),
    ),
)


def window_counts(op: str, sizes: Shape, window: Shape, stride: Shape, dilation: Shape) -> Shape:
    """How many windows fit along each dimension."""
    if min(*window, *stride, *dilation) < 1:
        raise ShapeError(f"{op}: kernel size {window}, stride {stride} and dilation {dilation} must be positive")
    counts = tuple((n - d * (k - 1) - 1) // s + 1 for n, k, s, d in zip(sizes, window, stride, dilation, strict=True))
    if min(counts) < 1:
        raise ShapeError(f"{op}: a kernel of size {window} with dilation {dilation} does not fit an input of {sizes}")
    return counts


def _windowed(x: Typed, *, size: Shape, stride: Shape, dilation: Shape) -> Spec:
    lead = len(x.shape) - len(size)
    return (*x.shape[:lead], *window_counts("window", x.shape[lead:], size, stride, dilation), *size), x.dtype


def _window_strides(strides: Shape, *, size: Shape, stride: Shape, dilation: Shape) -> Shape:
    lead = len(strides) - len(size)
    return (*strides[:lead], *(a * b for a, b in zip(strides[lead:] * 2, stride + dilation, strict=True)))


def windows_of(x: Array, **params: Shape) -> Array:
    shape, _ = _windowed(x, **params)  # type: ignore[arg-type]
    return np.lib.stride_tricks.as_strided(x, shape, _window_strides(x.strides, **params))


# Sliding windows over the last len(size) dimensions: (..., H, W) -> (..., rows, columns, *size).
window: Primitive = Primitive(
    "window", "view", _windowed, windows_of, each(lambda g, out, x, **params: apply(fold, g, shape=x.shape, **params))
)


def fold_windows(parts: Array, *, shape: Shape, **params: Shape) -> Array:
    result = np.zeros(shape, parts.dtype)
    windows = windows_of(result, **params)
    for position in np.ndindex(*params["size"]):
        windows[(..., *position)] += parts[(..., *position)]
    return result


# The transpose of `window`: each element of each window is added where it came from.
fold: Primitive = Primitive(
    "fold",
    "compute",
    lambda parts, *, shape, **params: (shape, parts.dtype),
    fold_windows,
    each(lambda g, out, parts, *, shape, **params: apply(window, g, **params)),
)


def restride(primitive: Primitive, shape: Shape, strides: Shape, params: dict[str, Any]) -> tuple[Shape, int] | None:
    """The strides of a view and the offset that it adds, or None for a reshape that needs a copy."""
    if primitive is reshape:
        result = reshape_strides(shape, strides, params["shape"])
        return None if result is None else (result, 0)
    if primitive is permute:
        return tuple(strides[dim] for dim in params["order"]), 0
    if primitive is expand:
        kept = tuple(0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True))
        return (0,) * (len(params["shape"]) - len(shape)) + kept, 0
    if primitive is window:
        return _window_strides(strides, **params), 0
    offset = sum(start * stride for start, stride in zip(params["starts"], strides, strict=True))
    return tuple(step * stride for step, stride in zip(params["steps"], strides, strict=True)), offset
