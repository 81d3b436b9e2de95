"""One call's arguments: the key that picks a program, the tensors that it takes, and tracing on them."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np

from ranvier.compiler.capture import Capture, capture
from ranvier.compiler.guards import Guards, Rebinding, same, undo
from ranvier.compiler.reach import PLAIN, Reach
from ranvier.core import Tensor, trees
from ranvier.core.dispatch import current
from ranvier.core.errors import TraceError
from ranvier.core.modes import mode
from ranvier.core.ops.creation import from_numpy


def _containers(structure: trees.Structure) -> tuple[Any, ...]:
    """The classes that hold the leaves, whose methods the function may call."""
    return () if structure is None else (structure[0], *map(_containers, structure[2]))


class Call:
    """Parameters count as state, not as arguments: that very tensor is meant. So do the tensors numbered `pinned`."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], pinned: Collection[int] = ()) -> None:
        leaves, self._structure = trees.flatten((args, kwargs))
        self._leaves = [from_numpy(leaf) if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]
        positions = [position for position, leaf in enumerate(self._leaves) if type(leaf) is Tensor]
        self._positions = [position for number, position in enumerate(positions) if number not in pinned]
        self.tensors: list[Tensor] = [self._leaves[position] for position in self._positions]
        key: list[Any] = [(type(leaf), repr(leaf)) if isinstance(leaf, PLAIN) else id(leaf) for leaf in self._leaves]
        for position, tensor in zip(self._positions, self.tensors, strict=True):
            edge = current(tensor)._edge
            key[position] = tensor.shape, tensor.dtype, edge and (type(edge[0]), tuple(edge[0].hooks or ()))
        self.key = (mode.grad, self._structure, *key)

    def trace(self, name: str, function: Callable[..., Any]) -> tuple[Capture, Guards, list[Rebinding], bool]:
        """The trace, what it assumed, what it rebinds, and whether it stands for later calls too."""
        roots = {f"argument {i}": leaf for i, leaf in enumerate(self._leaves) if i not in self._positions}
        roots = {name: function, "the arguments": _containers(self._structure), **roots}
        guards, recording = Guards(roots), mode.grad
        try:
            captured = capture(partial(self._run, function), self.tensors, guards)
            escaped = [x for x in Reach(roots).escaped if x not in guards.reach.escaped] if guards.changes() else []
        finally:
            # Like its tensors' values, what the function rebinds changes when the program runs, and only then.
            rebindings, reusable = guards.rebindings()
            if mode.grad != recording:
                rebindings.append(Rebinding(partial(setattr, mode, "grad"), recording, mode.grad))
            undo(rebindings)
        if escaped:
            raise TraceError(
                f"The function stores a tensor in `{escaped[0]}`, which would happen once, while it is traced, and not "
                "on each call. Return the tensor instead, or write it into an existing one with `.copy_()`."
            )
        guards.trust_large_arrays([tensor._data for tensor in captured.touched])
        return captured, guards, rebindings, reusable

    def _run(self, function: Callable[..., Any], doubles: list[Tensor]) -> Any:
        given = list(self._leaves)
        for position, double in zip(self._positions, doubles, strict=True):
            given[position] = double
        args, kwargs = trees.unflatten(self._structure, given)
        result = function(*args, **kwargs)
        leaves, structure = trees.flatten((args, kwargs))
        if structure != self._structure or not all(map(same, leaves, given)):
            raise TraceError(
                "The function changes a list or dict that it was given, which a compiled program cannot repeat. "
                "Return the new contents instead, or write into the tensors that it holds with `.copy_()`."
            )
        return result
