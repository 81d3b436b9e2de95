"""The elementwise primitives in the kernel language.

LLVM has no vector maths library, so the float32 functions are written out here. Their float64 forms, which serve
checks more than training, call the C library one lane at a time.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from ranvier.compiler.cpu.language import Value
from ranvier.core import formulas
from ranvier.core.dtypes import DType, bfloat16, bool_, float16, float32, float64, int32, int64, uint32

# Adding this to a float32 under 2²² rounds it to an integer, which then stands in the low bits.
_ROUNDER = 1.5 * 2**23
# ln 2 in two parts, the first so short that its product with an exponent is exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH
# A minimax fit within ±ln 2 / 2, with a relative error of 1e-7.
_EXP = (1.0, 0.999999705, 0.499991461, 0.166676401, 0.0418983908, 0.0082902295)


def _from_c(name: str, *operands: Value) -> Value:
    f = operands[0].function
    values = f.match(*operands)
    symbol = name + "f" * (values[0].dtype is float32)
    return f.vector([f.function_of(symbol, *[x.lane(lane) for x in values]) for lane in range(values[0].lanes)])


def _float32_form(formula: Callable[[Value], Value]) -> Callable[[Value], Value]:
    def function(x: Value) -> Value:
        if x.dtype is float64:
            return _from_c(formula.__name__, x)
        with x.function.contracting():
            return formula(x)

    return function


def _clamp(x: Value, low: float, high: float) -> Any:
    """NaN stays NaN."""
    return x.function.lesser(high, x.function.greater(low, x))


@_float32_form
def exp(x: Value) -> Any:
    # x = n ln 2 + r. 2ⁿ⁻¹ is built from bits, as zero at the low end, and the series is doubled so that n = 128 fits.
    x = _clamp(x, -87.5, 89.0)
    shifted = x * (1 / math.log(2)) + (_ROUNDER + 126)
    n = shifted - (_ROUNDER + 126)
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    series = formulas.polynomial(r, [2 * coefficient for coefficient in _EXP])
    return series * (shifted.convert("bitcast", int32) << 23).convert("bitcast", float32)


@_float32_form
def log(x: Value) -> Value:
    # x = 2ⁿ m with m near 1, and ln m = 2 atanh(s) for s = (m - 1) / (m + 1).
    f = x.function
    bits = x.convert("bitcast", int32)
    n = (bits - 0x3F3504F3) >> 23  # the bits of sqrt(1/2)
    m = (bits - (n << 23)).convert("bitcast", float32)
    s = (m - 1.0) / (m + 1.0)
    exponent = n.convert("sitofp", float32)
    result = s * formulas.polynomial(s * s, [2 / power for power in (1, 3, 5, 7, 9)]) + exponent * _LN2_LOW
    result = f.where(x < math.inf, result + exponent * _LN2_HIGH, x)
    return f.where(x.equals(0.0), -math.inf, f.where(x < 0.0, math.nan, result))


def _saturating(x: Value, fit: formulas.OddRational) -> Any:
    return _clamp(formulas.odd_rational(_clamp(x, -fit.limit, fit.limit), fit), -1.0, 1.0)


@_float32_form
def tanh(x: Value) -> Any:
    return _saturating(x, formulas.TANH)


@_float32_form
def erf(x: Value) -> Any:
    return _saturating(x, formulas.ERF)


def _sine(x: Value, quarter_turns: int) -> Value:
    # The angle is reduced in float64, in half turns, which keeps it accurate to beyond 1e8.
    f = x.function
    turns = x.convert("fpext", float64) * (1 / math.pi) + quarter_turns / 2
    nearest = f.intrinsic("rint", turns)
    r = ((turns - nearest) * math.pi).convert("fptrunc", float32)
    odd = (nearest + 1.5 * 2**52).convert("bitcast", int64).convert("trunc", int32) << 31
    value = r * formulas.polynomial(r * r, [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)])
    return (_clamp(value, -1.0, 1.0).convert("bitcast", int32) ^ odd).convert("bitcast", float32)


@_float32_form
def sin(x: Value) -> Value:
    return _sine(x, 0)


@_float32_form
def cos(x: Value) -> Value:
    return _sine(x, 1)


def _extreme(larger: bool) -> Callable[[Value, Value], Value]:
    def pick(a: Value, b: Value) -> Any:
        f = a.function
        if b.number is not None:
            a, b = b, a
        result = f.greater(a, b) if larger else f.lesser(a, b)
        # That already gives b if it is NaN.
        if a.dtype.is_floating_point and (a.number is None or math.isnan(a.number)):
            return f.where(a.differs(a), a, result)
        return result

    return pick


maximum, minimum = _extreme(True), _extreme(False)


def _floor_divide(a: Value, b: Value) -> Value:
    f = a.function
    if a.dtype.kind == "uint":
        return f.where(b.equals(0), 0, a / f.where(b.equals(0), 1, b))
    traps = b.equals(0) | b.equals(-1)
    divisor = f.where(traps, 1, b)
    quotient = a / divisor
    rest = a - quotient * divisor
    return f.where(traps, a * b, f.where(rest.differs(0) & ((rest ^ divisor) < 0), quotient - 1, quotient))


def _remainder(a: Value, b: Value) -> Value:
    f = a.function
    if a.dtype.is_integer:
        return f.where(b.equals(0), 0, a - _floor_divide(a, b) * b)
    rest = _from_c("fmod", a, b)
    return f.where(rest.differs(0.0) & ((rest < 0.0) ^ (b < 0.0)), rest + b, rest)


def _shift(op: Callable[[Any, Any], Value]) -> Callable[[Value, Value], Value]:
    def shift(a: Value, b: Value) -> Value:
        bits = a.dtype.itemsize * 8
        if b.number is not None and 0 <= b.number < bits:
            return op(a, b)
        # LLVM leaves a shift by the width or more undefined.
        return a.function.where((b >= 0) & (b < bits), op(a, b & (bits - 1)), op(op(a, bits - 1), 1))

    return shift


def _absolute(x: Value) -> Any:
    if x.dtype.is_floating_point:
        return x.function.intrinsic("fabs", x)
    return x.function.where(x < 0, -x, x)


def cast(x: Value, dtype: DType) -> Value:
    f = x.function
    if x.dtype is dtype:
        return x
    if x.dtype.is_half:
        return cast(_from_half(x), dtype)
    if dtype.is_half:
        return _to_half(cast(x, float32), dtype)
    if dtype is bool_:
        return x.differs(0)
    signed, widens = x.dtype.kind == "int", x.dtype is bool_ or dtype.itemsize > x.dtype.itemsize
    if not x.dtype.is_floating_point:
        if x.dtype is bool_ and dtype.is_floating_point:
            return f.where(x, f.value(1, dtype), 0)
        if dtype.is_floating_point:
            return x.convert("sitofp" if signed else "uitofp", dtype)
        return x.convert(("sext" if signed else "zext") if widens else "trunc", dtype)
    if dtype.is_floating_point:
        return x.convert("fpext" if widens else "fptrunc", dtype)
    whole = x.convert("fptosi", int64 if dtype in (int64, uint32) else int32)
    # Out of range, the result is arbitrary; `opaque` makes it one value, so that an index check can still trust it.
    return cast(f.opaque(whole), dtype)


def _from_half(x: Value) -> Any:
    f, bits = x.function, x.convert("zext", uint32)
    if x.dtype is bfloat16:
        return (bits << 16).convert("bitcast", float32)
    size = bits & 0x7FFF
    normal = (size << 13) + f.where(size >= 0x7C00, f.value((255 - 31) << 23, uint32), (127 - 15) << 23)
    tiny = (size.convert("sitofp", float32) * 2.0**-24).convert("bitcast", uint32)
    return (f.where(size < 0x400, tiny, normal) | ((bits & 0x8000) << 16)).convert("bitcast", float32)


def _to_half(x: Value, dtype: DType) -> Any:
    """Rounds to the nearest value, and a tie to the even one."""
    f, bits = x.function, x.convert("bitcast", uint32)
    if dtype is bfloat16:
        return f.where(x.differs(x), 0x7FC0, (bits + ((bits >> 16) & 1) + 0x7FFF) >> 16).convert("trunc", dtype)
    assert dtype is float16
    size = bits & 0x7FFFFFFF
    normal = f.lesser((size + ((size >> 13) & 1) + 0xFFF - ((127 - 15) << 23)) >> 13, 0x7C00)
    tiny = (size.convert("bitcast", float32) + 0.5).convert("bitcast", uint32) - 0x3F000000
    half = f.where(x.differs(x), 0x7E00, f.where(size < (113 << 23), tiny, normal))
    return (half | ((bits >> 16) & 0x8000)).convert("trunc", dtype)


def _intrinsic(name: str) -> Callable[..., Value]:
    return lambda x, *others: x.function.intrinsic(name, x, *others)


OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "multiply_add": _intrinsic("fmuladd"),
    "pow": lambda a, b: _from_c("pow", a, b),
    "maximum": maximum,
    "minimum": minimum,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "neg": operator.neg,
    "abs": _absolute,
    "floor": _intrinsic("floor"),
    "round": _intrinsic("rint"),
    "sqrt": _intrinsic("sqrt"),
    "exp": exp,
    "log": log,
    "sin": sin,
    "cos": cos,
    "tanh": tanh,
    "erf": erf,
    "sigmoid": lambda x: 1.0 / (exp(-x) + 1.0),
    "relu": lambda x: x.function.greater(0, x),
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": Value.equals,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shift_left": _shift(operator.lshift),
    "shift_right": _shift(operator.rshift),
    "where": lambda condition, a, b: a.function.where(condition, a, b),
}

# Roughly how many vector instructions each takes, where that is more than one.
COSTS = {"div": 6, "sqrt": 8, "exp": 14, "log": 22, "tanh": 20, "erf": 22, "sigmoid": 22, "sin": 30, "cos": 30}
COSTS |= {"pow": 400, "floor_divide": 100, "remainder": 100, "check_index": 8}


def combine_lanes(x: Value, op: Callable[[Value, Value], Value], until: int = 1) -> Value:
    """The lanes of `x` combined by `op`, pairwise, until no more than `until` are left."""
    while x.lanes > until:
        half = x.lanes // 2
        if x.lanes % 2:
            return op(combine_lanes(x.function.shuffle(x, x, range(2 * half)), op), x.lane(2 * half))
        x = op(x.function.shuffle(x, x, range(half)), x.function.shuffle(x, x, range(half, 2 * half)))
    return x
