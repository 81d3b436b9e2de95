"""Records what a function does to tensors as a graph, without changing any of them.

Each outside tensor that the function touches gets a traced double, and all reads and writes go to that.
What the doubles hold at the end tells the compiler which state the function reads and which it changes.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy as np

from ranvier.core import storage
from ranvier.core.dispatch import current, escaped_error, wrap
from ranvier.core.errors import TraceError
from ranvier.core.graph import INPUT, Loop, Node, Origin, Primitive, next_serial
from ranvier.core.modes import grad_mode, mode
from ranvier.core.primitives import loops
from ranvier.core.shapes import Shape, dense_strides
from ranvier.core.tape import Leaf, Refusal, Unavailable, has_history

if TYPE_CHECKING:
    from ranvier.core.tensor import Tensor

_LIBRARY = os.path.dirname(os.path.dirname(__file__)) + os.sep


@dataclass
class Body:
    """The `scan` body being traced."""

    loop: Loop
    first_serial: int
    undoes: Loop | None = None  # for a gradient's loop: the forward loop, whose values it may read


class Trace:
    def __init__(self) -> None:
        self.first_serial = next_serial()
        self.doubles: dict[int, tuple[Tensor, Tensor]] = {}  # by id: an outside tensor and its double
        self.inputs: list[tuple[Tensor, Node]] = []  # outside roots, and the nodes of their values on entry
        self.gradients_read: dict[int, Tensor | None] = {}  # by the double's id: its `.grad` on entry
        self.gradients_set: set[int] = set()
        self.scope: tuple[str, ...] = ()
        self.differentiating: Origin | None = None
        self.body: Body | None = None
        self.carried: list[Node] = []  # the `loops.final` node of every carry

    def __enter__(self) -> Trace:
        mode.trace = self
        return self

    def __exit__(self, *exception: object) -> None:
        mode.trace = None

    def add(self, primitive: Primitive, inputs: Sequence[Any], params: dict[str, Any]) -> Node:
        for data in inputs:
            if isinstance(data, Unavailable):
                raise data.error()
        return Node(primitive, inputs, params, self.origin())

    def origin(self) -> Origin:
        if self.differentiating is not None:
            return self.differentiating._replace(backward=True)
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame.f_code.co_filename.startswith(_LIBRARY):
            frame = frame.f_back
        line = "" if frame is None else f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
        return Origin(self.scope, line)

    def double(self, tensor: Tensor) -> Tensor:
        """The traced tensor that stands for `tensor` here."""
        data = tensor._data
        if type(data) is np.ndarray:
            if id(tensor) not in self.doubles:
                self.doubles[id(tensor)] = (tensor, self._enter(tensor))
            return self.doubles[id(tensor)][1]
        if isinstance(data, Node):
            if data.serial < self.first_serial:
                raise escaped_error(data)
            if data.loop is not None and (self.body is None or data.loop is not self.body.loop):
                return wrap(self._from_other_loop(data))
        return tensor

    def _enter(self, tensor: Tensor) -> Tensor:
        if tensor._view is None:
            storage.make_overwritable(tensor)
            node = self.input(tensor, element_strides(tensor._data))
            self.inputs.append((tensor, node))
            double = wrap(node)
        else:
            parent, primitive, params = tensor._view
            with grad_mode(True):
                double = storage.detach(parent) if primitive is None else storage.view(primitive, parent, **params)
            if primitive is not None:
                return double
        return self.with_history_of(tensor, double)

    def input(self, tensor: Tensor, strides: Shape) -> Node:
        return self.add(INPUT, (), {"shape": tensor.shape, "dtype": tensor.dtype, "strides": strides})

    def with_history_of(self, tensor: Tensor, double: Tensor) -> Tensor:
        if has_history(tensor):
            reason = (
                "`backward` in a compiled function reached a tensor that was computed outside it. "
                "Compute that tensor inside the function, or `.detach()` it."
            )
            double._edge = (Refusal(reason), 0)
        elif tensor._edge is not None:
            leaf = Leaf(double)
            leaf.hooks = dict(tensor._edge[0].hooks or {})
            double._edge = (leaf, 0)
        double._original = tensor
        return double

    def _from_other_loop(self, node: Node) -> Node:
        if self.body is None or self.body.undoes is not node.loop:
            raise TraceError(
                f"A value from inside a scan ({node.origin}) is used outside it. "
                "Return it from the body, in the carry or the output."
            )
        stacked = self.add(loops.stack, [node], {"leaves": node.loop})
        return self.add(loops.item, [stacked], {"enters": self.body.loop})

    def check_write(self, root: Tensor) -> None:
        node = root._data
        if self.body is not None and (node.serial < self.body.first_serial or node.primitive is INPUT):
            raise TraceError(
                "A compiled scan body cannot change a tensor from outside it in place (as BatchNorm does in training). "
                "Pass the value through the carry."
            )

    def gradient(self, tensor: Tensor) -> Tensor | None:
        """`tensor.grad`, noting if the answer comes from before the call."""
        double = current(tensor)
        original = double._original
        if original is not None and id(double) not in self.gradients_set and id(double) not in self.gradients_read:
            self.gradients_read[id(double)] = double._grad = original._grad
        return double._grad

    def set_gradient(self, tensor: Tensor, gradient: Tensor | None) -> None:
        double = current(tensor)
        double._grad = gradient
        self.gradients_set.add(id(double))


def element_strides(array: np.ndarray[Any, Any]) -> Shape:
    if array.flags.c_contiguous:
        return dense_strides(array.shape)
    return tuple(stride // array.itemsize for stride in array.strides)


@contextmanager
def untraced() -> Iterator[None]:
    """Run a block at once, even while a function is traced."""
    trace, mode.trace = mode.trace, None
    try:
        yield
    finally:
        mode.trace = trace


def named_scope(name: str) -> AbstractContextManager[None]:
    """Label the nodes traced in a block with a module's or a composite's name."""
    return nullcontext() if mode.trace is None else _scope(mode.trace, name)


@contextmanager
def _scope(trace: Trace, name: str) -> Iterator[None]:
    outer = trace.scope
    trace.scope = (*outer, name)
    try:
        yield
    finally:
        trace.scope = outer
