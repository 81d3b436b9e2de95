"""Continuing a text, one token at a time."""

from __future__ import annotations

import math
from collections.abc import Callable

from ranvier import nn
from ranvier.core import Tensor
from ranvier.core.errors import ShapeError
from ranvier.core.modes import no_grad
from ranvier.core.ops import joining
from ranvier.nn.module import evaluating


def continue_text(
    model: nn.Module,
    predict: Callable[[Tensor], Tensor],
    tokens: Tensor,
    count: int,
    temperature: float,
    top_k: int | None,
) -> Tensor:
    """`tokens` (batch, length) and `count` more, drawn from the logits that `predict` gives for all so far."""
    if tokens.ndim != 2 or not tokens.shape[1]:
        raise ShapeError(f"generate: expected (batch, length) with at least one token, got shape {tokens.shape}")
    if temperature < 0 or (top_k is not None and top_k < 1):
        raise ValueError(f"generate: temperature must be 0 or more and top_k positive, got {temperature} and {top_k}")
    with no_grad(), evaluating(model):
        for _ in range(count):
            logits = predict(tokens)
            if top_k is not None and top_k < logits.shape[-1]:
                logits = logits.masked_fill(logits < logits.topk(top_k).values[:, -1:], -math.inf)
            chosen = (logits / temperature).softmax(-1).multinomial(1) if temperature else logits.argmax(-1, True)
            tokens = joining.cat([tokens, chosen], 1)
    return tokens
