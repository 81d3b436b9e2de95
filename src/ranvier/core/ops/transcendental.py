"""Exponentials, logarithms and trigonometry. Integer inputs give float32."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from ranvier.core.dispatch import apply
from ranvier.core.graph import Primitive
from ranvier.core.ops.arguments import Operand, convert, floating, promoted, result_type, working
from ranvier.core.ops.logic import where
from ranvier.core.primitives import elementwise

if TYPE_CHECKING:
    from ranvier.core.tensor import Tensor

__all__ = [
    "acos", "asin", "atan", "atan2", "atanh", "cos", "cosh", "erf", "erfinv", "exp", "exp2", "expm1", "log", "log10",
    "log1p", "log2", "logaddexp", "logit", "sigmoid", "sin", "sinh", "tan", "tanh", "xlogy",
]  # fmt: skip


def _on_floats(formula: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    @functools.wraps(formula)
    def function(input: Tensor) -> Tensor:
        dtype = floating(result_type(input))
        return convert(formula(convert(input, working(dtype))), dtype)

    return function


def _direct(primitive: Primitive) -> Callable[[Tensor], Tensor]:
    function = _on_floats(lambda input: apply(primitive, input))
    function.__name__ = function.__qualname__ = primitive.name
    return function


exp: Callable[[Tensor], Tensor] = _direct(elementwise.exp)
log: Callable[[Tensor], Tensor] = _direct(elementwise.log)
sin: Callable[[Tensor], Tensor] = _direct(elementwise.sin)
cos: Callable[[Tensor], Tensor] = _direct(elementwise.cos)
tanh: Callable[[Tensor], Tensor] = _direct(elementwise.tanh)
erf: Callable[[Tensor], Tensor] = _direct(elementwise.erf)
sigmoid: Callable[[Tensor], Tensor] = _direct(elementwise.sigmoid)


@_on_floats
def exp2(input: Tensor) -> Tensor:
    return 2.0**input


@_on_floats
def expm1(input: Tensor) -> Tensor:
    """exp(x) - 1, accurate near zero."""
    grown = exp(input)
    return where(input.abs() < 1, tanh(input * 0.5) * (grown.clamp(max=3) + 1), grown - 1)


def _logarithm(x: Tensor, base: int) -> Tensor:
    result = log(x) / math.log(base)
    # Exact at powers of the base, where people go on to take floor or ceil.
    whole = result.detach().round()
    return result + where(float(base) ** whole == x, whole - result.detach(), 0).nan_to_num()


@_on_floats
def log2(input: Tensor) -> Tensor:
    return _logarithm(input, 2)


@_on_floats
def log10(input: Tensor) -> Tensor:
    return _logarithm(input, 10)


@_on_floats
def log1p(input: Tensor) -> Tensor:
    """log(1 + x), accurate near zero."""
    total = 1 + input
    rounded = total.detach()
    lost = (input.detach() - (rounded - 1)) / rounded
    return log(total) + where(lost == lost, lost, 0)


def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    top = input.maximum(other)
    return top + log1p(exp(where(top.isinf(), -math.inf, -(input - other).abs())))


def logit(input: Tensor, eps: float | None = None) -> Tensor:
    x = input if eps is None else input.clamp(eps, 1 - eps)
    return log(x / (1 - x))


def xlogy(input: Operand, other: Operand) -> Tensor:
    """x * log(y), and zero where x is."""
    x, y = promoted(input, other)
    return x * log(where((x == 0) & ((y <= 0) | y.isinf()), 1, y))


@_on_floats
def tan(input: Tensor) -> Tensor:
    return sin(input) / cos(input)


@_on_floats
def sinh(input: Tensor) -> Tensor:
    return (expm1(input) - expm1(-input)) * 0.5


@_on_floats
def cosh(input: Tensor) -> Tensor:
    return (exp(input) + exp(-input)) * 0.5


@_on_floats
def atanh(input: Tensor) -> Tensor:
    return (log1p(input) - log1p(-input)) * 0.5


def atan2(input: Operand, other: Operand) -> Tensor:
    dtype = floating(result_type(input, other))
    y, x = convert(input, working(dtype)), convert(other, working(dtype))
    steep = y.abs() > x.abs()
    longer = where(steep, y, x)
    slope = where(steep, x, y) / where(longer == 0, 1, longer)
    # Each step adds the tangent of the error, which cubes the error.
    angle = slope * (math.pi / 4)
    for _ in range(3 if dtype.itemsize == 8 else 2):
        angle = angle.detach()
        sine, cosine = sin(angle), cos(angle)
        angle = angle + (slope * cosine - sine) / (cosine + slope * sine)
    half_turn = where((y < 0) | (1 / y.detach() < 0), convert(-math.pi, y.dtype), math.pi)
    return convert(where(steep, half_turn * 0.5 - angle, where(x < 0, half_turn + angle, angle)), dtype)


@_on_floats
def atan(input: Tensor) -> Tensor:
    return atan2(input, 1)


@_on_floats
def asin(input: Tensor) -> Tensor:
    return atan2(input, ((1 - input) * (1 + input)).sqrt())


@_on_floats
def acos(input: Tensor) -> Tensor:
    return atan2(((1 - input) * (1 + input)).sqrt(), input)


@_on_floats
def erfinv(input: Tensor) -> Tensor:
    # Winitzki's approximation, good to 0.2%, then Newton's method in float64, where erf still tells the tails apart.
    y = input.double()
    tail = log1p(-y * y).detach()
    middle = 2 / (math.pi * 0.147) + tail * 0.5
    x = y.detach().sign() * ((middle * middle - tail / 0.147).sqrt() - middle).clamp(min=0).sqrt()
    for _ in range(4):
        x = x - (erf(x) - y) * exp(x * x) * (math.sqrt(math.pi) / 2)
    return where(y.abs() == 1, y.detach() * math.inf, x)
