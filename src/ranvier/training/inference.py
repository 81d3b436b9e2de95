"""Prediction and scoring of any model, compiled, in batches of few shapes."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from ranvier import compiler
from ranvier.core import Tensor, trees
from ranvier.core.dispatch import array_of, is_tensor
from ranvier.core.errors import ShapeError
from ranvier.core.modes import no_grad
from ranvier.core.ops.creation import full
from ranvier.core.ops.joining import stack
from ranvier.errors import InputError
from ranvier.nn import Module
from ranvier.training.feed import sampled, seeded
from ranvier.training.sources import Array, Rows, as_inputs, own_batches, source_of, split_targets
from ranvier.training.stepper import one_number

Metric = Callable[[Any, Any], Tensor]

_IGNORED = -100  # the class that `cross_entropy` leaves out by default


@contextmanager
def keeping_modes(model: Module, only_if_switched: bool = False) -> Iterator[None]:
    """Give each layer its own mode back after a block; with `only_if_switched`, just if the whole model's changed."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        yield
    finally:
        if not only_if_switched or model.training is not modes[0][1]:
            for module, training in modes:
                if module.training is not training:
                    module.training = training


def _for_inference(model: Module, function: Callable[..., Any], compile: bool) -> Any:
    # The mode changes only while this is traced, so a training step in between finds the model as it left it.
    def infer(*batch: Any) -> Any:
        with keeping_modes(model), no_grad():
            model.eval()
            return function(*as_inputs(model, batch))

    return compiler.compile(infer) if compile else infer


def check_count(name: str, value: Any) -> None:
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or value < 1:
        raise InputError(f"{name} must be a whole number of at least 1, got {value!r}.")


class Predictor:
    """`Predictor(model)(x, ...)` gives the model's output in evaluation mode, as NumPy arrays, for any number of rows.

    Keep it to reuse its compiled programs. It always sees the present weights. `function` runs in place of the model,
    for a method other than `forward`.
    """

    def __init__(
        self, model: Module, batch_size: int = 256, *, function: Callable[..., Any] | None = None, compile: bool = True
    ) -> None:
        check_count("batch_size", batch_size)
        self.batch_size = batch_size
        self._program = _for_inference(model, function or model, compile)

    def __call__(self, *inputs: Any) -> Any:
        return self.on(inputs)

    def on(self, data: Any) -> Any:
        """The output for a tuple of input arrays, or for a dataset whose items are inputs."""
        source = source_of(np.asarray(data) if _is_nested_numbers(data) else data, "the inputs")
        sampler = own_batches(data)
        rows = np.arange(len(source)) if sampler is None else np.concatenate(sampled(sampler, 0))
        count, size = len(rows), 1
        while size < count and size < self.batch_size:
            size = min(8 * size, self.batch_size)
        # Copies of the last row fill up the last batch. In evaluation mode they change no other row's result.
        starts = range(0, count, size)
        batches = source.stream(rows.take(range(start, start + size), mode="clip") for start in starts)
        results: list[Array] = []
        for start, batch in zip(starts, batches):
            leaves, structure = trees.flatten(self._program(*batch))
            outputs = [_by_row(leaf, size) for leaf in leaves]
            results = results or [np.empty((count, *x.shape[1:]), x.dtype) for x in outputs]
            for result, output in zip(results, outputs):
                result[start : start + size] = output[: count - start]
        return trees.unflatten(structure, results)


def _is_nested_numbers(data: Any) -> bool:
    """Whether `data` is an array written as lists, and not a list of inputs or of examples."""
    return isinstance(data, list) and bool(data) and (isinstance(data[0], int | float) or _is_nested_numbers(data[0]))


def _by_row(output: Any, rows: int) -> Array:
    if not is_tensor(output) or output.shape[:1] != (rows,):
        found = f"shape {output.shape}" if is_tensor(output) else type(output).__name__
        raise ShapeError(f"predict: expected outputs with one row for each of {rows} examples, got {found}.")
    return array_of(output, "predict")


