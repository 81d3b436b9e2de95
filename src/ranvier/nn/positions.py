"""Layers that tell attention where in a sequence each element stands. PyTorch has none of these.

Each takes (..., length, width) and `offset`, the position of the first element: an int or a 0-d integer tensor.
"""

from __future__ import annotations

import numpy as np

from ranvier.core import Tensor, dtypes
from ranvier.core.dispatch import constant, is_tensor
from ranvier.core.errors import ShapeError
from ranvier.core.ops import joining
from ranvier.core.ops.logic import positions
from ranvier.nn import functional as F
from ranvier.nn import init
from ranvier.nn.module import Module
from ranvier.nn.parameter import blank


class _Positions(Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def _length(self, x: Tensor) -> int:
        if x.ndim < 2 or x.shape[-1] != self.width:
            raise ShapeError(f"{type(self).__name__}: expected (..., length, {self.width}), got shape {x.shape}")
        return x.shape[-2]


class _Waves(_Positions):
    _shown = ("width", "base")

    def __init__(self, width: int, base: float = 10000.0) -> None:
        if width % 2:
            raise ValueError(f"{type(self).__name__}: the width must be even, got {width}")
        super().__init__(width)
        self.base = base

    def _sines_and_cosines(self, x: Tensor, offset: int | Tensor) -> list[Tensor]:
        """Each (length, width / 2). The angles are float64, since float32 would blur late positions."""
        rates = self.base ** (-np.arange(0, self.width, 2) / self.width)
        if is_tensor(offset):
            turned = (positions(self._length(x), 0, 2, dtypes.int64) + offset).double() * constant(rates)
            return [turned.sin().to(x.dtype), turned.cos().to(x.dtype)]
        angles = (np.arange(self._length(x))[:, None] + offset) * rates
        return [constant(wave(angles).astype(x.dtype.numpy)) for wave in (np.sin, np.cos)]


class SinusoidalPositions(_Waves):
    """Adds fixed waves, for any length: sines at the even features and cosines at the odd ones."""

    def forward(self, x: Tensor, offset: int | Tensor = 0) -> Tensor:
        return x + joining.stack(self._sines_and_cosines(x, offset), -1).flatten(-2)


class RotaryPositions(_Waves):
    """Turns pairs of features by angles that grow with the position. Apply it to each head's queries and keys.

    Feature i pairs with i + width / 2, or if `interleaved` with its neighbour.
    """

    def __init__(self, width: int, base: float = 10000.0, interleaved: bool = False) -> None:
        super().__init__(width, base)
        self.interleaved = interleaved

    def forward(self, x: Tensor, offset: int | Tensor = 0) -> Tensor:
        sin, cos = self._sines_and_cosines(x, offset)
        dim = -1 if self.interleaved else -2
        a, b = x.unflatten(-1, (-1, 2) if self.interleaved else (2, -1)).unbind(dim)
        return joining.stack([a * cos - b * sin, a * sin + b * cos], dim).flatten(-2)


class LearnedPositions(_Positions):
    """Adds a learned vector for each of `max_length` positions. Its `weight` is laid out like an Embedding's."""

    _shown = ("max_length", "width")

    def __init__(self, max_length: int, width: int) -> None:
        super().__init__(width)
        self.max_length = max_length
        self.weight = blank((max_length, width))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.normal_(self.weight, std=0.02)

    def forward(self, x: Tensor, offset: int | Tensor = 0) -> Tensor:
        length = self._length(x)
        if is_tensor(offset):
            return x + F.embedding(positions(length, dtype=dtypes.int64) + offset, self.weight)
        if not 0 <= offset <= self.max_length - length:
            raise ShapeError(
                f"LearnedPositions: it has {self.max_length} positions, but got shape {x.shape} at offset {offset}"
            )
        return x + (self.weight if length == self.max_length else self.weight[offset : offset + length])
