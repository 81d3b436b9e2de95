"""Loss functions. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

from typing import Any

from ranvier.core import Tensor
from ranvier.core.autograd import with_gradient
from ranvier.core.dispatch import apply, is_tensor
from ranvier.core.errors import ShapeError
from ranvier.core.ops.gathering import checked
from ranvier.core.ops.logic import positions
from ranvier.core.primitives import indexing
from ranvier.core.shapes import broadcast, replace_dim
from ranvier.core.trace import named_scope
from ranvier.nn.functional.activations import logsigmoid
from ranvier.nn.functional.dense import cosine_similarity, pairwise_distance
from ranvier.nn.functional.helpers import check_choice, check_floating, choose, per_channel


def _reduce(losses: Tensor, reduction: str) -> Tensor:
    check_choice("loss", "reduction", reduction, ("mean", "sum", "none"))
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def _check_tensors(op: str, input: Tensor, target: Tensor) -> None:
    check_floating(op, input)
    if not is_tensor(target):
        raise TypeError(f"{op}: the target must be a tensor, not {type(target).__name__}. Wrap it with rv.tensor().")


def _check_pair(op: str, input: Tensor, target: Tensor) -> None:
    _check_tensors(op, input, target)
    if input.shape != target.shape:
        raise ShapeError(
            f"{op}: the input has shape {input.shape} but the target has shape {target.shape}. Broadcasting would "
            "compare the wrong pairs; make them equal, for example with .squeeze(-1) or .expand_as()."
        )


def _weighted(op: str, losses: Tensor, weight: Tensor | None) -> Tensor:
    if weight is not None and broadcast(op, losses.shape, weight.shape) != losses.shape:
        raise ShapeError(f"{op}: a weight of shape {weight.shape} does not fit an input of shape {losses.shape}")
    return losses if weight is None else losses * weight.detach().to(losses.dtype)


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The squared error. The shapes must be equal."""
    _check_pair("mse_loss", input, target)
    error = input - target
    return _reduce(error * error, reduction)


def l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The absolute error. The shapes must be equal."""
    _check_pair("l1_loss", input, target)
    return _reduce((input - target).abs(), reduction)


def huber_loss(input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Half the squared error up to `delta`, continued in a straight line beyond."""
    _check_pair("huber_loss", input, target)
    if delta <= 0:
        raise ValueError(f"huber_loss: delta must be positive, got {delta}")
    error = input - target
    size = error.abs()
    return _reduce(choose(size < delta, error * error * 0.5, (size - 0.5 * delta) * delta), reduction)


def smooth_l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    _check_pair("smooth_l1_loss", input, target)
    if beta < 0:
        raise ValueError(f"smooth_l1_loss: beta must not be negative, got {beta}")
    return huber_loss(input, target, reduction, beta) / beta if beta else l1_loss(input, target, reduction=reduction)


def _binary_cross_entropy(p: Tensor, y: Tensor) -> tuple[Tensor, Any]:
    yes, no = p.log().clamp(min=-100), (-p).log1p().clamp(min=-100)
    return (y - 1) * no - y * yes, lambda g: [g * (p - y) / (p * (1 - p)).clamp(min=1e-12), g * (no - yes)]


def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """The cross-entropy of probabilities. An input outside [0, 1] gives NaN."""
    _check_pair("binary_cross_entropy", input, target)
    losses = with_gradient(_binary_cross_entropy, input, target.to(input.dtype))
    return _reduce(_weighted("binary_cross_entropy", losses, weight), reduction)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """The cross-entropy of `sigmoid(input)`, exact however large the logits are."""
    op = "binary_cross_entropy_with_logits"
    _check_pair(op, input, target)

    def forward(x: Tensor, y: Tensor) -> tuple[Tensor, Any]:
        log_yes, log_no = logsigmoid(x), logsigmoid(-x)
        yes = _weighted(op, y, pos_weight)

        def backward(g: Tensor) -> list[Tensor]:
            p = x.sigmoid()
            slope = p - y if pos_weight is None else p * (1 - y + yes) - yes
            return [g * slope, g * (log_no - _weighted(op, log_yes, pos_weight))]

        return (y - 1) * log_no - yes * log_yes, backward

    with named_scope(op):
        return _reduce(_weighted(op, with_gradient(forward, input, target.to(input.dtype)), weight), reduction)


def _class_axis(op: str, input: Tensor, target: Tensor, weight: Tensor | None) -> int:
    _check_tensors(op, input, target)
    if not input.ndim:
        raise ShapeError(f"{op}: expected one score for each class, got a single number")
    if weight is not None and not is_tensor(weight):
        raise TypeError(f"{op}: the class weights must be a tensor. Wrap them with rv.tensor().")
    axis = min(1, input.ndim - 1)
    if weight is not None and weight.shape != (input.shape[axis],):
        raise ShapeError(f"{op}: expected one weight for each class of shape {input.shape}, got shape {weight.shape}")
    return axis


