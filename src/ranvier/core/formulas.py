"""Formulas that eager and compiled code share. They use operators alone, so they take arrays, tensors or vectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple


class OddRational(NamedTuple):
    """x * P(x²) / Q(x²), lowest power first, for a function that float32 cannot tell from ±1 beyond `limit`."""

    numerator: tuple[float, ...]
    denominator: tuple[float, ...]
    limit: float


# Minimax fits, with a relative error under 5e-7 when evaluated in float32.
ERF = OddRational(
    (1.12837914, 0.19354595, 0.0531018698, 0.00388338476, 0.000284567288, 1.98678122e-06),
    (1.0, 0.504858187, 0.115350373, 0.0152073311, 0.00118558198, 3.74202368e-05),
    4.25,
)
TANH = OddRational(
    (0.999999979, 0.133810248, 0.00349558715, 2.06090678e-05, 1.3354644e-08),
    (1.0, 0.467143404, 0.0258769784, 0.000328563329, 7.77655062e-07),
    10.0,
)


def polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """The polynomial with `coefficients`, lowest power first, at `x`."""
    result = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        result = result * x + coefficient
    return result


def odd_rational(x: Any, fit: OddRational) -> Any:
    square = x * x
    return x * polynomial(square, fit.numerator) / polynomial(square, fit.denominator)


def scramble(x: Any) -> Any:
    """A bijection on uint32 in which each input bit flips half the output bits (MurmurHash3's finaliser)."""
    x = (x ^ (x >> 16)) * 0x85EBCA6B
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    return x ^ (x >> 16)


def random_bits(position: Any, first_key: Any, second_key: Any) -> Any:
    """32 random bits for each uint32 position, independent between positions and between keys."""
    return scramble(scramble(position + first_key) ^ second_key)


def unit_interval(bits: Any) -> Any:
    """The top 24 of 32 random bits, to be multiplied by `UNIT`: all that a float32 in [0, 1) holds evenly."""
    return bits >> 8


UNIT = 2.0**-24
