"""Gradient clipping."""

from __future__ import annotations

import math
from collections.abc import Iterable

from ranvier.core import Tensor, dtypes
from ranvier.core.dispatch import is_tensor, scalar
from ranvier.core.modes import grad_mode
from ranvier.core.ops import joining
from ranvier.core.trace import named_scope


def _listed(tensors: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [tensors] if is_tensor(tensors) else list(tensors)


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [p.grad for p in _listed(parameters) if p.grad is not None]


@grad_mode(False)
def get_total_norm(
    tensors: Tensor | Iterable[Tensor],
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of all of `tensors`, taken as one vector."""
    parts = [x.float() if x.dtype.is_half else x for x in _listed(tensors) if x.numel()]
    if not parts:
        return scalar(0, dtypes.float32)
    if norm_type == 2:
        squares = [(x * x).sum() for x in parts]
        total = sum(squares[1:], squares[0]).sqrt()
    else:
        total = joining.stack([x.norm(float(norm_type)) for x in parts]).norm(float(norm_type))
    if error_if_nonfinite and not math.isfinite(total.item()):
        raise RuntimeError(f"The total norm of the gradients is {total.item()}, so they cannot be clipped")
    return total


@grad_mode(False)
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of all gradients together, after which they are scaled down so that it is at most `max_norm`."""
    gradients = _gradients(parameters)
    with named_scope("clip_grad_norm"):
        total = get_total_norm(gradients, norm_type, error_if_nonfinite)
        factor = (max_norm / (total + 1e-6)).clamp(max=1.0)
        for gradient in gradients:
            gradient.mul_(factor)
    return total


@grad_mode(False)
def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None) -> None:
    """Limit each element of each gradient to between -`clip_value` and `clip_value`."""
    for gradient in _gradients(parameters):
        gradient.clamp_(-clip_value, clip_value)
