"""Holding rows out for validation."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from ranvier.data.table import Table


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


def originals(table: Table, inputs: Sequence[str], target: str) -> np.ndarray:
    """For each row, the first row that it is a copy of, which may be itself. Copies belong on one side of a split.

    Where rows agree by chance, as in a table of a few categories, new rows will too, and none counts as a copy.
    """
    columns = [table.column(name) for name in [*inputs, target]]
    hashes = pl.DataFrame({str(index): cells for index, cells in enumerate(columns)}).hash_rows().to_numpy()
    _, first, group = np.unique(hashes, return_index=True, return_inverse=True)
    if max(20, len(table) / 20) <= len(first) < len(table):
        shares = (cells.unique_counts().to_numpy() / len(table) for cells in columns[:-1])
        if len(table) * np.prod([share @ share for share in shares]) < 0.1:  # the matches of a row by chance
            return first[group]
    return np.arange(len(table))


def quantile_strata(values: np.ndarray, count: int = 10) -> np.ndarray:
    """A stratum for each number, by rank: up to `count` strata of equal size, with five rows or more in each."""
    ranks = np.argsort(np.argsort(values, kind="stable"))
    return ranks * max(1, min(count, len(values) // 5)) // len(values)
