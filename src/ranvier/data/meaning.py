"""Deciding what a column means: a number, a category, or nothing that a model should learn from."""

import re

import numpy as np
import polars as pl

from ranvier.data.columns import CategoryColumn, Column, NumberColumn
from ranvier.data.numbers import Numbers, is_number, origin_of, read_numbers
from ranvier.data.table import Table

_FEW = 12  # distinct values, as in 0, 1, 2, 3+
_SAMPLE = 2000
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    rf"(?i)^(?:[a-z]{{3,9}},? )?(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d\d){{1,2}}"
    rf"|\d\d?[ .-]*{_MONTH}[ ,-]*(?:\d\d){{1,2}}|{_MONTH} \d\d?,? \d{{4}})(?:,?[ T]\d.*)?$"
)
_CODE = r"^\p{L}+[-_/]?\d"
_ID_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|uuid|key|no|nr|number)\.?$|^(?:index|idx|row|#|unnamed: 0)$)|[a-z]I[dD]$")


def decide(table: Table, name: str, rows: np.ndarray, kind: str | None = None) -> Column | str:
    """The step that reads a column, or the reason to leave it out. `kind` overrides the guess.

    All rows show how the column is written, but only the training `rows` show what is in it.
    """
    cells = table.column(name).gather(rows)
    if not cells.count():
        return "empty"
    numbers = None if kind == "category" else read_numbers(table, name) if kind else as_numbers(table, name)
    if numbers is not None:
        values = numbers.sure(table, name, "" if kind else ", or name the column with --categorical or --ignore")[rows]
        if np.isnan(values).all():
            return "empty"
        return (
            "always the same"
            if np.all(values == values[0])
            else NumberColumn.fit(name, numbers, rows, origin_of(values))
        )
    if not kind and _share(_sample(cells).str.contains(_DATE)) >= 0.9:
        return "dates, which are not used"
    if cells.n_unique() == 1:
        return "always the same"
    column = CategoryColumn.fit(name, cells)
    if not kind and np.mean(column.read(table, name)[rows] != 0) < 0.05:
        return "names, ids or free text, whose values hardly repeat"
    return column


def is_id(table: Table, name: str) -> bool:
    """Whether a column counts the rows, or is named like an id and holds whole numbers that hardly repeat."""
    values = table.column(name).cast(pl.Float64, strict=False).to_numpy()
    if len(values) < 10 or not np.all(values == np.round(values)):
        return False
    if _ID_NAME.search(name):
        return len(np.unique(values)) >= 0.95 * len(values)
    counts_up = 0 <= values[0] <= 2 and values[-1] <= 1.5 * len(values) and np.all(np.diff(values) > 0)
    return bool(counts_up) and len(table.names) > 4  # among so few columns it is more likely a day or a dose


def as_numbers(table: Table, name: str) -> Numbers | None:
    """The column as numbers if that is what it is meant to hold, even if some cells are spoiled."""
    cells = table.column(name)
    if not is_number(_sample(cells)).any() and not is_number(cells.drop_nulls().unique().head(_SAMPLE)).any():
        return None
    numbers = read_numbers(table, name)
    words = cells.filter(numbers.words)
    if words.is_empty():
        return numbers
    count = np.count_nonzero(~np.isnan(numbers.values))
    if len(words) == 1 and numbers.words[0] and count > 1:
        return numbers  # probably a row of units, which must not pass for a category
    if len(words) > max(1, 0.1 * count) or cells.n_unique() <= _FEW or _share(words.str.contains(_CODE)) > 0.5:
        return None
    return numbers


def _sample(cells: pl.Series) -> pl.Series:
    filled = cells.drop_nulls()
    return filled.gather_every(1 + len(filled) // _SAMPLE)


def _share(flags: pl.Series) -> float:
    return int(flags.sum()) / max(1, len(flags))
