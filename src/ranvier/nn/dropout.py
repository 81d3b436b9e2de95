"""Dropout layers."""

from __future__ import annotations

from typing import Any

from ranvier.core import Tensor, dtypes
from ranvier.core.modes import mode
from ranvier.nn.functional.dropping import drop, threshold_and_scale
from ranvier.nn.module import Module
from ranvier.nn.parameter import zeros


class _Dropout(Module):
    """A new `p` reaches a compiled step without another trace, unless it starts or stops being zero."""

    _shown = ("p", "inplace")

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        self._threshold, self._scale = zeros((), dtypes.int32), zeros((), dtypes.float32)
        self._traced_p: float | None = None  # stands for `p` once a compiled function has read or set it
        self.p, self.inplace = p, inplace

    @property
    def p(self) -> float:
        if mode.trace is not None and self._traced_p is None:
            self._traced_p = self._p
        return self._p if self._traced_p is None else self._traced_p

    @p.setter
    def p(self, p: float) -> None:
        threshold, scale = threshold_and_scale(p)
        self._threshold.fill_(threshold)
        self._scale.fill_(scale)
        self._p, self._drops = p, p > 0
        if self._traced_p is not None or mode.trace is not None:
            self._traced_p = p

    def _guarded(self) -> dict[Any, Any]:
        return {name: value for name, value in vars(self).items() if name != "_p"}

    def _tied(self, input: Tensor) -> int:
        return 0

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or not self._drops:
            return input
        return drop(input, self._threshold, self._scale.to(input.dtype), self._tied(input), self.inplace)


class Dropout(_Dropout):
    """In training, zeroes each element with probability `p` and scales the rest by 1 / (1 - p)."""


class Dropout1d(_Dropout):
    """Dropout of whole channels of (batch, channels, length)."""

    def _tied(self, input: Tensor) -> int:
        return 1


class Dropout2d(_Dropout):
    """Dropout of whole channels of (batch, channels, height, width)."""

    def _tied(self, input: Tensor) -> int:
        return 1 if input.ndim == 3 else 2
