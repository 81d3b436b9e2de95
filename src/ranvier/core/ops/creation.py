"""New tensors, from data or from a rule. All take `dtype`, `device` and `requires_grad`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ranvier.core import dtypes
from ranvier.core.dispatch import apply, constant, is_tensor, wrap
from ranvier.core.dtypes import DType
from ranvier.core.errors import DTypeError, ShapeError
from ranvier.core.ops import arguments, joining
from ranvier.core.ops.arguments import Operand, as_dtype, convert, number_type, result_type, sizes
from ranvier.core.ops.logic import positions, where
from ranvier.core.ops.shaping import owned
from ranvier.core.primitives import views
from ranvier.core.shapes import Size

if TYPE_CHECKING:
    from ranvier.core.tensor import Tensor

__all__ = [
    "BoolTensor", "DoubleTensor", "FloatTensor", "IntTensor", "LongTensor", "arange", "as_tensor", "diag", "diag_embed",
    "empty", "empty_like", "eye", "from_dlpack", "from_numpy", "full", "full_like", "linspace", "logspace", "ones",
    "ones_like", "tensor", "zeros", "zeros_like",
]  # fmt: skip


def leaf(fresh: Tensor, *, device: object = None, requires_grad: bool = False, pin_memory: bool = False) -> Tensor:
    """A new tensor, with the options that every function for making one takes."""
    arguments.device(device)
    return fresh.requires_grad_() if requires_grad else fresh


def from_numpy(array: np.ndarray[Any, Any]) -> Tensor:
    """A tensor that shares the array's memory."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy: expected a NumPy array, got {type(array).__name__}. Use rv.tensor().")
    if type(array) is not np.ndarray and np.ma.is_masked(array):
        raise TypeError("from_numpy: a tensor cannot hold masked elements. Replace them with array.filled(value).")
    result = wrap(np.asarray(array))
    result._exposed = True
    return result


def from_dlpack(source: Any) -> Tensor:
    """A tensor that shares memory with another library's tensor."""
    return from_numpy(np.from_dlpack(source))


def _holds_tensors(data: Any) -> bool:
    if isinstance(data, (list, tuple)):
        return not set(map(type, data)) <= {float, int, bool} and any(map(_holds_tensors, data))
    return is_tensor(data)


def _first(data: Any) -> Any:
    while isinstance(data, (list, tuple)) and data:
        data = data[0]
    return data


