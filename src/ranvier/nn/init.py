"""Initialisers. Each fills a tensor in place, without recording a gradient, and returns it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ranvier.core import Tensor
from ranvier.core.dispatch import constant
from ranvier.core.errors import ShapeError
from ranvier.core.generator import Generator
from ranvier.core.modes import grad_mode

_LINEAR = ("linear", "sigmoid", *(f"{kind}{rank}d" for kind in ("conv", "conv_transpose") for rank in (1, 2, 3)))


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on the weights that keeps the variance steady through `nonlinearity`."""
    slope = 0.01 if param is None else param
    gains = {"tanh": 5 / 3, "relu": math.sqrt(2), "leaky_relu": math.sqrt(2 / (1 + slope**2)), "selu": 0.75}
    gains |= dict.fromkeys(_LINEAR, 1.0)
    if nonlinearity not in gains:
        raise ValueError(f"calculate_gain: unknown nonlinearity {nonlinearity!r}. Choose from {', '.join(gains)}.")
    return gains[nonlinearity]


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    if tensor.ndim < 2:
        raise ShapeError(f"Fan-in and fan-out need a weight of two dimensions or more, got shape {tensor.shape}")
    field = math.prod(tensor.shape[2:])
    return tensor.shape[1] * field, tensor.shape[0] * field


@grad_mode(False)
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    return tensor.uniform_(a, b, generator=generator)


@grad_mode(False)
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None) -> Tensor:
    return tensor.normal_(mean, std, generator=generator)


@grad_mode(False)
def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Normal numbers that lie between `a` and `b`, drawn through the inverse of the distribution function."""
    low, high = (math.erf((bound - mean) / (std * math.sqrt(2))) for bound in (a, b))
    edge = 1 - 2.0**-24  # a draw of exactly -1 would land on the far bound, however unlikely that is
    tensor.uniform_(low, high, generator=generator)
    return tensor.copy_((tensor.clamp(-edge, edge).erfinv() * (std * math.sqrt(2)) + mean).clamp(a, b))


@grad_mode(False)
def constant_(tensor: Tensor, val: float) -> Tensor:
    return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 1)


@grad_mode(False)
def eye_(tensor: Tensor) -> Tensor:
    if tensor.ndim != 2:
        raise ShapeError(f"eye_: expected a matrix, got shape {tensor.shape}")
    return tensor.copy_(constant(np.eye(tensor.shape[0], tensor.shape[1], dtype=np.float32)))


@grad_mode(False)
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """A convolution's weight that passes as many channels as it can through unchanged."""
    if tensor.ndim < 3 or tensor.shape[0] % groups:
        raise ShapeError(f"dirac_: shape {tensor.shape} is not that of a convolution's weight in {groups} group(s)")
    weight = np.zeros(tensor.shape, np.float32)
    centre: Any = (..., *(size // 2 for size in tensor.shape[2:]))
    weight[centre] = np.tile(np.eye(tensor.shape[0] // groups, tensor.shape[1]), (groups, 1))
    return tensor.copy_(constant(weight))


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(1, sum(_calculate_fan_in_and_fan_out(tensor))))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    if mode not in ("fan_in", "fan_out"):
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', not {mode!r}")
    fan = _calculate_fan_in_and_fan_out(tensor)[mode == "fan_out"]
    return calculate_gain(nonlinearity, a) / math.sqrt(max(1, fan))


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


@grad_mode(False)
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """A random matrix with orthonormal rows or columns, whichever are fewer. Trailing dimensions are flattened."""
    columns, _ = _calculate_fan_in_and_fan_out(tensor)
    drawn = normal_(tensor, generator=generator).detach().double().numpy().reshape(tensor.shape[0], columns)
    wide = len(drawn) < columns
    q, r = np.linalg.qr(drawn.T if wide else drawn)
    q *= gain * np.sign(np.diag(r))  # QR's own choice of signs is not uniform
    return tensor.copy_(constant(np.ascontiguousarray(q.T if wide else q).reshape(tensor.shape)))


def layer_default_(weight: Tensor, bias: Tensor | None) -> None:
    """PyTorch's start for dense and convolution layers: both uniform within one over the root of the fan-in."""
    bound = 1 / math.sqrt(max(1, _calculate_fan_in_and_fan_out(weight)[0]))
    uniform_(weight, -bound, bound)
    if bias is not None:
        uniform_(bias, -bound, bound)
