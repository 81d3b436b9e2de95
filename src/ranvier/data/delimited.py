"""CSV and its relatives: finding the table inside a file as it was saved, and writing one that is safe to open."""

import bz2
import csv
import gzip
import io
import itertools
import logging
import lzma
import re
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import polars as pl
from bs4.dammit import UnicodeDammit

from ranvier.data.numbers import is_number, read_numbers
from ranvier.data.table import Table, name_key, tidy
from ranvier.data.words import counted, fold, listing
from ranvier.errors import InputError
from ranvier.files import PathLike

MAX_BYTES = 4 * 2**30
MAX_COLUMNS = 50_000

_SEPARATORS = "\t;,|"  # a tie goes to the earlier one
_HEADER_WITHIN = 100  # lines
_BATCH_CELLS = 2**18
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"PAR1": "a Parquet file",
    b"\x1f\x8b": "compressed, but its name does not end in .gz",
}
_TOTAL = re.compile(r"(grand |sub-?)?(totals?|totale|totaal|sum|summe|gesamt):?")

log = logging.getLogger(__name__)


def read_delimited(path: PathLike, wanted: Collection[str] = ()) -> Table:
    """The table in a delimited text file, without titles, blank rows, totals and footnotes.

    `wanted` are names that the header should hold. They settle which row it is, and which separator.
    """
    source = str(path)
    lines = _open_text(Path(path))
    head = list(itertools.islice(lines, 2 * _HEADER_WITHIN))
    csv.field_size_limit(max(csv.field_size_limit(), 2**30))  # the default refuses a long text in one cell
    separator, start = _layout(head, {name_key(name) for name in wanted})
    rows = _rows(itertools.chain(head[start:], lines), separator, start, source)
    _, header = next(rows, (0, []))
    header = tidy(pl.DataFrame({"name": header}, schema={"name": pl.String}))["name"].to_list()
    _check_header(header, source)
    if any(line.strip() for line in head[:start]):
        log.info("%s: the column names are on line %d; the lines above are skipped.", source, start + 1)
    blank: list[int] = []
    cells, places = _collect(_noting_blanks(rows, blank), header, source)
    gaps = np.setdiff1d(blank, places).astype(np.int64)
    table = _without_totals(Table(cells, source, places, separator))
    return replace(table, gaps=[line for line in gaps.tolist() if len(table) and line < table.places[-1]])


def write_csv(columns: Mapping[str, np.ndarray], file: BinaryIO) -> None:
    """Write columns as UTF-8 CSV. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    frame = pl.DataFrame([_inert(pl.Series(name, values)) for name, values in columns.items()])
    for index, part in enumerate(frame.iter_slices(100_000)):
        file.write(part.write_csv(include_header=index == 0).encode())


def _inert(cells: pl.Series) -> pl.Series:
    if cells.dtype != pl.String:
        return cells
    risky = cells.str.contains(r"^[=+\-@\t\r]") & ~cells.str.contains(r"^[+-]+$") & ~is_number(cells)
    return ("'" + cells).zip_with(risky, cells).rename(cells.name)


def _open_text(path: Path) -> Iterator[str]:
    content = io.BytesIO()
    with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
        try:
            while block := file.read(2**24):
                if content.tell() + len(block) > MAX_BYTES or path.stat().st_size > MAX_BYTES:
                    raise InputError(f"{path} holds over {MAX_BYTES / 2**30:g} GiB of text, the limit. Split the file.")
                content.write(block)
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            raise InputError(f"{path} cannot be read to its end: {error}") from None
    raw = content.getvalue()
    for magic, what in _OTHER_FORMATS.items():
        if raw.startswith(magic):
            raise InputError(f"{path} is {what}. Save the table as CSV.")
    decoded = UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252"])
    text = decoded.unicode_markup or ""
    if text and (decoded.contains_replacement_characters or text.count("\0", 0, 200) > 20):
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save the table as CSV in UTF-8.")
    return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")  # a StringIO takes 4 bytes a letter


def _layout(head: list[str], wanted: set[str]) -> tuple[str, int]:
    """The separator and the index of the header's line that make the most sense of a file's first lines."""
    candidates = []
    for separator in _SEPARATORS:
        # A row from every line, so that a stray quote in a title cannot swallow the header.
        rows = [_first_row(head[index:], separator) for index in range(len(head))]
        filled = [any(map(str.strip, row)) + sum(map(bool, map(str.strip, row[1:]))) for row in rows]
        usual = Counter(count for count in reversed(filled) if count).most_common(1)
        broad = [index for index, count in enumerate(filled[:_HEADER_WITHIN]) if usual and 2 * count > usual[0][0]]
        for index in broad:
            row = rows[index]
            hits = len(wanted.intersection(name_key(cell) for cell in row if not cell[:1].isdigit() or cell in wanted))
            alike = sum(len(later) == len(row) for later in rows[index:])
            candidates.append(((hits, filled[index] > 1, alike), separator, index))
    return max(candidates, key=lambda candidate: candidate[0])[1:] if candidates else (",", 0)


def _first_row(lines: list[str], separator: str) -> list[str]:
    """The row that starts on the first line, with line breaks in quotes; or that line alone if its quotes are stray."""
    try:
        return next(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return next(csv.reader(lines[:1], delimiter=separator, skipinitialspace=True))


def _rows(lines: Iterable[str], separator: str, skipped: int, source: str) -> Iterator[tuple[int, list[str]]]:
    """Each row with the number of the line on which it starts."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for row in reader:
            yield line, row
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        way_out = 'A value that opens with a quote must end with one, and a quote inside it is written "".'
        raise InputError(f"{source}, line {line}: the quotes do not match ({error}). {way_out}") from None


