"""How PyTorch reads arguments: mixed types, sizes, dimensions and devices."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

import numpy as np

from ranvier.core import dtypes
from ranvier.core.dispatch import apply, is_tensor, scalar, wrap
from ranvier.core.dtypes import DType
from ranvier.core.errors import DTypeError, ShapeError
from ranvier.core.primitives import elementwise
from ranvier.core.shapes import Shape, resolve_dim

if TYPE_CHECKING:
    from ranvier.core.tensor import Tensor

Operand: TypeAlias = "Tensor | float"
Dims: TypeAlias = "int | Sequence[int] | None"
F = TypeVar("F", bound=Callable[..., Any])

_NUMBERS = (float, int, np.floating, np.integer, np.bool_)
_PYTHON_TYPES = {bool: dtypes.bool_, int: dtypes.int64, float: dtypes.float64}


def is_operand(value: object) -> bool:
    return is_tensor(value) or isinstance(value, (*_NUMBERS, np.ndarray))


def number_type(value: object) -> DType:
    """The type of the tensor that a Python number makes."""
    if isinstance(value, (float, np.floating)):
        return dtypes.float32
    if isinstance(value, (bool, np.bool_)):
        return dtypes.bool_
    if isinstance(value, (int, np.integer)):
        return dtypes.int64
    raise TypeError(f"Expected a tensor or a number, got {type(value).__name__}. Convert it with rv.tensor().")


def result_type(*values: Any) -> DType:
    """The type in which `values` are combined.

    Tensors outrank those without dimensions, which outrank numbers. A lower rank counts only if it brings a higher
    category: bool, integer, float.
    """
    ranks: list[DType | None] = [None, None, None]
    for value in values:
        if is_tensor(value):
            rank, dtype = 0 if value.shape else 1, value.dtype
        elif isinstance(value, np.ndarray):
            rank, dtype = 0 if value.shape else 1, dtypes.from_numpy(value.dtype)
        else:
            rank, dtype = 2, number_type(value)
        ranks[rank] = dtypes.promote_types(ranks[rank] or dtype, dtype)
    return max(filter(None, ranks), key=operator.attrgetter("category"))


def as_dtype(dtype: Any) -> DType:
    """The element type that a `dtype` argument names."""
    if isinstance(dtype, DType):
        return dtype
    if isinstance(dtype, type) and dtype in _PYTHON_TYPES:
        return _PYTHON_TYPES[dtype]
    raise DTypeError(f"Expected a type such as rv.float32 or rv.int64, got {dtype!r}")


def convert(value: Any, dtype: DType) -> Tensor:
    """A tensor, an array or a number as a tensor of type `dtype`; the tensor itself if it is one already."""
    dtype = as_dtype(dtype)
    if isinstance(value, _NUMBERS):
        return scalar(value, dtype)
    if isinstance(value, np.ndarray):
        value = wrap(np.asarray(value))
    elif not is_tensor(value):
        number_type(value)
    return value if value.dtype is dtype else apply(elementwise.cast, value, dtype=dtype)


def promoted(*values: Any) -> list[Tensor]:
    dtype = result_type(*values)
    return [convert(value, dtype) for value in values]


def floating(dtype: DType) -> DType:
    """The type that a function with fractional results gives for `dtype`."""
    return dtype if dtype.is_floating_point else dtypes.float32


def working(dtype: DType) -> DType:
    """The type in which arithmetic on `dtype` is done."""
    return dtypes.float32 if dtype.is_half else dtype


def require_floating(op: str, dtype: DType) -> None:
    if not isinstance(dtype, DType):
        raise DTypeError(f"{op}: expected a tensor, or a type such as rv.float32; got {dtype!r}")
    if not dtype.is_floating_point:
        raise DTypeError(f"{op}: expected a floating-point type, got {dtype.name}. Convert with .float().")


def integers(values: Sequence[Any]) -> Shape:
    """Sizes or dimensions, given one by one or as one sequence."""
    if len(values) == 1 and not hasattr(values[0], "__index__"):
        values = values[0]
    return tuple(map(operator.index, values))


def sizes(op: str, values: Sequence[Any]) -> Shape:
    shape = integers(values)
    if any(size < 0 for size in shape):
        raise ShapeError(f"{op}: sizes must not be negative, got {shape}")
    return shape


def resolve_dims(op: str, dim: Dims, rank: int) -> Shape:
    """The dimensions that `dim` names, counted from the front and in its order. None names all."""
    if dim is None:
        return tuple(range(rank))
    dims = tuple(resolve_dim(op, each, rank) for each in integers([dim]))
    if len(set(dims)) != len(dims):
        raise ShapeError(f"{op}: a dimension appears twice in {dim}")
    return dims if rank else ()


def numpy_names(function: F) -> F:
    """Let `function` take `axis` and `keepdims` for `dim` and `keepdim`, as PyTorch's functions do."""

    @functools.wraps(function)
    def renamed(*args: Any, **kwargs: Any) -> Any:
        for theirs, ours in (("axis", "dim"), ("keepdims", "keepdim")):
            if theirs in kwargs:
                kwargs[ours] = kwargs.pop(theirs)
        return function(*args, **kwargs)

    return cast(F, renamed)


class device:
    """Where a tensor lives, which is always the CPU's memory."""

    type = "cpu"
    index = None

    def __init__(self, type: object = "cpu") -> None:
        if type is not None and str(type) not in ("cpu", "cpu:0"):
            raise RuntimeError(f'Tensors live on the CPU; there is no device {type!r}. Use "cpu".')

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device)

    def __hash__(self) -> int:
        return hash(self.type)

    def __str__(self) -> str:
        return self.type

    def __repr__(self) -> str:
        return "device(type='cpu')"
