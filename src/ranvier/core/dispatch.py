"""Runs a primitive on tensors: on NumPy now, or as a node of the trace under way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from ranvier.core import dtypes
from ranvier.core import tensor as tensor_module
from ranvier.core.dtypes import DType
from ranvier.core.errors import TraceError
from ranvier.core.graph import CONSTANT, PART, Node, Primitive
from ranvier.core.modes import grad_mode, mode
from ranvier.core.tape import Edge, PrimitiveRecord, Unavailable

if TYPE_CHECKING:
    from ranvier.core.tensor import Tensor


def is_tensor(value: object) -> TypeGuard[Tensor]:
    return isinstance(value, tensor_module.Tensor)


def wrap(data: Any, edge: Edge | None = None) -> Tensor:
    """A tensor that owns `data` (an array or a node), with `edge` as its history."""
    dtype = dtypes.from_numpy(data.dtype) if type(data) is np.ndarray else data.dtype
    return tensor_module.new_tensor(data, data.shape, dtype, edge)


def constant(array: np.ndarray[Any, Any]) -> Tensor:
    """A tensor that takes over `array`, which nobody else may hold. A trace stores it in the program."""
    trace = mode.trace
    return wrap(array if trace is None else trace.add(CONSTANT, (), {"value": array}))


@np.errstate(over="ignore", invalid="ignore")
def _number(value: Any, dtype: DType) -> np.ndarray[Any, Any]:
    return np.asarray(value).astype(dtype.numpy)


def scalar(value: Any, dtype: DType) -> Tensor:
    """A number as a tensor without dimensions. Out of the type's range, it wraps or becomes infinite."""
    return constant(_number(value, dtype))


def current(tensor: Tensor) -> Tensor:
    """What stands for `tensor` now: itself or its double in the trace, brought up to date with its base."""
    trace = mode.trace
    if trace is not None:
        tensor = trace.double(tensor)
    root = tensor._root
    if root is not None and tensor._version != root._version:
        _refresh(tensor, root)
    return tensor


def _refresh(tensor: Tensor, root: Tensor) -> None:
    assert tensor._view is not None
    parent, primitive, params = tensor._view
    if primitive is None:  # detached: it shares the data and keeps its own history
        tensor._data = current(parent)._data
    else:
        with grad_mode(True):
            fresh = (
                apply(primitive, parent, params["index"]) if "index" in params else apply(primitive, parent, **params)
            )
        tensor._data, tensor._edge = fresh._data, fresh._edge
    tensor._version = root._version


def array_of(tensor: Tensor, reader: str) -> np.ndarray[Any, Any]:
    """The tensor's own memory, for `reader` (named in the error) to look at from Python."""
    if mode.trace is not None:
        raise TraceError(
            f"{reader} reads a tensor's values, which a compiled function does not have until it runs. "
            "Return the tensor and read it outside, use rv.where in place of `if`, or remove rv.compile to debug."
        )
    return _concrete(current(tensor)._data)


def _concrete(data: Any) -> np.ndarray[Any, Any]:
    if type(data) is np.ndarray:
        return data
    raise data.error() if isinstance(data, Unavailable) else escaped_error(data)


def escaped_error(node: Node) -> TraceError:
    return TraceError(
        f"This tensor was made while a compiled function was traced ({node.origin}) and has no values. Return it from "
        "the function, or write it into an existing tensor with `.copy_()`, rather than storing it."
    )


@np.errstate(all="ignore")  # infinities and NaNs are values here, as they are in compiled code
def _execute(primitive: Primitive, operands: Sequence[Tensor], params: dict[str, Any]) -> Any:
    assert primitive.reference is not None
    return primitive.reference(*[_concrete(x._data) for x in operands], **params)


def apply(primitive: Primitive, *operands: Tensor, **params: Any) -> Tensor:
    """The result of `primitive`, recorded for `backward` if an operand requires a gradient."""
    inputs = [current(x) for x in operands]
    tracked = False
    for x in inputs:
        if x.dtype.is_half and primitive.kind in ("elementwise", "compute") and primitive.name != "cast":
            result = apply(primitive, *[y.float() if y.dtype.is_half else y for y in inputs], **params)
            return result.to(x.dtype) if result.dtype.is_floating_point else result
        tracked = tracked or x._edge is not None
    trace = mode.trace
    data: Any
    if trace is None:
        shape, dtype = primitive.infer(*inputs, **params)
        data = _execute(primitive, inputs, params)
        # Results are row-major, so that whether a reshape is a view does not depend on how NumPy made them.
        data = np.asarray(data, dtype.numpy, None if primitive.kind == "view" else "C")
    else:
        data = trace.add(primitive, [x._data for x in inputs], params)
        shape, dtype = data.shape, data.dtype
    edge = None
    if tracked and mode.grad and primitive.grad is not None and dtype.is_floating_point:
        edge = (PrimitiveRecord(primitive, inputs, params, data), 0)
    return tensor_module.new_tensor(data, shape, dtype, edge)


def apply_many(primitive: Primitive, *operands: Tensor, **params: Any) -> list[Tensor]:
    """The results of a primitive that has several. They carry no history."""
    inputs = [current(x) for x in operands]
    specs = primitive.infer(*inputs, **params)
    trace = mode.trace
    if trace is None:
        return [wrap(np.ascontiguousarray(array)) for array in _execute(primitive, inputs, params)]
    node = trace.add(primitive, [x._data for x in inputs], params)
    return [wrap(trace.add(PART, [node], {"index": index})) for index in range(len(specs))]
