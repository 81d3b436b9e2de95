"""Time the training steps of models drawn from a seed, by the method of `benchmarks.steps`.

Every seed gives the same number of models of each family, and reaches the ends of each range. The other sizes are
log-uniform, and half of them are powers of two. A model is drawn again while its step is too large to wait for.
"""

from __future__ import annotations

import argparse
import math
import random
import sys
from collections.abc import Callable
from functools import partial

from benchmarks import contest
from benchmarks.workloads import Workload, convnet_sides, mlp

MOST_FLOPS = 15e9
MOST_VALUES = 20e6  # in a batch of images with all their channels, or of scores


class TooOdd(Exception):
    """The sizes drawn make no model that anyone would train on a small machine."""


class Sizes(random.Random):
    def size(self, least: int, most: int) -> int:
        exponent = self.uniform(math.log2(least), math.log2(most))
        return min(max(2 ** round(exponent) if self.random() < 0.5 else round(2**exponent), least), most)

    def growing(self, count: int, least: int, most: int, last: int | None) -> list[int]:
        """Channel counts that rise to `last`, if that is given."""
        widths = [self.size(least, most)]
        while len(widths) < count:
            widths.append(min(self.size(widths[-1] + 1, 3 * widths[-1]), 512))
        return [*widths[:-1], last or widths[-1]]

    def images(self, batch: int | None, side: int | None) -> tuple[int, tuple[int, int, int], int]:
        """A workload's batch, example and classes."""
        side = side or self.size(16, 160)
        return batch or self.size(2, 256), (self.choice([1, 3, 3, self.size(2, 16)]), side, side), self.size(2, 1000)


def _require(ordinary: bool) -> None:
    if not ordinary:
        raise TooOdd


def _mlp(draw: Sizes, batch: int | None = None) -> Workload:
    hidden = [draw.size(16, 4096) for _ in range(draw.randint(1, 5))]
    return mlp([draw.size(4, 4096), *hidden, draw.size(2, 1000)], batch or draw.size(2, 1024))


def _convnet(draw: Sizes, batch: int | None = None, side: int | None = None, first: int | None = None) -> Workload:
    batch, example, classes = draw.images(batch, side)
    widths, convolutions = draw.growing(draw.randint(2, 4), 4, 64, None), []
    for index, channels in enumerate([first or widths[0], *widths[1:]]):
        kernel = draw.choice([1, 3, 3, 3, 5] if index else [3, 3, 5, 7])
        stride, pool = draw.choice([(1, 1), (1, 2), (1, 2), (2, 1)])
        convolutions.append([channels, kernel, stride, draw.choice([0, kernel // 2, kernel // 2]), pool])
    sides = convnet_sides(example[1], convolutions)
    hidden = [draw.size(32, 512) for _ in range(draw.randint(0, 2))]
    _require(min(sides) >= 1 and widths[-1] * sides[-1] ** 2 <= 16384)
    _require(batch * widths[0] * sides[0] ** 2 <= MOST_VALUES)
    return Workload("convnet", {"convolutions": convolutions, "hidden": hidden}, batch, example, classes)


def _resnet(draw: Sizes, batch: int | None = None, side: int | None = None, last: int | None = None) -> Workload:
    batch, example, classes = draw.images(batch, side)
    widths = draw.growing(4 if last else draw.randint(2, 4), 32 if last else 8, 64, last)
    stem = draw.choice([[3, 2], [7, 2], [5, 4]] if example[1] > 64 else [[3, 1], [3, 1], [3, 2]])
    _require(len(set(widths)) == len(widths) and example[1] >= stem[1] * 2 ** len(widths))
    return Workload("resnet", {"widths": widths, "blocks": draw.randint(1, 3), "stem": stem}, batch, example, classes)


def _separable(draw: Sizes, side: int | None = None, last: int | None = None) -> Workload:
    batch, example, classes = draw.images(None, side)
    widths = draw.growing(draw.randint(5 if last else 3, 7), 8, 48, last)
    strides = [2 if example[1] > 64 else 1, *(draw.randint(1, 2) for _ in widths[1:])]
    _require(example[1] >= 2 * math.prod(strides))
    values = (batch * width * (example[1] / math.prod(strides[: n + 1])) ** 2 for n, width in enumerate(widths))
    _require(sum(values) <= MOST_VALUES)
    sizes = {"widths": widths, "strides": strides, "kernel": draw.choice([3, 3, 5])}
    return Workload("separable", sizes, batch, example, classes)


def _recurrent(draw: Sizes, cell: str, layers: int = 1, batch: int | None = None, words: int | None = None) -> Workload:
    sizes = {"cell": cell, "embedding": draw.size(16, 300), "hidden": draw.size(32, 1024), "layers": layers}
    length = draw.size(8, 48 if cell == "custom" else 256)  # torch.compile unrolls a loop in Python
    return Workload("recurrent", sizes, batch or draw.size(2, 256), (length,), words or draw.size(20, 5000))


def _gpt(draw: Sizes, batch: int | None = None, context: int | None = None, words: int | None = None) -> Workload:
    heads = draw.choice([1, 2, 3, 4, 4, 6, 8])
    sizes = {"layers": draw.randint(1, 6), "heads": heads, "width": heads * draw.size(12, 96)}
    example = (context or draw.size(16, 512),)
    return Workload("gpt", sizes, batch or draw.size(2, 64), example, words or draw.size(20, 10000))


_KINDS: list[Callable[[Sizes], Workload]] = [
    *(partial(_mlp, batch=1), partial(_mlp, batch=1024), _mlp, _mlp, _mlp),
    *(partial(_convnet, batch=1024), partial(_convnet, side=224), partial(_convnet, first=1), _convnet),
    *(partial(_resnet, batch=1, side=224), partial(_resnet, last=512), _resnet, _resnet),
    *(partial(_separable, side=224), partial(_separable, last=512), _separable),
    *(partial(_recurrent, cell="lstm", layers=3), partial(_recurrent, cell="lstm", words=30000)),
    *(partial(_recurrent, cell="gru", layers=2), partial(_recurrent, cell="gru", batch=1)),
    *(partial(_recurrent, cell="rnn"), partial(_recurrent, cell="custom")),
    *(partial(_gpt, context=1024), partial(_gpt, words=30000), partial(_gpt, batch=1), _gpt),
]


def models(seed: int) -> list[Workload]:
    return [_drawn(kind, Sizes(f"{seed} {number}")) for number, kind in enumerate(_KINDS)]


def _drawn(kind: Callable[[Sizes], Workload], draw: Sizes) -> Workload:
    while True:
        try:
            workload = kind(draw)
        except TooOdd:
            continue
        inputs = workload.batch * math.prod(workload.example)
        scores = inputs * workload.classes if workload.reads_tokens else 0
        if workload.flops() <= MOST_FLOPS and max(inputs, scores) <= MOST_VALUES:
            return workload


def main(arguments: list[str] | None = None) -> int:
    numbers = [str(number) for number in range(1, len(_KINDS) + 1)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.wide", description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--only", type=contest.some_of(numbers), default=numbers, help="some models, such as 3,7")
    parser.add_argument("--list", action="store_true", help="describe the models without timing them")
    contest.add_options(parser, seconds=0.4)
    options = parser.parse_args(arguments)
    drawn = dict(zip(numbers, models(options.seed)))
    chosen = {f"{number} {drawn[number].family}": drawn[number] for number in options.only}
    if not options.list:
        return contest.run(chosen, options, cached=False)
    for name, workload in chosen.items():
        print(f"{name.split()[0]:>2} {workload.flops() / 1e9:7.3f} GFLOP  {workload}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