def _noting_blanks(rows: Iterator[tuple[int, list[str]]], blank: list[int]) -> Iterator[tuple[int, list[str]]]:
    for line, row in rows:
        if not any(row):
            blank.append(line)
        yield line, row


def _check_header(header: list[str], source: str) -> None:
    if not any(header):
        raise InputError(f"{source} is empty. A table needs a row of column names and rows of values below it.")
    if len(header) > MAX_COLUMNS:
        raise InputError(f"{source} has {len(header):,} columns, and the limit is {MAX_COLUMNS:,}.")
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"{source} has more than one column named {listing(repeated)}. Rename or delete the others.")


def _collect(rows: Iterator[tuple[int, list[str]]], header: list[str], source: str) -> tuple[pl.DataFrame, np.ndarray]:
    """The cells under the header's names, and each row's line."""
    named = {name: index for index, name in enumerate(header) if name}
    even = _even(rows, len(header), max(named.values()) + 1, source)
    frames, places, unnamed = [pl.DataFrame(schema=dict.fromkeys(named, pl.String))], [np.zeros(0, np.int64)], set()
    while batch := list(itertools.islice(even, max(1024, _BATCH_CELLS // len(header)))):
        flat = pl.Series(list(itertools.chain.from_iterable(row for _, row in batch)), dtype=pl.String)
        flat = tidy(flat.to_frame()).to_series()
        columns = [flat.gather_every(len(header), index) for index in range(len(header))]
        unnamed |= {index + 1 for index, name in enumerate(header) if not name and columns[index].count()}
        is_data: Any = flat.is_not_null().to_numpy().reshape(len(batch), -1).any(axis=1) | (len(header) == 1)
        # Files that were joined end to end repeat their header.
        is_data &= ~(flat.eq_missing(pl.Series(header * len(batch)))).to_numpy().reshape(len(batch), -1).all(axis=1)
        frames.append(pl.DataFrame({name: columns[index] for name, index in named.items()}).filter(is_data))
        places.append(np.array([line for line, _ in batch])[is_data])
    if unnamed:
        log.info("%s: column %s has no name and is left out.", source, ", ".join(map(str, sorted(unnamed))))
    return pl.concat(frames), np.concatenate(places)


def _even(
    rows: Iterator[tuple[int, list[str]]], width: int, least: int, source: str
) -> Iterator[tuple[int, list[str]]]:
    """The rows, each `width` long. A row with too few or too many values is an error: its values may have shifted."""

    def uneven(line: int, row: list[str]) -> InputError:
        way_out = (
            "Put quotes around a value that holds the separator." if len(row) > width else "Complete or delete it."
        )
        return InputError(f"{source}, line {line}: {counted(len(row), 'value')} under {least} column names. {way_out}")

    footnote = None
    for line, row in rows:
        if len(row) != width or footnote:
            if not "".join(row).strip():
                continue
            if len(row) == 1 < least and not is_number(pl.Series(row))[0]:  # a number starts a row that was cut off
                footnote = footnote or (line, row)
                continue
            if footnote or len(row) < least or "".join(row[width:]).strip():
                raise uneven(*(footnote or (line, row)))
            row = (row + [""] * width)[:width]
        yield line, row
    if footnote:
        log.warning("%s: the note from line %d on is skipped.", source, footnote[0])


def _without_totals(table: Table) -> Table:
    """The table without its last row, if that adds up the others."""
    if len(table) < 3:
        return table
    last = pl.Series(table.cells.row(-1), dtype=pl.String)
    numeric = [name for name, number in zip(table.names, is_number(last)) if number]
    labels = [(name, word) for name, word in zip(table.names, last) if word and _TOTAL.fullmatch(fold(word))]
    sums = (_is_sum(read_numbers(table, name).values) for name in numeric)
    if any((table.column(name) == word).sum() == 1 for name, word in labels):
        is_total = last.has_nulls() or any(sums)
    else:
        is_total = len(table) > 5 and len(numeric) >= max(1 + (not last.has_nulls()), last.count() - 1) and all(sums)
    if not is_total:
        return table
    log.warning("%s: line %d holds totals and is skipped.", table.source, table.places[-1])
    return table.take(np.arange(len(table) - 1))


def _is_sum(values: np.ndarray) -> bool:
    parts = np.nan_to_num(values[:-1])
    return bool(np.count_nonzero(parts) > 1 and values[-1] != 0 and np.isclose(parts.sum(), values[-1], 1e-4, 0))
