"""Matrix products and convolution."""

from __future__ import annotations

from typing import Any

import numpy as np

from ranvier.core.dispatch import apply
from ranvier.core.errors import DTypeError, ShapeError
from ranvier.core.graph import Primitive, Spec, Typed, each
from ranvier.core.primitives.views import fold_windows, window_counts, windows_of
from ranvier.core.shapes import Shape, broadcast

Array = np.ndarray[Any, Any]
Padding = tuple[tuple[int, int], ...]  # before and after, per dimension


def _same_type(op: str, a: Typed, b: Typed) -> None:
    if a.dtype is not b.dtype or a.dtype.kind == "bool":
        raise DTypeError(
            f"{op}: cannot multiply {a.dtype.name} by {b.dtype.name}. Convert one of them, for example with "
            ".float(); NumPy arrays are float64 unless told otherwise."
        )


def _multiplied(a: Typed, b: Typed) -> Spec:
    _same_type("matmul", a, b)
    if a.shape[-1] != b.shape[-2]:
        raise ShapeError(
            f"matmul: cannot multiply shapes {a.shape} and {b.shape}: "
            f"{a.shape[-1]} columns on the left, {b.shape[-2]} rows on the right"
        )
    return (*broadcast("matmul", a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), a.dtype


# Both operands have two dimensions or more; those before the last two broadcast.
matmul: Primitive = Primitive(
    "matmul",
    "compute",
    _multiplied,
    np.matmul,
    each(lambda g, out, a, b: apply(matmul, g, b.mT), lambda g, out, a, b: apply(matmul, a.mT, g)),
)


def padded_sizes(sizes: Shape, padding: Padding) -> Shape:
    return tuple(size + before + after for size, (before, after) in zip(sizes, padding, strict=True))


def _convolved(x: Typed, weight: Typed, *, stride: Shape, padding: Padding, dilation: Shape, groups: int) -> Spec:
    _same_type("convolution", x, weight)
    if x.shape[1] != weight.shape[1] * groups or weight.shape[0] % groups:
        raise ShapeError(
            f"convolution: a weight of shape {weight.shape} in {groups} group(s) expects "
            f"{weight.shape[1] * groups} input channels, got shape {x.shape}"
        )
    if min(min(pair) for pair in padding) < 0:
        raise ShapeError(f"convolution: padding {padding} must not be negative")
    counts = window_counts("convolution", padded_sizes(x.shape[2:], padding), weight.shape[2:], stride, dilation)
    return (x.shape[0], weight.shape[0], *counts), x.dtype


def _patches(x: Array, kernel: Shape, stride: Shape, padding: Padding, dilation: Shape, groups: int) -> Array:
    """(batch, channels, H, W) -> (batch, groups, channels per group * kernel size, positions)."""
    windows = windows_of(np.pad(x, ((0, 0), (0, 0), *padding)), size=kernel, stride=stride, dilation=dilation)
    n, channels, rows, columns, kh, kw = windows.shape
    return windows.transpose(0, 1, 4, 5, 2, 3).reshape(n, groups, channels // groups * kh * kw, rows * columns)


def _by_group(g: Array, groups: int) -> Array:
    return g.reshape(len(g), groups, g.shape[1] // groups, g.shape[2] * g.shape[3])


def _convolve(x: Array, weight: Array, *, groups: int, **window: Any) -> Array:
    result = weight.reshape(groups, len(weight) // groups, -1) @ _patches(x, weight.shape[2:], groups=groups, **window)
    sizes = padded_sizes(x.shape[2:], window["padding"])
    counts = window_counts("convolution", sizes, weight.shape[2:], window["stride"], window["dilation"])
    return result.reshape(len(x), len(weight), *counts)


def _spread(g: Array, weight: Array, *, shape: Shape, padding: Padding, groups: int, **window: Shape) -> Array:
    parts = weight.reshape(groups, len(weight) // groups, -1).mT @ _by_group(g, groups)
    parts = parts.reshape(*shape[:2], *weight.shape[2:], *g.shape[2:]).transpose(0, 1, 4, 5, 2, 3)
    padded = fold_windows(parts, shape=shape[:2] + padded_sizes(shape[2:], padding), size=weight.shape[2:], **window)
    (top, _), (left, _) = padding
    return padded[:, :, top : top + shape[2], left : left + shape[3]]


def _correlate(x: Array, g: Array, *, shape: Shape, groups: int, **window: Any) -> Array:
    patches = _patches(x, shape[2:], groups=groups, **window)
    return (_by_group(g, groups) @ patches.mT).sum(0).reshape(shape)


def _given_shape(a: Typed, b: Typed, *, shape: Shape, **window: Any) -> Spec:
    _same_type("convolution", a, b)
    return shape, a.dtype


# Two-dimensional, in PyTorch's layouts. The three are the partial derivatives of one trilinear form, so each is
# the gradient of the others, to any order. `conv_input_grad` is also the transposed convolution.
conv: Primitive = Primitive(
    "conv",
    "compute",
    _convolved,
    _convolve,
    each(
        lambda g, out, x, weight, **p: apply(conv_input_grad, g, weight, shape=x.shape, **p),
        lambda g, out, x, weight, **p: apply(conv_weight_grad, x, g, shape=weight.shape, **p),
    ),
)
conv_input_grad: Primitive = Primitive(
    "conv_input_grad",
    "compute",
    _given_shape,
    _spread,
    each(
        lambda gx, out, g, weight, *, shape, **p: apply(conv, gx, weight, **p),
        lambda gx, out, g, weight, *, shape, **p: apply(conv_weight_grad, gx, g, shape=weight.shape, **p),
    ),
)
conv_weight_grad: Primitive = Primitive(
    "conv_weight_grad",
    "compute",
    _given_shape,
    _correlate,
    each(
        lambda gw, out, x, g, *, shape, **p: apply(conv_input_grad, g, gw, shape=x.shape, **p),
        lambda gw, out, x, g, *, shape, **p: apply(conv, x, gw, **p),
    ),
)
