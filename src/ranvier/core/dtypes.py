"""Element types, and PyTorch's rules for mixing them."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Literal

import numpy as np

from ranvier.core.errors import DTypeError

Kind = Literal["bool", "uint", "int", "float"]


class DType:
    """An element type. There is one instance of each, so `is` compares them."""

    def __init__(self, name: str, kind: Kind, itemsize: int) -> None:
        self.name = name
        self.kind = kind
        self.itemsize = itemsize
        self.is_floating_point = kind == "float"
        self.is_integer = kind in ("int", "uint")
        # The 16-bit floats only store numbers; arithmetic on them is done in float32.
        self.is_half = kind == "float" and itemsize == 2
        self.category = {"bool": 0, "uint": 1, "int": 1, "float": 2}[kind]

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.name == "bfloat16":
            import ml_dtypes

            return np.dtype(ml_dtypes.bfloat16)
        return np.dtype(self.name)

    def __repr__(self) -> str:
        return f"ranvier.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return by_name, (self.name,)


bool_ = DType("bool", "bool", 1)
uint8 = DType("uint8", "uint", 1)
uint32 = DType("uint32", "uint", 4)
int8 = DType("int8", "int", 1)
int16 = DType("int16", "int", 2)
int32 = DType("int32", "int", 4)
int64 = DType("int64", "int", 8)
float16 = DType("float16", "float", 2)
bfloat16 = DType("bfloat16", "float", 2)
float32 = DType("float32", "float", 4)
float64 = DType("float64", "float", 8)

ALL = {t.name: t for t in (bool_, uint8, uint32, int8, int16, int32, int64, float16, bfloat16, float32, float64)}
_BY_NUMPY = {t.numpy: t for t in ALL.values() if t is not bfloat16}


def by_name(name: str) -> DType:
    if name not in ALL:
        raise DTypeError(f"Tensors cannot hold {name} elements. Convert the data to one of: {', '.join(ALL)}.")
    return ALL[name]


def from_numpy(dtype: np.dtype[Any]) -> DType:
    return _BY_NUMPY.get(dtype) or by_name(str(dtype))


def promote_types(a: DType, b: DType) -> DType:
    """The type in which tensors of types `a` and `b` are combined."""
    if a is b:
        return a
    if a.category != b.category:
        return a if a.category > b.category else b
    if a.is_half and b.is_half:
        return float32
    if a.kind == b.kind:
        return a if a.itemsize > b.itemsize else b
    return from_numpy(np.promote_types(a.numpy, b.numpy))


class finfo:
    """The range and precision of a floating-point type."""

    def __init__(self, dtype: DType = float32) -> None:
        if dtype is bfloat16:
            import ml_dtypes

            info: Any = ml_dtypes.finfo(dtype.numpy)
        else:
            info = np.finfo(dtype.numpy)
        self.bits, self.eps, self.max, self.min = int(info.bits), float(info.eps), float(info.max), float(info.min)
        self.tiny = self.smallest_normal = float(info.smallest_normal)


class iinfo:
    """The range of an integer type."""

    def __init__(self, dtype: DType) -> None:
        info = np.iinfo(dtype.numpy)
        self.bits, self.max, self.min = info.bits, int(info.max), int(info.min)


def lowest(dtype: DType) -> float | int:
    """The value that no element of this type lies below."""
    if dtype.is_integer:
        return int(np.iinfo(dtype.numpy).min)
    return -np.inf if dtype.is_floating_point else False


def highest(dtype: DType) -> float | int:
    """The value that no element of this type lies above."""
    if dtype.is_integer:
        return int(np.iinfo(dtype.numpy).max)
    return np.inf if dtype.is_floating_point else True
