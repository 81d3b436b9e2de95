"""Convolution layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ranvier.core import Tensor
from ranvier.core.dtypes import DType
from ranvier.core.errors import ShapeError
from ranvier.nn import init
from ranvier.nn.functional.convolution import convolve, padding_pairs, spread, transposed_sizes
from ranvier.nn.functional.helpers import Sizes, check_choice, per_dimension
from ranvier.nn.module import Module
from ranvier.nn.parameter import blank


class _Convolution(Module):
    _shown = ("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups", "bias")
    _rank: int
    transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"{name}: {in_channels} and {out_channels} channels do not divide into {groups} groups")
        modes = ("zeros",) if self.transposed else ("zeros", "reflect", "replicate", "circular")
        check_choice(name, "padding_mode", padding_mode, modes)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        sizes = (per_dimension(name, given, self._rank) for given in (kernel_size, stride, dilation))
        self.kernel_size, self.stride, self.dilation = sizes
        named = isinstance(padding, str) and not self.transposed
        self.padding: Any = padding if named else per_dimension(name, padding, self._rank)  # type: ignore[arg-type]
        self.padding_mode = padding_mode
        padding_pairs(name, self.padding, self.kernel_size, self.stride, self.dilation)  # fails now rather than later
        first, second = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        self.weight = blank((first, second // groups, *self.kernel_size), dtype, device)
        self.register_parameter("bias", blank((out_channels,), dtype, device) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.layer_default_(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """The layer with other weights. Subclasses written for PyTorch call it by this name."""
        settings = (self.stride, self.padding, self.dilation, self.groups, self.padding_mode)
        return convolve(self._rank, input, weight, bias, *settings)


class Conv1d(_Convolution):
    """(batch, in_channels, length) -> (batch, out_channels, new length)."""

    _rank = 1


class Conv2d(_Convolution):
    """(batch, in_channels, height, width) -> (batch, out_channels, new height, new width)."""

    _rank = 2


class _Transposed(_Convolution):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        window = (kernel_size, stride, padding, dilation)
        super().__init__(in_channels, out_channels, *window, groups, bias, padding_mode, device, dtype)
        self.output_padding = per_dimension(type(self).__name__, output_padding, self._rank)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        rank, extra = self._rank, self.output_padding
        if output_size is not None:
            smallest = transposed_sizes(input.shape[-rank:], self.kernel_size, self.stride, self.padding, self.dilation)
            extra = tuple(wanted - size for wanted, size in zip(output_size[-rank:], smallest, strict=True))
            if any(not 0 <= e < step for e, step in zip(extra, self.stride)):
                raise ShapeError(
                    f"{type(self).__name__}: shape {input.shape} cannot give the size {tuple(output_size)}"
                )
        return spread(rank, input, self.weight, self.bias, self.groups, self.stride, self.padding, extra, self.dilation)


class ConvTranspose1d(_Transposed):
    """The transpose of `Conv1d`. With a stride, it makes sequences longer."""

    _rank = 1


class ConvTranspose2d(_Transposed):
    """The transpose of `Conv2d`. With a stride, it makes images larger."""

    _rank = 2
