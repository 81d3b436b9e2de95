"""Everything that training changes, by name: for going back after a failure, and for checkpoints."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ranvier.core import Tensor
from ranvier.core.dispatch import array_of, is_tensor, wrap
from ranvier.core.generator import default_generator
from ranvier.core.modes import no_grad
from ranvier.core.storage import assign, root_of
from ranvier.training.sources import Array
from ranvier.training.stepper import Stepper

Weights = dict[str, Array]


@dataclass
class Snapshot:
    """The state of a run between two steps."""

    step: int
    epochs: int  # how many records the history had
    arrays: Weights
    objects: list[Any]  # the `state_dict` of each scheduler and callback that has one


class State:
    """The tensors of the model, the optimizers, the loop and the random stream, and any others that the step writes."""

    def __init__(self, stepper: Stepper, written: Sequence[Tensor], objects: Sequence[Any]) -> None:
        model = stepper.recipe.model
        self.model = {f"model.{name}": x for name, x in (*model.named_parameters(), *model.named_buffers())}
        self._averages = {f"model.{name}": x for name, x in stepper.averages.items()}
        self.tensors = dict(self.model)
        known = {id(root_of(x)) for x in self.model.values()}
        others = (x for x in written if id(root_of(x)) not in known)  # lazy: it sees all that is known by then
        for names in (_named(stepper), ((f"other.{number}", x) for number, x in enumerate(others))):
            for name, tensor in names:
                if id(root := root_of(tensor)) not in known:
                    known.add(id(root))
                    self.tensors[name] = root
        self._objects = [thing for thing in objects if hasattr(thing, "load_state_dict")]
        # What starts out infinite, such as a mask or a running minimum, may stay so, and a step's figure may be 0/0.
        self._finite = {name: x for name, x in self.tensors.items() if x.dtype.is_floating_point and _is_finite(x)}
        del self._finite["totals"]

    def broken(self) -> str | None:
        """The name of the first tensor that is no longer finite."""
        return next((name for name, tensor in self._finite.items() if not _is_finite(tensor)), None)

    def objects(self) -> list[Any]:
        return [copy.deepcopy(thing.state_dict()) for thing in self._objects]

    def snapshot(self, step: int, epochs: int) -> Snapshot:
        return Snapshot(step, epochs, copied(self.tensors), self.objects())

    def restore(self, snapshot: Snapshot) -> None:
        for thing, state in zip(self._objects, snapshot.objects, strict=True):
            thing.load_state_dict(copy.deepcopy(state))
        self.load(snapshot.arrays)

    @no_grad()
    def load(self, arrays: Mapping[str, Array]) -> None:
        for name, array in arrays.items():
            assign(self.tensors[name], wrap(array))

    def use_average(self) -> Weights:
        """Put the averaged weights, if there are any, into the model, and return those that they replace."""
        replaced = copied({name: self.model[name] for name in self._averages})
        self.load({name: array_of(average, "fit") for name, average in self._averages.items()})
        return replaced


def copied(tensors: Mapping[str, Tensor]) -> Weights:
    return {name: array_of(tensor, "fit").copy() for name, tensor in tensors.items()}


def _is_finite(tensor: Tensor) -> bool:
    return bool(np.isfinite(array_of(tensor, "fit")).all())


def _named(stepper: Stepper) -> Iterator[tuple[str, Tensor]]:
    """The state beyond the model. These names are part of the checkpoint format."""
    yield "random", default_generator.state
    yield "totals", stepper.totals
    for name, average in stepper.averages.items():
        yield f"average.{name}", average
    if stepper.recipe.scheduler is not None:
        yield "scheduler", stepper.recipe.scheduler._position.tensor
    for number, optimizer in enumerate(stepper.recipe.optimizers):
        for index, group in enumerate(optimizer.param_groups):
            prefix = f"optimizer.{number}.{index}"
            yield f"{prefix}.steps", group.steps
            for setting in (name for name in optimizer._live if name in group):
                held = group.tensors(setting)
                for part, tensor in enumerate(held if isinstance(held, tuple) else (held,)):
                    yield f"{prefix}.{setting}.{part}", tensor
            for position, parameter in enumerate(group["params"]):
                state = optimizer.state.get(parameter, {})
                yield from ((f"{prefix}.{position}.{key}", x) for key, x in state.items() if is_tensor(x))
