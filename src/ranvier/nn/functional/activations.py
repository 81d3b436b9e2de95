"""Activation functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ranvier.core import Tensor
from ranvier.core.autograd import with_gradient
from ranvier.core.dtypes import DType
from ranvier.core.errors import ShapeError
from ranvier.nn.functional.helpers import check_choice, choose, per_channel


def _activate(function: Callable[[Tensor], Tensor], x: Tensor, inplace: bool) -> Tensor:
    # The gradient may need the input, which the write destroys.
    return x.copy_(function(x.clone())) if inplace else function(x)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    return input.relu_() if inplace else input.relu()


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return _activate(lambda x: choose(x > 0, x, x * negative_slope), input, inplace)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    if weight.numel() != 1 and weight.shape != input.shape[1:2]:
        raise ShapeError(f"PReLU: expected {weight.numel()} channels in dimension 1, got shape {input.shape}")
    slope = weight.reshape(()) if weight.numel() == 1 else per_channel(weight, input.ndim)
    return choose(input > 0, input, input * slope)


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    return _activate(lambda x: choose(x <= min_val, min_val, choose(x >= max_val, max_val, x)), input, inplace)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    return hardtanh(input, 0.0, 6.0, inplace)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    return _activate(lambda x: relu6(x + 3) * (1 / 6), input, inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    return _activate(lambda x: x * hardsigmoid(x), input, inplace)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    # The inner choice keeps the unused branch finite, and so its gradient zero rather than NaN.
    return _activate(lambda x: choose(x > 0, x, choose(x > 0, 0, x).expm1() * alpha), input, inplace)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    return _activate(lambda x: elu(x, 1.6732632423543772) * 1.0507009873554805, input, inplace)


def sigmoid(input: Tensor) -> Tensor:
    return input.sigmoid()


def tanh(input: Tensor) -> Tensor:
    return input.tanh()


def _gelu(x: Tensor) -> tuple[Tensor, Any]:
    share = (x * math.sqrt(0.5)).erf() * 0.5 + 0.5
    return x * share, lambda g: [g * (share + x * (x * x * -0.5).exp() * (1 / math.sqrt(2 * math.pi)))]


def _gelu_tanh(x: Tensor) -> tuple[Tensor, Any]:
    linear = 2 * math.sqrt(2 / math.pi)
    cubic = 0.044715 * linear
    share = (x * (x * x * cubic + linear)).sigmoid()  # (1 + tanh(u)) / 2 is sigmoid(2u)
    return x * share, lambda g: [g * (share + x * share * (1 - share) * (x * x * (3 * cubic) + linear))]


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    check_choice("gelu", "approximate", approximate, ("none", "tanh"))
    return with_gradient(_gelu if approximate == "none" else _gelu_tanh, input)


def _silu(x: Tensor) -> tuple[Tensor, Any]:
    share = x.sigmoid()
    return x * share, lambda g: [g * share * (1 + x * (1 - share))]


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    return _activate(lambda x: with_gradient(_silu, x), input, inplace)


def _logsigmoid(x: Tensor) -> tuple[Tensor, Any]:
    negative = x < 0  # one condition for both terms, so that their slopes add up at zero too
    return choose(negative, x, 0) - choose(negative, x, -x).exp().log1p(), lambda g: [g * (-x).sigmoid()]


def logsigmoid(input: Tensor) -> Tensor:
    return with_gradient(_logsigmoid, input)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    return choose(input * beta > threshold, input, logsigmoid(input * -beta) * (-1 / beta))


def softsign(input: Tensor) -> Tensor:
    return input / (input.abs() + 1)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    return _activate(lambda x: x * softplus(x).tanh(), input, inplace)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    if input.shape[dim] % 2:
        raise ShapeError(f"glu: dimension {dim} of shape {input.shape} must be even")
    values, gates = input.chunk(2, dim)
    return values * gates.sigmoid()


def _class_dimension(x: Tensor, dim: int | None) -> int:
    """`dim`, or the one that PyTorch takes when none is given."""
    return dim if dim is not None else 0 if x.ndim in (0, 1, 3) else 1


def softmax(input: Tensor, dim: int | None = None, *, dtype: DType | None = None) -> Tensor:
    return input.to(dtype or input.dtype).softmax(_class_dimension(input, dim))


def log_softmax(input: Tensor, dim: int | None = None, *, dtype: DType | None = None) -> Tensor:
    return input.to(dtype or input.dtype).log_softmax(_class_dimension(input, dim))
