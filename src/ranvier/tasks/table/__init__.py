"""Classification and regression on a table of numbers and categories."""

from ranvier.tasks.table.job import train
from ranvier.tasks.table.model import TableModel

__all__ = ["TableModel", "train"]
