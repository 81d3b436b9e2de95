"""Random programs give the same results, gradients and writes compiled as they do eagerly.

RANVIER_TEST_SEEDS sets how many the slow test tries.
"""

import os

import pytest

import ranvier as rv
from tests.compiler.random_programs import generate
from tests.core.cases import assert_same
from tests.core.test_compiled import SETTINGS, use

QUICK = 12
SEEDS = range(int(os.environ.get("RANVIER_TEST_SEEDS", 45)))


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= QUICK)) for seed in SEEDS])
def test_compiled_equals_eager(seed, monkeypatch):
    program = generate(seed)
    print(program)  # shown on failure
    use(monkeypatch, *SETTINGS[seed % len(SETTINGS)])
    assert_same(program.run(rv.compile), program.run(), slack=10)