class _Labels:
    """Class indices, ready to broadcast against scores of shape (batch, classes, ...) or (classes,)."""

    def __init__(self, op: str, input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int) -> None:
        self.axis = _class_axis(op, input, target, weight)
        expected = replace_dim(input.shape, self.axis)
        if target.shape != expected:
            raise ShapeError(
                f"{op}: an input of shape {input.shape}, with the classes in dimension {self.axis}, needs class "
                f"indices of shape {expected}, got shape {target.shape}"
            )
        classes = input.shape[self.axis]
        target = (target.long() if target.dtype.is_integer else target).unsqueeze(self.axis)
        self.counted = target != ignore_index
        index = checked(op, choose(self.counted, target, 0), classes)
        self.hot = positions(classes, 0, input.ndim - self.axis) == index.int()
        self.weight = None if weight is None else apply(indexing.take, weight.detach().to(input.dtype), index)

    def total(self, x: Tensor) -> Tensor:
        return x.sum(self.axis, keepdim=True)

    def pick(self, x: Tensor) -> Tensor:
        """Each label's own score. A comparison and a sum fuse with their neighbours, which a gather would not."""
        return self.total(choose(self.hot, x, 0))

    def weigh(self, x: Tensor) -> Tensor:
        return x if self.weight is None else x * self.weight

    def reduce(self, losses: Tensor, reduction: str) -> Tensor:
        losses = choose(self.counted, losses, 0).squeeze(self.axis)
        if reduction != "mean":
            return _reduce(losses, reduction)
        wide = losses.float() if losses.dtype.is_half else losses  # float16 cannot count past 65,504
        count = self.weigh(self.counted.to(wide.dtype)).sum()
        mean = (wide.sum() / choose(count == 0, 1, count)).to(losses.dtype)
        vars(mean)["_mean_of"] = count  # lets `rv.evaluate` join the means of several batches
        return mean


def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """Minus the log-probability in `input` of each target class."""
    labels = _Labels("nll_loss", input, target, weight, ignore_index)
    return labels.reduce(labels.weigh(-labels.pick(input)), reduction)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The cross-entropy of logits (batch, classes, ...) against class indices (batch, ...) or class probabilities.

    If every target is `ignore_index`, the loss and its gradient are zero.
    """
    axis = _class_axis("cross_entropy", input, target, weight)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"cross_entropy: label_smoothing must lie between 0 and 1, got {label_smoothing}")
    classes = input.shape[axis]
    spread = label_smoothing / classes
    class_weights = None if weight is None else per_channel(weight.detach().to(input.dtype), input.ndim)
    with named_scope("cross_entropy"):
        if target.dtype.is_floating_point and target.shape == input.shape:
            wanted = target * (1 - label_smoothing) + spread if label_smoothing else target
            return _reduce(
                -_weighted("cross_entropy", wanted * input.log_softmax(axis), class_weights).sum(axis), reduction
            )
        labels = _Labels("cross_entropy", input, target, weight, ignore_index)
        if not label_smoothing:
            return labels.reduce(labels.weigh(with_gradient(lambda x: _surprise(x, labels), input)), reduction)
        wanted = labels.weigh(choose(labels.hot, 1 - label_smoothing, 0, input.dtype))
        wanted = wanted + (spread if class_weights is None else class_weights * spread)
        return labels.reduce(-labels.total(wanted * input.log_softmax(axis)), reduction)


def _surprise(x: Tensor, labels: _Labels) -> tuple[Tensor, Any]:
    shifted = x - x.detach().amax(labels.axis, keepdim=True)
    odds = shifted.exp()
    total = labels.total(odds)
    return total.log() - labels.pick(shifted), lambda g: [odds * (g / total) - choose(labels.hot, g, 0)]


def kl_div(input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """target * (log(target) - input) for log-probabilities `input`. "batchmean" gives the divergence proper."""
    _check_pair("kl_div", input, target)
    if log_target:
        losses = target.exp() * (target - input)
    else:
        losses = target * (choose(target == 0, 1, target).log() - input)
    return losses.sum() / (*input.shape, 1)[0] if reduction == "batchmean" else _reduce(losses, reduction)


def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, *, reduction: str = "mean"
) -> Tensor:
    _check_pair("margin_ranking_loss", input1 - input2, target)
    return _reduce((margin - target * (input1 - input2)).clamp(min=0), reduction)


def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, *, reduction: str = "mean"
) -> Tensor:
    cosine = cosine_similarity(input1, input2, -1)
    _check_pair("cosine_embedding_loss", cosine, target)
    return _reduce(choose(target == 1, 1 - cosine, choose(target == -1, (cosine - margin).clamp(min=0), 0)), reduction)


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Tensor:
    far = pairwise_distance(anchor, negative, p, eps)
    if swap:
        far = far.minimum(pairwise_distance(positive, negative, p, eps))
    return _reduce((margin + pairwise_distance(anchor, positive, p, eps) - far).clamp(min=0), reduction)
