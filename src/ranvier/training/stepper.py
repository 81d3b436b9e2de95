"""The compiled training step: a batch, its gradients, the update, and the sums that the history is made from."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ranvier import compiler
from ranvier.core import Tensor
from ranvier.core.dispatch import array_of, is_tensor, wrap
from ranvier.core.errors import ShapeError
from ranvier.core.modes import enable_grad, no_grad
from ranvier.core.ops.creation import from_numpy, zeros_like
from ranvier.core.ops.joining import stack
from ranvier.core.storage import assign
from ranvier.errors import InputError
from ranvier.nn import Module
from ranvier.nn.utils import clip_grad_norm_
from ranvier.optim import Optimizer
from ranvier.optim.lr_scheduler import LRScheduler
from ranvier.training.feed import Feed
from ranvier.training.sources import Array, Batch, as_inputs, split_targets

MOST_STEPS = 500  # in one call
MOST_FIGURES = 32


@dataclass(frozen=True)
class Recipe:
    """What one step does. The fields are arguments of `rv.fit`."""

    model: Module
    optimizers: tuple[Optimizer, ...]
    loss: Callable[..., Tensor] | None
    step: Callable[..., Any] | None
    augment: Callable[..., Any] | None
    scheduler: LRScheduler | None
    accumulate: int
    clip: float | None
    average: float | None

    def parameters(self) -> list[Tensor]:
        return [p for optimizer in self.optimizers for group in optimizer.param_groups for p in group["params"]]


class Stepper:
    """Takes steps. Whatever differs from one to the next is in a tensor, so that one native call can take many."""

    def __init__(self, recipe: Recipe, feed: Feed, compile: bool) -> None:
        self.recipe, self.compile = recipe, compile
        self.names: list[str] = []  # of the figures that a step reports; known once one was taken
        self.totals = from_numpy(np.zeros(MOST_FIGURES))  # the sum of each over the steps of this epoch
        self.averages = {name: x.detach().clone() for name, x in _averaged(recipe).items()}
        # For each step of a call: the factor on the rate, and the share of the new weights in their average.
        self._plan = from_numpy(np.zeros((MOST_STEPS, 2)))
        self._tick = from_numpy(np.zeros(1, np.int64))
        self._scratch = [self._plan, self._tick, *feed.scratch]
        self._eager = self._functions(feed.batch)
        self._programs: list[Any] = [compiler.compile(function) if compile else function for function in self._eager]

    def prepare(self, example: Batch) -> list[Tensor]:
        """The tensors that a step changes and that last beyond it. This compiles the step."""
        _clear_gradients(self.recipe)
        scratch = set(map(id, self._scratch))
        return [x for x in self._programs[0].state(*example) if id(x) not in scratch] if self.compile else []

    def sums(self) -> Array:
        return array_of(self.totals, "fit")

    def run(self, batches: Sequence[Batch], first: int, factors: Array, eager: bool = False) -> None:
        """Take one step for each factor on the rate, starting with step number `first`."""
        count = len(factors)
        plan = np.zeros((MOST_STEPS, 2))
        plan[:count, 0] = factors
        if self.recipe.average:  # early on the average forgets faster, lest the random start linger in it
            plan[:count, 1] = np.maximum(1 - self.recipe.average, 9 / (9 + np.arange(first, first + count)))
        assign(self._plan, wrap(plan))
        assign(self._tick, wrap(np.zeros(1, np.int64)))
        learn: Any
        learn, *update = self._eager if eager else self._programs
        if self.compile and not (eager or update):
            names = learn.repeat(count, *batches[0])
        else:
            for _ in range(count):
                for batch in batches:
                    names, *reached = learn(*batch) if update else [learn(*batch)]
                if update:
                    update[0](*reached)
        self.names = list(names)

    def _functions(self, next_batch: Callable[..., Batch]) -> list[Callable[..., Any]]:
        """The step as one function; or with accumulation, one for each batch and one for the update."""
        # They name only what stays as it is, since a compiled function is traced again when that changes.
        recipe, plan, tick, totals = self.recipe, self._plan, self._tick, self.totals
        averages = tuple((self.averages[name], x) for name, x in _averaged(recipe).items())
        sums = tuple(zeros_like(p) for p in recipe.parameters()) if recipe.accumulate > 1 else ()
        self._scratch += sums

        @enable_grad()
        def learn(*arguments: Any) -> dict[str, None]:
            batch = as_inputs(recipe.model, next_batch(*arguments))
            if recipe.augment is not None:
                batch = recipe.augment(*batch)
                batch = (batch,) if is_tensor(batch) else batch
            figures = _figures(_backward(recipe, batch) if recipe.step is None else recipe.step(*batch))
            totals[: len(figures)].add_(stack(list(figures.values())) / recipe.accumulate)
            return dict.fromkeys(figures)

        @contextmanager
        def updating() -> Iterator[None]:
            factor, share = plan[tick][0]
            tick.add_(1)
            with _rates_scaled(recipe.optimizers, factor):
                yield
                if recipe.step is None:
                    _update(recipe)
            if recipe.scheduler is not None:
                recipe.scheduler.step()
            _clear_gradients(recipe)  # so the program need not store them
            with no_grad():
                for average, weight in averages:
                    average.add_((weight - average) * share.to(weight.dtype))

        def whole(*arguments: Any) -> dict[str, None]:
            with updating():
                return learn(*arguments)

        def gather(*arguments: Any) -> tuple[dict[str, None], dict[int, None]]:
            names, reached = learn(*arguments), []
            for index, (p, total) in enumerate(zip(recipe.parameters(), sums, strict=True)):
                if p.grad is not None:
                    total.add_(p.grad)
                    reached.append(index)
            _clear_gradients(recipe)
            return names, dict.fromkeys(reached)

        def update(reached: dict[int, None]) -> None:
            parameters = recipe.parameters()
            with updating():
                for index in reached:
                    parameters[index].grad = sums[index] / recipe.accumulate
                    sums[index].zero_()

        return [gather, update] if sums else [whole]


def _averaged(recipe: Recipe) -> dict[str, Tensor]:
    """The weights and statistics that have a moving average. A mask of infinities has none."""
    if not recipe.average:
        return {}
    trained = set(map(id, recipe.parameters()))
    buffers = {name: x for name, x in recipe.model.named_buffers() if x.dtype.is_floating_point}
    return {name: p for name, p in recipe.model.named_parameters() if id(p) in trained} | {
        name: x for name, x in buffers.items() if np.isfinite(array_of(x, "fit")).all()
    }


def _backward(recipe: Recipe, batch: Batch) -> Tensor:
    assert recipe.loss is not None
    inputs, targets = split_targets(batch)
    _clear_gradients(recipe)
    loss = recipe.loss(recipe.model(*inputs), targets)
    one_number("the loss", loss).backward()
    return loss


def _update(recipe: Recipe) -> None:
    if recipe.clip is not None:
        clip_grad_norm_(recipe.parameters(), recipe.clip)
    for optimizer in recipe.optimizers:
        optimizer.step()


def _clear_gradients(recipe: Recipe) -> None:
    recipe.model.zero_grad()
    for optimizer in recipe.optimizers:
        optimizer.zero_grad()


def one_number(what: str, value: Any) -> Tensor:
    if not is_tensor(value):
        raise TypeError(f"Expected {what} as a tensor, but got {type(value).__name__}.")
    if value.numel() != 1:
        raise ShapeError(
            f"Expected {what} to be one number for the batch, but it has shape {value.shape}. Take its mean."
        )
    return value.reshape(())


def _figures(result: Any) -> dict[str, Tensor]:
    figures = result if isinstance(result, Mapping) else {"loss": result}
    if not 0 < len(figures) <= MOST_FIGURES or figures.keys() & {"epoch", "step", "seconds", "lr"}:
        raise InputError(
            f"A step returns 1 to {MOST_FIGURES} figures, none named epoch, step, seconds or lr. Got {list(figures)}."
        )
    return {name: one_number(f"the step's {name}", value).detach().double() for name, value in figures.items()}


@contextmanager
def _rates_scaled(optimizers: Sequence[Optimizer], factor: Tensor) -> Iterator[None]:
    """Multiply the rates by `factor` just while an optimizer steps. Schedulers and users never see the product."""

    def scaled(optimizer: Optimizer, step: Callable[..., Any]) -> Callable[..., Any]:
        def scaled_step(*args: Any, **kwargs: Any) -> Any:
            rates = [(group.tensors("lr"), group.tensors("lr").clone()) for group in optimizer.param_groups]
            for rate, _ in rates:
                rate.mul_(factor)
            try:
                return step(*args, **kwargs)
            finally:
                for rate, before in rates:
                    rate.copy_(before)

        return scaled_step

    for optimizer in optimizers:
        vars(optimizer)["step"] = scaled(optimizer, optimizer.step)
    try:
        yield
    finally:
        for optimizer in optimizers:
            del vars(optimizer)["step"]
