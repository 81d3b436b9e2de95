"""The tensor: data, perhaps seen through a view, with the history that its gradient follows."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from math import prod
from typing import Any, Self, TypeVar, overload

from ranvier.core import autograd, dtypes, storage
from ranvier.core.dispatch import array_of, current
from ranvier.core.dtypes import DType
from ranvier.core.errors import DTypeError, ShapeError
from ranvier.core.graph import Primitive
from ranvier.core.modes import mode
from ranvier.core.ops import arguments, conversion, creation
from ranvier.core.ops.methods import Methods
from ranvier.core.shapes import Shape, Size, resolve_dim
from ranvier.core.tape import Edge, Hook, Leaf, Record, has_history
from ranvier.core.watched import gradients_changed, structure_changed

Kind = TypeVar("Kind", bound="Tensor")

_NOT_COPIED = ("_spare_grad", "_exposed", "_lent")


class Tensor(Methods):
    """An array of numbers that records how it was computed. Make one with `rv.tensor` or `rv.from_numpy`."""

    __slots__ = (
        "__dict__",
        "__weakref__",
        "_data",
        "_edge",
        "_root",
        "_version",
        "_view",
        "_views",
        "dtype",
        "shape",
    )

    shape: Shape
    dtype: DType
    _data: Any  # an array, or in a trace a node
    _edge: Edge | None  # None if it requires no gradient
    _view: tuple[Tensor, Primitive | None, dict[str, Any]] | None  # its parent and the way from it; None detaches
    _root: Tensor | None  # for a view, the tensor that owns the data
    _version: int  # for a root, how often it was written; for a view, the root's version that it shows
    _views: dict[int, weakref.ref[Tensor]] | None  # by id, the views that were taken of it
    _grad: Tensor | None = None
    _original: Tensor | None = None  # for a trace's double, the tensor that it stands for
    _spare_grad: Tensor | None = None  # memory that compiled steps write `.grad` into
    _exposed = False  # for a root: NumPy can write its memory without moving its version
    _lent = False  # as a `.grad`: user code may hold it, so a compiled step must not reuse its memory

    device = arguments.device()
    is_cuda = False
    __array_priority__ = 1000  # `array * tensor` is a tensor
    __hash__ = object.__hash__

    def __new__(cls, *data: Any) -> Self:
        """A float32 tensor: a copy of the data given, or zeros of the sizes given."""
        made = creation.FloatTensor(*data)
        return new_tensor(made._data, made.shape, made.dtype, None, cls)

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.is_leaf:
            raise RuntimeError("A tensor with history cannot be copied or pickled. Use .detach() or .clone().")
        attributes = {name: value for name, value in vars(self).items() if name not in _NOT_COPIED}
        if self._is_parameter():
            attributes.pop("_grad", None)
        return _rebuild, (type(self), array_of(self, "Copying or pickling"), self.requires_grad), attributes

    def _is_parameter(self) -> bool:
        return type(self) is not Tensor

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def dim(self) -> int:
        return len(self.shape)

    def numel(self) -> int:
        return prod(self.shape)

    ndimension, nelement = dim, numel

    @overload
    def size(self) -> Shape: ...
    @overload
    def size(self, dim: int) -> int: ...
    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[resolve_dim("size", dim, self.ndim)]

    def element_size(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.numel() * self.dtype.itemsize

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    @property
    def T(self) -> Tensor:
        return self.permute(range(self.ndim)[::-1])

    @property
    def mT(self) -> Tensor:
        return self.transpose(-2, -1)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A tensor without dimensions has no length. Read it with .item().")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        rows = range(len(self))
        return iter(self.unbind()) if self.requires_grad else map(self.__getitem__, rows)

    def __contains__(self, value: Any) -> bool:
        return bool(self.eq(value).any())

    def __pos__(self) -> Tensor:
        return self

    def __bool__(self) -> bool:
        return bool(conversion.single(self, "`if` on a tensor"))

    def __int__(self) -> int:
        return int(conversion.single(self, "int()"))

    def __float__(self) -> float:
        return float(conversion.single(self, "float()"))

    def __index__(self) -> int:
        if self.dtype.is_floating_point or self.numel() != 1:
            raise TypeError(f"Only an integer tensor of one element is an index, not {self.dtype.name} {self.shape}")
        return int(conversion.single(self, "A size or the limit of a slice"))

    def __format__(self, spec: str) -> str:
        return format(self.item() if not self.shape and (spec or mode.trace is None) else repr(self), spec)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # DLPack's number for the CPU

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
        if not isinstance(value, Tensor):
            raise TypeError(f".data takes a tensor, not {type(value).__name__}. Wrap it with rv.tensor().")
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


def _rebuild(kind: type[Tensor], array: Any, requires_grad: bool) -> Tensor:
    return new_tensor(array.copy(), array.shape, dtypes.from_numpy(array.dtype), None, kind).requires_grad_(
        requires_grad
    )


@overload
def new_tensor(data: Any, shape: Shape, dtype: DType, edge: Edge | None) -> Tensor: ...
@overload
def new_tensor(data: Any, shape: Shape, dtype: DType, edge: Edge | None, kind: type[Kind]) -> Kind: ...
def new_tensor(data: Any, shape: Shape, dtype: DType, edge: Edge | None, kind: type[Tensor] = Tensor) -> Tensor:
    tensor = object.__new__(kind)
    tensor._data, tensor.shape, tensor.dtype, tensor._edge = data, Size(shape), dtype, edge
    tensor._view = tensor._views = tensor._root = None
    tensor._version = 0
    return tensor
