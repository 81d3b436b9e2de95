"""The options of a training run that all tasks share, and the way from them to `rv.fit`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ranvier.errors import InputError
from ranvier.files import PathLike
from ranvier.trained.pipeline import Pipeline
from ranvier.training import History, fit


@dataclass(frozen=True)
class Run:
    """What a user may say about any run. It is checked when made, which is before any data is read."""

    epochs: int | None
    time_limit: float | None
    seed: int
    checkpoint: PathLike | None
    resume: bool | None
    progress: Callable[[History], object] | bool

    def __post_init__(self) -> None:
        if self.epochs is not None and self.epochs < 1:
            raise InputError(f"The number of epochs must be 1 or more, not {self.epochs}.")
        if self.time_limit is not None and not 0 < self.time_limit < math.inf:
            raise InputError(f"The time limit must be a number of seconds above 0, not {self.time_limit:g}.")
        if not 0 <= self.seed < 2**63:
            raise InputError(f"The seed must be from 0 to 2**63 - 1, not {self.seed}.")

    def fit(
        self, pipeline: Pipeline, data: Sequence[np.ndarray], valid: Sequence[np.ndarray], **recipe: Any
    ) -> dict[str, Any]:
        """Train `pipeline` with the `recipe` arguments of `rv.fit`, and return the facts that its file keeps."""
        history = fit(
            pipeline,
            (*data[:-1], pipeline.output.encode(data[-1])),
            valid=(*valid[:-1], pipeline.output.encode(valid[-1])),
            loss=pipeline.output.loss,
            metrics={"error": pipeline.output.error},
            minimize="error",
            time_limit=self.time_limit,
            seed=self.seed,
            checkpoint=self.checkpoint,
            resume=self.resume,
            progress=self.progress,
            **recipe,
        )
        best = int(history.best["epoch"]) if history.best else len(history)
        ended = "patience" if history.stopped == "callback" else history.stopped  # a recipe's callback stops it early
        facts = {"rows": len(data[0]), "epochs": len(history), "best_epoch": best, "ended": ended}
        return {**facts, "seed": int(self.seed)}
