"""What a model answers. Each kind has its loss, its last step in the graph, its answers and its scores."""

from typing import Any, Self

import numpy as np

import ranvier as rv
import ranvier.nn.functional as F
from ranvier.data.numbers import origin_of
from ranvier.trained.parts import Part


class Output(Part):
    """Turns a network's raw values, (rows, size), into the user's terms."""

    size: int

    def encode(self, truth: np.ndarray) -> np.ndarray:
        """The truth as `loss` and `error` take it."""
        return truth

    def loss(self, raw: rv.Tensor, truth: rv.Tensor) -> rv.Tensor:
        """What training minimises."""
        raise NotImplementedError

    def error(self, raw: rv.Tensor, truth: rv.Tensor) -> rv.Tensor:
        """What picks the best epoch on validation data."""
        return self.loss(raw, truth)

    def calibrate(self, values: np.ndarray, truth: np.ndarray) -> None:
        """Adjust `forward` to what it gave on validation data, if this kind has anything to adjust."""

    def answers(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """The columns of a prediction, `prediction` first, from what `forward` gave."""
        raise NotImplementedError

    def scores(self, values: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
        """How well what `forward` gave agrees with the truth."""
        raise NotImplementedError


class Classes(Output):
    """One of a list of labels. The graph gives probabilities; the truth is a label's index, or -1 for another label."""

    kind = "classes"
    sharpness: rv.Tensor

    def __init__(self, labels: list[str]) -> None:
        super().__init__(labels=labels)
        self.labels = labels
        self.size = len(labels)
        self.register_buffer("sharpness", rv.ones(1))

    def forward(self, raw: rv.Tensor) -> rv.Tensor:
        return F.softmax(raw * self.sharpness, dim=-1)

    def loss(self, raw: rv.Tensor, truth: rv.Tensor) -> rv.Tensor:
        return F.cross_entropy(raw, truth, label_smoothing=0.05)

    def error(self, raw: rv.Tensor, truth: rv.Tensor) -> rv.Tensor:
        # The Brier score: less noisy than accuracy, and unlike the loss not ruled by a few confident mistakes.
        return (F.softmax(raw, dim=-1) - F.one_hot(truth, self.size)).square().sum(dim=-1).mean()

    def calibrate(self, values: np.ndarray, truth: np.ndarray) -> None:
        rows = np.flatnonzero(truth >= 0)
        rows = rows[:: 1 + len(rows) * self.size // 200_000]
        logits = np.log(np.maximum(values[rows], 1e-30))
        # One imagined mistake keeps a few easy rows from asking for certainty.
        doubt = 1 / (len(rows) + 2)
        right = (1 - doubt) * logits[np.arange(len(rows)), truth[rows]] + doubt * logits.mean(axis=1)
        factors = np.geomspace(1 / 3, 3, 33)
        losses = [np.mean(np.log(np.exp(factor * logits).sum(axis=1)) - factor * right) for factor in factors]
        self.sharpness *= float(factors[np.argmin(losses)])

    def answers(self, values: np.ndarray) -> dict[str, np.ndarray]:
        # Labels that are plain integers come back as such, so that they compare equal to the user's own.
        plain = all(label.removeprefix("-").isdecimal() and len(label) < 19 for label in self.labels)
        plain = plain and all(str(int(label)) == label for label in self.labels)
        labels = np.array([int(label) for label in self.labels]) if plain else np.array(self.labels, dtype=object)
        return {"prediction": labels[values.argmax(axis=1)], "confidence": values.max(axis=1)}

    def scores(self, values: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
        right = values.argmax(axis=1) == truth
        _, group, sizes = np.unique(truth, return_inverse=True, return_counts=True)
        given = np.where(truth >= 0, values[np.arange(len(truth)), truth], 0).astype(np.float64)
        return {
            "accuracy": float(right.mean()),
            "balanced_accuracy": float(np.mean(np.bincount(group, right) / sizes)),
            "log_loss": float(np.mean(-np.log(np.maximum(given, 1e-15)))),
        }


class Quantity(Output):
    """A number. The network works in standard deviations from the mean, and answers stay within the range it saw.

    The graph counts from `origin`, which is added back in float64.
    """

    kind = "quantity"
    size = 1
    mean: rv.Tensor
    std: rv.Tensor
    low: rv.Tensor
    high: rv.Tensor

    def __init__(self, origin: float = 0.0) -> None:
        super().__init__(origin=origin)
        self.origin = origin
        for name in ("mean", "std", "low", "high"):
            self.register_buffer(name, rv.zeros(1))

    @classmethod
    def fit(cls, truth: np.ndarray) -> Self:
        """The output for the training rows' true values."""
        output = cls(origin_of(truth))
        truth = output.encode(truth)
        facts = {"mean": truth.mean(), "std": max(truth.std(), 1e-30), "low": truth.min(), "high": truth.max()}
        output.load_state_dict({name: rv.from_numpy(np.array([fact], np.float32)) for name, fact in facts.items()})
        return output

    def encode(self, truth: np.ndarray) -> np.ndarray:
        return truth - self.origin

    def forward(self, raw: rv.Tensor) -> rv.Tensor:
        return rv.minimum(rv.maximum(raw[:, 0] * self.std + self.mean, self.low), self.high)

    def loss(self, raw: rv.Tensor, truth: rv.Tensor) -> rv.Tensor:
        return F.mse_loss(raw[:, 0], (truth - self.mean) / self.std)

    def answers(self, values: np.ndarray) -> dict[str, np.ndarray]:
        return {"prediction": values.astype(np.float64) + self.origin if self.origin else values}

    def scores(self, values: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
        errors = values.astype(np.float64) - self.encode(truth)
        squared, variance = float(np.mean(errors**2)), float(np.var(truth))
        r2 = 1 - squared / variance if variance else None
        return {"rmse": squared**0.5, "mae": float(np.mean(np.abs(errors))), "r2": r2}


OUTPUTS: dict[str, type[Output]] = {output.kind: output for output in (Classes, Quantity)}