class Evaluator:
    """Scores `model` on fixed data each time that it is called."""

    def __init__(
        self, model: Module, data: Any, metrics: Mapping[str, Metric], batch_size: int, compile: bool = True
    ) -> None:
        self.source = source_of(data, "the data to score")
        self._names = list(metrics)
        named, sampler = tuple(metrics.items()), own_batches(data)
        self._batches = _even_batches(len(self.source), batch_size) if sampler is None else sampled(sampler, 0)

        def score(*batch: Any) -> Tensor:
            inputs, targets = split_targets(batch)
            output = model(*inputs)
            return stack([_with_weight(name, metric(output, targets)) for name, metric in named], 1)

        self._program = _for_inference(model, score, compile)

    def rehearse(self) -> float:
        """About how many seconds a call will take. This compiles, so a mistake shows before any training."""
        with seeded(0):
            for rows in (self._batches[-1], self._batches[0], self._batches[0]):
                began = time.monotonic()
                self._program(*self.source.fetch(rows))
        return (time.monotonic() - began) * len(self._batches)

    def __call__(self) -> dict[str, float]:
        totals, weights = np.zeros((2, len(self._names)))
        for rows, batch in zip(self._batches, self.source.stream(self._batches)):
            values, counted = array_of(self._program(*batch), "evaluate")
            weight = np.where(counted < 0, len(rows), counted)
            totals += weight * values
            weights += weight
        return dict(zip(self._names, (totals / np.where(weights, weights, 1)).tolist()))


def _with_weight(name: str, value: Any) -> Tensor:
    """A batch's score, and how many targets it is the mean of if it says so (some may be ignored), or else -1."""
    score = one_number(f"'{name}'", value).double()
    return stack([score, getattr(value, "_mean_of", full((), -1)).double()])


def _even_batches(count: int, largest: int) -> list[Rows]:
    """All rows in batches, of one size if a fair one divides them. A metric would count padding, so there is none."""
    size = next((size for size in range(min(largest, count), largest // 3, -1) if count % size == 0), largest)
    return list(np.split(np.arange(count), range(size, count, size)))


def predict(model: Module, data: Any, *, batch_size: int = 256) -> Any:
    """The model's output in evaluation mode, as NumPy arrays. `data` is an array, a tuple of them, or a dataset."""
    return Predictor(model, batch_size).on(data)


def evaluate(
    model: Module,
    data: Any,
    *,
    loss: Metric | None = None,
    metrics: Mapping[str, Metric] | None = None,
    batch_size: int = 256,
) -> dict[str, float]:
    """The mean over the rows of `data` of the loss and of each metric, by name. They are given as for `rv.fit`."""
    check_count("batch_size", batch_size)
    return Evaluator(model, data, all_metrics(loss, metrics), batch_size)()


def all_metrics(loss: Metric | None, metrics: Mapping[str, Metric] | None) -> dict[str, Metric]:
    if not isinstance(metrics, Mapping | None):
        raise TypeError(f'metrics is a dict such as {{"accuracy": accuracy}}, not a {type(metrics).__name__}.')
    if loss is None and not metrics:
        raise InputError("Scoring data needs a `loss` or `metrics`.")
    return ({} if loss is None else {"loss": loss}) | dict(metrics or {})


def accuracy(scores: Tensor, classes: Tensor) -> Tensor:
    """The share of examples whose highest score, along dimension 1 as in `cross_entropy`, is at their class.

    As there, examples of class -100 are left out.
    """
    if scores.ndim < 2 or scores.shape[1] < 2 or scores.shape[:1] + scores.shape[2:] != classes.shape:
        raise ShapeError(
            f"accuracy: expected scores of shape (N, classes, ...) and classes of shape (N, ...), "
            f"got {scores.shape} and {classes.shape}"
        )
    counted = (classes != _IGNORED).sum()
    share = (scores.argmax(1) == classes).sum() / counted.clamp(min=1)
    vars(share)["_mean_of"] = counted
    return share
