"""Random numbers follow their distributions, are independent, and repeat from a seed."""

import math

import numpy as np
import pytest

import ranvier as rv

N = 100_000
SIGMAS = 4.5  # the seeds are fixed, so a failure is a change in the generator


def assert_counts(observed, probabilities):
    expected = observed.sum() * np.asarray(probabilities)
    freedom = len(expected) - 1
    statistic = ((observed - expected) ** 2 / expected).sum()
    # Wilson and Hilferty: the cube root of a chi-squared variable is close to normal.
    assert abs((statistic / freedom) ** (1 / 3) - 1 + 2 / (9 * freedom)) < SIGMAS * math.sqrt(2 / (9 * freedom))


def assert_even(values, bins):
    assert_counts(np.bincount(np.asarray(values).astype(np.int64).ravel(), minlength=bins), [1 / bins] * bins)


def gaussian_cdf(x):
    return (1 + (x.double() / math.sqrt(2)).erf()) / 2


UNIFORM = {
    "rand": lambda: rv.rand(N),
    "rand64": lambda: rv.rand(N, dtype=rv.float64),
    "low_digits": lambda: rv.rand(N) * 2**16 % 1,
    "low_digits64": lambda: rv.rand(N, dtype=rv.float64) * 2**45 % 1,
    "randn": lambda: gaussian_cdf(rv.randn(N)),
    "normal_": lambda: gaussian_cdf((rv.empty(N).normal_(3, 2) - 3) / 2),
    "uniform_": lambda: (rv.empty(N).uniform_(-1, 3) + 1) / 4,
    "exponential_": lambda: (rv.empty(N).exponential_(2) * -2).exp(),
    "randint": lambda: (rv.randint(-96, 96, (N,)) + 96.5) / 192,
    "wide_randint": lambda: rv.randint(3 * 2**40, (N,)).double() / (3 * 2**40),
}


@pytest.mark.parametrize("name", UNIFORM)
def test_values_neighbours_and_successive_draws_are_even(name):
    first, second = (np.floor(UNIFORM[name]().numpy() * 64) for _ in range(2))
    assert_even(first, 64)
    assert_even(first // 8 * 8 + second // 8, 64)
    for lag in (1, 2, 256):
        pairs = first[: N // (2 * lag) * 2 * lag].reshape(-1, 2, lag) // 8
        assert_even(pairs[:, 0] * 8 + pairs[:, 1], 64)


def test_each_bit_is_fair():
    bits = rv.default_generator.bits((N,)).numpy()
    ones = (bits[:, None] >> np.arange(32) & 1).sum(0)
    assert np.abs(ones - N / 2).max() < SIGMAS * math.sqrt(N / 4)


def test_one_position_is_even_over_draws_and_over_seeds():
    over_draws = np.array([rv.rand(()).item() for _ in range(600)])
    over_seeds = np.array([rv.rand((), generator=rv.Generator().manual_seed(seed)).item() for seed in range(600)])
    for values in (over_draws, over_seeds):
        assert_even(values[::2] * 4 // 1 * 4 + values[1::2] * 4 // 1, 16)


def test_normal_tails():
    values = rv.randn(10 * N).abs().numpy()
    edges = [0, 1, 2, 3, 4, math.inf]
    assert_counts(np.histogram(values, edges)[0], np.diff([math.erf(edge / math.sqrt(2)) for edge in edges]))


@pytest.mark.parametrize("dtype", [rv.float16, rv.bfloat16])
def test_short_floats_stay_under_one(dtype):
    assert rv.rand(N, dtype=dtype).max() < 1


def test_permutations_are_even():
    assert rv.randperm(1000).sort().values.equal(rv.arange(1000))
    _, counts = np.unique([rv.randperm(3).tolist() for _ in range(400)], axis=0, return_counts=True)
    assert_counts(counts, [1 / 6] * 6)


def test_bernoulli():
    ones = rv.bernoulli(rv.tensor([0, 0.2, 1]).expand(N, 3)).sum(0).tolist()
    assert (ones[0], ones[2]) == (0, N) and abs(ones[1] - 0.2 * N) < SIGMAS * math.sqrt(0.16 * N)


def test_multinomial():
    weights = rv.tensor([0.0, 1, 0, 2, 5, 0])
    pairs = weights.expand(N, 6).multinomial(2)
    assert (pairs[:, 0] != pairs[:, 1]).all()
    for drawn in (weights.multinomial(N, replacement=True), weights.expand(N, 6).multinomial(1), pairs[:, 0]):
        counts = drawn.flatten().bincount(minlength=6).numpy()
        assert not counts[[0, 2, 5]].any()
        assert_counts(counts[[1, 3, 4]], [1 / 8, 2 / 8, 5 / 8])
    assert_counts(pairs[pairs[:, 0] == 4, 1].bincount().numpy()[[1, 3]], [1 / 3, 2 / 3])


def test_a_seed_or_a_state_repeats_the_stream():
    rv.manual_seed(5)
    first, state, second = rv.rand(3), rv.get_rng_state(), rv.rand(3)
    own = rv.Generator().manual_seed(5)
    rv.set_rng_state(state)
    assert rv.rand(3, generator=own).equal(first) and rv.rand(3).equal(second) and not first.equal(second)


def test_a_long_draw_is_the_same_eager_and_compiled():
    draws = []
    for draw in (lambda: rv.rand(3, 20_011), rv.compile(lambda: rv.rand(3, 20_011))):
        rv.manual_seed(5)
        draws.append(draw())
    assert draws[0].equal(draws[1])
