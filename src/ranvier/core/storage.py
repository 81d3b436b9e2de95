"""Views and in-place writes, which mean the same eager and traced.

A tensor is a root, which owns data and a version, or a view: a parent and the primitive that leads from it.
A write to a view is put back into each parent in turn, and other views recompute themselves when the version moves.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ranvier.core.dispatch import apply, array_of, current, wrap
from ranvier.core.errors import TraceError
from ranvier.core.graph import Primitive
from ranvier.core.memory import aligned_copy
from ranvier.core.modes import grad_mode, mode
from ranvier.core.primitives import indexing, views
from ranvier.core.shapes import Shape, dense_strides, reshape_strides
from ranvier.core.tape import Leaf, Refusal, has_history
from ranvier.core.watched import structure_changed

if TYPE_CHECKING:
    from ranvier.core.tensor import Tensor

# Marks a root whose memory `backward` may still need, although the history itself now hangs on one of its views.
_ONCE_A_RESULT = (Refusal("The tensor was detached."), 0)


def root_of(tensor: Tensor) -> Tensor:
    return tensor if tensor._root is None else tensor._root


def link(child: Tensor, parent: Tensor, primitive: Primitive | None, params: dict[str, Any]) -> Tensor:
    child._view = (parent, primitive, params)
    child._root = root_of(parent)
    child._version = child._root._version
    if parent._views is None:
        parent._views = {}
    known, key = parent._views, id(child)
    known[key] = weakref.ref(child, lambda _: known.pop(key, None))
    return child


def views_of(tensor: Tensor) -> list[Tensor]:
    """The views that were taken directly of `tensor` and are still in use."""
    alive = (reference() for reference in list((tensor._views or {}).values()))
    return [x for x in alive if x is not None and x._view is not None and x._view[0] is tensor]


def view(primitive: Primitive, parent: Tensor, **params: Any) -> Tensor:
    """A view of `parent` through one of the view primitives: writing to either changes both."""
    parent = current(parent)
    return _as_view(apply(primitive, parent, **params), parent, primitive, params)


def row(parent: Tensor, index: Tensor) -> Tensor:
    """`parent[index]` as a view, for a checked index without dimensions whose value a trace does not know."""
    parent = current(parent)
    return _as_view(apply(indexing.take, parent, index), parent, indexing.take, {"index": index})


def _as_view(child: Tensor, parent: Tensor, primitive: Primitive, params: dict[str, Any]) -> Tensor:
    link(child, parent, primitive, params)
    if parent._edge is not None and child._edge is None:
        cut_history(child)
    return child


def detach(tensor: Tensor) -> Tensor:
    """A view of the same data that gradients do not flow through."""
    tensor = current(tensor)
    return link(wrap(tensor._data), tensor if mode.trace is not None else _without_history(tensor), None, {})


def _without_history(tensor: Tensor) -> Tensor:
    """A tensor that shows the same data and keeps no operations alive, nor a chain of earlier detached tensors."""
    while tensor._view is not None and tensor._view[1] is None:
        tensor = tensor._view[0]
    if tensor._view is not None:
        twin = link(wrap(tensor._data), _without_history(tensor._view[0]), *tensor._view[1:])
        twin._version = tensor._version
        return twin
    if not has_history(tensor) or tensor._edge is _ONCE_A_RESULT:
        return tensor
    root = _successor(tensor)  # it takes over the memory, and `tensor` keeps the history
    root._edge = _ONCE_A_RESULT
    link(tensor, root, None, {})
    _move_views(tensor, tensor)
    return root


def make_overwritable(root: Tensor) -> None:
    """Give the root of detached results memory that no `backward` reads, so that a compiled function may write it."""
    if root._edge is _ONCE_A_RESULT:
        root._data, root._edge = root._data.copy(), None


def cut_history(tensor: Tensor) -> None:
    """Keep a view from inheriting its parent's history when it is next recomputed."""
    if tensor._view is not None and tensor._view[1] is not None:
        link(tensor, link(wrap(tensor._data), *tensor._view), None, {})


def clone(tensor: Tensor) -> Tensor:
    """A row-major copy that gradients flow through."""
    result = apply(views.reshape, tensor, shape=tensor.shape)
    if mode.trace is None:
        result._data = aligned_copy(result._data)
    return result


def strides_of(tensor: Tensor) -> Shape:
    """The strides that the tensor would have if its root were row-major."""
    if tensor._view is None:
        return dense_strides(tensor.shape)
    parent, primitive, params = tensor._view
    if primitive is None:
        return strides_of(parent)
    if primitive is indexing.take:
        return strides_of(parent)[1:]
    moved = views.restride(primitive, parent.shape, strides_of(parent), params)
    return dense_strides(tensor.shape) if moved is None else moved[0]


