"""Operations that overwrite a tensor. Each computes the new values and hands them to `storage.assign`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ranvier.core import dtypes, storage
from ranvier.core.dispatch import current, is_tensor
from ranvier.core.errors import DTypeError, ShapeError
from ranvier.core.modes import mode
from ranvier.core.ops.arguments import Operand, convert
from ranvier.core.ops.logic import where
from ranvier.core.shapes import broadcast
from ranvier.core.tape import has_history
from ranvier.core.watched import structure_changed

if TYPE_CHECKING:
    from ranvier.core.tensor import Tensor


def _is_whole(tensor: Tensor) -> bool:
    return tensor.numel() == storage.root_of(tensor).numel()


def copy_(input: Tensor, src: Any, non_blocking: bool = False) -> Tensor:
    """Overwrite the tensor with `src`, broadcast and converted."""
    value = convert(src, input.dtype)
    if broadcast("copy_", input.shape, value.shape) != input.shape:
        raise ShapeError(f"copy_: a value of shape {value.shape} does not fit a tensor of shape {input.shape}")
    if value.shape != input.shape or (mode.grad and value.requires_grad):
        value = value.expand(input.shape)  # also gives the tensor a history of its own, apart from that of `src`
    if mode.grad and input.requires_grad and not value.requires_grad and _is_whole(input):
        value = where(convert(True, dtypes.bool_), value, input)  # it still has a gradient, of zero
    storage.assign(input, value)
    return input


def fill_(input: Tensor, value: Operand) -> Tensor:
    return copy_(input, value)


def zero_(input: Tensor) -> Tensor:
    return copy_(input, 0)


def fill_diagonal_(input: Tensor, fill_value: Operand) -> Tensor:
    if input.ndim != 2:
        raise ShapeError(f"fill_diagonal_: expected a matrix, got shape {input.shape}")
    copy_(input.diagonal(), fill_value)
    return input


def detach_(input: Tensor) -> Tensor:
    tensor = current(input)
    storage.cut_history(tensor)
    tensor._edge = None
    structure_changed()
    return input


def in_place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The form of `function` that writes the result into its first argument."""
    name = f"{function.__name__}_"

    def method(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        operands = [input, *args, *kwargs.values()]
        if mode.grad and any(is_tensor(x) and x.requires_grad for x in operands):
            root = storage.root_of(current(input))
            if mode.trace is None and not has_history(root):  # the gradient may need what is about to be overwritten
                operands[0] = input.clone()
        result = function(operands[0], *args, **kwargs)
        if result.shape != input.shape:
            raise ShapeError(f"{name}: a result of shape {result.shape} does not fit a tensor of shape {input.shape}")
        if result.dtype.category > input.dtype.category:
            raise DTypeError(f"{name}: a {result.dtype.name} result does not fit a {input.dtype.name} tensor")
        storage.assign(input, convert(result, input.dtype))
        return input

    method.__name__ = method.__qualname__ = name
    return method


def reshaping(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The form of a view function that changes the shape of the tensor itself."""

    def method(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        leaf = input.requires_grad and input.is_leaf
        if leaf or storage.views_of(input) or current(input)._original is not None:
            name = function.__name__
            raise RuntimeError(
                f"{name}_: other tensors or gradients rely on this one's shape. Write x = x.{name}(...)."
            )
        storage.become(input, lambda before: function(before, *args, **kwargs))
        return input

    method.__name__ = method.__qualname__ = f"{function.__name__}_"
    return method
