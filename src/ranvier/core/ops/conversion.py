"""Tensors as other types, as Python and NumPy values, and as text."""

from __future__ import annotations

import builtins
from typing import TYPE_CHECKING, Any

import numpy as np

from ranvier.core import dtypes
from ranvier.core.dispatch import array_of, current, is_tensor
from ranvier.core.dtypes import DType
from ranvier.core.errors import ShapeError
from ranvier.core.modes import mode
from ranvier.core.ops import arguments
from ranvier.core.ops.arguments import convert
from ranvier.core.ops.creation import Constructor
from ranvier.core.tape import Leaf, has_history

if TYPE_CHECKING:
    from ranvier.core.tensor import Tensor

Array = np.ndarray[Any, Any]


def to(
    input: Tensor,
    *targets: Any,
    dtype: DType | None = None,
    device: object = None,
    non_blocking: builtins.bool = False,
    copy: builtins.bool = False,
) -> Tensor:
    """The tensor in another type, or that of another tensor; itself if nothing changes. The only device is "cpu"."""
    for target in (device, *targets):
        if isinstance(target, DType | type) or is_tensor(target):
            dtype = target.dtype if is_tensor(target) else arguments.as_dtype(target)
        elif target is not None and not isinstance(target, builtins.bool):
            arguments.device(target)
    result = convert(input, dtype or input.dtype)
    return result.clone() if copy and result is input else result


def as_type(input: Tensor, dtype: DType | Constructor) -> Tensor:
    return convert(input, dtype.dtype if isinstance(dtype, Constructor) else dtype)


def type_as(input: Tensor, other: Tensor) -> Tensor:
    return convert(input, other.dtype)


def cpu(input: Tensor) -> Tensor:
    return input


def cuda(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return to(input, "cuda")


def float(input: Tensor) -> Tensor:
    return convert(input, dtypes.float32)


def double(input: Tensor) -> Tensor:
    return convert(input, dtypes.float64)


def half(input: Tensor) -> Tensor:
    return convert(input, dtypes.float16)


def bfloat16(input: Tensor) -> Tensor:
    return convert(input, dtypes.bfloat16)


def long(input: Tensor) -> Tensor:
    return convert(input, dtypes.int64)


def int(input: Tensor) -> Tensor:
    return convert(input, dtypes.int32)


def short(input: Tensor) -> Tensor:
    return convert(input, dtypes.int16)


def byte(input: Tensor) -> Tensor:
    return convert(input, dtypes.uint8)


def bool(input: Tensor) -> Tensor:
    return convert(input, dtypes.bool_)


def single(input: Tensor, reader: str) -> Any:
    """The one element of a tensor as a Python number, for `reader`, which errors name."""
    array = array_of(input, reader)
    if array.size != 1:
        raise ShapeError(
            f"{reader} needs a tensor of one element, not of shape {input.shape}. "
            "Reduce it first, for example with .mean(), .any() or .all(), or use .tolist()."
        )
    return array.item()


def item(input: Tensor) -> Any:
    return single(input, ".item()")


def tolist(input: Tensor) -> Any:
    return array_of(input, ".tolist()").tolist()


def _shows_parameter(tensor: Tensor) -> builtins.bool:
    while not (tensor._is_parameter() or (tensor._edge is not None and isinstance(tensor._edge[0], Leaf))):
        if tensor._view is None:
            return False
        tensor = tensor._view[0]
    return True


def numpy(input: Tensor, *, force: builtins.bool = False) -> Array:
    """An array that shares the tensor's memory.

    It is read-only for a parameter or a view of one, because compiled programs keep weights in layouts of their own
    and must hear of each change. Write to those with `.copy_()`.
    """
    array = array_of(input, ".numpy()").view()
    root = input._root
    # A write must not be lost either, as it would be in the copy that stands for a view that strides cannot express.
    if _shows_parameter(input) or (root is not None and array.size and not np.may_share_memory(array, root._data)):
        array.flags.writeable = False
    else:
        (input if root is None else root)._exposed = True
    return array


def as_array(input: Tensor, dtype: Any = None, copy: builtins.bool | None = None) -> Array:
    return np.array(numpy(input), dtype, copy=copy)


def as_dlpack(input: Tensor, **options: Any) -> Any:
    array = numpy(input)
    # Other libraries ignore the read-only flag or refuse negative strides, so they get a copy then.
    shareable = array.flags.writeable and min(array.strides, default=0) >= 0
    return (array if shareable or options.get("copy") is False else array.copy()).__dlpack__(**options)


def describe(input: Tensor) -> str:
    """The text that PyTorch would print, near enough; in a trace, the shape and type."""
    if mode.trace is not None or type(input._data) is not np.ndarray:
        return f"tensor(<traced>, shape={input.shape}, dtype={input.dtype})"
    array = array_of(input, "repr")
    array = array.astype(np.float32) if input.dtype.is_half else array
    text = np.array2string(array, 80, separator=", ", prefix="tensor(", threshold=1000, **_notation(array))
    if not array.size and input.ndim != 1:
        text += f", size={input.shape}"
    if input.dtype not in (dtypes.float32, dtypes.int64, dtypes.bool_):
        text += f", dtype={input.dtype}"
    if input.requires_grad:
        text += ", grad_fn=<Backward>" if has_history(current(input)) else ", requires_grad=True"
    return f"tensor({text})"


def _notation(array: Array) -> dict[str, Any]:
    """Whole numbers with a bare point, others with four places, and an exponent where those would show too little."""
    finite = np.abs(array[np.isfinite(array)])
    largest = finite.max(initial=0)
    if array.dtype.kind != "f" or (largest < 1e8 and (finite % 1 == 0).all()):
        return {"suppress_small": True}
    return {"precision": 4, "floatmode": "fixed", "suppress_small": largest >= 1e-3}
