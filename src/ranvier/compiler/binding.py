"""Connects a traced graph's inputs and outputs to the memory of today's tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ranvier.compiler.capture import Capture
from ranvier.core import Tensor, storage
from ranvier.core.dispatch import wrap
from ranvier.core.memory import aligned
from ranvier.core.modes import grad_mode
from ranvier.core.watched import changes, gradients_changed

Array = np.ndarray[Any, Any]


class Binding:
    """The memory of one call. Later calls reuse it while no change has been announced, unless it has to `finish`."""

    def __init__(self, capture: Capture, arguments: Sequence[Tensor]) -> None:
        self.structure, self.gradients = changes.structure, changes.gradients
        graph = capture.graph
        tensors = [source.find(arguments) for source in capture.sources]
        self.arrays = {index: tensor._data for index, tensor in enumerate(tensors) if index >= len(arguments)}
        self.written = [storage.root_of(tensors[index]) for index, _ in graph.updates]
        self._written_arguments = {index: arguments[index] for index, _ in graph.updates if index < len(arguments)}
        for index, _ in graph.updates:
            if not tensors[index]._data.flags.writeable:
                raise RuntimeError(
                    f"The compiled function writes to a read-only tensor of shape {tensors[index].shape}."
                )

        self._new_gradients: list[tuple[Tensor, Tensor | None]] = []
        index, inputs = len(graph.inputs) + graph.fresh_outputs, {id(tensor) for tensor in tensors}
        for source, present in capture.gradients_set:
            owner = source.find(arguments)
            gradient = _room_for_gradient(owner, inputs) if present else None
            if gradient is not None:
                self.arrays[index] = gradient._data
                index += 1
            if owner._grad is not gradient:
                self._new_gradients.append((owner, gradient))
        self._flags = [(source.find(arguments), flag) for source, flag in capture.flags_set]
        self.unfinished = bool(self._new_gradients or self._written_arguments or self._flags)

    def finish(self, given: Sequence[Array]) -> None:
        """After a call that succeeded: hand out gradients, and put back arguments that had to be copied."""
        for owner, gradient in self._new_gradients:
            owner._grad = gradient
            gradients_changed()
        for owner, flag in self._flags:
            owner.requires_grad_(flag)
        for index, argument in self._written_arguments.items():
            if not np.may_share_memory(given[index], storage.root_of(argument)._data):
                with grad_mode(False):
                    storage.assign(argument, wrap(given[index]))


def _room_for_gradient(owner: Tensor, inputs: set[int]) -> Tensor:
    """The same memory serves from step to step, until the user takes hold of it."""
    spare = owner._spare_grad
    if spare is None or spare._lent or id(spare) in inputs or (spare.shape, spare.dtype) != (owner.shape, owner.dtype):
        spare = owner._spare_grad = wrap(aligned(owner.shape, owner.dtype.numpy, np.empty))
    return spare
