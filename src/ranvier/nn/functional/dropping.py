"""Dropout of single elements and of whole channels."""

from __future__ import annotations

from ranvier.core import Tensor, dtypes, formulas
from ranvier.core.errors import ShapeError
from ranvier.core.generator import default_generator
from ranvier.core.primitives.attention import keep_threshold
from ranvier.nn.functional.helpers import check_floating, choose


def check_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"The dropout probability must lie between 0 and 1, got {p}")


def threshold_and_scale(p: float) -> tuple[int, float]:
    """The random number from which on an element survives, and the factor that then keeps the mean."""
    check_probability(p)
    return keep_threshold(p), 1 / (1 - p) if p < 1 else 0.0


def drop(x: Tensor, threshold: Tensor | int, scale: Tensor | float, tied: int, inplace: bool) -> Tensor:
    """`x` with random elements zeroed and the rest scaled. Its last `tied` dimensions share one draw."""
    check_floating("dropout", x)
    if tied and x.ndim not in (tied + 1, tied + 2):
        raise ShapeError(f"dropout{tied}d: expected channels and {tied} more dimension(s), got shape {x.shape}")
    bits = default_generator.bits(x.shape[: x.ndim - tied] + (1,) * tied)
    result = x * choose(formulas.unit_interval(bits).to(dtypes.int32) >= threshold, scale, 0, x.dtype)
    return x.copy_(result) if inplace else result


def _dropout(x: Tensor, p: float, training: bool, inplace: bool, tied: int) -> Tensor:
    check_probability(p)
    return drop(x, *threshold_and_scale(p), tied, inplace) if training and p else x


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`input` with each element zeroed with probability `p`, and the rest scaled by 1 / (1 - p)."""
    return _dropout(input, p, training, inplace, 0)


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return _dropout(input, p, training, inplace, 1)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    # PyTorch reads three dimensions as (batch, channels, length) here.
    return _dropout(input, p, training, inplace, 1 if input.ndim == 3 else 2)
