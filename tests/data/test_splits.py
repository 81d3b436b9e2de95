import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ranvier.data.sources import read_table
from ranvier.data.splits import hold_out, originals, quantile_strata


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 60), min_size=1, max_size=12), st.floats(0.05, 0.3), st.integers(0, 99))
def test_each_stratum_gives_its_share_and_keeps_a_row(sizes, share, seed):
    strata = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes)), sizes))
    training, held = hold_out(strata, share, seed)
    assert sorted([*training, *held]) == list(range(len(strata)))
    assert set(strata[training]) == set(strata)
    assert np.all(np.abs(np.bincount(strata[held], minlength=len(sizes)) - share * np.array(sizes)) <= 1)
    assert len(held) > 0 or max(sizes) == 1


def test_the_seed_fixes_the_split():
    first, again, other = (hold_out(np.zeros(100, int), 0.2, seed)[1].tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_quantile_strata_follow_rank():
    values = np.random.default_rng(0).lognormal(size=100)
    assert quantile_strata(values)[np.argsort(values)].tolist() == np.repeat(np.arange(10), 10).tolist()


def test_rows_that_agree_by_chance_are_no_copies():
    random = np.random.default_rng(0)
    fine, coarse = ({name: np.tile(random.integers(top, size=200), 2) for name in "aby"} for top in (10**6, 8))
    assert originals(read_table(fine), ["a", "b"], "y").tolist() == 2 * list(range(200))
    assert originals(read_table(coarse), ["a", "b"], "y").tolist() == list(range(400))
