"""Padding."""

from __future__ import annotations

from collections.abc import Sequence

from ranvier.core import Tensor
from ranvier.core.dispatch import apply
from ranvier.core.errors import ShapeError
from ranvier.core.ops import joining
from ranvier.core.primitives import views
from ranvier.core.primitives.products import Padding, padded_sizes
from ranvier.core.shapes import replace_dim
from ranvier.nn.functional.helpers import check_choice


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """`input` with (before, after) elements added along the last dimension, then the one before it, and so on.

    Negative amounts crop. `mode` is "constant", "reflect", "replicate" or "circular".
    """
    check_choice("pad", "mode", mode, ("constant", "reflect", "replicate", "circular"))
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise ShapeError(f"pad: expected (before, after) for some of the dimensions of shape {input.shape}, got {pad}")
    if value and mode != "constant":
        raise ValueError(f"pad: mode {mode!r} takes no value")
    if not any(pad):
        return input.clone()
    return extend(input, tuple(zip(pad[::2], pad[1::2]))[::-1], mode, value or 0)


def extend(x: Tensor, padding: Padding, mode: str = "constant", value: float = 0) -> Tensor:
    """`pad`, with a pair for each of the last dimensions in their own order."""
    padding = ((0, 0),) * (x.ndim - len(padding)) + padding
    shape = padded_sizes(x.shape, padding)
    if min(shape, default=0) < 0:
        raise ShapeError(f"pad: cannot crop {padding} from shape {x.shape}")
    added = tuple((max(0, before), max(0, after)) for before, after in padding)
    if mode == "circular" and added != padding:  # PyTorch wraps what is left, but reflects what was there
        return extend(extend(x, tuple((min(0, before), min(0, after)) for before, after in padding)), added, mode)
    if mode != "constant":
        for dim, (before, after) in enumerate(added):
            x = _with_borders(x, dim, before, after, mode) if before or after else x
    elif any(map(any, added)):
        base = views.filled(value, padded_sizes(x.shape, added), x)
        x = apply(views.update_slice, base, x, starts=tuple(before for before, _ in added), steps=(1,) * x.ndim)
    if added == padding:
        return x
    starts = tuple(max(0, -before) for before, _ in padding)
    return apply(views.slice_, x, starts=starts, steps=(1,) * x.ndim, shape=shape).clone()


def _with_borders(x: Tensor, dim: int, before: int, after: int, mode: str) -> Tensor:
    size = x.shape[dim]
    if mode == "replicate":
        ends = ((0, before), (size - 1, after))
        head, tail = (x.narrow(dim, end, 1).expand(replace_dim(x.shape, dim, count)) for end, count in ends)
    elif max(before, after) > size - (mode == "reflect"):
        raise ShapeError(f"pad: {mode} padding of {(before, after)} is too much for dimension {dim} of shape {x.shape}")
    elif mode == "reflect":
        head, tail = x.narrow(dim, 1, before).flip(dim), x.narrow(dim, size - 1 - after, after).flip(dim)
    else:
        head, tail = x.narrow(dim, size - before, before), x.narrow(dim, 0, after)
    return joining.cat([part for part in (head, x, tail) if part.shape[dim]], dim)
