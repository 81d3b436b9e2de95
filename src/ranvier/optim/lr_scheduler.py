"""Learning-rate schedules. `step()` works outside a compiled function and inside one.

Each formula is written once, for a position that is a Python number outside and a float64 tensor inside.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ranvier.core.dispatch import is_tensor
from ranvier.core.watched import WatchedList
from ranvier.nn.functional.helpers import check_choice
from ranvier.optim.optimizer import Optimizer
from ranvier.optim.plateau import ReduceLROnPlateau as ReduceLROnPlateau
from ranvier.optim.scheduling import ChainedScheduler as ChainedScheduler
from ranvier.optim.scheduling import LRScheduler as LRScheduler
from ranvier.optim.scheduling import SequentialLR as SequentialLR
from ranvier.optim.scheduling import (
    where,
    write,
)

_LRScheduler = LRScheduler  # the name that older code derives from
PerGroup = float | Sequence[float]


def _at_most(x: Any, limit: float) -> Any:
    return where(x < limit, x, limit)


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
        now, before = self.factor(position), where(first, 1.0, self.factor(where(first, position, position - 1)))
        vanished = before < 1e-12  # nothing is left to scale, so start again from the base rate
        ratio = now / where(vanished, 1.0, before)
        return [
            floor + (where(vanished, base, group["lr"]) - floor) * ratio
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
        return math.prod(where(position >= milestone, self.gamma, 1.0) for milestone in self.milestones)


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
        return where(position < self.total_iters, self.start_factor, 1.0)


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

    def _progress(self) -> tuple[Any, Any]:
        """How far the rate is from its start towards its peak, and from its start towards its end, each 0 to 1."""
        position, done = _at_most(self._position.get(), self.total_steps - 1), []
        for start, end in itertools.pairwise(self._turns):
            share = where(position >= end, 1.0, where(position > start, (position - start) / (end - start or 1), 0.0))
            done.append(1 - _cosine_fall(share) if self.anneal_strategy == "cos" else share)
        return done[0] - done[1], done[-1]

    def get_lr(self) -> list[Any]:
        return self._rates(*self._progress())

    def _rates(self, high: Any, low: Any) -> list[Any]:
        groups = self.optimizer.param_groups
        return [g["initial_lr"] * (1 - high - low) + g["max_lr"] * high + g["min_lr"] * low for g in groups]

    def _apply(self, active: Any) -> None:
        high, low = self._progress()
        for group, lr in zip(self.optimizer.param_groups, self._rates(high, low)):
            write(group, "lr", lr, active)
            if self.cycle_momentum:
                momentum = group["max_momentum"] * (1 - high) + group["base_momentum"] * high
                if "betas" in self.optimizer.defaults:
                    first, second = group["betas"]
                    group["betas"] = (where(active, momentum, first), second)
                else:
                    write(group, "momentum", momentum, active)
