"""Learning-rate schedules. `step()` works outside a compiled function and inside one.

Each formula is written once, for a position that is a Python number outside and a float64 tensor inside.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ranvier.core import dtypes
from ranvier.core.dispatch import is_tensor
from ranvier.core.modes import mode
from ranvier.core.watched import Watched, WatchedList
from ranvier.nn.functional.helpers import check_choice, choose
from ranvier.optim.groups import Number
from ranvier.optim.optimizer import Optimizer
from ranvier.optim.plateau import ReduceLROnPlateau as ReduceLROnPlateau

PerGroup = float | Sequence[float]


def _where(condition: Any, a: Any, b: Any) -> Any:
    if condition is True or condition is False or not is_tensor(condition):
        return a if condition else b
    return choose(condition, a, b, dtypes.float64)


def _at_most(x: Any, limit: float) -> Any:
    return _where(x < limit, x, limit)


def _cosine_fall(share: Any) -> Any:
    """Falls from 1 to 0 as `share` goes from 0 to 1."""
    angle = share * math.pi
    return ((math.cos(angle) if type(angle) is float else angle.cos()) + 1) / 2


def _per_group(optimizer: Optimizer, name: str, value: Any) -> list[Any]:
    count = len(optimizer.param_groups)
    if isinstance(value, list | tuple) and len(value) != count:
        raise ValueError(f"Expected one {name} for each of {count} parameter group(s), got {len(value)}")
    return WatchedList(value if isinstance(value, list | tuple) else [value] * count)


def _check_positive(**settings: float) -> None:
    for name, value in settings.items():
        if not value > 0:
            raise ValueError(f"The schedule's {name} must be positive, got {value}")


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
            group["lr"] = lr if active is True else _where(active, lr, group["lr"])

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
                setattr(self, name, WatchedList(value) if isinstance(value, list | Mapping) else value)


class _Scaling(LRScheduler):
    """A schedule with the closed form `eta_min + (base_lr - eta_min) * factor(position)`.

    As in PyTorch, a step scales the rate that it finds, so schedules combine and a rate set by hand carries on.
    """

    eta_min = 0.0

    def factor(self, position: Any) -> Any:
        raise NotImplementedError

    def _start(self) -> None:
        if self.last_epoch == -1:
            return self.step()
        self.last_epoch += 1
        for group, base in zip(self.optimizer.param_groups, self.base_lrs):
            group["lr"] = self.eta_min + (base - self.eta_min) * self.factor(self.last_epoch)

    def get_lr(self) -> list[Any]:
        position, floor = self._position.get(), self.eta_min
        first = position < 1
        now, before = self.factor(position), _where(first, 1.0, self.factor(_where(first, position, position - 1)))
        vanished = before < 1e-12  # nothing is left to scale, so start again from the base rate
        ratio = now / _where(vanished, 1.0, before)
        return [
            floor + (_where(vanished, base, group["lr"]) - floor) * ratio
            for group, base in zip(self.optimizer.param_groups, self.base_lrs)
        ]


class StepLR(_Scaling):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        _check_positive(step_size=step_size)
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def factor(self, position: Any) -> Any:
        return self.gamma ** (position // self.step_size)


class MultiStepLR(_Scaling):
    """Multiplies the rate by `gamma` at each milestone."""

    def __init__(
        self, optimizer: Optimizer, milestones: Sequence[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = WatchedList(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def factor(self, position: Any) -> Any:
        return math.prod(_where(position >= milestone, self.gamma, 1.0) for milestone in self.milestones)


class ExponentialLR(_Scaling):
    """Multiplies the rate by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def factor(self, position: Any) -> Any:
        return self.gamma**position


