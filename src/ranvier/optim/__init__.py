"""Optimizers and learning-rate schedules, under PyTorch's names."""

from ranvier.optim import lr_scheduler
from ranvier.optim.methods import SGD, Adadelta, Adagrad, Adam, AdamW, RMSprop
from ranvier.optim.optimizer import Optimizer
