"""Factors on the learning rate, as functions of the share of a run that is done."""

from __future__ import annotations

import math
from collections.abc import Callable

Shape = Callable[[float], float]

_WARM_UP = 0.05


def cosine(done: float) -> float:
    return done / _WARM_UP if done < _WARM_UP else _fall((done - _WARM_UP) / (1 - _WARM_UP))


def linear(done: float) -> float:
    return done / _WARM_UP if done < _WARM_UP else (1 - done) / (1 - _WARM_UP)


def one_cycle(done: float) -> float:
    """The rate of `OneCycleLR` at its defaults: up from 1/25 for 30% of the run, then down to nearly nothing."""
    return 1 - 0.96 * _fall(done / 0.3) if done < 0.3 else 4e-6 + (1 - 4e-6) * _fall((done - 0.3) / 0.7)


def constant(done: float) -> float:
    return 1.0


def _fall(share: float) -> float:
    return (1 + math.cos(math.pi * share)) / 2


SCHEDULES: dict[str, Shape] = {"constant": constant, "cosine": cosine, "linear": linear, "one-cycle": one_cycle}
