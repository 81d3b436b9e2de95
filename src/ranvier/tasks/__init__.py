"""Whole jobs, from a user's files to a trained model: one module for each."""

from ranvier.files import PathLike
from ranvier.tasks.table import TableModel, train
from ranvier.trained.model import Trained, open_model

TASKS: dict[str, type[Trained]] = {model.task: model for model in [TableModel]}  # all that a model file may name


def load(path: PathLike) -> Trained:
    """The model that `ranvier train` or `save` wrote. Nothing in the file is run as code."""
    return open_model(path, TASKS)


__all__ = ["Trained", "load", "train"]
