"""Tensors, primitives, automatic differentiation and tracing. Needs NumPy alone."""

# Tensor's methods are functions that make tensors; loading it first settles that cycle.
from ranvier.core.tensor import Tensor

__all__ = ["Tensor"]