class ConstantLR(_Scaling):
    """Scales the rate by `factor` for the first `total_iters` steps."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        self.start_factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def factor(self, position: Any) -> Any:
        return _where(position < self.total_iters, self.start_factor, 1.0)


class LinearLR(_Scaling):
    """Scales the rate by a factor that moves from `start_factor` to `end_factor` in `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        _check_positive(total_iters=total_iters)
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def factor(self, position: Any) -> Any:
        return self.start_factor + (self.end_factor - self.start_factor) * _at_most(position / self.total_iters, 1.0)


class PolynomialLR(_Scaling):
    """Scales the rate by (1 - position / total_iters) ** power."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        _check_positive(total_iters=total_iters)
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def factor(self, position: Any) -> Any:
        return (1 - _at_most(position / self.total_iters, 1.0)) ** self.power


class CosineAnnealingLR(_Scaling):
    """Lowers the rate to `eta_min` along half a cosine of `T_max` steps."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        _check_positive(T_max=T_max)
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def factor(self, position: Any) -> Any:
        return _cosine_fall(position / self.T_max)


class CosineAnnealingWarmRestarts(LRScheduler):
    """Cosine annealing that starts again after `T_0` steps, each period `T_mult` times as long as the last."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        _check_positive(T_0=T_0, T_mult=T_mult)
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        position, growth = self._position.get(), self.T_mult
        if growth == 1:
            share = position % self.T_0 / self.T_0
        else:
            span = (position + 0.5) / self.T_0 * (growth - 1) + 1  # half a step keeps rounding off the restarts
            period = self.T_0 * growth ** ((span.log() if is_tensor(span) else math.log(span)) // math.log(growth))
            share = (position - (period - self.T_0) / (growth - 1)) / period
        return [self.eta_min + (base - self.eta_min) * _cosine_fall(share) for base in self.base_lrs]


class LambdaLR(LRScheduler):
    """Scales the base rate by `lr_lambda(position)`. Inside a compiled function the position is a tensor."""

    def __init__(
        self, optimizer: Optimizer, lr_lambda: Callable[[Any], Any] | Sequence[Any], last_epoch: int = -1
    ) -> None:
        self.lr_lambdas = _per_group(optimizer, "lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        return [base * function(self.last_epoch) for base, function in zip(self.base_lrs, self.lr_lambdas)]


class OneCycleLR(LRScheduler):
    """Raises the rate to `max_lr` and lowers it to almost nothing, while the momentum does the opposite.

    After `total_steps` steps it stays at its last values.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("OneCycleLR: give total_steps, or both epochs and steps_per_epoch")
            total_steps = epochs * steps_per_epoch
        _check_positive(total_steps=total_steps)
        check_choice("OneCycleLR", "anneal_strategy", anneal_strategy, ("cos", "linear"))
        if not 0 <= pct_start <= 1:
            raise ValueError(f"OneCycleLR: pct_start must lie between 0 and 1, got {pct_start}")
        if cycle_momentum and not {"momentum", "betas"} & optimizer.defaults.keys():
            raise ValueError(f"OneCycleLR: {type(optimizer).__name__} has no momentum. Pass cycle_momentum=False.")
        self.total_steps, self.anneal_strategy, self.cycle_momentum = total_steps, anneal_strategy, cycle_momentum
        peak = pct_start * total_steps - 1
        self._turns = WatchedList([0, peak, *([2 * peak] if three_phase else []), total_steps - 1])
        given = {"max_lr": max_lr, "base_momentum": base_momentum, "max_momentum": max_momentum}
        rows = zip(optimizer.param_groups, *(_per_group(optimizer, name, value) for name, value in given.items()))
        for group, top, low, high in rows if last_epoch == -1 else ():
            group.update(initial_lr=top / div_factor, max_lr=top, min_lr=top / div_factor / final_div_factor)
            group.update({"base_momentum": low, "max_momentum": high} if cycle_momentum else {})
        super().__init__(optimizer, last_epoch)

    def _cycle(self, start: float, middle: float, end: float) -> Any:
        position, turns = _at_most(self._position.get(), self.total_steps - 1), self._turns
        levels = (start, middle, end) if len(turns) == 3 else (start, middle, start, end)
        phase: Any = (turns[0], turns[1], levels[0], levels[1])
        for i in range(1, len(turns) - 1):
            later = position > turns[i]
            phase = [_where(later, *pair) for pair in zip((turns[i], turns[i + 1], levels[i], levels[i + 1]), phase)]
        first, last, before, after = phase
        share = (position - first) / _where(last == first, 1.0, last - first)
        return after + (before - after) * (_cosine_fall(share) if self.anneal_strategy == "cos" else 1 - share)

    def get_lr(self) -> list[Any]:
        return [self._cycle(g["initial_lr"], g["max_lr"], g["min_lr"]) for g in self.optimizer.param_groups]

    def _apply(self, active: Any) -> None:
        super()._apply(active)
        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            momentum = self._cycle(group["max_momentum"], group["base_momentum"], group["max_momentum"])
            if "betas" in self.optimizer.defaults:
                first, second = group["betas"]
                group["betas"] = (_where(active, momentum, first), second)
            else:
                group["momentum"] = _where(active, momentum, group["momentum"])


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
                    group["lr"] = _where(running & (position == start), base, group["lr"])
                scheduler._position.set(_where(running, position - start, scheduler._position.get()))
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
