"""The one way in for tables, whether they are files or already in memory."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from ranvier.data.delimited import read_delimited
from ranvier.data.table import Table, tidy
from ranvier.errors import InputError
from ranvier.files import PathLike

TableSource = PathLike | Mapping[str, Any] | Sequence[Mapping[str, Any]]


def read_table(data: TableSource, wanted: Collection[str] = ()) -> Table:
    """The table in a file, a dict of columns or a list of rows as dicts. It has at least one row.

    `wanted` are column names that the caller will ask for, which help to find a file's header.
    """
    table = read_delimited(data, wanted) if isinstance(data, str | os.PathLike) else _from_memory(data)
    if not len(table):
        raise InputError(f"{table.source} has no rows of values.")
    return table


def _from_memory(data: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> Table:
    if isinstance(data, Sequence) and all(isinstance(row, Mapping) for row in data):
        data = {name: [row.get(name) for row in data] for name in dict.fromkeys(key for row in data for key in row)}
    if not isinstance(data, Mapping):
        raise TypeError(f"a table is a path, a dict of columns or a list of dicts, not this {type(data).__name__}")
    if any(isinstance(column, str) or not isinstance(column, Collection) for column in data.values()):
        raise InputError("Each column must be a list or an array. Give a single row as a list of one dict.")
    if len(lengths := {len(column) for column in data.values()}) > 1:
        raise InputError(f"The columns must be equally long, but have from {min(lengths)} to {max(lengths)} values.")
    cells = tidy(pl.DataFrame({str(name): _as_text(column) for name, column in data.items()}))
    return Table(cells, "the table", np.arange(1, len(cells) + 1))


def _as_text(column: Collection[Any]) -> pl.Series:
    if isinstance(column, np.ndarray) and column.dtype.kind in "iuf" and column.ndim == 1:
        return pl.Series(column, nan_to_null=True).cast(pl.String)
    return pl.Series([None if value is None or value != value else str(value) for value in column], dtype=pl.String)
