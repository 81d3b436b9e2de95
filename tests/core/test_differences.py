"""First and second derivatives agree with central differences in float64."""

import numpy as np
import pytest

from tests.core.cases import CASES, gradients, weighted

STEP = 1e-6
SMOOTH = [case for case in CASES if case.smooth and "ours" not in case.marks and ".detach()" not in case.source]


def check(case, function, n=5):
    arrays = case.arrays(n, np.float64)
    tensors = case.tensors(arrays)
    found = gradients(function(n, tensors), tensors)
    rng = np.random.default_rng(1)
    for position, gradient in zip([place for place, x in enumerate(tensors) if x.requires_grad], found):
        direction = rng.standard_normal(gradient.shape)
        ends = []
        for step in (STEP, -STEP):
            moved = [array + step * direction if place == position else array for place, array in enumerate(arrays)]
            ends.append(weighted(function(n, case.tensors(moved))).item())
        slope = (ends[0] - ends[1]) / (2 * STEP)
        assert (gradient.numpy() * direction).sum() == pytest.approx(slope, rel=1e-5, abs=1e-5), case.names[position]


def differentiable(case):
    return any(x.requires_grad for x in case.results(2, case.tensors(case.arrays(2))))


@pytest.mark.parametrize("case", [case for case in SMOOTH if differentiable(case)], ids=repr)
def test_gradient(case):
    check(case, case.results)


@pytest.mark.parametrize("case", [c for c in SMOOTH if differentiable(c) and "first" not in c.marks], ids=repr)
def test_gradient_of_gradient(case):
    # Squared, so that the first gradient of even a linear operation depends on the inputs.
    check(case, lambda n, xs: gradients([y * y for y in case.results(n, xs) if y.requires_grad], xs, create_graph=True))
