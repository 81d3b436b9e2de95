"""The one training loop, with its checkpoints and health checks, and prediction in batches."""

from ranvier.training.api import fit
from ranvier.training.culprit import NonFiniteError
from ranvier.training.history import History
from ranvier.training.inference import Predictor, accuracy, evaluate, predict

__all__ = ["History", "NonFiniteError", "Predictor", "accuracy", "evaluate", "fit", "predict"]
