"""The interface of a trained model, whatever its task."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from ranvier import __version__, container
from ranvier.errors import InputError
from ranvier.files import PathLike
from ranvier.trained.outputs import Classes
from ranvier.trained.parts import Part, UnknownKind, choose
from ranvier.trained.pipeline import Pipeline
from ranvier.training import Predictor

FORMAT = 1  # of the model file (docs/model-format.md)


class Trained(ABC):
    """A trained model. A task adds its host steps: how users' data becomes the pipeline's inputs."""

    task: ClassVar[str]
    architectures: ClassVar[Mapping[str, type[Part]]]  # the networks that its files may name

    def __init__(self, pipeline: Pipeline, training: Mapping[str, Any], scores: Mapping[str, Any]) -> None:
        self.pipeline = pipeline
        self.training = dict(training)  # how it was trained
        self.scores = dict(scores)  # on the validation data
        self._run = Predictor(pipeline, function=pipeline.answer)

    @abstractmethod
    def inputs(self, data: Any) -> list[np.ndarray]:
        """The pipeline's inputs, with a row for each example in `data`."""

    @abstractmethod
    def examples(self, data: Any) -> tuple[list[np.ndarray], np.ndarray]:
        """The pipeline's inputs and the truth, for the examples in `data` that have one."""

    @abstractmethod
    def describe_host(self) -> dict[str, Any]:
        """The host steps, as JSON values."""

    @classmethod
    @abstractmethod
    def restore(cls, host: Mapping[str, Any], *common: Any) -> Self:
        """The model with the host steps that `describe_host` gave. `common` goes to `Trained.__init__`."""

    @abstractmethod
    def overview(self) -> list[str]:
        """What the model reads and answers, as lines for a person."""

    def predict(self, data: Any) -> np.ndarray:
        """The answer for each example, in order."""
        return self.answers(data)["prediction"]

    def predict_proba(self, data: Any) -> np.ndarray:
        """The probability of each of `labels` for each example: (examples, labels)."""
        if self.labels is None:
            raise TypeError("predict_proba: this model has no classes. Use predict.")
        return self._run(*self.inputs(data))

    def answers(self, data: Any) -> dict[str, np.ndarray]:
        """The columns that `ranvier predict` writes."""
        return self.pipeline.output.answers(self._run(*self.inputs(data)))

    def evaluate(self, data: Any) -> dict[str, Any]:
        """Scores on examples whose truth is known, and their count as `rows`."""
        return self.score(*self.examples(data))

    def score(self, inputs: list[np.ndarray], truth: np.ndarray) -> dict[str, Any]:
        """`evaluate`, for examples that have been through the host steps."""
        return {**self.pipeline.output.scores(self._run(*inputs), truth), "rows": len(truth)}

    def validate(self, inputs: list[np.ndarray], truth: np.ndarray) -> None:
        """End training: calibrate the output on the validation examples, and keep the scores on them."""
        self.pipeline.output.calibrate(self._run(*inputs), truth)
        self.scores = self.score(inputs, truth)

    @property
    def labels(self) -> list[str] | None:
        """The classes as the training data spelled them, if the model has classes."""
        return list(self.pipeline.output.labels) if isinstance(self.pipeline.output, Classes) else None

    def describe(self) -> dict[str, Any]:
        """All that the model's file holds but the weights."""
        record = {"task": self.task, "host": self.describe_host(), **self.pipeline.describe()}
        return {**record, "training": self.training, "scores": self.scores}

    def save(self, path: PathLike) -> None:
        """Write the model as one file. An earlier file at `path` stays until the new one is complete."""
        weights = {name: tensor.detach().numpy() for name, tensor in self.pipeline.state_dict().items()}
        container.write(path, "model", FORMAT, {"writer": f"ranvier {__version__}", **self.describe()}, weights)

    def __str__(self) -> str:
        weights = sum(parameter.numel() for parameter in self.pipeline.parameters())
        lines = [
            *self.overview(),
            f"Network: {self.pipeline.network.kind} with {weights:,} weights",
            f"Training: {format_figures(self.training)}",
            f"Validation: {format_figures(self.scores)}",
        ]
        return "\n".join(lines)


def open_model(path: PathLike, tasks: Mapping[str, type[Trained]]) -> Trained:
    """The model in a file, whose task is one of `tasks`."""
    record, weights = container.read(path, "model", FORMAT)
    try:
        task = choose(tasks, record["task"])
        pipeline = Pipeline.restore(record, weights, task.architectures)
        return task.restore(record["host"], pipeline, record["training"], record["scores"])
    except UnknownKind as error:
        raise InputError(f"{path} uses {error.args[0]!r}, which this version lacks. Upgrade Ranvier.") from None
    except (LookupError, TypeError, ValueError, RuntimeError, MemoryError) as error:
        raise InputError(f"{path} is not a valid model: its description and weights disagree ({error!r}).") from None


def format_figures(figures: Mapping[str, Any], between: str = ", ") -> str:
    """Named figures as text for a person."""
    return between.join(f"{name.replace('_', ' ')} {_figure(name, value)}" for name, value in figures.items())


def _figure(name: str, value: Any) -> str:
    if isinstance(value, float):
        return format(value, ".2%" if name.endswith("accuracy") else ",.0f" if 1e3 <= value < 1e12 else ".4g")
    return "undefined" if value is None else f"{value:,}" if isinstance(value, int) and name != "seed" else str(value)
