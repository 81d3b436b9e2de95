"""Convolution and its transpose. One dimension is two with a height of 1."""

from __future__ import annotations

from typing import Any

from ranvier.core import Tensor
from ranvier.core.dispatch import apply
from ranvier.core.errors import ShapeError
from ranvier.core.primitives import products, views
from ranvier.core.primitives.products import Padding
from ranvier.core.shapes import Shape, pad_rank
from ranvier.nn.functional.helpers import Sizes, check_choice, check_floating, per_channel, per_dimension
from ranvier.nn.functional.padding import extend


def padding_pairs(op: str, padding: Sizes | str, kernel: Shape, stride: Shape, dilation: Shape) -> Padding:
    """How much to add before and after each dimension, from sizes, "valid" or "same"."""
    if not isinstance(padding, str):
        return tuple((size, size) for size in per_dimension(op, padding, len(kernel)))
    check_choice(op, "padding", padding, ("valid", "same"))
    if padding == "same" and max(stride) > 1:
        raise ValueError(f"{op}: padding='same' needs a stride of 1, got {stride}")
    totals = [step * (size - 1) * (padding == "same") for size, step in zip(kernel, dilation)]
    return tuple((total // 2, total - total // 2) for total in totals)


def _check(op: str, rank: int, x: Tensor, weight: Tensor, bias: Tensor | None, groups: int, transposed: bool) -> None:
    check_floating(op, x)
    if weight.ndim != rank + 2 or groups < 1 or weight.shape[0] % groups:
        raise ShapeError(f"{op}: shape {weight.shape} is not that of a weight in {groups} group(s)")
    inputs, outputs = (weight.shape[1] * groups, weight.shape[0])[:: -1 if transposed else 1]
    if x.ndim not in (rank + 1, rank + 2) or x.shape[-rank - 1] != inputs:
        raise ShapeError(
            f"{op}: a weight of shape {weight.shape} expects {inputs} input channels, as in "
            f"(batch, {inputs}, {'length' if rank == 1 else 'height, width'}), got shape {x.shape}"
        )
    if bias is not None and bias.shape != (outputs,):
        raise ShapeError(f"{op}: a weight of shape {weight.shape} needs a bias of shape ({outputs},), got {bias.shape}")


def _as_image(shape: Shape, rank: int) -> Shape:
    return pad_rank(shape[:-rank], 2) + pad_rank(shape[-rank:], 2)


def _run(
    x: Tensor, weight: Tensor, bias: Tensor | None, shape: Shape, padding: Padding, transposed: bool, **params: Any
) -> Tensor:
    """The result of `shape`, through the primitives, which take a batch of images."""
    rank = len(padding)
    params |= {name: pad_rank(params[name], 2) for name in ("stride", "dilation")}
    params["padding"] = ((0, 0),) * (2 - rank) + padding
    operands = [y if y.ndim == 4 else y.reshape(_as_image(y.shape, rank)) for y in (x, weight)]
    if transposed:
        result = apply(products.conv_input_grad, *operands, shape=_as_image(shape, rank), **params)
    else:
        result = apply(products.conv, *operands, **params)
    if bias is not None:
        result = result + per_channel(bias, 4)
    return result if result.shape == shape else result.reshape(shape)


def convolve(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
    padding_mode: str = "zeros",
) -> Tensor:
    op, kernel = f"Conv{rank}d", weight.shape[2:]
    _check(op, rank, x, weight, bias, groups, transposed=False)
    stride, dilation = per_dimension(op, stride, rank), per_dimension(op, dilation, rank)
    pairs = padding_pairs(op, padding, kernel, stride, dilation)
    counts = views.window_counts(op, products.padded_sizes(x.shape[-rank:], pairs), kernel, stride, dilation)
    shape = (*x.shape[: -rank - 1], weight.shape[0], *counts)
    if padding_mode != "zeros":
        x, pairs = extend(x, pairs, padding_mode), ((0, 0),) * rank
    return _run(x, weight, bias, shape, pairs, False, stride=stride, dilation=dilation, groups=groups)


def transposed_sizes(sizes: Shape, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape) -> Shape:
    """The smallest sizes that a convolution would turn into `sizes`."""
    return tuple(
        (n - 1) * s - 2 * p + d * (k - 1) + 1 for n, k, s, p, d in zip(sizes, kernel, stride, padding, dilation)
    )


def spread(rank: int, x: Tensor, weight: Tensor, bias: Tensor | None, groups: int, *settings: Sizes) -> Tensor:
    """The transposed convolution. `settings` are stride, padding, output padding and dilation."""
    op = f"ConvTranspose{rank}d"
    _check(op, rank, x, weight, bias, groups, transposed=True)
    stride, padding, extra, dilation = (per_dimension(op, sizes, rank) for sizes in settings)
    if min(*padding, *extra) < 0 or min(*stride, *dilation) < 1:
        raise ValueError(f"{op}: stride {stride} and dilation {dilation} must be positive, and no padding negative")
    if any(e >= max(s, d) for e, s, d in zip(extra, stride, dilation)):
        raise ValueError(f"{op}: output_padding {extra} must be under the stride {stride} or the dilation {dilation}")
    smallest = transposed_sizes(x.shape[-rank:], weight.shape[2:], stride, padding, dilation)
    sizes = tuple(size + e for size, e in zip(smallest, extra))
    if min(sizes) < 1:
        raise ShapeError(f"{op}: padding {padding} leaves nothing of an input of shape {x.shape}")
    x = extend(x, tuple((0, e // s) for e, s in zip(extra, stride)))  # so much output padding fits more windows
    shape = (*x.shape[: -rank - 1], weight.shape[1] * groups, *sizes)
    pairs = tuple(zip(padding, padding))
    return _run(x, weight, bias, shape, pairs, True, stride=stride, dilation=dilation, groups=groups)


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """(batch, in, length) by a weight (out, in / groups, size) -> (batch, out, new length)."""
    return convolve(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """(batch, in, height, width) by a weight (out, in / groups, rows, columns) -> (batch, out, ...)."""
    return convolve(2, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The transpose of `conv1d`, with a weight (in, out / groups, size)."""
    return spread(1, input, weight, bias, groups, stride, padding, output_padding, dilation)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The transpose of `conv2d`, with a weight (in, out / groups, rows, columns)."""
    return spread(2, input, weight, bias, groups, stride, padding, output_padding, dilation)


def unfold(input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> Tensor:
    """Each patch as a column: (batch, channels, height, width) -> (batch, channels * patch size, patches)."""
    if input.ndim not in (3, 4):
        raise ShapeError(f"unfold: expected (batch, channels, height, width), got shape {input.shape}")
    size, dilation, padding, stride = (per_dimension("unfold", x, 2) for x in (kernel_size, dilation, padding, stride))
    padded = extend(input, tuple(zip(padding, padding)))
    patches = apply(views.window, padded, size=size, stride=stride, dilation=dilation)
    return patches.flatten(-4, -3).movedim(-3, -1).flatten(-4, -2).clone()
