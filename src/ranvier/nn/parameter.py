"""The tensor that a module trains."""

from __future__ import annotations

from typing import Any

from ranvier.core import Tensor, dtypes
from ranvier.core.dispatch import is_tensor, wrap
from ranvier.core.dtypes import DType
from ranvier.core.memory import aligned
from ranvier.core.shapes import Shape
from ranvier.core.tensor import new_tensor


class Parameter(Tensor):
    """A copy of `data` that requires a gradient, and that a module registers when it is assigned as an attribute."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Parameter:
        if data is None:
            data = zeros((0,))
        if not is_tensor(data):
            raise TypeError(f"Parameter: expected a tensor, got {type(data).__name__}. Wrap it with rv.tensor().")
        parameter: Any = new_tensor(data.detach().clone()._data, data.shape, data.dtype, None, cls)
        parameter.requires_grad_(requires_grad)
        return parameter

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        pass

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


def zeros(shape: Shape, dtype: DType | None = None, device: Any = None) -> Tensor:
    """Zeros with memory of their own, for state that outlives a step, even if a trace is under way."""
    if min(shape, default=0) < 0:
        raise ValueError(f"A layer's sizes must not be negative, got {shape}")
    tensor = wrap(aligned(shape, (dtype or dtypes.float32).numpy))
    return tensor if device is None else tensor.to(device)


def blank(shape: Shape, dtype: DType | None = None, device: Any = None) -> Parameter:
    """A parameter for `reset_parameters` to fill."""
    return Parameter(zeros(shape, dtype, device))
