"""Which rows each training step gets, and how they reach the compiled program."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count, cycle, islice
from typing import Any

import numpy as np

from ranvier.core import Tensor, trees
from ranvier.core.dispatch import wrap
from ranvier.core.generator import Generator, default_generator
from ranvier.core.ops.creation import from_numpy
from ranvier.core.storage import assign
from ranvier.errors import InputError
from ranvier.training.sources import Arrays, Batch, Rows, Source


@contextmanager
def seeded(*entropy: int, generator: Generator = default_generator) -> Iterator[None]:
    """Give a block a random stream of its own, and the caller's back afterwards."""
    before = generator.get_state()
    generator.set_state(from_numpy(np.random.SeedSequence(entropy).generate_state(2)))
    try:
        yield
    finally:
        generator.set_state(before)


def sampled(batch_sampler: Any, *entropy: int) -> list[Rows]:
    """One pass of a sampler, as a function of `entropy` alone, even if the sampler has a generator of its own."""
    own = getattr(getattr(batch_sampler, "sampler", batch_sampler), "generator", None)
    with seeded(*entropy), seeded(*entropy, generator=own if isinstance(own, Generator) else default_generator):
        return list(batch_sampler)


class Order:
    """The rows of every batch, as a function of the seed and the epoch alone.

    An epoch is a whole number of steps of `accumulate` batches. What its last step lacks comes from its start, so all
    batches have one shape, every row is seen, and no layer meets a batch of one row.
    """

    def __init__(self, rows: int, batch_size: int, accumulate: int, shuffle: bool, sampler: Any) -> None:
        self.count, self.batch_size, self.accumulate = rows, min(batch_size, rows), accumulate
        self.shuffle, self.sampler = shuffle, sampler
        batches = -(-rows // self.batch_size) if sampler is None else len(sampler)
        if not batches:
            raise InputError("The DataLoader gives no batches.")
        self.steps = -(-batches // accumulate)  # in one epoch
        self.seed = 0

    def batches(self, epoch: int) -> Any:
        """The rows of each batch of an epoch: a matrix, or with a sampler a list."""
        if self.sampler is not None:
            return list(islice(cycle(sampled(self.sampler, self.seed, epoch, 1)), self.steps * self.accumulate))
        rows = np.arange(self.count, dtype=np.int64)
        if self.shuffle:
            np.random.default_rng([self.seed, epoch, 1]).shuffle(rows)
        return np.resize(rows, (self.steps * self.accumulate, self.batch_size))

    def onwards(self, step: int) -> Iterator[Rows]:
        """The rows of each batch from a step of the run on, without end."""
        first, done = divmod(step, self.steps)
        for epoch in count(first):
            yield from self.batches(epoch)[done * self.accumulate if epoch == first else 0 :]


class Resident:
    """Arrays that the program gathers its own batches from, so that one call can take many steps."""

    steps_at_once = float("inf")

    def __init__(self, source: Arrays, order: Order) -> None:
        self.source, self.order = source, order
        self._loaded: tuple[int, int] | None = None  # the seed and the epoch whose rows the table holds
        self._table = table = from_numpy(np.zeros((order.steps * order.accumulate, order.batch_size), np.int64))
        self._cursor = cursor = from_numpy(np.zeros(1, np.int64))
        self.scratch: list[Tensor] = [table, cursor]
        structure = source.structure
        tensors = tuple(from_numpy(x if min(x.strides) >= 0 else x.copy()) for x in source.arrays)

        def batch() -> Batch:
            rows = table[cursor][0]
            cursor.add_(1)
            return trees.unflatten(structure, [tensor[rows] for tensor in tensors])

        self.batch: Callable[..., Batch] = batch

    def example(self) -> Batch:
        return ()

    def take(self, step: int) -> Sequence[Batch]:
        """The arguments of the program for each batch of `step`. They serve the rest of its epoch as well."""
        epoch, done = divmod(step, self.order.steps)
        if self._loaded != (self.order.seed, epoch):
            assign(self._table, wrap(self.order.batches(epoch)))
            self._loaded = self.order.seed, epoch
        assign(self._cursor, wrap(np.array([done * self.order.accumulate], np.int64)))
        return [()] * self.order.accumulate

    def close(self) -> None:
        pass


class Streamed:
    """Batches that Python reads, a few ahead of their use, and passes to the program."""

    steps_at_once = 1

    def __init__(self, source: Source, order: Order) -> None:
        self.source, self.order = source, order
        self.scratch: list[Tensor] = []
        self.batch: Callable[..., Batch] = lambda *batch: batch
        self._stream: Iterator[Batch] = iter(())
        self._next: int | None = None  # the step that the stream stands at

    def example(self) -> Batch:
        return self.source.fetch(next(self.order.onwards(0)))

    def take(self, step: int) -> Sequence[Batch]:
        """The arguments of the program for each batch of `step`."""
        if step != self._next:
            self._stream = self.source.stream(self.order.onwards(step))
        self._next = None
        batches = list(islice(self._stream, self.order.accumulate))
        self._next = step + 1
        return batches

    def close(self) -> None:
        self._stream, self._next = iter(()), None  # dropping a stream ends its threads


Feed = Resident | Streamed


def feed_of(source: Source, order: Order) -> Feed:
    return Resident(source, order) if isinstance(source, Arrays) and order.sampler is None else Streamed(source, order)
