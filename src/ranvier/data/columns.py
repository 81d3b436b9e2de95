"""The host steps of a table model: each turns one column of text into one input, as it did in training."""

import logging
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import polars as pl

from ranvier.data.numbers import Numbers, read_numbers
from ranvier.data.table import Table
from ranvier.data.words import count_words, counted, listing, look_up

MAX_CATEGORIES = 10_000
MAX_NUMBER = 1e37  # sums and differences of two still fit float32

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NumberColumn:
    """A column of numbers, NaN where there is none."""

    kind: ClassVar[str] = "number"
    name: str
    percent: bool  # whether it was written with percent signs
    digits: int  # before the decimal mark, in its largest value; tells fractions from percentage points
    origin: float = 0.0  # taken off each value

    @classmethod
    def fit(cls, name: str, numbers: Numbers, rows: np.ndarray, origin: float = 0.0) -> Self:
        largest = np.nanmax(np.abs(numbers.values[rows]), initial=1)
        return cls(name, bool(numbers.percent.any()), int(np.ceil(np.log10(largest))), origin)

    def read(self, table: Table, name: str) -> np.ndarray:
        """The float64 values of the table's column `name`, counted from `origin`."""
        numbers = read_numbers(table, name)
        values = numbers.sure(table, name)
        size = np.abs(values)
        if (huge := size > MAX_NUMBER).any():
            raise table.bad_cell(name, int(huge.argmax()), f"is beyond ±{MAX_NUMBER:g}. Empty it or use a larger unit.")
        if self.percent and (fraction := ~numbers.percent & (size > 0) & (size < 1)).any():
            problem = "has no percent sign in a column of percentages, and could be a fraction. Write it with the sign."
            raise table.bad_cell(name, int(fraction.argmax()), problem)
        if not self.percent and self.digits < 2 and numbers.percent.any():
            if self.digits == 0 and np.nanmax(size) > 2:  # too large for what was seen, so those were fractions
                return np.where(numbers.percent, values / 100, values) - self.origin
            problem = "has a percent sign, which this column had not in training. Write it as it was written there."
            raise table.bad_cell(name, int(numbers.percent.argmax()), problem)
        return values - self.origin

    def __str__(self) -> str:
        return "percentage" if self.percent else "number"


@dataclass(frozen=True)
class CategoryColumn:
    """A column of categories, as codes: 0 for one that is rare or new, 1 for a blank, then one for each of `values`."""

    kind: ClassVar[str] = "category"
    name: str
    values: list[str]

    @classmethod
    def fit(cls, name: str, cells: pl.Series) -> Self:
        """Give a code to each value that is frequent enough to learn from."""
        counts = count_words(cells)
        least = 1 if len(counts) <= min(30, len(cells) / 3) else 2 if len(counts) <= 30 else 5
        common = [word for word, count in counts.items() if count >= least]
        return cls(name, sorted(common[:MAX_CATEGORIES], key=str.casefold))

    @property
    def size(self) -> int:
        return len(self.values) + 2

    def read(self, table: Table, name: str) -> np.ndarray:
        """The int64 codes of the table's column `name`."""
        return look_up(table.column(name), self.values, unknown=0, blank=1, start=2)

    def note_unknown(self, table: Table, name: str, codes: np.ndarray) -> None:
        """Say which of the table's values the model has no code for."""
        if len(unknown := table.column(name).filter(codes == 0)):
            examples = listing(unknown.unique(maintain_order=True), 3)
            message = "%s, column %r: %s with a category that was rare or absent in training (%s)."
            log.warning(message, table.source, name, counted(len(unknown), "row"), examples)

    def __str__(self) -> str:
        return f"category: {listing(self.values, 4)}" if self.values else "category: only whether it is blank"


Column = NumberColumn | CategoryColumn
COLUMN_KINDS: dict[str, type[Column]] = {"number": NumberColumn, "category": CategoryColumn}
