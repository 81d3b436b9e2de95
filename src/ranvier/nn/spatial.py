"""Layers that pool, resize or pad. Each takes the settings of the function that it names."""

from __future__ import annotations

from collections.abc import Sequence

from ranvier.core import Tensor
from ranvier.nn import functional as F
from ranvier.nn.functional.helpers import Sizes, per_dimension
from ranvier.nn.module import Module
from ranvier.nn.stateless import Stateless


class _MaxPool(Stateless):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        # PyTorch's layers and functions take the last two in opposite orders.
        super().__init__(kernel_size, stride or kernel_size, padding, dilation, ceil_mode, return_indices)


class MaxPool1d(_MaxPool, function=F.max_pool1d): ...


class MaxPool2d(_MaxPool, function=F.max_pool2d): ...


class AvgPool1d(Stateless, function=F.avg_pool1d): ...


class AvgPool2d(Stateless, function=F.avg_pool2d): ...


class AdaptiveMaxPool1d(Stateless, function=F.adaptive_max_pool1d): ...


class AdaptiveMaxPool2d(Stateless, function=F.adaptive_max_pool2d): ...


class AdaptiveAvgPool1d(Stateless, function=F.adaptive_avg_pool1d): ...


class AdaptiveAvgPool2d(Stateless, function=F.adaptive_avg_pool2d): ...


class Upsample(Stateless, function=F.interpolate): ...


class UpsamplingNearest2d(Upsample):
    def __init__(self, size: Sizes | None = None, scale_factor: float | Sequence[float] | None = None) -> None:
        super().__init__(size, scale_factor, "nearest")


class UpsamplingBilinear2d(Upsample):
    def __init__(self, size: Sizes | None = None, scale_factor: float | Sequence[float] | None = None) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)


class PixelShuffle(Stateless, function=F.pixel_shuffle): ...


class PixelUnshuffle(Stateless, function=F.pixel_unshuffle): ...


class Unfold(Stateless, function=F.unfold): ...


class _Pad(Module):
    """`nn.functional.pad` as a layer. `padding` is one size for all sides, or (left, right, top, bottom)."""

    _shown = ("padding",)
    _rank: int
    _mode = "constant"

    def __init__(self, padding: Sizes, value: float = 0.0) -> None:
        super().__init__()
        self.padding, self.value = per_dimension(type(self).__name__, padding, 2 * self._rank), value

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode, self.value)


class ConstantPad1d(_Pad):
    _rank = 1


class ConstantPad2d(_Pad):
    _rank = 2


class ZeroPad1d(ConstantPad1d): ...


class ZeroPad2d(ConstantPad2d): ...


class ReflectionPad1d(_Pad):
    _rank, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    _rank, _mode = 2, "reflect"


class ReplicationPad1d(_Pad):
    _rank, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    _rank, _mode = 2, "replicate"
