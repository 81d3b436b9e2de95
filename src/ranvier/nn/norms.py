"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ranvier.core import Tensor, dtypes
from ranvier.core.dtypes import DType
from ranvier.core.errors import ShapeError
from ranvier.core.shapes import Shape
from ranvier.nn import functional as F
from ranvier.nn import init
from ranvier.nn.functional.helpers import Sizes
from ranvier.nn.module import Module
from ranvier.nn.parameter import blank, zeros


class _Affine(Module):
    """Holds a norm's scale and shift."""

    def __init__(self, shape: Shape, weight: bool, bias: bool, device: Any, dtype: DType | None) -> None:
        super().__init__()
        self.register_parameter("weight", blank(shape, dtype, device) if weight else None)
        self.register_parameter("bias", blank(shape, dtype, device) if weight and bias else None)
        _Affine.reset_parameters(self)

    def reset_parameters(self) -> None:
        for parameter, value in ((self.weight, 1), (self.bias, 0)):
            if parameter is not None:
                init.constant_(parameter, value)


class LayerNorm(_Affine):
    """Gives the last dimensions mean 0 and variance 1, then a learned scale and shift."""

    _shown = ("normalized_shape", "eps", "elementwise_affine")

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        shape = _as_shape(normalized_shape)
        super().__init__(shape, elementwise_affine, bias, device, dtype)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Affine):
    """Gives the last dimensions mean square 1, then a learned scale."""

    _shown = LayerNorm._shown

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        shape = _as_shape(normalized_shape)
        super().__init__(shape, elementwise_affine, False, device, dtype)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)


def _as_shape(sizes: Sizes) -> Shape:
    return tuple(sizes) if isinstance(sizes, Sequence) else (sizes,)


class GroupNorm(_Affine):
    """Normalises groups of channels in each sample of (batch, channels, ...)."""

    _shown = ("num_groups", "num_channels", "eps", "affine")

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(f"GroupNorm: {num_channels} channels do not divide into {num_groups} groups")
        super().__init__((num_channels,), affine, bias, device, dtype)
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class _Tracking(_Affine):
    """A norm over channels that can keep running statistics for use outside training."""

    _shown = ("num_features", "eps", "momentum", "affine", "track_running_stats")
    _ranks: tuple[int, ...]
    _by_default: bool  # for `affine` and `track_running_stats`

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool | None = None,
        track_running_stats: bool | None = None,
        device: Any = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        affine, track = (self._by_default if flag is None else flag for flag in (affine, track_running_stats))
        super().__init__((num_features,), affine, bias, device, dtype)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track
        self.register_buffer("running_mean", zeros((num_features,), dtype) if track else None)
        self.register_buffer("running_var", zeros((num_features,), dtype) if track else None)
        self.register_buffer("num_batches_tracked", zeros((), dtypes.int64) if track else None)
        self.reset_running_stats()

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.reset_running_stats()

    def _check(self, x: Tensor, channels: int) -> None:
        has_weights = self.affine or self.track_running_stats
        if x.ndim not in self._ranks or (has_weights and x.shape[channels] != self.num_features):
            raise ShapeError(
                f"{type(self).__name__}: expected {' or '.join(map(str, self._ranks))} dimensions with "
                f"{self.num_features} channels in dimension {channels}, got shape {x.shape}"
            )


class _BatchNorm(_Tracking):
    _by_default = True

    def forward(self, input: Tensor) -> Tensor:
        self._check(input, 1)
        tracking = self.training and self.track_running_stats and self.running_mean is not None
        mean, var = (self.running_mean, self.running_var) if tracking or not self.training else (None, None)
        momentum: Any = self.momentum
        if momentum is None:  # the plain average of all batches so far
            momentum = 1 / (self.num_batches_tracked + 1).to(self.running_mean.dtype) if tracking else 0.0
        own_statistics = self.training or self.running_mean is None
        result = F.batch_norm(input, mean, var, self.weight, self.bias, own_statistics, momentum, self.eps)
        if tracking:
            self.num_batches_tracked.add_(1)
        return result


class BatchNorm1d(_BatchNorm):
    """Normalises each channel of (batch, channels) or (batch, channels, length) over the batch."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Normalises each channel of (batch, channels, height, width) over the batch."""

    _ranks = (4,)


class _InstanceNorm(_Tracking):
    _by_default = False

    def forward(self, input: Tensor) -> Tensor:
        batched = input.ndim != self._ranks[0]
        self._check(input, int(batched))
        vectors = (self.running_mean, self.running_var, self.weight, self.bias)
        own_statistics = self.training or not self.track_running_stats
        x = input if batched else input.unsqueeze(0)
        return F.instance_norm(x, *vectors, own_statistics, self.momentum or 0.0, self.eps).reshape(input.shape)


class InstanceNorm1d(_InstanceNorm):
    """Normalises each channel of each sample of (batch, channels, length)."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Normalises each channel of each sample of (batch, channels, height, width)."""

    _ranks = (3, 4)
