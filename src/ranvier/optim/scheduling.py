"""The base of learning-rate schedules, and the schedules that combine others.

The position is a Python number outside a compiled function and a float64 tensor inside. `where` takes both.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ranvier.core import dtypes
from ranvier.core.dispatch import is_tensor
from ranvier.core.modes import mode
from ranvier.core.watched import Watched, WatchedList
from ranvier.nn.functional.helpers import choose
from ranvier.optim.groups import Number, ParamGroup
from ranvier.optim.optimizer import Optimizer


def where(condition: Any, a: Any, b: Any) -> Any:
    if type(condition) is bool or not is_tensor(condition):
        return a if condition else b
    return choose(condition, a, b, dtypes.float64)


def write(group: ParamGroup, name: str, value: Any, condition: Any) -> None:
    group[name] = value if condition is True else where(condition, value, group[name])


class LRScheduler(Watched):
    """Sets each group's rate at each `step()`. A subclass writes `get_lr` from `last_epoch` and `base_lrs`."""

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(self).__name__}: expected an optimizer, got {type(optimizer).__name__}")
        for group in optimizer.param_groups:
            if last_epoch != -1 and "initial_lr" not in group:
                raise KeyError(
                    "Resuming at last_epoch needs each group's 'initial_lr'. Load the optimizer's state first."
                )
            group.setdefault("initial_lr", group["lr"])
        self.optimizer = optimizer
        self.base_lrs: list[float] = WatchedList(group["initial_lr"] for group in optimizer.param_groups)
        self._position = Number(last_epoch)
        self._start()

    def _start(self) -> None:
        self.step()

    @property
    def last_epoch(self) -> Any:
        """How many steps were taken: an int, or inside a compiled function a float64 tensor."""
        position = self._position.get()
        return int(position) if mode.trace is None else position

    @last_epoch.setter
    def last_epoch(self, position: Any) -> None:
        self._position.set(position)

    def get_lr(self) -> list[Any]:
        raise NotImplementedError(f"{type(self).__name__} has no `get_lr` method")

    def get_last_lr(self) -> list[Any]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def step(self) -> None:
        self._position.set(self._position.get() + 1)
        self._apply(True)

    def _apply(self, active: Any) -> None:
        """Write the settings of this position, if `active` (a bool, or while tracing a tensor) holds."""
        for group, lr in zip(self.optimizer.param_groups, self.get_lr()):
            write(group, "lr", lr, active)

    def state_dict(self) -> dict[str, Any]:
        """The position and the settings, as plain data. Functions are left out."""
        state = {
            name: list(value) if isinstance(value, list) else value
            for name, value in vars(self).items()
            if name not in ("optimizer", "_position", "lr_lambdas") and not callable(value)
        }
        if "_schedulers" in state:
            state["_schedulers"] = [scheduler.state_dict() for scheduler in state["_schedulers"]]
        return state | {"last_epoch": self.last_epoch}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self.last_epoch = state_dict["last_epoch"]
        for name in self.state_dict().keys() & state_dict.keys():
            value = state_dict[name]
            if name == "_schedulers":
                for scheduler, state in zip(vars(self)[name], value, strict=True):
                    scheduler.load_state_dict(state)
            else:
                # PyTorch keeps milestones in a Counter, where we have a list.
                listed = isinstance(value, list) or (isinstance(value, Mapping) and isinstance(vars(self)[name], list))
                setattr(self, name, WatchedList(value) if listed else value)


class _Combined(LRScheduler):
    def _adopt(self, optimizer: Optimizer, schedulers: Sequence[LRScheduler]) -> None:
        if not schedulers or any(not isinstance(s, LRScheduler) or s.optimizer is not optimizer for s in schedulers):
            raise ValueError(f"{type(self).__name__}: expected one schedule or more, all of the same optimizer")
        self._schedulers = WatchedList(schedulers)


class SequentialLR(_Combined):
    """Follows each schedule in turn, changing at the `milestones`."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        self._adopt(optimizer, schedulers)
        if len(milestones) != len(schedulers) - 1:
            raise ValueError(f"SequentialLR: {len(schedulers)} schedules need {len(schedulers) - 1} milestone(s)")
        self._milestones = WatchedList(milestones)
        super().__init__(optimizer, last_epoch)

    def _apply(self, active: Any) -> None:
        position, bounds = self._position.get(), (0, *self._milestones, math.inf)
        for scheduler, start, end in zip(self._schedulers, bounds, bounds[1:]):
            running = (position >= start) & (position < end) & active
            if running is not False:
                for group, base in zip(self.optimizer.param_groups, scheduler.base_lrs):
                    write(group, "lr", base, running & (position == start))
                scheduler._position.set(where(running, position - start, scheduler._position.get()))
                scheduler._apply(running)


class ChainedScheduler(_Combined):
    """Steps several schedules at once, so that their factors multiply."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        optimizer = optimizer or schedulers[0].optimizer
        self._adopt(optimizer, schedulers)
        super().__init__(optimizer)

    def _start(self) -> None:
        self.last_epoch = self._schedulers[0].last_epoch  # each has taken its first step already

    def _apply(self, active: Any) -> None:
        for scheduler in self._schedulers:
            scheduler._position.set(self._position.get())
            scheduler._apply(active)
