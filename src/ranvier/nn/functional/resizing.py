"""Resizing of sequences and images."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ranvier.core import Tensor
from ranvier.core.errors import ShapeError
from ranvier.core.shapes import replace_dim
from ranvier.core.trace import named_scope
from ranvier.nn.functional.helpers import Sizes, check_choice, check_floating, per_dimension
from ranvier.nn.functional.pooling import adaptive_avg_pool1d, adaptive_avg_pool2d
from ranvier.nn.functional.sampling import Array, blend, select

_NEAREST = ("nearest", "nearest-exact")
_SMOOTH = {1: ("linear",), 2: ("bilinear", "bicubic"), 3: ("trilinear",)}


def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """(batch, channels, ...) resized to `size`, or by `scale_factor`."""
    rank = input.ndim - 2
    if rank not in _SMOOTH:
        raise ShapeError(f"interpolate: expected (batch, channels) and 1 to 3 more dimensions, got shape {input.shape}")
    check_choice(f"interpolate of shape {input.shape}", "mode", mode, (*_NEAREST, *_SMOOTH[rank], "area"))
    if align_corners is not None and mode not in _SMOOTH[rank]:
        raise ValueError(f"interpolate: align_corners means nothing in mode {mode!r}")
    if antialias:
        raise NotImplementedError("interpolate: antialias is not supported. To shrink smoothly, use mode='area'.")
    if size is not None and scale_factor is None:
        sizes, factors = per_dimension("interpolate", size, rank), None
    elif size is None and scale_factor is not None:
        factors = np.broadcast_to(scale_factor, rank).tolist()
        sizes = tuple(math.floor(n * factor) for n, factor in zip(input.shape[2:], factors))
    else:
        raise ValueError("interpolate: give either size or scale_factor")
    if min(*sizes, *input.shape[2:]) < 1:
        raise ShapeError(f"interpolate: cannot resize shape {input.shape} to {sizes}")
    if mode == "area":
        return (adaptive_avg_pool1d if rank == 1 else adaptive_avg_pool2d)(input, sizes)
    if factors is None or recompute_scale_factor:
        steps = [n / count for n, count in zip(input.shape[2:], sizes)]
    else:
        steps = [1 / factor for factor in factors]
    with named_scope("interpolate"):
        x = input
        for dim, count, step in zip(range(2, x.ndim), sizes, steps):
            if mode in _NEAREST:
                x = _nearest(x, dim, count, step, 0.5 * (mode == "nearest-exact"))
            elif count != x.shape[dim] or (mode == "bicubic" and step != 1):
                check_floating("interpolate", x)
                x = blend(x, dim, *_taps(x.shape[dim], count, step, bool(align_corners), mode == "bicubic"))
        return x.clone() if x is input else x


def _nearest(x: Tensor, dim: int, count: int, step: float, shift: float) -> Tensor:
    size = x.shape[dim]
    if not shift and count in (size, 2 * size):  # PyTorch then overlooks what is left of a fractional factor
        step = size / count
    # float32, because that is how PyTorch rounds positions that fall on a boundary.
    index = np.minimum(((np.arange(count, dtype=np.float32) + shift) * np.float32(step)).astype(np.int64), size - 1)
    if count % size or not np.array_equal(index, np.arange(count) // (count // size)):
        return select(x, dim, index)
    if count == size:
        return x
    return (
        x.unsqueeze(dim + 1).expand(replace_dim(x.shape, dim, size, count // size)).flatten(dim, dim + 1).contiguous()
    )


def _taps(size: int, count: int, step: float, align_corners: bool, cubic: bool) -> tuple[Array, Array]:
    """For each of `count` outputs, the neighbours among `size` inputs and their weights."""
    source = (
        np.arange(count) * ((size - 1) / max(1, count - 1)) if align_corners else (np.arange(count) + 0.5) * step - 0.5
    )
    taps = np.floor(source).astype(np.int64)[:, None] + (np.arange(-1, 3) if cubic else np.arange(2))
    d, a = np.abs(taps - source[:, None]), -0.75  # the distances, and the slope of Keys's cubic at 1
    weights = np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (d - 1) * (d - 2) ** 2) if cubic else 1 - d
    return taps.clip(0, size - 1), weights


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """(..., channels * r * r, height, width) -> (..., channels, height * r, width * r)."""
    r = upscale_factor
    if input.ndim < 3 or input.shape[-3] % (r * r):
        raise ShapeError(f"PixelShuffle: the channels of shape {input.shape} do not divide by {r * r}")
    blocks = input.unflatten(-3, (-1, r, r)).movedim((-4, -3), (-3, -1))
    return blocks.flatten(-2).flatten(-3, -2).clone()


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    r = downscale_factor
    if input.ndim < 3 or input.shape[-2] % r or input.shape[-1] % r:
        raise ShapeError(f"PixelUnshuffle: the height and width of shape {input.shape} do not divide by {r}")
    blocks = input.unflatten(-2, (-1, r)).unflatten(-1, (-1, r)).movedim((-3, -1), (-4, -3))
    return blocks.flatten(-5, -3).clone()
