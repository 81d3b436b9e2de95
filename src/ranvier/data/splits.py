"""Holding rows out for validation."""

import numpy as np


def hold_out(strata: np.ndarray, share: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Sorted row indices (training, validation), with `share` of each stratum held out, give or take one row.

    Every stratum keeps a row for training. Some row is held out as long as some stratum has two.
    """
    random = np.random.default_rng(seed)
    order = np.lexsort((random.random(len(strata)), strata))
    spare = order[1:][strata[order[1:]] == strata[order[:-1]]]  # all but the first row of each stratum
    _, starts, sizes = np.unique(strata[spare], return_index=True, return_counts=True)
    # Rounding the running total carries each stratum's remainder to the next, so that small ones get their turn.
    quotas = np.diff(np.floor(np.cumsum(sizes + 1) * share + random.random()), prepend=0)
    held = spare[np.arange(len(spare)) - np.repeat(starts, sizes) < np.repeat(quotas, sizes)]
    is_held = np.zeros(len(strata), dtype=bool)
    is_held[held if len(held) else spare[:1]] = True
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)


def quantile_strata(values: np.ndarray, count: int = 10) -> np.ndarray:
    """A stratum for each number, by rank: up to `count` strata of equal size, with five rows or more in each."""
    ranks = np.argsort(np.argsort(values, kind="stable"))
    return ranks * max(1, min(count, len(values) // 5)) // len(values)
