"""Dense products, look-ups and comparisons of vectors."""

from __future__ import annotations

from ranvier.core import Tensor
from ranvier.core.dispatch import apply
from ranvier.core.errors import DTypeError, ShapeError
from ranvier.core.ops.gathering import checked
from ranvier.core.ops.logic import positions
from ranvier.core.primitives import indexing
from ranvier.nn.functional.helpers import check_floating, choose


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input @ weight.T + bias: (..., in_features) -> (..., out_features)."""
    check_floating("Linear", input)
    if input.shape[-1:] != weight.shape[-1:]:
        raise ShapeError(
            f"Linear: expected {weight.shape[-1]} input features (weight of shape {weight.shape}), got shape "
            f"{input.shape}. Build it as Linear({(1, *input.shape)[-1]}, ...) or reshape the input."
        )
    if input.dtype is not weight.dtype:
        raise DTypeError(
            f"Linear: the input is {input.dtype.name} but the weight is {weight.dtype.name}. Convert the input with "
            f".to(rv.{weight.dtype.name}); NumPy arrays are float64 unless told otherwise."
        )
    product = input @ weight.t()
    return product if bias is None else product + bias


def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` that `input` names: (...) -> (..., width). Row `padding_idx` gets no gradient."""
    if weight.ndim != 2:
        raise ShapeError(f"Embedding: the weight must be a matrix, got shape {weight.shape}")
    index = checked("Embedding", input, weight.shape[0])
    rows = apply(indexing.take, weight, index)
    if padding_idx is None or not rows.requires_grad:
        return rows
    return choose((index == padding_row(padding_idx, weight.shape[0])).unsqueeze(-1), rows.detach(), rows)


def padding_row(padding_idx: int, rows: int) -> int:
    if not -rows <= padding_idx < rows:
        raise ValueError(f"Embedding: padding_idx {padding_idx} is out of range for {rows} rows")
    return padding_idx % rows


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """int64 (..., num_classes) with a one at each class. A compiled function must give `num_classes`."""
    if num_classes == -1:
        num_classes = int(tensor.max().item()) + 1
    return (checked("one_hot", tensor, num_classes).int().unsqueeze(-1) == positions(num_classes)).long()


def normalize(input: Tensor, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Tensor:
    """`input` scaled to norm 1 along `dim`."""
    return input / input.norm(p, dim, keepdim=True).clamp(min=eps)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    x1, x2 = x1 + x2.new_zeros(()).expand(x2.shape), x2 + x1.new_zeros(()).expand(x1.shape)
    return (normalize(x1, 2, dim, eps) * normalize(x2, 2, dim, eps)).sum(dim)


def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    return (x1 - x2 + eps).norm(p, -1, keepdim=keepdim)
