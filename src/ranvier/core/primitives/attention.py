"""Attention as a primitive, so that no back end need hold all queries' scores against all keys at once."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ranvier.core import formulas
from ranvier.core.errors import DTypeError, ShapeError
from ranvier.core.graph import Primitive, Spec, Typed

Array = np.ndarray[Any, Any]

_SCORES_AT_ONCE = 1 << 21


def _attended(q: Typed, k: Typed, v: Typed, bias: Typed, key: Typed, **params: Any) -> Spec:
    if not q.dtype.is_floating_point or any(x.dtype is not q.dtype for x in (k, v, bias)):
        raise DTypeError(f"attention: expected one floating type, got {[x.dtype.name for x in (q, k, v, bias)]}")
    if len(q.shape) != 4 or q.shape[:2] + q.shape[3:] != k.shape[:2] + k.shape[3:] or k.shape[:3] != v.shape[:3]:
        raise ShapeError(f"attention: query {q.shape}, key {k.shape} and value {v.shape} do not fit together")
    if bias.shape != (*q.shape[:3], k.shape[2]):
        raise ShapeError(f"attention: a mask of shape {bias.shape} does not fit query {q.shape} and key {k.shape}")
    return (*q.shape[:3], v.shape[3]), q.dtype


def keep_threshold(dropout: float) -> int:
    """A weight survives dropout if `formulas.unit_interval` of its bits is at least this."""
    return int(np.ceil(dropout / formulas.UNIT))


def _weights(
    q: Array, k: Array, bias: Array, key: Array, *, scale: float, causal: bool, dropout: float
) -> Iterator[tuple[slice, Array, Any]]:
    """For a few queries at a time: their positions, their softmax weights, and the factor that dropout gives each."""
    batch, heads, queries, keys = bias.shape
    count = max(1, _SCORES_AT_ONCE // max(1, batch * heads * keys))
    for start in range(0, queries, count):
        rows = np.s_[start : start + count]
        scores = q[:, :, rows] @ k.mT * q.dtype.type(scale) + bias[:, :, rows]
        if causal:
            scores[:, :, np.arange(queries)[rows, None] < np.arange(keys)] = -np.inf
        top = scores.max(-1, keepdims=True, initial=-np.inf)
        weights = np.exp(scores - np.where(top == -np.inf, 0, top))
        weights /= np.maximum(weights.sum(-1, keepdims=True), 1)  # only a wholly masked row sums to less
        kept: Any = 1
        if dropout:
            row = np.arange(batch * heads * queries, dtype=np.uint32).reshape(batch, heads, queries, 1)[:, :, rows]
            bits = formulas.random_bits(row * keys + np.arange(keys, dtype=np.uint32), key[0], key[1])
            kept = (formulas.unit_interval(bits) >= keep_threshold(dropout)) * q.dtype.type(1 / (1 - dropout))
        yield rows, weights, kept


def _attend(q: Array, k: Array, v: Array, bias: Array, key: Array, **params: Any) -> Array:
    result = np.empty((*q.shape[:3], v.shape[3]), q.dtype)
    for rows, weights, kept in _weights(q, k, bias, key, **params):
        result[:, :, rows] = (weights * kept) @ v
    return result


def _attend_backward(q: Array, k: Array, v: Array, bias: Array, key: Array, g: Array, **params: Any) -> list[Array]:
    dq, dk, dv = (np.zeros(x.shape, x.dtype) for x in (q, k, v))
    for rows, weights, kept in _weights(q, k, bias, key, **params):
        dv += (weights * kept).mT @ g[:, :, rows]
        dweights = g[:, :, rows] @ v.mT * kept
        dscores = weights * (dweights - (weights * dweights).sum(-1, keepdims=True)) * q.dtype.type(params["scale"])
        dq[:, :, rows] = dscores @ k
        dk += dscores.mT @ q[:, :, rows]
    return [dq, dk, dv]


# softmax(q @ k.mT * scale + bias) @ v over (batch, heads, length, width). `bias` is usually an expanded view. With
# `causal`, query i sees keys 0 to i. `key` seeds `dropout`, which is under 1. A query that sees no key gives zeros.
attention = Primitive("attention", "compute", _attended, _attend)

# The gradients of q, k and v, given that of the result as a sixth operand.
attention_grad = Primitive(
    "attention_grad",
    "compute",
    lambda q, k, v, *rest, **params: [(x.shape, x.dtype) for x in (q, k, v)],
    _attend_backward,
)
