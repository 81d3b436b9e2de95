"""Norms, under the names of `torch.linalg`."""

from ranvier.core import Tensor
from ranvier.core.ops.arguments import Dims, numpy_names, resolve_dims
from ranvier.core.ops.linalg import matmul

__all__ = ["matmul", "norm", "vector_norm"]


@numpy_names
def vector_norm(x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return x.norm(ord, dim, keepdim)


@numpy_names
def norm(input: Tensor, ord: float | str | None = None, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """A vector's norm of any order, or a matrix's Frobenius norm."""
    if ord not in (None, "fro") and len(resolve_dims("norm", dim, input.ndim)) != 1:
        raise NotImplementedError(f"norm: of the matrix norms, only 'fro' is supported, not {ord!r}. See vector_norm.")
    return input.norm(ord, dim, keepdim)
