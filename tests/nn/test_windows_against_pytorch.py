"""Random settings of the functions that slide a window: we give PyTorch's result, or refuse as it does."""

import random

import numpy as np
import pytest

import ranvier as rv
from tests.nn.peers import assert_close, torch

pytestmark = [pytest.mark.peer, pytest.mark.filterwarnings("ignore::UserWarning")]


def pair(r, low, high):
    return r.randint(low, high), r.randint(low, high)


def flag(r):
    return r.random() < 0.5


def resizing(r):
    mode = r.choice(["nearest", "nearest-exact", "bilinear", "bicubic", "area"])
    factors = tuple(r.choice([0.3, 0.5, 1, 1.7, 1.5, 2, 2.3, 3]) for _ in range(2))
    size, factors = (pair(r, 1, 30), None) if flag(r) else (None, factors)
    return [], (size, factors, mode, flag(r) if mode.startswith("bi") else None, None if size else flag(r))


# From a generator: the shapes of the further tensors, and the other arguments.
SETTINGS = {
    "conv2d": lambda r: ([(4, 1, *pair(r, 1, 4)), (4,)], (pair(r, 1, 3), pair(r, 0, 3), pair(r, 1, 3), 2)),
    "conv_transpose2d": lambda r: (
        [(2, 3, *pair(r, 1, 4)), (3,)],
        (pair(r, 1, 3), pair(r, 0, 2), pair(r, 0, 2), 1, pair(r, 1, 3)),
    ),
    "max_pool2d": lambda r: ([], (pair(r, 1, 5), pair(r, 1, 4), pair(r, 0, 2), pair(r, 1, 2), flag(r))),
    "avg_pool2d": lambda r: ([], (pair(r, 1, 5), pair(r, 1, 4), pair(r, 0, 2), flag(r), flag(r))),
    "adaptive_max_pool2d": lambda r: ([], (pair(r, 1, 9),)),
    "adaptive_avg_pool2d": lambda r: ([], (pair(r, 1, 9),)),
    "interpolate": resizing,
    "pad": lambda r: ([], (pair(r, 0, 6) + pair(r, -1, 4), r.choice(["constant", "reflect", "replicate", "circular"]))),
}


def outcome(lib, name, arrays, settings):
    inputs = [lib.tensor(x, requires_grad=True) for x in arrays]
    try:
        result = getattr(lib.nn.functional, name)(*inputs, *settings)
    except (RuntimeError, ValueError):
        return None
    if not result.numel() or not result.isfinite().all():  # PyTorch's answer here depends on its back end
        return None
    result.backward(lib.tensor(np.random.default_rng(0).standard_normal(result.shape, np.float32)))
    return [result, *(x.grad for x in inputs)]


@pytest.mark.parametrize("name", SETTINGS)
def test_random_settings(name):
    r, numbers, compared = random.Random(0), np.random.default_rng(0), 0
    for _ in range(150):
        shapes, settings = SETTINGS[name](r)
        arrays = [numbers.standard_normal(shape, np.float32) for shape in [(2, 2, *pair(r, 2, 14)), *shapes]]
        what = f"{name} of {arrays[0].shape} with {shapes} and {settings}"
        ours, theirs = (outcome(lib, name, arrays, settings) for lib in (rv, torch))
        assert (ours is None) == (theirs is None), what
        for a, b in zip(ours or [], theirs or []):
            assert_close(a, b, what=what)
        compared += ours is not None
    assert compared > 30
