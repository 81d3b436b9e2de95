"""All of a model's parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

from ranvier.core import Tensor
from ranvier.core.errors import ShapeError
from ranvier.core.ops import joining


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    return joining.cat([p.reshape(-1) for p in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Copy consecutive parts of `vec` into the parameters."""
    parameters = list(parameters)
    sizes = [p.numel() for p in parameters]
    if vec.shape != (sum(sizes),):
        raise ShapeError(f"vector_to_parameters: the parameters need shape ({sum(sizes)},), got {vec.shape}")
    for p, part in zip(parameters, vec.detach().split(sizes), strict=True):
        p.detach().copy_(part.reshape(p.shape))
