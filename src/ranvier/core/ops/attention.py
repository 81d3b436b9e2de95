"""The attention primitive with its gradient."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ranvier.core import autograd, dtypes
from ranvier.core.dispatch import apply, apply_many, current, scalar, wrap
from ranvier.core.generator import default_generator
from ranvier.core.modes import mode
from ranvier.core.primitives import attention
from ranvier.core.tape import Gradients, RuleRecord, Saved

if TYPE_CHECKING:
    from ranvier.core.tensor import Tensor


def attend(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, *, scale: float, causal: bool, dropout: float
) -> Tensor:
    """softmax(q @ k.mT * scale + bias) @ v for float32 or float64 (batch, heads, length, width), in linear memory.

    `bias` broadcasts to the scores and gets no gradient. `dropout` is under 1. A query that sees no key gives zeros.
    """
    bias = (scalar(0, q.dtype) if bias is None else bias.detach()).expand(*q.shape[:-1], k.shape[-2])
    key = default_generator.key() if dropout else scalar(0, dtypes.uint32).expand(2)
    params: dict[str, Any] = {"scale": float(scale), "causal": bool(causal), "dropout": float(dropout)}
    operands = [current(x) for x in (q, k, v, bias, key)]
    result = apply(attention.attention, *operands, **params)
    edges = [x._edge for x in operands[:3]]
    if not mode.grad or not any(edges):
        return result
    saved = [Saved(x) for x in operands]

    def differentiate(gradients: Gradients, wanted: Sequence[bool]) -> Gradients:
        assert gradients[0] is not None
        found = apply_many(attention.attention_grad, *[x.tensor() for x in saved], gradients[0], **params)
        return autograd.once_differentiable("attention", found, edges, gradients)

    return wrap(result._data, (RuleRecord(edges, 1, differentiate), 0))