def tensor(data: Any, dtype: DType | None = None, **options: Any) -> Tensor:
    """A copy of numbers, nested lists, an array or a tensor. Python floats become float32; arrays keep their type."""
    dtype = None if dtype is None else as_dtype(dtype)
    if not is_tensor(data) and hasattr(data, "__array__") and not isinstance(data, np.generic):
        array = data if isinstance(data, np.ndarray) else np.asarray(data)
        storable = array.dtype.name in dtypes.ALL and array.dtype.isnative
        data = from_numpy(array if storable or dtype is None else array.astype(dtype.numpy))
    if is_tensor(data):
        return leaf(owned(convert(data.detach(), dtype or data.dtype)), **options)
    if _holds_tensors(data):
        # As in PyTorch, a tensor of one element in a list counts as a number.
        rows = [tensor(x.reshape(()) if is_tensor(x) and x.numel() == 1 else x, dtype) for x in data]
        return leaf(joining.stack(rows), **options)
    try:
        array = np.array(data)
    except ValueError as error:
        raise ShapeError("tensor: the nested lists differ in length. Pad them to one length.") from error
    if array.dtype.kind not in "biuf":
        raise DTypeError(f"tensor: expected numbers, got {_first(data)!r:.40} and others of type {array.dtype}")
    if dtype is None:
        python_floats = array.dtype == np.float64 and not isinstance(_first(data), (np.ndarray, np.generic))
        dtype = dtypes.float32 if python_floats else dtypes.from_numpy(array.dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        converted = array.astype(dtype.numpy, copy=False)
    if dtype.is_integer and dtype.numpy != array.dtype and (converted != np.trunc(array * 1)).any():
        raise DTypeError(f"tensor: values from {array.min()} to {array.max()} do not fit in {dtype.name}")
    return leaf(constant(converted), **options)


def as_tensor(data: Any, dtype: DType | None = None, device: object = None) -> Tensor:
    """`data` as a tensor, sharing its memory and history where it can."""
    arguments.device(device)
    if isinstance(data, np.ndarray) and (dtype is None or dtype is dtypes.ALL.get(str(data.dtype))):
        return from_numpy(data)
    return convert(data, dtype or data.dtype) if is_tensor(data) else tensor(data, dtype)


@dataclass(frozen=True)
class Constructor:
    """`FloatTensor` and its like, which make zeros from sizes, or a copy of data."""

    dtype: DType

    def __call__(self, *data: Any) -> Tensor:
        if all(isinstance(size, (int, np.integer)) for size in data):
            return zeros(data or (0,), dtype=self.dtype)
        (values,) = data
        return zeros(values, dtype=self.dtype) if isinstance(values, Size) else tensor(values, self.dtype)

    def __instancecheck__(self, value: object) -> bool:
        return is_tensor(value) and value.dtype is self.dtype


FloatTensor, DoubleTensor = Constructor(dtypes.float32), Constructor(dtypes.float64)
LongTensor, IntTensor = Constructor(dtypes.int64), Constructor(dtypes.int32)
BoolTensor = Constructor(dtypes.bool_)


def full(size: Any, fill_value: Operand, *, dtype: DType | None = None, **options: Any) -> Tensor:
    value = convert(fill_value, dtype or result_type(fill_value)).detach()
    return leaf(apply(views.expand, value, shape=sizes("full", [size])).clone(), **options)


def size_argument(op: str, size: tuple[Any, ...], options: dict[str, Any]) -> tuple[int, ...]:
    return sizes(op, (options.pop("size"),) if "size" in options else size)


def zeros(*size: Any, dtype: DType | None = None, **options: Any) -> Tensor:
    return full(size_argument("zeros", size, options), 0.0, dtype=dtype, **options)


def ones(*size: Any, dtype: DType | None = None, **options: Any) -> Tensor:
    return full(size_argument("ones", size, options), 1.0, dtype=dtype, **options)


def full_like(input: Tensor, fill_value: Operand, *, dtype: DType | None = None, **options: Any) -> Tensor:
    return full(input.shape, fill_value, dtype=dtype or input.dtype, **options)


def zeros_like(input: Tensor, **options: Any) -> Tensor:
    return full_like(input, 0, **options)


def ones_like(input: Tensor, **options: Any) -> Tensor:
    return full_like(input, 1, **options)


def new_full(like: Tensor, size: Any, fill_value: Operand, *, dtype: DType | None = None, **options: Any) -> Tensor:
    return full(size, fill_value, dtype=dtype or like.dtype, **options)


def new_zeros(like: Tensor, *size: Any, dtype: DType | None = None, **options: Any) -> Tensor:
    return zeros(*size, dtype=dtype or like.dtype, **options)


def new_ones(like: Tensor, *size: Any, dtype: DType | None = None, **options: Any) -> Tensor:
    return ones(*size, dtype=dtype or like.dtype, **options)


def new_tensor(like: Tensor, data: Any, *, dtype: DType | None = None, **options: Any) -> Tensor:
    return tensor(data, dtype or like.dtype, **options)


def new(like: Tensor, *data: Any) -> Tensor:
    return Constructor(like.dtype)(*data)


empty, empty_like = zeros, zeros_like


def arange(start: Any = 0, end: Any = None, step: Any = 1, *, dtype: DType | None = None, **options: Any) -> Tensor:
    """start, start + step, ... up to but without `end`."""
    limits = [x.item() if is_tensor(x) else x for x in ((0, start, step) if end is None else (start, end, step))]
    start, end, step = limits
    if step == 0 or not math.isfinite(end - start) or (end - start) * step < 0:
        raise ShapeError(f"arange: cannot get from {start} to {end} in steps of {step}")
    whole = not any(number_type(x).is_floating_point for x in limits)
    count = len(range(start, end, step)) if whole else math.ceil((end - start) / step)
    values = convert(positions(count, dtype=dtypes.int64), dtypes.int64 if whole else dtypes.float64)
    values = values if step == 1 else values * step
    values = values if start == 0 else values + start
    return leaf(convert(values, dtype or (dtypes.int64 if whole else dtypes.float32)), **options)


def linspace(start: Operand, end: Operand, steps: int, *, dtype: DType | None = None, **options: Any) -> Tensor:
    """`steps` evenly spaced numbers, with both ends."""
    (steps,) = sizes("linspace", [steps])
    first, last = convert(start, dtypes.float64), convert(end, dtypes.float64)
    index, step = positions(steps), (last - first) / max(steps - 1, 1)
    values = where(index < (steps + 1) // 2, first + step * index, last - step * (steps - 1 - index))
    return leaf(convert(values, dtype or dtypes.float32), **options)


def logspace(
    start: float, end: float, steps: int, base: float = 10.0, *, dtype: DType | None = None, **options: Any
) -> Tensor:
    return leaf(convert(base ** linspace(start, end, steps, dtype=dtypes.float64), dtype or dtypes.float32), **options)


def eye(n: int, m: int | None = None, *, dtype: DType | None = None, **options: Any) -> Tensor:
    rows, columns = sizes("eye", [n, n if m is None else m])
    return leaf(convert(positions(rows, 0, 2) == positions(columns), dtype or dtypes.float32), **options)


def diag_embed(input: Tensor, offset: int = 0) -> Tensor:
    """Square matrices with the last dimension of `input` on a diagonal."""
    size = input.shape[-1] + abs(offset)
    result = new_zeros(input, *input.shape[:-1], size, size)
    result.diagonal(offset, -2, -1).copy_(input)
    return result


def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """The matrix with a vector on its diagonal, or the diagonal of a matrix."""
    if input.ndim not in (1, 2):
        raise ShapeError(f"diag: expected a vector or a matrix, got shape {input.shape}")
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()
