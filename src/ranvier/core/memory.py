"""Arrays that start on a cache line. NumPy's own do not, so a wide vector load from one often straddles two."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

_LINE_PAIR, _PAGE = 128, 4096
_turn = itertools.count().__next__


def aligned(shape: tuple[int, ...], dtype: Any, make: Callable[..., Any] = np.zeros) -> np.ndarray[Any, Any]:
    """Zeros, or with `make=np.empty` anything.

    Large arrays take turns at where in a page they start: a weight, its gradient and its moments are read side by
    side, and would otherwise compete for the same cache sets.
    """
    size = prod(shape) * np.dtype(dtype).itemsize
    unit = _PAGE if size >= 8 * _PAGE else _LINE_PAIR
    raw = make(size + unit, np.uint8)
    start = (_turn() * 5 * _LINE_PAIR - raw.ctypes.data) % unit
    return raw[start : start + size].view(dtype).reshape(shape)


def aligned_copy(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """A row-major copy. Aligning a small one would take longer than it could save."""
    if array.nbytes < _PAGE:
        return array.copy()
    copy = aligned(array.shape, array.dtype, np.empty)
    copy[...] = array
    return copy
