"""The column to predict: which rows have it, whether it holds classes or a quantity, and its values."""

import logging

import numpy as np

from ranvier.data.columns import CategoryColumn, Column, NumberColumn
from ranvier.data.meaning import as_numbers
from ranvier.data.numbers import read_numbers
from ranvier.data.table import Table
from ranvier.data.words import count_words, counted, listing, look_up
from ranvier.errors import InputError

MAX_CLASSES = 10_000

_MOST_NUMBERED_CLASSES = 20  # more distinct whole numbers than this are taken for a quantity

log = logging.getLogger(__name__)


def decide_target(table: Table, name: str, task: str | None) -> tuple[Table, Column]:
    """The rows that have a target, and the step that reads it: categories for classification."""
    if task not in (None, "classification", "regression"):
        raise InputError(f"There is no task {task!r} for a table. Choose classification or regression.")
    numbers = read_numbers(table, name) if task == "regression" else as_numbers(table, name)
    if numbers is not None and task != "classification":
        numbers.sure(table, name, "" if task else ", or add --task classification")
    known = (
        table.column(name).is_not_null().to_numpy() if numbers is None else ~np.isnan(numbers.values) | numbers.words
    )
    table = with_target(table, name, known)
    if numbers is not None and task != "classification":
        distinct = np.unique(numbers.values[known])
        most = MAX_CLASSES if table.column(name).str.contains(r"^0\d+$").any() else _MOST_NUMBERED_CLASSES  # as in 007
        few = len(distinct) <= min(most, len(table) / 4) and np.all(distinct == np.round(distinct))
        if len(distinct) == 1:
            raise _one_value(table, name)
        if task == "regression" or (len(distinct) > 2 and not few):
            return table, NumberColumn.fit(name, numbers, known)
    return table, CategoryColumn(name, _labels(table, name, are_numbers=numbers is not None))


def note_outlier(table: Table, name: str, truth: np.ndarray) -> None:
    """Name a value, such as 999999 for a gap, that lies so far from all others that it alone would set the model."""
    low, median, high = np.quantile(truth, [0.01, 0.5, 0.99])
    row = int(np.abs(truth - median).argmax())
    if abs(truth[row] - median) > 100 * (high - low) > 0:
        problem = "lies far from all other values and will outweigh them. If it is a mistake or marks a gap, empty it."
        log.warning("%s", table.bad_cell(name, row, problem))


def with_target(table: Table, name: str, known: np.ndarray) -> Table:
    """The rows whose target is `known`. The others are counted aloud."""
    if not known.any():
        raise InputError(f"{table.source}: the target column {name!r} has no values.")
    if known.all():
        return table
    log.warning("%s: left out %s without a value for %r.", table.source, counted(int((~known).sum()), "row"), name)
    return table.take(np.flatnonzero(known))


def read_classes(table: Table, name: str, labels: list[str]) -> tuple[Table, np.ndarray]:
    """The rows that have a class, and its index in `labels`: -1 for any other class."""
    cells = table.column(name)
    codes = look_up(cells, labels, unknown=-1, blank=-2)
    if (codes == -1).any() and (numbers := as_numbers(table, name)) is not None:
        codes = np.where((codes == -1) & np.isnan(numbers.values) & ~numbers.words, -2, codes)  # n/a among numbers
    known = codes != -2
    table = with_target(table, name, known)
    if len(new := cells.filter(codes == -1)):
        found = f"a class that the model does not know ({listing(new.unique(maintain_order=True), 3)})"
        if len(new) == len(table):
            raise InputError(f"{table.source}: every row has {found}. Its classes are {listing(labels)}.")
        log.warning("%s: %s with %s.", table.source, counted(len(new), "row"), found)
    return table, codes[known]


def _labels(table: Table, name: str, are_numbers: bool) -> list[str]:
    cells = table.column(name)
    where = f"{table.source}: the target column {name!r}"
    counts = count_words(cells) if cells.n_unique() <= 10 * MAX_CLASSES else None
    if counts is None or len(counts) > MAX_CLASSES:
        raise InputError(f"{where} has over {MAX_CLASSES:,} classes, which is the limit.")
    if len(counts) == 1:
        raise _one_value(table, name)
    if len(counts) > max(0.5 * len(table), 1):
        found = f"{len(counts):,} different values in {len(table):,} rows ({listing(counts, 3)})"
        raise InputError(f"{where} has {found}, too many to be classes. Choose another target, or add rows.")
    return sorted(counts, key=lambda label: (len(label) if are_numbers else 0, label.casefold(), label))


def _one_value(table: Table, name: str) -> InputError:
    value = listing([table.column(name)[0]])
    return InputError(f"{table.source}: the target column {name!r} has only one value, {value}. Learning needs two.")
