"""What the forward pass writes down for `backward`: one record per differentiable operation."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ranvier.core import tensor as tensor_module
from ranvier.core.dtypes import DType
from ranvier.core.graph import Primitive, next_serial
from ranvier.core.modes import mode
from ranvier.core.shapes import Shape

if TYPE_CHECKING:
    from ranvier.core.tensor import Tensor

Edge = tuple["Record", int]  # a record, and which of its results
Gradients = Sequence["Tensor | None"]
Hook = Callable[["Tensor"], "Tensor | None"]

OVERWRITTEN = (
    "A tensor that `backward` needs was changed in place after it was used. "
    "Call `backward` before changing it (and before `optimizer.step()`), or use a clone."
)
RELEASED = (
    "`backward` has already run through these operations and released what they saved. Pass retain_graph=True to "
    "the first call, or `.detach()` values that are carried from one step to the next."
)


class Unavailable:
    """Stands in for saved data that is gone. It is an error only if a gradient rule reads it."""

    def __init__(self, shape: Shape, dtype: DType, reason: str) -> None:
        self.shape, self.dtype, self.reason = shape, dtype, reason

    def error(self) -> RuntimeError:
        return RuntimeError(self.reason)


class Saved:
    """A tensor as it was when an operation used it."""

    __slots__ = ("data", "dtype", "edge", "root", "shape", "version")

    def __init__(self, tensor: Tensor) -> None:
        self.data, self.edge, self.shape, self.dtype = tensor._data, tensor._edge, tensor.shape, tensor.dtype
        root = tensor if tensor._root is None else tensor._root
        # Only memory that a later write would overwrite, not replace, needs watching.
        self.root = None if mode.trace is not None or has_history(root) else root
        self.version = root._version

    def overwritten(self) -> bool:
        return self.root is not None and self.root._version != self.version

    def tensor(self) -> Tensor:
        data = self.data
        if data is None or self.overwritten():
            data = Unavailable(self.shape, self.dtype, RELEASED if data is None else OVERWRITTEN)
        return tensor_module.new_tensor(data, self.shape, self.dtype, self.edge)


class Record:
    """An operation with a gradient. `edges` lead to the records of its inputs."""

    __slots__ = ("edges", "hooks", "origin", "serial")
    results = 1

    def __init__(self, edges: Sequence[Edge | None]) -> None:
        self.edges = edges
        self.serial = next_serial()
        self.hooks: dict[object, tuple[int, Hook]] | None = None
        self.origin = None if mode.trace is None else mode.trace.origin()

    def backward(self, gradients: Gradients, wanted: Sequence[bool]) -> Gradients:
        """The gradient of each wanted input, from those of the results (None for an unused result)."""
        raise NotImplementedError

    def release(self) -> None:
        """Let go of saved data."""


class Leaf(Record):
    """Where the gradient of a tensor that the user made ends up."""

    __slots__ = ("owner",)

    def __init__(self, tensor: Tensor) -> None:
        super().__init__(())
        self.owner = weakref.ref(tensor)


class Refusal(Record):
    """History that `backward` cannot follow. It raises rather than leave gradients out silently."""

    __slots__ = ("reason",)

    def __init__(self, reason: str, edges: Sequence[Edge | None] = ()) -> None:
        super().__init__(edges)
        self.reason = reason

    def backward(self, gradients: Gradients, wanted: Sequence[bool]) -> Gradients:
        raise RuntimeError(self.reason)


class PrimitiveRecord(Record):
    __slots__ = ("inputs", "params", "primitive", "result")

    def __init__(self, primitive: Primitive, inputs: Sequence[Tensor], params: dict[str, Any], result: Any) -> None:
        super().__init__([x._edge for x in inputs])
        self.primitive, self.params, self.result = primitive, params, result
        self.inputs = [Saved(x) for x in inputs]

    def backward(self, gradients: Gradients, wanted: Sequence[bool]) -> Gradients:
        (gradient,) = gradients
        assert gradient is not None and self.primitive.grad is not None
        data = Unavailable(gradient.shape, gradient.dtype, RELEASED) if self.result is None else self.result
        result = tensor_module.new_tensor(data, gradient.shape, gradient.dtype, (self, 0))
        inputs = [saved.tensor() for saved in self.inputs]
        found: list[Tensor | None] = []
        for index, (x, needed) in enumerate(zip(inputs, wanted, strict=True)):
            part = self.primitive.grad(index, gradient, result, *inputs, **self.params) if needed else None
            found.append(part if part is None or part.shape == x.shape else part.sum_to_size(x.shape))
        return found

    def release(self) -> None:
        self.result = None
        for saved in self.inputs:
            saved.data = None


class RuleRecord(Record):
    """Several operations under one gradient rule, which is given the results' gradients and `wanted`."""

    __slots__ = ("results", "rule")

    def __init__(
        self, edges: Sequence[Edge | None], results: int, rule: Callable[[Gradients, Sequence[bool]], Gradients]
    ) -> None:
        super().__init__(edges)
        self.results = results
        self.rule: Callable[[Gradients, Sequence[bool]], Gradients] | None = rule

    def backward(self, gradients: Gradients, wanted: Sequence[bool]) -> Gradients:
        if self.rule is None:
            raise RuntimeError(RELEASED)
        return self.rule(gradients, wanted)

    def release(self) -> None:
        self.rule = None


def has_history(tensor: Tensor) -> bool:
    """Whether the tensor is the result of recorded operations."""
    return tensor._edge is not None and not isinstance(tensor._edge[0], Leaf)
