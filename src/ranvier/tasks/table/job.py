"""From a table to a trained model: read, split, decide what each column means, train and score."""

import logging
from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from ranvier.data.columns import CategoryColumn, Column, NumberColumn
from ranvier.data.meaning import decide, is_id
from ranvier.data.sources import TableSource, read_table
from ranvier.data.splits import hold_out, originals, quantile_strata
from ranvier.data.table import Table, name_key
from ranvier.data.words import counted, listing
from ranvier.errors import InputError
from ranvier.files import PathLike
from ranvier.tasks.run import Run
from ranvier.tasks.table.model import TableModel, encode, overview, read_truth, reasons
from ranvier.tasks.table.recipe import Recipe, valid_share
from ranvier.tasks.table.target import decide_target, note_outlier
from ranvier.trained.outputs import Classes, Quantity
from ranvier.training import History
from ranvier.training.feed import seeded

MIN_ROWS = 4

log = logging.getLogger(__name__)


def train(
    data: TableSource,
    target: str | None = None,
    *,
    task: str | None = None,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    numeric: Sequence[str] = (),
    valid: TableSource | None = None,
    epochs: int | None = None,
    time_limit: float | None = None,
    seed: int = 0,
    checkpoint: PathLike | None = None,
    resume: bool | None = None,
    progress: Callable[[History], object] | bool = True,
) -> TableModel:
    """A model that predicts the column `target` from the others. `print` it to see what each was taken to mean.

    Args:
        data: The path of a CSV or TSV file, a dict of columns, or a list of rows as dicts.
        task: "classification" or "regression". By default the target's values decide.
        ignore, categorical, numeric: Columns to leave out, to read as categories and to read as numbers.
        valid: The table that picks the best epoch and gives the scores. By default, rows held out from `data`.
        epochs, time_limit: Passes over the data, by default set by its size; and seconds to fit training into.
        seed: Fixes the split, the first weights and the order of rows.
        checkpoint, resume, progress: As for `rv.fit`.
    """
    run = Run(epochs, time_limit, seed, checkpoint, resume, progress)
    table = read_table(data, [target] if target else [])
    if target is None:
        raise InputError(f"Name the column to predict with --target. {table.source} has {listing(table.names, 30)}.")
    (target,) = table.find([target], "target column")
    chosen = _choices(table, target, ignore=ignore, category=categorical, number=numeric)
    table, goal = decide_target(table, target, task)
    if len(table) < MIN_ROWS:
        raise InputError(f"{table.source} has {counted(len(table), 'row')}, and training needs at least {MIN_ROWS}.")
    truth = read_truth(table, goal)[1]
    if isinstance(goal, NumberColumn):
        note_outlier(table, target, truth)
    names = sorted(set(table.names) - {target}, key=lambda name: (name_key(name), name))  # whatever the file's order
    barred = _barred(table, names, chosen)

    if valid is None:
        original = originals(table, [name for name in names if name not in barred], target)
        rows, held_rows = _split(truth, original, seed)
        columns, left_out = _columns(table, rows, names, barred, chosen)
        held, held_truth = table.take(held_rows), truth[held_rows]
        table, truth = table.take(rows), truth[rows]
    else:
        columns, left_out = _columns(table, np.arange(len(table)), names, barred, chosen)
        held, held_truth = read_truth(read_table(valid, [target, *(column.name for column in columns)]), goal)
    log.info("%s", "\n".join(overview(columns, goal, left_out)))
    log.info("Training on %s and validating on %s.", counted(len(table), "row"), f"{len(held):,}")
    inputs, held_inputs = encode(table, columns), list(encode(held, columns).values())
    if valid is not None:
        _note_overlap([*inputs.values(), truth], [*held_inputs, held_truth], held.source)
    del table, held  # the text takes several times the memory of the arrays

    output = Quantity.fit(truth) if isinstance(goal, NumberColumn) else Classes(goal.values)
    recipe = Recipe.choose(len(truth), sum(isinstance(column, NumberColumn) for column in columns))
    with seeded(seed):
        pipeline = recipe.build(inputs, truth, columns, output)
    # A class that training never saw counts as a mistake in the scores, but has no loss.
    known = held_truth >= 0 if isinstance(goal, CategoryColumn) else slice(None)
    valid_data = [array[known] for array in (*held_inputs, held_truth)]
    training = run.fit(pipeline, [*inputs.values(), truth], valid_data, **recipe.settings(pipeline, len(truth), epochs))
    model = TableModel(columns, goal, left_out, pipeline, training, {})
    model.validate(held_inputs, held_truth)
    return model


def _choices(table: Table, target: str, **options: Sequence[str]) -> dict[str, str]:
    """What the user said of each column that they named."""
    chosen: dict[str, str] = {}
    for choice, names in options.items():
        for name in table.find([names] if isinstance(names, str) else names):
            if name == target:
                raise InputError(f"{name!r} is the target. Use --task to say whether it holds classes or a quantity.")
            if chosen.setdefault(name, choice) != choice:
                raise InputError(f"The column {name!r} is named in two of --ignore, --categorical and --numeric.")
    return chosen


def _barred(table: Table, names: list[str], chosen: dict[str, str]) -> dict[str, str]:
    """The columns that are left out whatever the split, each with the reason."""
    barred = {name: "ignored as asked" for name in names if chosen.get(name) == "ignore"}
    ids = [name for name in names if name not in chosen and len(names) > 1 and is_id(table, name)]
    return barred | dict.fromkeys(ids, "a row number or an id (--numeric keeps it)")


def _split(truth: np.ndarray, original: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The training rows and the held-out ones, stratified by the truth. Each row goes where its `original` does."""
    distinct = np.unique(original)
    strata = quantile_strata(truth[distinct]) if truth.dtype.kind == "f" else truth[distinct]
    held = distinct[hold_out(strata, valid_share(len(distinct)), seed)[1]]
    if not len(held) and len(distinct) < len(
        truth
    ):  # each class has one distinct row: it is a table to look things up in
        return _split(truth, np.arange(len(truth)), seed)
    is_held = np.isin(original, held)
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)


def _note_overlap(training: list[np.ndarray], held: list[np.ndarray], source: str) -> None:
    """Say so if most rows of the user's validation table are training rows."""
    seen, rows = (pl.DataFrame(np.column_stack(arrays), orient="row").hash_rows() for arrays in (training, held))
    if 2 * (count := int(np.isin(rows, seen).sum())) > len(rows):
        log.warning(
            "%s: %s also in the training table, so its scores may run high.",
            source,
            counted(count, "row is", "rows are"),
        )


def _columns(
    table: Table, rows: np.ndarray, names: list[str], barred: dict[str, str], chosen: dict[str, str]
) -> tuple[list[Column], dict[str, str]]:
    """The columns to learn from, fitted on the training `rows`, and the reason to leave out each of the others."""
    columns, left_out = [], {}
    for name in names:
        if isinstance(meaning := barred.get(name) or decide(table, name, rows, chosen.get(name)), str):
            left_out[name] = meaning
        else:
            columns.append(meaning)
    if not columns:
        why = "; ".join(reasons(left_out)) or "the target is its only column"
        raise InputError(f"{table.source} has no column to learn from ({why}).")
    return columns, left_out
