"""What a training run has done so far."""

from __future__ import annotations

import csv
import io
from dataclasses import dataclass, field
from typing import Literal

from ranvier.files import PathLike, atomic_write

Reason = Literal["finished", "patience", "time limit", "callback", "interrupted"]


@dataclass
class History:
    """The record of a run of `rv.fit`. `history["valid_loss"]` lists that figure for each epoch."""

    # One for each epoch: "epoch" (from 1), "step", "seconds", "lr", "loss", and with validation data "valid_loss"
    # and "valid_<metric>". A custom step's figures stand under their own names.
    records: list[dict[str, float]] = field(default_factory=list)
    best: dict[str, float] | None = None  # the record of the best epoch on the validation data
    steps: int = 0  # optimizer steps taken
    fraction: float = 0.0  # how much of the run is done, from 0 to 1
    seconds: float = 0.0  # with those before a resume
    notes: list[str] = field(default_factory=list)  # each recovery from a non-finite number
    stopped: Reason | None = None  # why it ended; None while it runs

    def __getitem__(self, name: str) -> list[float]:
        if self.records and name not in self.records[0]:
            raise KeyError(f"The history has no {name!r}. It has: {', '.join(self.records[0])}.")
        return [record[name] for record in self.records]

    def __len__(self) -> int:
        return len(self.records)

    def __str__(self) -> str:
        last = self.records[-1] if self.records else {}
        figures = [f"{name} {value:.4g}" for name, value in last.items() if name not in ("step", "seconds", "lr")]
        return ", ".join([f"{self.fraction:.0%}", f"{self.seconds:.1f} s", *figures])

    def to_csv(self, path: PathLike) -> None:
        """Write one row for each epoch."""
        text = io.StringIO()
        writer = csv.DictWriter(text, list(self.records[0]) if self.records else [])
        writer.writeheader()
        writer.writerows(self.records)
        with atomic_write(path) as file:
            file.write(text.getvalue().encode())
