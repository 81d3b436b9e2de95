"""The default network and training settings for a table. They follow from its size."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

import ranvier as rv
from ranvier import optim
from ranvier.data.columns import CategoryColumn, Column
from ranvier.data.splits import quantile_strata
from ranvier.tasks.table.network import TableMLP
from ranvier.trained.outputs import Output
from ranvier.trained.pipeline import Pipeline
from ranvier.trained.steps import RobustScale
from ranvier.training import History

# Factors on the rate and on the weight decay, for the parameters in front of the dense layers.
_PACES = {"gain": (4, 0.25), "embedding.weight": (4, 0.25), "frequency": (0.3, 0), "phase": (0.3, 0)}


@dataclass(frozen=True)
class Recipe:
    """The settings that vary from table to table."""

    width: int
    waves: int
    dropout: float
    rate: float
    weight_decay: float
    batch_size: int
    epochs: int

    @classmethod
    def choose(cls, rows: int, numbers: int) -> Self:
        """The settings for `rows` training rows with `numbers` numeric columns."""

        def by_rows(points: Mapping[int, float]) -> float:
            """The value between the given ones, on logarithmic scales."""
            return float(np.exp(np.interp(np.log(rows), np.log(list(points)), np.log(list(points.values())))))

        batch_size = min(rows, 2 ** round(math.log2(by_rows({100: 32, 1000: 64, 10_000: 256, 1_000_000: 1024}))))
        steps = by_rows({100: 300, 1000: 1000, 10_000: 3000, 100_000: 5000, 1_000_000: 8000})
        return cls(
            width=128 if rows < 3000 else 192,
            waves=next(waves for waves in (6, 4, 2, 0) if numbers * waves <= min(512, max(64, rows // 8))),
            dropout=round(by_rows({500: 0.25, 10_000: 0.1, 200_000: 0.02}), 2),
            rate=by_rows({300: 0.005, 3000: 0.012}),
            weight_decay=by_rows({10_000: 0.1, 1_000_000: 0.01}),
            batch_size=batch_size,
            epochs=max(5, round(steps / math.ceil(rows / batch_size))),
        )

    def build(
        self, inputs: Mapping[str, np.ndarray], truth: np.ndarray, columns: Sequence[Column], output: Output
    ) -> Pipeline:
        """An untrained pipeline whose preprocessing is fitted on the training examples."""
        numbers = inputs.get("numbers", np.zeros((0, 0)))
        blank_seen = np.isnan(numbers).any(axis=0)
        network = TableMLP(
            numbers=numbers.shape[1],
            waves=self.waves,
            blanks=bool(blank_seen.any()),
            categories=[column.size for column in columns if isinstance(column, CategoryColumn)],
            embedding=8,
            hidden=[self.width] * 3,
            outputs=output.size,
            dropout=self.dropout,
        )
        with rv.no_grad():
            if network.waves:
                network.frequency.copy_(rv.from_numpy(_frequencies(numbers, self.waves)))
            if network.blanks:
                network.blank_seen.copy_(rv.from_numpy(blank_seen))
        steps = {name: [_scaling(numbers, truth)] if name == "numbers" else [] for name in inputs}
        return Pipeline(steps, network, output)

    def settings(self, pipeline: Pipeline, rows: int, epochs: int | None) -> dict[str, Any]:
        """The arguments for `rv.fit`."""
        groups: dict[tuple[float, float], list[rv.Tensor]] = {}
        for name, parameter in pipeline.network.named_parameters():
            groups.setdefault(_PACES.get(name, (1, 1)), []).append(parameter)
        parameters = [
            {"params": members, "lr": self.rate * rate, "weight_decay": self.weight_decay * decay}
            for (rate, decay), members in groups.items()
        ]
        epochs = epochs or self.epochs
        return {
            "optimizer": optim.AdamW(parameters, lr=self.rate, betas=(0.9, 0.95)),
            "average": 1 - 1 / (2 + 0.1 * epochs * rows / self.batch_size),  # over a tenth of the run
            "schedule": "linear",
            "batch_size": self.batch_size,
            "epochs": epochs,
            "callbacks": [partial(has_stalled, epochs)],
        }


def has_stalled(epochs: int, history: History) -> bool:
    """Whether a run of `epochs` should stop: its best epoch is long past, and the error is no longer on its way down.

    Much of the gain comes only once the rate has fallen, often after a rise in the error that lasts half the run.
    """
    if history.best is None or len(history) - history.best["epoch"] < max(10, round(0.6 * epochs)):
        return False
    errors, span = history["valid_error"], max(2, epochs // 20)
    return bool(np.mean(errors[-span:]) > 0.98 * np.mean(errors[-2 * span : -span]))


def valid_share(rows: int) -> float:
    """The share of a table to hold out: a fifth of a small one, a tenth of a large one, 20,000 rows at most."""
    return float(np.clip(500, 0.1 * rows, 0.2 * rows).clip(max=20_000)) / rows


def _scaling(numbers: np.ndarray, truth: np.ndarray) -> RobustScale:
    """Robust scaling, which in a table with few rows per column also shrinks columns that seem unrelated to the target.

    Left at full size, they would let the network learn the rows by heart before it finds the columns that matter.
    """
    step = RobustScale.fit(numbers)
    least = len(numbers) / (10 * numbers.shape[1])
    if least < 1:
        x = np.nan_to_num(step(rv.from_numpy(numbers)).numpy())
        x = (x - x.mean(axis=0)) / (x.std(axis=0) + 1e-6)
        groups = truth if truth.dtype.kind == "i" else quantile_strata(truth, 3)
        # Analysis of variance: how much more a column's mean differs between the groups than chance would have it.
        between = [x[groups == group].sum(axis=0) ** 2 / np.sum(groups == group) for group in np.unique(groups)]
        excess = np.sum(between, axis=0) - (len(between) - 1)
        step.spread /= rv.from_numpy(np.clip(excess / max(excess.max(), 1), least, 1).astype(np.float32))
    return step


def _frequencies(numbers: np.ndarray, waves: int) -> np.ndarray:
    """Cycles per unit for each column's waves: from slow, to as fine as its values and the rows can pin down."""
    distinct = np.array([len(np.unique(column)) for column in numbers[:: 1 + len(numbers) // 20_000].T])
    finest = np.clip(np.minimum(distinct, len(numbers) / 50) / 16, 0.3, 16)
    return np.geomspace(0.1, finest, waves, axis=1).astype(np.float32)
