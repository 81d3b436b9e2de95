"""A trained table model: its columns, by name, become the inputs of its graph."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, Self

import numpy as np

from ranvier.data.columns import COLUMN_KINDS, CategoryColumn, Column, NumberColumn
from ranvier.data.sources import TableSource, read_table
from ranvier.data.table import Table
from ranvier.data.words import counted, listing
from ranvier.tasks.table.network import TableMLP
from ranvier.tasks.table.target import read_classes, with_target
from ranvier.trained.model import Trained
from ranvier.trained.parts import build

_INPUTS = {"numbers": (NumberColumn, np.float32), "categories": (CategoryColumn, np.int64)}
_MOST_LINES = 30  # of columns in an overview

log = logging.getLogger(__name__)


class TableModel(Trained):
    """Predicts one column of a table from others. Its methods take a path, a dict of columns or a list of dicts."""

    task = "table"
    architectures = {TableMLP.kind: TableMLP}

    def __init__(self, columns: list[Column], target: Column, left_out: dict[str, str], *common: Any) -> None:
        super().__init__(*common)
        self.columns = columns
        self.target = target
        self.left_out = left_out  # the training table's other columns, each with the reason

    def inputs(self, data: TableSource) -> list[np.ndarray]:
        table = read_table(data, [column.name for column in self.columns])
        if table.gaps:
            message = "%s: no answer is given for %s (the first on line %d), so those below stand higher."
            log.warning(message, table.source, counted(len(table.gaps), "blank row"), table.gaps[0])
        return list(encode(table, self.columns, note_unknown=True).values())

    def examples(self, data: TableSource) -> tuple[list[np.ndarray], np.ndarray]:
        table = read_table(data, [column.name for column in [*self.columns, self.target]])
        table, truth = read_truth(table, self.target)
        return list(encode(table, self.columns, note_unknown=True).values()), truth

    def describe_host(self) -> dict[str, Any]:
        target, *columns = ({"kind": column.kind, **asdict(column)} for column in [self.target, *self.columns])
        return {"columns": columns, "target": target, "left_out": self.left_out}

    @classmethod
    def restore(cls, host: Mapping[str, Any], *common: Any) -> Self:
        target, *columns = (build(COLUMN_KINDS, record) for record in [host["target"], *host["columns"]])
        return cls(columns, target, dict(host["left_out"]), *common)

    def overview(self) -> list[str]:
        return overview(self.columns, self.target, self.left_out)


def encode(table: Table, columns: Sequence[Column], note_unknown: bool = False) -> dict[str, np.ndarray]:
    """The graph's inputs by name, each (rows, columns of its kind). One that would have no columns is absent."""
    found = list(zip(columns, table.find([column.name for column in columns])))
    inputs = {}
    for key, (kind, dtype) in _INPUTS.items():
        if own := [(column, name) for column, name in found if isinstance(column, kind)]:
            inputs[key] = np.empty((len(table), len(own)), dtype)
        for index, (column, name) in enumerate(own):
            inputs[key][:, index] = values = column.read(table, name)
            if note_unknown and isinstance(column, CategoryColumn) and column.values:
                column.note_unknown(table, name, values)
    return inputs


def read_truth(table: Table, target: Column) -> tuple[Table, np.ndarray]:
    """The rows that have a target, and its values: class indices or float64 quantities."""
    (name,) = table.find([target.name], "target column")
    if isinstance(target, CategoryColumn):
        return read_classes(table, name, target.values)
    values = target.read(table, name)
    return with_target(table, name, ~np.isnan(values)), values[~np.isnan(values)]


def overview(columns: Sequence[Column], target: Column, left_out: Mapping[str, str]) -> list[str]:
    """What each column is taken to mean, as lines for a person."""
    if isinstance(target, CategoryColumn):
        lines = [f"Target: {target.name!r}, classification into {listing(target.values)}"]
    else:
        lines = [f"Target: {target.name!r}, regression"]
    groups: dict[str, list[str]] = {}
    for column in columns:
        groups.setdefault(str(column), []).append(column.name)
    used = [f"  {listing(names, _MOST_LINES)}: {meaning}" for meaning, names in groups.items()]
    more = [f"  and {len(used) - _MOST_LINES:,} more"] if len(used) > _MOST_LINES else []
    lines += ["Columns:", *used[:_MOST_LINES], *more]
    return lines + (["Left out:", *(f"  {line}" for line in reasons(left_out))] if left_out else [])


def reasons(left_out: Mapping[str, str]) -> list[str]:
    """Each reason to leave columns out, after their names."""
    names = {why: [name for name in left_out if left_out[name] == why] for why in dict.fromkeys(left_out.values())}
    return [f"{listing(names[why], _MOST_LINES)}: {why}" for why in names]
