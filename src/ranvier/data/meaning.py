"""Deciding what a column means: a number, a category, or nothing that a model should learn from."""

import re

import numpy as np
import polars as pl

from ranvier.data.columns import CategoryColumn, Column, NumberColumn
from ranvier.data.numbers import Numbers, is_number, read_numbers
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


def decide(table: Table, name: str, kind: str | None = None) -> Column | str:
    """The step that reads a column of training rows, or the reason to leave it out. `kind` overrides the guess."""
    cells = table.cells[name]
    if not cells.count():
        return "it is empty"
    if cells.n_unique() == 1:
        return "it has only one value"
    if kind == "category":
        return CategoryColumn.fit(name, table)
    if kind == "number":
        return NumberColumn.fit(name, read_numbers(table, name))
    if (numbers := as_numbers(table, name)) is not None:
        numbers.sure(table, name, ", or name the column with --categorical or --ignore")
        return "it is empty" if np.isnan(numbers.values).all() else NumberColumn.fit(name, numbers)
    if _share(_sample(cells).str.contains(_DATE)) >= 0.9:
        return "it holds dates, which are not used"
    column = CategoryColumn.fit(name, table)
    if np.mean(column.read(table, name) != 0) < 0.05:
        return "its values hardly repeat: a name, an id or free text"
    return column


def is_id(table: Table, name: str) -> bool:
    """Whether a column counts the rows, or is named like an id and holds whole numbers that hardly repeat."""
    values = table.cells[name].cast(pl.Float64, strict=False).to_numpy()
    if len(values) < 10 or not np.all(values == np.round(values)):
        return False
    if _ID_NAME.search(name):
        return len(np.unique(values)) >= 0.95 * len(values)
    return bool(0 <= values[0] <= 2 and values[-1] <= 1.5 * len(values) and np.all(np.diff(values) > 0))


def as_numbers(table: Table, name: str) -> Numbers | None:
    """The column as numbers if that is what it is meant to hold, even if some cells are spoiled."""
    cells = table.cells[name]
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
