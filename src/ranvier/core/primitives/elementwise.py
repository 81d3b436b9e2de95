"""Primitives that compute each element on its own. Operands broadcast and have one type."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ranvier.core import dtypes, formulas
from ranvier.core.dispatch import apply, scalar
from ranvier.core.errors import DTypeError, index_error
from ranvier.core.graph import Primitive, Spec, Typed, each
from ranvier.core.shapes import broadcast

if TYPE_CHECKING:
    from ranvier.core.tensor import Tensor

Array = np.ndarray[Any, Any]
Rule = Callable[..., Any]

FLOATS = ("float",)
INTEGERS = ("int", "uint")
NUMBERS = FLOATS + INTEGERS
BITS = ("bool", *INTEGERS)
ANY = ("bool", *NUMBERS)


def _define(name: str, kinds: tuple[str, ...], reference: Rule, *grads: Rule | None, test: bool = False) -> Primitive:
    def infer(first: Typed, *others: Typed) -> Spec:
        if first.dtype.kind not in kinds or any(x.dtype is not first.dtype for x in others):
            raise DTypeError(f"{name}: not defined for {' and '.join(x.dtype.name for x in (first, *others))} tensors")
        return broadcast(name, first.shape, *[x.shape for x in others]), dtypes.bool_ if test else first.dtype

    return Primitive(name, "elementwise", infer, reference, each(*grads) if grads else None)


def _only(condition: Tensor, g: Tensor) -> Tensor:
    return apply(where, condition, g, scalar(0, g.dtype))


def _if_wins(g: Tensor, loses: Tensor, ties: Tensor) -> Tensor:
    return _only(~loses, apply(where, ties, g * 0.5, g))


def _signed(g: Tensor, out: Tensor, x: Tensor) -> Tensor:
    return _only(x > 0, g) - _only(x < 0, g)


def _flat(g: Tensor, *unused: Tensor) -> Tensor:
    return g.new_zeros(g.shape)


def _erf(x: Array) -> Array:
    if x.dtype == np.float64:
        return np.vectorize(math.erf, otypes=[x.dtype])(x)
    return formulas.odd_rational(np.clip(x, -formulas.ERF.limit, formulas.ERF.limit), formulas.ERF).clip(-1, 1)


add = _define("add", NUMBERS, np.add, lambda g, out, a, b: g, lambda g, out, a, b: g)
sub = _define("sub", NUMBERS, np.subtract, lambda g, out, a, b: g, lambda g, out, a, b: -g)
mul = _define("mul", NUMBERS, np.multiply, lambda g, out, a, b: g * b, lambda g, out, a, b: g * a)
div = _define("div", FLOATS, np.divide, lambda g, out, a, b: g / b, lambda g, out, a, b: -g * (out / b))
pow_: Primitive = _define(
    "pow",
    FLOATS,
    np.power,
    lambda g, out, a, b: _only(b != 0, g * b * apply(pow_, a, b - 1)),
    lambda g, out, a, b: _only((a != 0) | (b < 0), g * out * apply(log, a)),
)
maximum = _define(
    "maximum",
    ANY,
    np.maximum,
    lambda g, out, a, b: _if_wins(g, a < b, a == b),
    lambda g, out, a, b: _if_wins(g, a > b, a == b),
)
minimum = _define(
    "minimum",
    ANY,
    np.minimum,
    lambda g, out, a, b: _if_wins(g, a > b, a == b),
    lambda g, out, a, b: _if_wins(g, a < b, a == b),
)
# Both round towards minus infinity. An integer divided by zero gives zero.
floor_divide: Primitive = _define("floor_divide", INTEGERS, np.floor_divide)
remainder = _define(
    "remainder", NUMBERS, np.remainder, lambda g, out, a, b: g, lambda g, out, a, b: -g * apply(round_, (a - out) / b)
)

neg = _define("neg", NUMBERS, np.negative, lambda g, out, x: -g)
abs_ = _define("abs", NUMBERS, np.abs, _signed)
floor = _define("floor", FLOATS, np.floor, _flat)
round_: Primitive = _define("round", FLOATS, np.rint, _flat)
sqrt = _define("sqrt", FLOATS, np.sqrt, lambda g, out, x: g / (out + out))
exp: Primitive = _define("exp", FLOATS, np.exp, lambda g, out, x: g * out)
log: Primitive = _define("log", FLOATS, np.log, lambda g, out, x: g / x)
sin: Primitive = _define("sin", FLOATS, np.sin, lambda g, out, x: g * apply(cos, x))
cos: Primitive = _define("cos", FLOATS, np.cos, lambda g, out, x: -g * apply(sin, x))
tanh = _define("tanh", FLOATS, np.tanh, lambda g, out, x: g * (1 - out * out))
erf = _define("erf", FLOATS, _erf, lambda g, out, x: g * apply(exp, -x * x) * (2 / math.sqrt(math.pi)))
sigmoid = _define("sigmoid", FLOATS, lambda x: 1 / (1 + np.exp(-x)), lambda g, out, x: g * out * (1 - out))
relu = _define(
    "relu", NUMBERS, lambda x: np.maximum(x, 0), lambda g, out, x: apply(where, out <= 0, scalar(0, g.dtype), g)
)

less = _define("less", ANY, np.less, test=True)
less_equal = _define("less_equal", ANY, np.less_equal, test=True)
equal = _define("equal", ANY, np.equal, test=True)

and_ = _define("and", BITS, np.bitwise_and)
or_ = _define("or", BITS, np.bitwise_or)
xor = _define("xor", BITS, np.bitwise_xor)
shift_left = _define("shift_left", INTEGERS, np.left_shift)
shift_right = _define("shift_right", INTEGERS, np.right_shift)


def _selected(condition: Typed, a: Typed, b: Typed) -> Spec:
    if condition.dtype is not dtypes.bool_:
        raise DTypeError(f"where: the condition must be a bool tensor, not {condition.dtype.name}")
    if a.dtype is not b.dtype:
        raise DTypeError(f"where: cannot choose between {a.dtype.name} and {b.dtype.name}")
    return broadcast("where", condition.shape, a.shape, b.shape), a.dtype


where: Primitive = Primitive(
    "where",
    "elementwise",
    _selected,
    np.where,
    each(None, lambda g, out, c, a, b: _only(c, g), lambda g, out, c, a, b: apply(where, c, scalar(0, g.dtype), g)),
)

cast: Primitive = Primitive(
    "cast",
    "elementwise",
    lambda x, *, dtype: (x.shape, dtype),
    lambda x, *, dtype: x.astype(dtype.numpy),
    each(lambda g, out, x, *, dtype: apply(cast, g, dtype=x.dtype)),
)


def _checked(index: Typed, *, size: int, wrap: bool, what: str) -> Spec:
    if index.dtype is not dtypes.int64:
        raise DTypeError(f"{what}: indices must be integers, not {index.dtype.name}")
    if size == 0 and 0 not in index.shape:
        raise IndexError(f"{what}: cannot index a dimension of size 0")
    return index.shape, index.dtype


def _check_index(index: Array, *, size: int, wrap: bool, what: str) -> Array:
    bad = (index >= size) | (index < (-size if wrap else 0))
    if bad.any():
        raise index_error(what, int(index[bad].flat[0]), size)
    return np.where(index < 0, index + size, index)


# int64 indices, certain to lie in range(size). With `wrap`, negative ones count from the end. Others raise an
# IndexError that starts with `what`, in compiled code too. Every index that users supply passes through this.
check_index = Primitive("check_index", "elementwise", _checked, _check_index)
