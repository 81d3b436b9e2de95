"""Dropout layers."""

from __future__ import annotations

from typing import Any

from ranvier.core import Tensor, dtypes
from ranvier.core.modes import mode
from ranvier.nn.functional.dropping import drop, threshold_and_scale
from ranvier.nn.module import Module
from ranvier.nn.parameter import zeros


class Dropout(Module):
    """In training, zeroes each element with probability `p` and scales the rest by 1 / (1 - p).

    A new `p` reaches a compiled step without another trace, unless it starts or stops being zero.
    """

    _shown = ("p", "inplace")
    _p_was_traced = False  # other code built `p` into a graph

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        self._threshold, self._scale = zeros((), dtypes.int32), zeros((), dtypes.float32)
        self.p, self.inplace = p, inplace

    @property
    def p(self) -> float:
        if mode.trace is not None and not self._p_was_traced:
            self._p_was_traced = True
        return self._p

    @p.setter
    def p(self, p: float) -> None:
        threshold, scale = threshold_and_scale(p)
        self._threshold.fill_(threshold)
        self._scale.fill_(scale)
        self._p = p

    def _guarded(self) -> dict[Any, Any]:
        return vars(self) | {"_p": self._p if self._p_was_traced else self._p > 0}

    def _tied(self, input: Tensor) -> int:
        return 0

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or not self._p:
            return input
        return drop(input, self._threshold, self._scale.to(input.dtype), self._tied(input), self.inplace)


class Dropout1d(Dropout):
    """Dropout of whole channels of (batch, channels, length)."""

    def _tied(self, input: Tensor) -> int:
        return 1


class Dropout2d(Dropout):
    """Dropout of whole channels of (batch, channels, height, width)."""

    def _tied(self, input: Tensor) -> int:
        return 1 if input.ndim == 3 else 2
