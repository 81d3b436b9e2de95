"""Comparisons, logical and bitwise operations, and choosing between values."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, overload

from ranvier.core import dtypes
from ranvier.core.dispatch import apply
from ranvier.core.errors import ShapeError
from ranvier.core.ops.arguments import Operand, convert, promoted
from ranvier.core.primitives import elementwise, indexing
from ranvier.core.shapes import broadcast

if TYPE_CHECKING:
    from ranvier.core.tensor import Tensor

__all__ = [
    "allclose", "bitwise_and", "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor",
    "eq", "equal", "ge", "gt", "isclose", "isfinite", "isin", "isinf", "isnan", "le", "logical_and", "logical_not",
    "logical_or", "logical_xor", "lt", "masked_fill", "ne", "tril", "triu", "where",
]  # fmt: skip


def eq(input: Operand, other: Operand) -> Tensor:
    return apply(elementwise.equal, *promoted(input, other))


def ne(input: Operand, other: Operand) -> Tensor:
    return bitwise_not(eq(input, other))


def lt(input: Operand, other: Operand) -> Tensor:
    return apply(elementwise.less, *promoted(input, other))


def le(input: Operand, other: Operand) -> Tensor:
    return apply(elementwise.less_equal, *promoted(input, other))


def gt(input: Operand, other: Operand) -> Tensor:
    return lt(other, input)


def ge(input: Operand, other: Operand) -> Tensor:
    return le(other, input)


def bitwise_and(input: Operand, other: Operand) -> Tensor:
    return apply(elementwise.and_, *promoted(input, other))


def bitwise_or(input: Operand, other: Operand) -> Tensor:
    return apply(elementwise.or_, *promoted(input, other))


def bitwise_xor(input: Operand, other: Operand) -> Tensor:
    return apply(elementwise.xor, *promoted(input, other))


def bitwise_not(input: Tensor) -> Tensor:
    return apply(elementwise.xor, input, convert(-1, input.dtype))


def bitwise_left_shift(input: Operand, other: Operand) -> Tensor:
    return apply(elementwise.shift_left, *promoted(input, other))


def bitwise_right_shift(input: Operand, other: Operand) -> Tensor:
    return apply(elementwise.shift_right, *promoted(input, other))


def truth(input: Tensor) -> Tensor:
    return input if input.dtype is dtypes.bool_ else ne(input, 0)


def logical_and(input: Tensor, other: Tensor) -> Tensor:
    return bitwise_and(truth(input), truth(other))


def logical_or(input: Tensor, other: Tensor) -> Tensor:
    return bitwise_or(truth(input), truth(other))


def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    return bitwise_xor(truth(input), truth(other))


def logical_not(input: Tensor) -> Tensor:
    return bitwise_not(truth(input))


def isnan(input: Tensor) -> Tensor:
    return ne(input, input)


def isinf(input: Tensor) -> Tensor:
    return eq(input, math.inf) | eq(input, -math.inf)


def isfinite(input: Tensor) -> Tensor:
    return lt(input.abs() if input.dtype.is_floating_point else input, math.inf)


def isin(elements: Tensor, test_elements: Tensor) -> Tensor:
    return eq(elements.unsqueeze(-1), test_elements.reshape(-1)).any(-1)


def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    a, b = (x if x.dtype.is_floating_point else x.double() for x in promoted(input, other))
    distance = (a - b).abs()
    close = eq(a, b) | (isfinite(distance) & le(distance, atol + rtol * b.abs()))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the two have the same shape and elements."""
    return input.shape == other.shape and bool(eq(input, other).all())


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Tensor, input: Operand, other: Operand) -> Tensor: ...
def where(condition: Tensor, input: Operand | None = None, other: Operand | None = None) -> Any:
    """`input` where `condition` holds and `other` elsewhere; with the condition alone, the indices where it holds."""
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    return apply(elementwise.where, condition, *promoted(input, other))


def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    if getattr(value, "shape", ()):
        raise ShapeError("masked_fill: the value must be one number. To fill in a tensor, use rv.where.")
    broadcast("masked_fill", input.shape, mask.shape)
    return where(mask, convert(value, input.dtype), input)


def positions(size: int, dim: int = 0, rank: int = 1, dtype: dtypes.DType | None = None) -> Tensor:
    """0, 1, ..., size - 1 along `dim` of `rank` dimensions; by default in int32, which fills half the vectors."""
    result = apply(indexing.iota, size=size, dtype=dtype or (dtypes.int32 if size < 2**31 else dtypes.int64))
    return result if rank == 1 else result.reshape([size if each == dim else 1 for each in range(rank)])


def _above_diagonal(op: str, input: Tensor) -> Tensor:
    if input.ndim < 2:
        raise ShapeError(f"{op}: expected at least two dimensions, got shape {input.shape}")
    return positions(input.shape[-1]) - positions(input.shape[-2], 0, 2)


def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    return masked_fill(input, _above_diagonal("tril", input) > diagonal, 0)


def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    return masked_fill(input, _above_diagonal("triu", input) < diagonal, 0)
