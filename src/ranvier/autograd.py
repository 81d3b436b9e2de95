"""Gradients on request, and functions with a gradient of your own."""

from ranvier.core.autograd import backward, grad
from ranvier.core.function import Function, FunctionCtx

__all__ = ["Function", "FunctionCtx", "backward", "grad"]
