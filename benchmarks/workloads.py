"""The training steps that are measured: each one's sizes, its data, and the arithmetic of its products."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

# AdamW's settings, the same for every contestant.
RATE, BETAS, EPSILON, DECAY = 1e-3, (0.9, 0.999), 1e-8, 0.01


@dataclass(frozen=True)
class Workload:
    """A network of one `family` from `networks.py`, built with `sizes`, on batches of one shape."""

    family: str
    sizes: dict[str, Any]
    batch: int
    example: tuple[int, ...]  # the shape of one input
    classes: int

    @property
    def reads_tokens(self) -> bool:
        return self.family in ("recurrent", "gpt")

    def batches(self, count: int = 4) -> list[tuple[Array, Array]]:
        """Random inputs and targets, the same on every call."""
        rng = np.random.default_rng(0)
        shape = (self.batch, *self.example)
        if self.reads_tokens:
            return [
                (rng.integers(self.classes, size=shape), rng.integers(self.classes, size=shape)) for _ in range(count)
            ]
        return [
            (rng.standard_normal(shape, np.float32), rng.integers(self.classes, size=self.batch)) for _ in range(count)
        ]

    def __str__(self) -> str:
        sizes = ", ".join(f"{name} {str(value).replace(' ', '')}" for name, value in self.sizes.items())
        return f"{self.family} on {'x'.join(map(str, (self.batch, *self.example)))}, {self.classes} classes, {sizes}"

    def flops(self) -> int:
        """The operations in one step's products: forward, and both gradients except that of the data."""
        products = _PRODUCTS[self.family](self, **self.sizes)
        return 2 * self.batch * (3 * sum(products) - (0 if self.reads_tokens else products[0]))


def convnet_sides(side: int, convolutions: list[list[int]]) -> list[int]:
    """The image's side after each convolution (channels, kernel, stride, padding, pool), and after its pooling."""
    sides = []
    for _, kernel, stride, padding, pool in convolutions:
        convolved = (side + 2 * padding - kernel) // stride + 1
        side = convolved // pool
        sides += [convolved, side]
    return sides


def _shrunk(side: int, stride: int) -> int:
    return -(-side // stride)


# The multiply-adds of each product of the forward pass, for one example.


def _mlp(workload: Workload, widths: list[int]) -> list[int]:
    return [a * b for a, b in pairwise(widths)]


def _convnet(workload: Workload, convolutions: list[list[int]], hidden: list[int]) -> list[int]:
    channels, products = workload.example[0], []
    sides = convnet_sides(workload.example[1], convolutions)
    for side, (after, kernel, *_) in zip(sides[::2], convolutions):
        products.append((side * kernel) ** 2 * channels * after)
        channels = after
    return products + _mlp(workload, [channels * sides[-1] ** 2, *hidden, workload.classes])


def _resnet(workload: Workload, widths: list[int], blocks: int, stem: list[int]) -> list[int]:
    channels, side = workload.example[0], _shrunk(workload.example[1], stem[1])
    products = [(side * stem[0]) ** 2 * channels * widths[0]]
    for before, after in pairwise([widths[0], *widths]):
        if before != after:
            side = _shrunk(side, 2)
            products.append(side**2 * before * after)
        products += [side**2 * 9 * before * after] + [side**2 * 9 * after * after] * (2 * blocks - 1)
    return [*products, widths[-1] * workload.classes]


def _separable(workload: Workload, widths: list[int], strides: list[int], kernel: int) -> list[int]:
    side = _shrunk(workload.example[1], strides[0])
    products = [side**2 * 9 * workload.example[0] * widths[0]]
    for (before, after), stride in zip(pairwise(widths), strides[1:]):
        side = _shrunk(side, stride)
        products += [(side * kernel) ** 2 * before, side**2 * before * after]
    return [*products, widths[-1] * workload.classes]


def _recurrent(workload: Workload, cell: str, embedding: int, hidden: int, layers: int) -> list[int]:
    gates = {"lstm": 4, "gru": 3, "custom": 2, "rnn": 1}[cell] * hidden
    each_step = [embedding * gates, (2 * layers - 1) * hidden * gates, hidden * workload.classes]
    return [workload.example[0] * n for n in each_step]


def _gpt(workload: Workload, layers: int, heads: int, width: int) -> list[int]:
    (length,) = workload.example
    attention = length * width  # two products, of which the causal mask leaves half
    return [length * (12 * width * width + attention)] * layers + [length * width * workload.classes]


_PRODUCTS: dict[str, Any] = {
    "mlp": _mlp,
    "convnet": _convnet,
    "resnet": _resnet,
    "separable": _separable,
    "recurrent": _recurrent,
    "gpt": _gpt,
}


def mlp(widths: list[int], batch: int) -> Workload:
    return Workload("mlp", {"widths": widths}, batch, (widths[0],), widths[-1])


def recurrent(cell: str, hidden: int, length: int = 64) -> Workload:
    return Workload("recurrent", {"cell": cell, "embedding": 64, "hidden": hidden, "layers": 1}, 32, (length,), 65)


def gpt(context: int = 64, batch: int = 12) -> Workload:
    return Workload("gpt", {"layers": 4, "heads": 4, "width": 128}, batch, (context,), 65)


WORKLOADS = {
    "mlp-tiny": mlp([30, 64, 64, 2], batch=32),
    "mlp-mnist": mlp([784, 256, 256, 10], batch=128),
    "mlp-wide": mlp([784, 1000, 1000, 1000, 1000, 10], batch=256),
    "lenet5": Workload(
        "convnet", {"convolutions": [[6, 5, 1, 2, 2], [16, 5, 1, 0, 2]], "hidden": [120, 84]}, 64, (1, 28, 28), 10
    ),
    "resnet20": Workload("resnet", {"widths": [16, 32, 64], "blocks": 3, "stem": [3, 1]}, 64, (3, 32, 32), 10),
    "lstm": recurrent("lstm", 256),
    "gru": recurrent("gru", 128),
    "gpt": gpt(),
}
