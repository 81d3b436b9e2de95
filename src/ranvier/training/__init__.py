"""The one training loop, with its checkpoints and health checks, and prediction in batches."""

from ranvier.training.api import fit
from ranvier.training.history import History

__all__ = ["History", "fit"]
