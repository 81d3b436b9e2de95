"""Arithmetic on each element, with broadcasting and PyTorch's type promotion."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ranvier.core import dtypes
from ranvier.core.dispatch import apply, is_tensor, scalar
from ranvier.core.dtypes import DType
from ranvier.core.errors import DTypeError
from ranvier.core.graph import Primitive
from ranvier.core.ops.arguments import Operand, convert, floating, promoted, result_type, working
from ranvier.core.ops.logic import where
from ranvier.core.primitives import elementwise, views

if TYPE_CHECKING:
    from ranvier.core.tensor import Tensor

__all__ = [
    "abs", "add", "addcdiv", "addcmul", "ceil", "clamp", "clamp_max", "clamp_min", "clip", "div", "divide", "floor",
    "floor_divide", "fmod", "frac", "lerp", "maximum", "minimum", "mul", "multiply", "nan_to_num", "neg", "pow",
    "reciprocal", "relu", "remainder", "round", "rsqrt", "sign", "sqrt", "square", "sub", "subtract", "true_divide",
    "trunc",
]  # fmt: skip

_ON_BOOLS = {elementwise.add: elementwise.or_, elementwise.mul: elementwise.and_}


def compute(primitive: Primitive, dtype: DType, *operands: Any) -> Tensor:
    """`primitive` of `operands`, giving `dtype`."""
    if dtype is dtypes.bool_:
        primitive = _ON_BOOLS.get(primitive, primitive)
    return convert(apply(primitive, *[convert(x, working(dtype)) for x in operands]), dtype)


def _scaled(value: Operand, factor: Operand) -> Operand:
    return value if not is_tensor(factor) and factor == 1 else value * factor


def add(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    other = _scaled(other, alpha)
    return compute(elementwise.add, result_type(input, other), input, other)


def sub(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    if any(is_tensor(x) and x.dtype is dtypes.bool_ for x in (input, other)):
        raise DTypeError("sub: not defined for bool tensors. Invert a mask with ~, or convert it with .float().")
    other = _scaled(other, alpha)
    return compute(elementwise.sub, result_type(input, other), input, other)


def mul(input: Operand, other: Operand) -> Tensor:
    return compute(elementwise.mul, result_type(input, other), input, other)


def true_divide(input: Operand, other: Operand) -> Tensor:
    return compute(elementwise.div, floating(result_type(input, other)), input, other)


def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        return true_divide(input, other)
    if rounding_mode == "floor":
        return floor_divide(input, other)
    if rounding_mode != "trunc":
        raise ValueError(f'div: rounding_mode must be None, "floor" or "trunc", not {rounding_mode!r}')
    a, b = promoted(input, other)
    return trunc(a / b) if a.dtype.is_floating_point else (a - fmod(a, b)) // b


def _dividing(op: str, input: Operand, other: Operand) -> list[Tensor]:
    a, b = promoted(input, other)
    if isinstance(other, int) and other == 0 and not a.dtype.is_floating_point:
        raise ZeroDivisionError(f"{op}: integer division by zero")
    return [a, b]


def floor_divide(input: Operand, other: Operand) -> Tensor:
    a, b = _dividing("floor_divide", input, other)
    if not a.dtype.is_floating_point:
        return apply(elementwise.floor_divide, a, b)
    # floor(a / b) is one too high where the quotient rounds up to a whole number.
    exact = round((a - a % b) / b)
    return where(exact == exact, exact, floor(a / b))


def remainder(input: Operand, other: Operand) -> Tensor:
    """What is left after division, with the sign of `other`."""
    return apply(elementwise.remainder, *_dividing("remainder", input, other))


def fmod(input: Operand, other: Operand) -> Tensor:
    """What is left after division, with the sign of `input`."""
    a, b = _dividing("fmod", input, other)
    return a % where((a < 0) == (b < 0), b, -b)


def pow(input: Operand, exponent: Operand) -> Tensor:
    dtype = result_type(input, exponent)
    if isinstance(exponent, (int, float)):
        x = convert(input, working(dtype))
        if exponent < 0 and not dtype.is_floating_point:
            raise DTypeError("pow: integers cannot be raised to a negative power. Convert with .float().")
        if exponent in (0.5, -0.5):
            return convert(sqrt(x) if exponent > 0 else rsqrt(x), dtype)
        if exponent in (-2, -1):
            return convert(1 / _repeated_product(x, -int(exponent)), dtype)
        if exponent in (1, 2, 3, 4) or not dtype.is_floating_point:
            return convert(_repeated_product(x, int(exponent)), dtype)
    if dtype.is_floating_point:
        return compute(elementwise.pow_, dtype, input, exponent)
    return _integer_power(*promoted(input, exponent))


def _repeated_product(x: Tensor, count: int) -> Tensor:
    if count < 2:
        return (x if count else views.filled(1, x.shape, x)).clone()
    half = x if count < 4 else _repeated_product(x, count // 2)
    return half * half * x if count % 2 else half * half


def _integer_power(base: Tensor, exponent: Tensor) -> Tensor:
    # Past 63, only the bases -1, 0 and 1 stay in range, and for them only the parity counts.
    bits = where((exponent < 0) | (exponent > 63), 64 + (exponent & 1), exponent)
    result, square = scalar(1, base.dtype), base
    for bit in range(7):
        result = where((bits & (1 << bit)) != 0, result * square, result)
        square = square * square
    return where((exponent < 0) & (abs(base) != 1), 0, result)


def square(input: Tensor) -> Tensor:
    return pow(input, 2)


def sqrt(input: Tensor) -> Tensor:
    return compute(elementwise.sqrt, floating(result_type(input)), input)


def rsqrt(input: Tensor) -> Tensor:
    return 1 / sqrt(input)


def reciprocal(input: Tensor) -> Tensor:
    return true_divide(1, input)


def neg(input: Tensor) -> Tensor:
    return apply(elementwise.neg, input)


def abs(input: Tensor) -> Tensor:
    return apply(elementwise.abs_, input)


def relu(input: Tensor) -> Tensor:
    return apply(elementwise.relu, input)


def sign(input: Tensor) -> Tensor:
    if input.dtype.kind in ("bool", "uint"):
        return convert(input != 0, input.dtype)
    signs = convert(input > 0, input.dtype) - convert(input < 0, input.dtype)
    # The choice keeps the result differentiable, with a gradient of zero.
    return where(scalar(True, dtypes.bool_), signs, input) if input.requires_grad else signs


def floor(input: Tensor) -> Tensor:
    return apply(elementwise.floor, input) if input.dtype.is_floating_point else input.clone()


def ceil(input: Tensor) -> Tensor:
    return -floor(-input)


def trunc(input: Tensor) -> Tensor:
    return where(input < 0, ceil(input), floor(input))


def frac(input: Tensor) -> Tensor:
    return input - trunc(input)


def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """The nearest number with `decimals` places; halves go to the even one."""
    if decimals:
        scale = 10.0 ** max(decimals, -decimals)
        return round(input * scale) / scale if decimals > 0 else round(input / scale) * scale
    return apply(elementwise.round_, input) if input.dtype.is_floating_point else input.clone()


def maximum(input: Operand, other: Operand) -> Tensor:
    return apply(elementwise.maximum, *promoted(input, other))


def minimum(input: Operand, other: Operand) -> Tensor:
    return apply(elementwise.minimum, *promoted(input, other))


def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """`input` limited to the range. The gradient passes at the limits too, unlike that of `maximum`."""
    if min is None and max is None:
        raise RuntimeError("clamp: give min, max or both")
    if min is not None:
        input = where(input < min, min, input)
    return input if max is None else where(input > max, max, input)


def clamp_min(input: Tensor, min: Operand) -> Tensor:
    return clamp(input, min=min)


def clamp_max(input: Tensor, max: Operand) -> Tensor:
    return clamp(input, max=max)


def nan_to_num(input: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    if not input.dtype.is_floating_point:
        return input.clone()
    limit, infinity = dtypes.finfo(input.dtype).max, float("inf")
    result = where(input == infinity, limit if posinf is None else posinf, input)
    result = where(input == -infinity, -limit if neginf is None else neginf, result)
    return where(input == input, result, nan)


def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """input + weight * (end - input), exact at both ends."""
    step = end - input
    if is_tensor(weight):
        return where(abs(weight) < 0.5, input + weight * step, end - step * (1 - weight))
    return input + weight * step if -0.5 < weight < 0.5 else end - step * (1 - weight)


def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    return input + mul(_scaled(tensor1, value), tensor2)


def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    return input + true_divide(_scaled(tensor1, value), tensor2)


clip, divide, multiply, subtract = clamp, div, mul, sub
