"""Numbers as people write them: decimal commas, thousands separators, currency and percent signs, marks for a gap."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ranvier.data.table import Table

# These mean "no value" among numbers only. In a column of words, NA may be Namibia.
_GAP = (
    r"(?i)^(?:[?.*\-–—]+|n[./]?\s?[ad]\.?|<na>|[+-]?(?:nan|inf|infinity|∞)|null|nil|none|missing|unknown|undefined"  # noqa: RUF001
    r"|not (?:available|applicable)|\\n|#[\p{L}/]+0?[!?]?)$"
)
_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|INR|kr\.?|zł)"
_SAMPLE = 1000


def _written_with(decimal: str, thousands: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands} '’]\d{{3}})+|[1-9]\d?(?:[{thousands}]\d\d)+[{thousands}]\d{{3}})"  # noqa: RUF001
    return rf"^[+-]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?$"


_POINT, _COMMA = _written_with(".", ","), _written_with(",", ".")


@dataclass(frozen=True)
class Numbers:
    """One column read as numbers. Each array has an entry per row."""

    values: np.ndarray  # float64; NaN where the cell is blank, marks a gap or is a word
    words: np.ndarray  # the cell is neither a number nor a gap
    percent: np.ndarray  # the cell has a percent sign; 12% is read as 12
    unclear: np.ndarray  # nothing tells whether the cell's point or comma is decimal

    def sure(self, table: Table, name: str, way_out: str = "") -> np.ndarray:
        """The values, or an error that names the first cell that cannot be read for certain."""
        if self.words.any():
            row = int(self.words.argmax())
            has_number = is_number(pl.Series(table.cells.row(row), dtype=pl.String)).any()
            units = "" if row or has_number else " If this row holds units, delete it."
            raise table.bad_cell(name, row, f"is not a number.{units} Correct or empty the cell{way_out}.")
        if self.unclear.any():
            problem = "could have a decimal mark or a thousands separator, and the other numbers do not settle which."
            way_out = "Save the file with one decimal mark and no thousands separators, or with one more decimal."
            raise table.bad_cell(name, int(self.unclear.argmax()), f"{problem} {way_out}")
        return self.values


def read_numbers(table: Table, name: str) -> Numbers:
    """The column `name` as numbers, with the decimal mark that the column, or else the table, shows to be in use."""
    cells = table.column(name)
    values = cells.cast(pl.Float64, strict=False)
    if values.null_count() == cells.null_count() and table.separator in (",", None):
        nowhere = np.zeros(len(cells), dtype=bool)
        return Numbers(_finite(values), nowhere, nowhere, nowhere)

    # The patterns cost more than the lookup, so each distinct spelling is read once.
    spellings = cells.drop_nulls().unique()
    bare = _bare(spellings)
    by_point, by_comma = bare.str.contains(_POINT), bare.str.contains(_COMMA)
    either = by_point & by_comma & bare.str.contains("[.,]")
    decimal = _decimal_mark(bare) or (_table_mark(table, bare.filter(either)) if either.any() else ".")
    readable = by_comma if decimal == "," else by_point
    digits = bare.str.replace_all(rf"[^\d{decimal or '.'}eE+-]", "").str.replace(",", ".", literal=True)
    meanings = pl.DataFrame(
        {
            "value": digits.cast(pl.Float64, strict=False).set(~readable, None),
            "word": ~(by_point | by_comma | bare.str.contains(_GAP) | spellings.str.contains(_GAP)),
            "percent": spellings.str.contains("%", literal=True),
            "unclear": ((by_point | by_comma) & ~readable) | (either & (decimal is None)),
        }
    )
    rows = meanings.select(pl.all().gather(cells.replace_strict(spellings, np.arange(len(spellings)), default=None)))
    return Numbers(_finite(rows["value"]), *(rows[flag].fill_null(False).to_numpy() for flag in rows.columns[1:]))


def is_number(cells: pl.Series) -> pl.Series:
    """Whether each cell is a number under either decimal mark."""
    return _bare(cells).str.contains(f"{_POINT}|{_COMMA}").fill_null(False)


def origin_of(values: np.ndarray) -> float:
    """The median of numbers that lie so close together, as timestamps do, that float32 would blur them. Otherwise 0."""
    least, low, median, high, most = np.nanquantile(values, [0, 0.25, 0.5, 0.75, 1])
    return float(median) if abs(median) / 1e4 > (high - low or most - least) else 0.0


def _bare(cells: pl.Series) -> pl.Series:
    """The cells without currency and percent signs, and with an accountant's (12) as -12."""
    text = cells.str.normalize("NFKC").str.replace("\u2212", "-", literal=True)
    text = text.str.replace(rf"^([(+-]?)\s*{_CURRENCY}\s*", "${1}").str.replace(rf"\s*(?:{_CURRENCY}|%)(\)?)$", "${1}")
    return text.str.replace(r"^\((.*)\)$", "-${1}")


def _decimal_mark(bare: pl.Series) -> str | None:
    """The decimal mark that more of these numbers need, if any needs one."""
    by_point, by_comma = bare.str.contains(_POINT), bare.str.contains(_COMMA)
    points, commas = int((by_point & ~by_comma).sum()), int((by_comma & ~by_point).sum())
    return None if points == commas == 0 else "." if points >= commas else ","


def _table_mark(table: Table, doubtful: pl.Series) -> str | None:
    """The decimal mark for numbers such as 1,234 and 1.234, going by the other columns and then by the separator."""
    if table.separator in (",", None):
        return "."
    if mark := _decimal_mark(_bare(pl.concat(table.cells.head(_SAMPLE).get_columns()))):
        return mark
    # Semicolons are what spreadsheets write where the comma is decimal, so there even 1.234 is in doubt.
    return None if table.separator == ";" or doubtful.str.contains(",", literal=True).any() else "."


def _finite(values: pl.Series) -> np.ndarray:
    array = values.to_numpy()
    return np.where(np.isfinite(array), array, np.nan)
