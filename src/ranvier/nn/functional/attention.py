"""Scaled dot-product attention."""

from __future__ import annotations

import math

from ranvier.core import Tensor, dtypes
from ranvier.core.dtypes import DType
from ranvier.core.errors import DTypeError, ShapeError
from ranvier.core.modes import is_grad_enabled
from ranvier.core.ops.attention import attend
from ranvier.core.ops.logic import positions
from ranvier.core.shapes import Shape, broadcast, pad_rank
from ranvier.core.trace import named_scope
from ranvier.nn.functional.dropping import check_probability, dropout
from ranvier.nn.functional.helpers import choose

_OP = "scaled_dot_product_attention"


def additive(mask: Tensor, dtype: DType, true_hides: bool) -> Tensor:
    """What a mask adds to the scores. A bool mask adds minus infinity where it hides a key."""
    if mask.dtype is dtypes.bool_:
        return choose(mask, -math.inf, 0, dtype) if true_hides else choose(mask, 0, -math.inf, dtype)
    if not mask.dtype.is_floating_point:
        raise DTypeError(f"An attention mask must be bool or floating-point, not {mask.dtype.name}. Use .bool().")
    return mask.to(dtype)


def attention_weights(query: Tensor, key: Tensor, bias: Tensor | None, scale: float, causal: bool) -> Tensor:
    """The softmax of every query's scores, written out: (..., queries, keys). A query that sees no key has zeros."""
    scores = query * scale @ key.mT
    if causal:
        scores = choose(positions(query.shape[-2], 0, 2) < positions(key.shape[-2]), -math.inf, scores)
    if bias is None:
        return scores.softmax(-1)
    scores = scores + bias
    blind = scores.detach().amax(-1, keepdim=True) == -math.inf
    return choose(blind, 0, choose(blind, 0, scores).softmax(-1))


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """softmax(query @ key.mT * scale + mask) @ value over (..., length, width), in memory linear in the length.

    A bool `attn_mask` is True where a query may look. A query that may look nowhere gives zeros.
    """
    check_probability(dropout_p)
    shapes = f"query {query.shape}, key {key.shape} and value {value.shape}"
    if min(x.ndim for x in (query, key, value)) < 2 or (key.shape[-2:] != (value.shape[-2], query.shape[-1])):
        raise ShapeError(f"{_OP}: {shapes} do not fit. Keys must be as wide as queries, and as many as values.")
    if query.dtype.is_half:
        wide = [x.float() for x in (query, key, value)]
        result = scaled_dot_product_attention(
            wide[0], wide[1], wide[2], attn_mask, dropout_p, is_causal, scale, enable_gqa
        )
        return result.to(query.dtype)
    if enable_gqa:
        key, value = (_shared_by_heads(x, query.shape[-3], shapes) for x in (key, value))
    batch = broadcast(_OP, query.shape[:-2], key.shape[:-2], value.shape[:-2])
    scores = (*batch, query.shape[-2], key.shape[-2])
    bias = None if attn_mask is None else additive(attn_mask, query.dtype, true_hides=False)
    if bias is not None and broadcast(_OP, scores, bias.shape) != scores:
        raise ShapeError(f"{_OP}: a mask of shape {bias.shape} does not broadcast to the scores, of shape {scores}")
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    with named_scope("attention"):
        if dropout_p == 1 or (bias is not None and bias.requires_grad and is_grad_enabled()):
            return dropout(attention_weights(query, key, bias, scale, is_causal), dropout_p) @ value
        q, k, v = (_as_heads(x, batch) for x in (query, key, value))
        bias = _as_heads(bias, batch) if bias is not None and len(batch) > 2 else bias
        result = attend(q, k, v, bias, scale=scale, causal=is_causal, dropout=dropout_p)
        return result if len(batch) == 2 else result.reshape(batch + result.shape[-2:])


def _shared_by_heads(x: Tensor, heads: int, shapes: str) -> Tensor:
    if heads % x.shape[-3]:
        raise ShapeError(f"{_OP}: {shapes} do not fit. The query's heads must be a multiple of the others'.")
    return x.unsqueeze(-3).expand(*x.shape[:-2], heads // x.shape[-3], *x.shape[-2:]).flatten(-4, -3)


def _as_heads(x: Tensor, batch: Shape) -> Tensor:
    """`x` broadcast to `batch`, as (batch, heads, length, width)."""
    if len(batch) == 2 and x.shape[:-2] == batch:
        return x
    matrix = pad_rank(x.shape, 2)[-2:]
    return x.expand(batch + matrix).reshape(math.prod(batch[:-1]), math.prod(batch[-1:]), *matrix)
