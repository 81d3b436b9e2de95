"""Normalisation. The kinds differ only in the dimensions over which they take their statistics."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from ranvier.core import Tensor
from ranvier.core.autograd import with_gradient
from ranvier.core.errors import DTypeError, ShapeError
from ranvier.core.modes import no_grad
from ranvier.core.shapes import Shape, pad_rank
from ranvier.core.trace import named_scope
from ranvier.nn.functional.helpers import Sizes, check_floating, per_channel


def _total(x: Tensor, dims: Shape) -> Tensor:
    return x.sum(dims, keepdim=True) if dims else x


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None = None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _standardize(
    x: Tensor, dims: Shape, weight: Tensor | None, bias: Tensor | None, eps: float, centre: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    """(x - mean) / sqrt(variance + eps) * weight + bias over `dims`, with the mean and the variance."""
    if x.dtype.is_half:
        weight, bias = (None if y is None else y.float() for y in (weight, bias))
        result, mean, variance = _standardize(x.float(), dims, weight, bias, eps, centre)
        return result.to(x.dtype), mean, variance
    share = 1 / max(1, prod(x.shape[dim] for dim in dims))
    sizes = pad_rank(next((y.shape for y in (weight, bias) if y is not None), ()), x.ndim)
    # Summing first where the weight is constant lets the three gradients share two passes over the data.
    plain = tuple(dim for dim in dims if sizes[dim] == 1)
    weighted = tuple(dim for dim in dims if sizes[dim] != 1)
    statistics: list[Tensor] = []

    def forward(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> tuple[Tensor, Any]:
        mean = _total(x, dims) * share if centre else x.new_zeros(())
        centred = x - mean if centre else x
        variance = _total(centred * centred, dims) * share
        rstd = (variance + eps).rsqrt()
        statistics[:] = mean, variance

        def backward(g: Tensor) -> list[Tensor | None]:
            normal = (x - mean if centre else x) * rstd
            along_one, along_normal = _total(g, plain), _total(g * normal, plain)
            rest = _affine(g, weight) - normal * (_total(_affine(along_normal, weight), weighted) * share)
            if centre:
                rest = rest - _total(_affine(along_one, weight), weighted) * share
            return [
                rest * rstd,
                None if weight is None else along_normal.sum_to_size(weight.shape),
                None if bias is None else along_one.sum_to_size(bias.shape),
            ]

        if plain:
            return _affine(centred, _affine(rstd, weight), bias), backward
        return _affine(centred * rstd, weight, bias), backward

    return with_gradient(forward, x, weight, bias), statistics[0], statistics[1]


def _check(layer: str, x: Tensor, shape: Shape, *vectors: Tensor | None) -> None:
    check_floating(layer, x)
    for vector in vectors:
        if vector is not None and vector.shape != shape:
            raise ShapeError(f"{layer}: its weights of shape {vector.shape} do not fit an input of shape {x.shape}")
        if vector is not None and vector.dtype is not x.dtype and not x.dtype.is_half:
            raise DTypeError(
                f"{layer}: the input is {x.dtype.name} but the weights are {vector.dtype.name}. "
                f"Convert the input with .to(rv.{vector.dtype.name})."
            )


def _by_channel(layer: str, x: Tensor, *vectors: Tensor | None) -> list[Tensor | None]:
    _check(layer, x, x.shape[1:2], *vectors)
    if x.ndim < 2:
        raise ShapeError(f"{layer}: expected (batch, channels, ...), got shape {x.shape}")
    return [None if vector is None else per_channel(vector, x.ndim) for vector in vectors]


def _trailing(layer: str, x: Tensor, normalized_shape: Sizes, *vectors: Tensor | None) -> Shape:
    shape = tuple(np.atleast_1d(normalized_shape).tolist())
    _check(layer, x, shape, *vectors)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ShapeError(f"{layer}: expected an input whose shape ends in {shape}, got shape {x.shape}")
    return tuple(range(x.ndim - len(shape), x.ndim))


def layer_norm(
    input: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """`input` with mean 0 and variance 1 over its last dimensions, then scaled and shifted."""
    with named_scope("layer_norm"):
        return _standardize(input, _trailing("LayerNorm", input, normalized_shape, weight, bias), weight, bias, eps)[0]


def rms_norm(input: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    """`input` with mean square 1 over its last dimensions, then scaled."""
    dims = _trailing("RMSNorm", input, normalized_shape, weight)
    if eps is None:
        eps = float(np.finfo(np.float32 if input.dtype.is_half else input.dtype.numpy).eps)
    with named_scope("rms_norm"):
        return _standardize(input, dims, weight, None, eps, centre=False)[0]


def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """(batch, channels, ...) with mean 0 and variance 1 in each sample's groups of channels."""
    vectors = _by_channel("GroupNorm", input, weight, bias)
    if input.shape[1] % num_groups:
        raise ShapeError(f"GroupNorm: the channels of shape {input.shape} do not divide into {num_groups} groups")
    groups = (num_groups, input.shape[1] // num_groups)
    with named_scope("group_norm"):
        weight, bias = (None if vector is None else vector.unflatten(0, groups) for vector in vectors)
        result = _standardize(input.unflatten(1, groups), tuple(range(2, input.ndim + 1)), weight, bias, eps)[0]
        return result.reshape(input.shape)


def _tracked(
    layer: str, x: Tensor, dims: Shape, vectors: list[Tensor | None], training: bool, momentum: Any, eps: float
) -> Tensor:
    """Normalise by the statistics over `dims` and move the running ones towards them, or use the running ones."""
    running_mean, running_var, weight, bias = _by_channel(layer, x, *vectors)
    if not training:
        if running_mean is None or running_var is None:
            raise ValueError(f"{layer}: running_mean and running_var are needed outside training")
        return _affine(x - running_mean, _affine((running_var + eps).rsqrt(), weight), bias).to(x.dtype)
    count = prod(x.shape[dim] for dim in dims)
    if count == 1:
        raise ShapeError(
            f"{layer}: expected more than 1 value per channel when training, got shape {x.shape}. "
            "Leave out a last batch of one row, or call .eval() before predicting."
        )
    result, mean, variance = _standardize(x, dims, weight, bias, eps)
    with no_grad():
        for running, seen in zip(vectors, (mean, variance * (count / (count - 1)))):
            if running is not None and x.numel():
                seen = (seen if 0 in dims else seen.mean(0)).reshape(running.shape)
                running.copy_(running + (seen - running) * momentum)
    return result


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """(batch, channels, ...) with mean 0 and variance 1 in each channel. Training updates the running statistics."""
    dims = (0, *range(2, input.ndim))
    with named_scope("batch_norm"):
        return _tracked("BatchNorm", input, dims, [running_mean, running_var, weight, bias], training, momentum, eps)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """(batch, channels, ...) with mean 0 and variance 1 in each channel of each sample."""
    vectors = [running_mean, running_var, weight, bias]
    with named_scope("instance_norm"):
        return _tracked("InstanceNorm", input, tuple(range(2, input.ndim)), vectors, use_input_stats, momentum, eps)
