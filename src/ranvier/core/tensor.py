"""The tensor: data, perhaps seen through a view, with the history that its gradient follows."""

from __future__ import annotations

from math import prod
from typing import Any

from ranvier.core import autograd, storage
from ranvier.core.dispatch import current
from ranvier.core.dtypes import DType
from ranvier.core.errors import DTypeError, ShapeError
from ranvier.core.graph import Primitive
from ranvier.core.modes import mode
from ranvier.core.shapes import Shape
from ranvier.core.tape import Edge, Hook, Leaf, Record, has_history
from ranvier.core.watched import gradients_changed, structure_changed


class Tensor:
    """An array of numbers that records how it was computed. Make one with `rv.tensor` or `rv.from_numpy`."""

    __slots__ = ("__dict__", "__weakref__", "_data", "_edge", "_root", "_version", "_view", "dtype", "shape")

    shape: Shape
    dtype: DType
    _data: Any  # an array, or in a trace a node
    _edge: Edge | None  # None if it requires no gradient
    _view: tuple[Tensor, Primitive | None, dict[str, Any]] | None  # its parent and the way from it; None detaches
    _root: Tensor | None  # for a view, the tensor that owns the data
    _version: int  # for a root, how often it was written; for a view, the root's version that it shows
    _grad: Tensor | None = None
    _original: Tensor | None = None  # for a trace's double, the tensor that it stands for
    _lent = False  # as a `.grad`: user code may hold it, so a compiled step must not reuse its memory

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def numel(self) -> int:
        return prod(self.shape)

    @property
    def requires_grad(self) -> bool:
        return current(self)._edge is not None

    @requires_grad.setter
    def requires_grad(self, required: bool) -> None:
        self.requires_grad_(required)

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        """Make `backward` fill this tensor's `.grad`, or stop it."""
        tensor = current(self)
        if bool(requires_grad) == (tensor._edge is not None):
            return self
        if has_history(tensor):
            raise RuntimeError("requires_grad can be switched off on leaf tensors only. Use .detach() on a result.")
        if requires_grad and not tensor.dtype.is_floating_point:
            raise DTypeError(f"Only floating-point tensors can require gradients, not {tensor.dtype.name}")
        storage.cut_history(tensor)
        tensor._edge = (Leaf(tensor), 0) if requires_grad else None
        structure_changed()
        return self

    @property
    def is_leaf(self) -> bool:
        return not has_history(current(self))

    @property
    def grad_fn(self) -> Record | None:
        tensor = current(self)
        return tensor._edge[0] if tensor._edge is not None and has_history(tensor) else None

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients that `backward` has sent here, or None."""
        if mode.trace is not None:
            return mode.trace.gradient(self)
        gradient = self._grad
        if gradient is not None and not gradient._lent:
            gradient._lent = True
            gradients_changed()
        return gradient

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        if gradient is not None and (gradient.shape, gradient.dtype) != (self.shape, self.dtype):
            raise ShapeError(
                f"grad: a {gradient.dtype.name} gradient of shape {gradient.shape} does not fit "
                f"a {self.dtype.name} tensor of shape {self.shape}"
            )
        if mode.trace is not None:
            mode.trace.set_gradient(self, gradient)
        elif gradient is not self._grad:
            self._grad = gradient
            if gradient is not None:
                gradient._lent = True
            gradients_changed()

    @property
    def data(self) -> Tensor:
        """The same memory, without history."""
        return storage.detach(self)

    @data.setter
    def data(self, value: Tensor) -> None:
        storage.set_data(self, value)

    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: Any = None,
    ) -> None:
        """Add this tensor's gradient to the `.grad` of every leaf that it was computed from."""
        autograd.backward(self, gradient, retain_graph, create_graph, inputs)

    def register_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook` with this tensor's gradient during `backward`. A tensor that it returns replaces the gradient."""
        edge = current(self)._edge
        if edge is None:
            raise RuntimeError("register_hook: the tensor does not require a gradient")
        record, index = edge
        if record.hooks is None:
            record.hooks = {}
        return RemovableHandle(record.hooks, (index, hook))

    def retain_grad(self) -> None:
        """Fill `.grad` although this tensor is not a leaf."""
        if not self.is_leaf:
            self.register_hook(lambda gradient: autograd.accumulate(self, gradient))

    detach = storage.detach
    clone = storage.clone


class RemovableHandle:
    """Registers a hook in a dict, and takes it out again on `remove()` or at the end of a `with` block."""

    def __init__(self, hooks: dict[Any, Any], hook: Any) -> None:
        self._hooks, self._key = hooks, object()
        hooks[self._key] = hook
        structure_changed()

    def remove(self) -> None:
        self._hooks.pop(self._key, None)
        structure_changed()

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def new_tensor(data: Any, shape: Shape, dtype: DType, edge: Edge | None, kind: type[Tensor] = Tensor) -> Tensor:
    tensor = object.__new__(kind)
    tensor._data, tensor.shape, tensor.dtype, tensor._edge = data, shape, dtype, edge
    tensor._view = tensor._root = None
    tensor._version = 0
    return tensor
