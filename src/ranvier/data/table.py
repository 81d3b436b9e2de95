"""A table whose cells are still text, and which can say where each cell came from."""

import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from ranvier.data.words import fold, listing
from ranvier.errors import InputError

_PADDING = " \t\r\n\0\u00a0\u2007\u202f\u3000\u200b\ufeff"


@dataclass(frozen=True)
class Table:
    """Named columns of text. Cells have no padding, and an empty cell is null."""

    cells: pl.DataFrame
    source: str  # the file's name, for messages
    places: np.ndarray  # each row's line in the file, from 1
    separator: str | None = None  # of a delimited file: a hint at how its numbers are written
    gaps: Sequence[int] = ()  # the lines of blank rows that were skipped, above the last row

    def __len__(self) -> int:
        return len(self.places)

    @property
    def names(self) -> list[str]:
        return self.cells.columns

    def column(self, name: str) -> pl.Series:
        """The cells under `name`. They do not carry it along, since Polars would take * or ^a$ for a pattern."""
        return self.cells.get_column(name).rename("cells")

    def take(self, rows: np.ndarray) -> Self:
        """The table of the given row indices."""
        return replace(self, cells=self.cells[rows], places=self.places[rows])

    def find(self, names: Sequence[str], role: str = "column") -> list[str]:
        """The table's own spelling of each name, which may differ in letter case, spacing and underscores."""
        exact = set(self.names)
        loose: dict[str, list[str]] = {}
        for own in sorted(exact - set(names)):
            loose.setdefault(name_key(own), []).append(own)
        matches = {name: [name] if name in exact else loose.get(name_key(name), []) for name in names}
        if missing := [name for name in names if not matches[name]]:
            near = difflib.get_close_matches(name_key(missing[0]), loose, n=1)
            raise InputError(f"{self.source} has no {role} {listing(missing)}. {self._hint(near and loose[near[0]])}")
        for name, own_names in matches.items():
            if len(own_names) > 1:
                raise InputError(f"{self.source}: {name!r} could be any of {listing(own_names)}. Spell it exactly.")
        return [matches[name][0] for name in names]

    def bad_cell(self, name: str, row: int, problem: str) -> InputError:
        """The error for one cell: its place, its column and its value, followed by `problem`."""
        place = f"{'line' if self.separator else 'row'} {self.places[row]}"
        return InputError(f"{self.source}, {place}, column {name!r}: {listing([self.column(name)[row]])} {problem}")

    def _hint(self, near: Iterable[str]) -> str:
        if near:
            return f"Did you mean {listing(near)}?"
        if 2 * pl.Series(self.names, dtype=pl.String).cast(pl.Float64, strict=False).count() > len(self.names):
            return f"Its first row holds {listing(self.names, 4)}: add a row of column names above it."
        return f"Its columns are {listing(self.names, 30)}."


def name_key(name: str) -> str:
    """What two spellings of one column name have in common."""
    return re.sub(r"[\s_-]+", "", fold(name))


def tidy(cells: pl.DataFrame) -> pl.DataFrame:
    """The same cells as text without padding, and null where nothing is left."""
    return cells.select(pl.all().cast(pl.String).str.strip_chars(_PADDING).replace("", None))