def can_view(tensor: Tensor, shape: Shape) -> bool:
    """Whether reshaping `tensor` to `shape` gives a view of it rather than a copy."""
    return tensor._view is None or reshape_strides(tensor.shape, strides_of(tensor), shape) is not None


def assign(target: Tensor, value: Tensor) -> None:
    """Overwrite `target` with `value`, which has its shape and type. Every in-place operation ends here."""
    target, value = current(target), current(value)
    root = root_of(target)
    tracked = mode.grad and (target._edge is not None or value._edge is not None)
    _check_writable(target, tracked)
    if mode.trace is not None:
        mode.trace.check_write(root)
    elif not tracked and not has_history(root) and np.may_share_memory(array_of(target, "A write"), root._data):
        np.copyto(target._data, array_of(value, "A write"))
        root._version += 1
        return

    # Others may have saved an intermediate result for `backward`, so its memory is replaced, not overwritten.
    replace = mode.trace is not None or has_history(root)
    while True:
        if tracked:
            target._edge = value._edge
        if target._view is None:
            break
        target, primitive, params = target._view
        if primitive is None:
            tracked = False
        else:
            assert primitive.put_back is not None
            with grad_mode(tracked):
                value = primitive.put_back(target, value, **params)
    if replace:
        root._data = clone(value)._data
    else:
        np.copyto(root._data, array_of(value, "A write"))
    root._version += 1
    if mode.trace is None and root._edge is not None:
        structure_changed()


def _check_writable(tensor: Tensor, tracked: bool) -> None:
    while True:
        if tracked and tensor._edge is not None and isinstance(tensor._edge[0], Leaf):
            raise RuntimeError(
                "A leaf tensor that requires a gradient, or a view of one, cannot be changed in place. "
                "Do it under `with rv.no_grad():`."
            )
        if tensor._view is None:
            return
        if tensor._original is not None and has_history(tensor._original):
            raise TraceError("A compiled function cannot change in place a tensor that has a history. Detach it first.")
        tensor, primitive, _ = tensor._view
        if primitive is None:
            tracked = False
        elif primitive.put_back is None:
            raise RuntimeError(
                f"The elements of an `{primitive.name}` view share memory. Clone it before writing to it."
            )


def _successor(tensor: Tensor) -> Tensor:
    """Another tensor in the place that `tensor` has now: with its memory, history and parent."""
    other = wrap(tensor._data, tensor._edge)
    other._version, other._exposed = tensor._version, tensor._exposed
    return other if tensor._view is None else link(other, *tensor._view)


def become(tensor: Tensor, make_view: Callable[[Tensor], Tensor]) -> None:
    """Turn `tensor`, of which there are no views, into a view of what it was."""
    before = _successor(tensor)
    with grad_mode(True):
        after = make_view(before)
    tensor._data, tensor._edge, tensor.shape = after._data, after._edge, after.shape
    if tensor._view is not None and after._view is not None:
        link(tensor, *after._view)
    structure_changed()


def set_data(tensor: Tensor, value: Tensor) -> None:
    """`tensor.data = value`: give the tensor a copy of other data. Its earlier views keep the earlier data."""
    tensor, value = current(tensor), current(value)
    if root_of(value) is root_of(tensor) and _same_elements(value, tensor):
        return  # the end of `tensor.data += ...`
    if (value.shape, value.dtype) != (tensor.shape, tensor.dtype):
        array_of(value, "Changing the shape or type of `.data`")
    if mode.trace is not None:
        mode.trace.check_write(root_of(tensor))
    with grad_mode(False):
        data = clone(value)._data
    if mode.trace is not None and tensor._original is not None and tensor._view is not None:
        with grad_mode(False):  # a program cannot part an outside view from its base
            return assign(tensor, value)
    _move_views(tensor, _successor(tensor))
    tensor._data, tensor.shape, tensor.dtype = data, value.shape, value.dtype
    tensor._view, tensor._root, tensor._exposed = None, None, False
    tensor._version += 1
    structure_changed()


def _same_elements(a: Tensor, b: Tensor) -> bool:
    if mode.trace is not None:
        return a._data is b._data
    return bool(a._data.__array_interface__ == b._data.__array_interface__)


def _move_views(old: Tensor, new: Tensor) -> None:
    for child in views_of(old):
        assert child._view is not None
        version = child._version  # it may not have caught up with the last write
        link(child, new, *child._view[1:])._version = version
        _move_views(child, child)
