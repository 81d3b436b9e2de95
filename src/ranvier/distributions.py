"""The probability distributions that policies and variational models use, under PyTorch's names.

Parameters are not checked, whatever `validate_args` says: a compiled function cannot look at their values.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ranvier.core import Tensor, dtypes
from ranvier.core.errors import ShapeError
from ranvier.core.modes import grad_mode
from ranvier.core.ops import random
from ranvier.core.ops.arguments import Operand, convert, floating, result_type
from ranvier.core.ops.shaping import broadcast_tensors
from ranvier.core.shapes import Shape, Size
from ranvier.nn import functional as F

__all__ = ["Bernoulli", "Categorical", "Distribution", "Normal", "kl_divergence"]

_LOG_ROOT_TAU = math.log(math.tau) / 2


class Distribution:
    """One independent distribution for each position of `batch_shape`."""

    def __init__(self, batch_shape: Shape) -> None:
        self.batch_shape = Size(batch_shape)

    def _shape(self, sample_shape: Sequence[int]) -> Shape:
        return (*sample_shape, *self.batch_shape)


class Normal(Distribution):
    def __init__(self, loc: Operand, scale: Operand, validate_args: bool | None = None) -> None:
        dtype = floating(result_type(loc, scale))
        self.loc, self.scale = broadcast_tensors(convert(loc, dtype), convert(scale, dtype))
        super().__init__(self.loc.shape)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """A draw that gradients flow through."""
        return self.loc + self.scale * random.randn(self._shape(sample_shape), dtype=self.loc.dtype)

    @grad_mode(False)
    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return ((value - self.loc) / self.scale).square() * -0.5 - self.scale.log() - _LOG_ROOT_TAU

    def entropy(self) -> Tensor:
        return self.scale.log() + (_LOG_ROOT_TAU + 0.5)


def _given(name: str, probs: Tensor | None, logits: Tensor | None) -> Tensor:
    if probs is not None and logits is None:
        return probs
    if logits is not None and probs is None:
        return logits
    raise ValueError(f"{name}: give either `probs` or `logits`")


def _off_the_ends(probs: Tensor) -> Tensor:
    eps = dtypes.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


class Categorical(Distribution):
    """Over the positions of the last dimension. `probs` need not add up to one."""

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        given = _given("Categorical", probs, logits)
        if not given.shape:
            raise ShapeError("Categorical: expected the classes in a last dimension, got shape ()")
        self.probs = given / given.sum(-1, True) if logits is None else given.softmax(-1)
        self.logits = _off_the_ends(self.probs).log() if logits is None else given.log_softmax(-1)
        super().__init__(given.shape[:-1])

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        rows = self.probs.reshape(-1, self.probs.shape[-1])
        return rows.multinomial(math.prod(sample_shape), True).t().reshape(self._shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        index, table = broadcast_tensors(value.long().unsqueeze(-1), self.logits)
        return table.gather(-1, index[..., :1]).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.probs * self.logits.masked_fill(self.probs == 0, 0)).sum(-1)


class Bernoulli(Distribution):
    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        given = _given("Bernoulli", probs, logits)
        given = convert(given, floating(result_type(given)))
        self.probs = given if logits is None else given.sigmoid()
        self.logits = _off_the_ends(given).logit() if logits is None else given
        super().__init__(given.shape)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.probs.expand(self._shape(sample_shape)).bernoulli()

    def log_prob(self, value: Tensor) -> Tensor:
        logits, value = broadcast_tensors(self.logits, value)
        return -F.binary_cross_entropy_with_logits(logits, value, reduction="none")

    def entropy(self) -> Tensor:
        return -self.log_prob(self.probs)


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """KL(p || q) for each position of the batch, between two that are both normal or both categorical."""
    if isinstance(p, Normal) and isinstance(q, Normal):
        ratio = (p.scale / q.scale).square()
        return (ratio + ((p.loc - q.loc) / q.scale).square() - 1 - ratio.log()) * 0.5
    if isinstance(p, Categorical) and isinstance(q, Categorical):
        gap = (p.logits - q.logits).masked_fill(q.probs == 0, math.inf).masked_fill(p.probs == 0, 0)
        return (p.probs * gap).sum(-1)
    raise NotImplementedError(f"kl_divergence is not supported between {type(p).__name__} and {type(q).__name__}")
