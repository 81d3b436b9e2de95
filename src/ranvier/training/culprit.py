"""Where a non-finite number first appeared in a step."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ranvier.core import Tensor, trees
from ranvier.core.dispatch import array_of, is_tensor
from ranvier.errors import InputError
from ranvier.nn import Module
from ranvier.training.sources import Batch, Rows


class NonFiniteError(InputError, FloatingPointError):
    """Training met NaN or infinity, and lower rates did not help. The model holds its best or last good weights."""


@dataclass
class _Call:
    """One call of a layer, and which of its values were not finite."""

    layer: str
    bad_input: bool
    bad_output: bool
    bad_gradient_received: bool = False
    bad_gradient_made: bool = False


class Watch:
    """What each layer of `model` received and made during `step`, which runs eagerly."""

    def __init__(self, model: Module, step: Callable[[], None]) -> None:
        self._calls: list[_Call] = []  # in the order of their ends, so a layer comes before what contains it
        with ExitStack() as self._hooks:
            for name, module in model.named_modules():
                layer = f"layer '{name}' ({type(module).__name__})" if name else type(module).__name__
                self._hooks.enter_context(module.register_forward_hook(partial(self._see, layer), with_kwargs=True))
            step()

    def _see(self, layer: str, module: Module, args: Any, kwargs: Any, result: Any) -> None:
        inputs, outputs = _tensors((args, kwargs)), _tensors(result)
        call = _Call(layer, any(map(_is_bad, inputs)), any(map(_is_bad, outputs)))
        self._calls.append(call)

        def note(flag: str, gradient: Tensor) -> None:
            if _is_bad(gradient):
                setattr(call, flag, True)

        sources = [*inputs, *module.parameters(recurse=False)]
        for flag, tensors in (("bad_gradient_received", outputs), ("bad_gradient_made", sources)):
            for tensor in (x for x in tensors if x.requires_grad):
                self._hooks.enter_context(tensor.register_hook(partial(note, flag)))

    def verdict(self, batches: list[tuple[Rows, Batch]], bad_loss: bool, broken: str | None) -> str:
        """The first place that failed, in words. `broken` names the state that the step spoiled."""
        first = None
        for call in self._calls:
            if call.bad_output:
                first = first or call
            elif call.bad_input:  # it takes blanks or a mask on purpose, so what came before was no failure
                first = None
        if first is not None and first.bad_input:
            return f"{first.layer} received a non-finite input{_in_data(batches, slice(None))}"
        if first is not None:
            return f"the first non-finite value is the output of {first.layer}"
        if bad_loss:
            return f"every layer's output is finite, but the loss is not{_in_data(batches, slice(-1, None))}"
        for call in self._calls:
            if call.bad_gradient_made and not call.bad_gradient_received:
                return f"the first non-finite gradient comes from {call.layer}{_in_data(batches, slice(None))}"
        if any(call.bad_gradient_received for call in self._calls):
            return "the loss is finite, but its gradient is not"
        return f"the update made {broken} non-finite"


def _in_data(batches: list[tuple[Rows, Batch]], parts: slice) -> str:
    """Words on the first row of these parts of the data that is not finite, if there is one."""
    for rows, batch in batches:
        for position in range(len(batch))[parts]:
            for tensor in _tensors(batch[position]):
                if tensor.shape[:1] == (len(rows),) and _is_bad(tensor):
                    row = rows[np.argwhere(~np.isfinite(array_of(tensor, "fit")))[0, 0]]
                    return f"; row {row} of data[{position}] holds NaN or infinity"
    return ""


def _tensors(tree: Any) -> list[Tensor]:
    return [x for x in trees.flatten(tree)[0] if is_tensor(x) and x.dtype.is_floating_point]


def _is_bad(tensor: Tensor) -> bool:
    return not np.isfinite(array_of(tensor, "fit")).all()
