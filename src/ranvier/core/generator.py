"""Random bits as a pure function of the seed and the number of draws so far.

The state is a tensor and the bits are tensor operations, so eager, compiled and resumed runs draw the same numbers.
"""

from __future__ import annotations

import os
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from ranvier.core import dtypes, formulas, storage
from ranvier.core.dispatch import apply, array_of, constant, wrap
from ranvier.core.errors import ShapeError
from ranvier.core.modes import mode
from ranvier.core.primitives import indexing
from ranvier.core.shapes import Shape

if TYPE_CHECKING:
    from ranvier.core.tensor import Tensor

# Each draw adds these odd numbers to the two words of the state, so 2³² draws pass before one repeats.
_ADVANCE = (0x9E3779B9, 0xBB67AE85)
_BLOCK = 1 << 14  # NumPy is several times quicker on as few numbers as stay in the cache


class Generator:
    """A stream of random numbers. The functions that draw use `default_generator` unless given another."""

    def __init__(self, device: object = "cpu") -> None:
        if str(device) != "cpu":
            raise RuntimeError(f'Generator: there is no device {device!r}. Use "cpu".')
        self._seed = int.from_bytes(os.urandom(8))

    @cached_property
    def state(self) -> Tensor:
        # Made on first use, because the default generator exists before the Tensor class does.
        return wrap(self._first_state())

    def _first_state(self) -> np.ndarray[Any, Any]:
        low, high = np.array(divmod(self._seed, 2**32), np.uint32)[::-1, None]
        first = formulas.random_bits(low, high, np.uint32(_ADVANCE[0]))
        return np.concatenate([first, formulas.random_bits(high, first, np.uint32(_ADVANCE[1]))])

    def manual_seed(self, seed: int) -> Generator:
        self._seed = int(seed) % 2**64
        return self.set_state(constant(self._first_state()))

    def seed(self) -> int:
        """Seed the stream unpredictably, and return the seed."""
        return self.manual_seed(int.from_bytes(os.urandom(8)))._seed

    def initial_seed(self) -> int:
        return self._seed

    def get_state(self) -> Tensor:
        return storage.clone(self.state)

    def set_state(self, state: Tensor) -> Generator:
        if state.shape != self.state.shape or state.dtype is not dtypes.uint32:
            raise ValueError(f"set_state: expected what get_state returned, got {state.dtype} of shape {state.shape}")
        storage.assign(self.state, state)
        return self

    def key(self) -> Tensor:
        """Two fresh uint32 words, from which `bits_from` derives one draw."""
        storage.assign(self.state, self.state + constant(np.array(_ADVANCE, np.uint32)))
        return formulas.scramble(self.state)

    def bits(self, shape: Shape) -> Tensor:
        """One draw of uniformly random uint32."""
        return bits_from(self.key(), shape)


def bits_from(key: Tensor, shape: Shape) -> Tensor:
    if prod(shape) > 2**32:
        raise ShapeError(f"One draw gives at most 2**32 random numbers, not shape {shape}")
    if mode.trace is None:
        return wrap(_bits_in_blocks(prod(shape), *array_of(key, "A draw")).reshape(shape))
    position = apply(indexing.iota, size=prod(shape), dtype=dtypes.uint32).reshape(shape)
    return formulas.random_bits(position, key[0], key[1])


def _bits_in_blocks(count: int, first_key: np.uint32, second_key: np.uint32) -> np.ndarray[Any, Any]:
    bits = np.arange(count, dtype=np.uint32)
    for start in range(0, count, _BLOCK):
        block = bits[start : start + _BLOCK]
        block[:] = formulas.random_bits(block, first_key, second_key)
    return bits


def uniform_from(bits: Tensor) -> Tensor:
    """float32 in [0, 1)."""
    return formulas.unit_interval(bits).to(dtypes.int32).to(dtypes.float32) * formulas.UNIT


default_generator = Generator()


def manual_seed(seed: int) -> Generator:
    """Make all later random numbers a function of `seed`."""
    return default_generator.manual_seed(seed)
