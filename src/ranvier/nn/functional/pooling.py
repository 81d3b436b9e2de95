"""Pooling: a reduction over a view of all windows."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from ranvier.core import Tensor, dtypes
from ranvier.core.autograd import with_gradient
from ranvier.core.dispatch import apply, constant
from ranvier.core.errors import ShapeError
from ranvier.core.ops.logic import positions
from ranvier.core.primitives import views
from ranvier.core.shapes import Shape
from ranvier.core.trace import named_scope
from ranvier.nn.functional.helpers import Sizes, check_floating, choose, per_dimension
from ranvier.nn.functional.padding import extend
from ranvier.nn.functional.sampling import blend, select

OutputSize = int | tuple[int | None, ...] | list[int | None] | None


def _check_rank(op: str, rank: int, x: Tensor) -> None:
    if x.ndim not in (rank + 1, rank + 2):
        sizes = "length" if rank == 1 else "height, width"
        raise ShapeError(f"{op}: expected (batch, channels, {sizes}), got shape {x.shape}")


class _Windows:
    """Where the windows over the last `rank` dimensions of `x` lie."""

    def __init__(
        self, op: str, rank: int, x: Tensor, size: Sizes, stride: Any, padding: Sizes, dilation: Sizes, ceil: bool
    ) -> None:
        _check_rank(op, rank, x)
        settings = (size, size if stride in (None, (), []) else stride, padding, dilation)
        self.size, self.stride, self.margin, dilation = (per_dimension(op, sizes, rank) for sizes in settings)
        if any(not 0 <= p <= k // 2 for p, k in zip(self.margin, self.size)):
            raise ValueError(f"{op}: padding {self.margin} must lie between 0 and half the kernel size {self.size}")
        self.params = {"size": self.size, "stride": self.stride, "dilation": dilation}
        self.dims = tuple(range(-rank, 0))
        self.sizes = x.shape[-rank:]
        # With `ceil`, a last window may stick out, so long as it starts before the padding.
        reach = [d * (k - 1) + 1 for k, d in zip(self.size, dilation)]
        rows = list(zip(self.sizes, self.margin, self.stride, reach))
        room = tuple(n + 2 * p + ceil * min(s - 1, r - 1 - p) for n, p, s, r in rows)
        self.counts = views.window_counts(op, room, self.size, self.stride, dilation)
        self.padding = tuple((p, max(0, (c - 1) * s + r - n - p)) for c, (n, p, s, r) in zip(self.counts, rows))

    def of(self, padded: Tensor) -> Tensor:
        return apply(views.window, padded, **self.params)

    def first_largest(self, windows: Tensor, largest: Tensor, labels: Tensor) -> Tensor:
        """The least label among the largest elements of each window. A NaN is the largest."""
        return choose(windows < largest, 2**31 - 1, labels).amin(self.dims, keepdim=True)


def _max_pool(rank: int, x: Tensor, return_indices: bool, *settings: Any) -> Any:
    where = _Windows(f"MaxPool{rank}d", rank, x, *settings)

    def forward(padded: Tensor) -> tuple[Tensor, Any]:
        windows = where.of(padded)
        largest = windows.amax(where.dims, keepdim=True)

        def backward(g: Tensor) -> list[Tensor]:
            order = positions(prod(where.size)).reshape(where.size)
            parts = choose(order == where.first_largest(windows, largest, order), g.reshape(largest.shape), 0)
            return [apply(views.fold, parts, shape=padded.shape, **where.params)]

        return largest.reshape(largest.shape[:-rank]), backward

    with named_scope("max_pool"):
        padded = extend(x, where.padding, value=dtypes.lowest(x.dtype))
        result = with_gradient(forward, padded)
        if not return_indices:
            return result
        labels = where.of(extend(positions(prod(where.sizes)).reshape(where.sizes), where.padding, value=2**31 - 1))
        indices = where.first_largest(where.of(padded), result.reshape(result.shape + (1,) * rank), labels)
        return result, indices.reshape(result.shape).long()


def max_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest element of each window of (batch, channels, length)."""
    return _max_pool(1, input, return_indices, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest element of each window of (batch, channels, height, width). A tie goes to the first."""
    return _max_pool(2, input, return_indices, kernel_size, stride, padding, dilation, ceil_mode)


def _avg_pool(rank: int, x: Tensor, count_padding: bool, divisor: int | None, *settings: Any) -> Tensor:
    op = f"AvgPool{rank}d"
    check_floating(op, x)
    where = _Windows(op, rank, x, *settings)
    counts = np.ones(())
    for n, k, s, p, count in zip(where.sizes, where.size, where.stride, where.margin, where.counts):
        starts, edge = np.arange(count) * s - p, p if count_padding else 0
        counts = np.multiply.outer(counts, np.minimum(starts + k, n + edge) - np.maximum(starts, -edge))
    with named_scope("avg_pool"):
        totals = where.of(extend(x, where.padding)).sum(where.dims)
        if divisor is not None or counts.min() == counts.max():
            return totals * (1 / (float(counts.max()) if divisor is None else divisor))
        return totals * constant((1 / counts).astype(x.dtype.numpy))


def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window of (batch, channels, length)."""
    return _avg_pool(1, input, count_include_pad, None, kernel_size, stride, padding, 1, ceil_mode)


def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of (batch, channels, height, width)."""
    return _avg_pool(2, input, count_include_pad, divisor_override, kernel_size, stride, padding, 1, ceil_mode)


def _adaptive(rank: int, x: Tensor, output_size: Any, largest: bool) -> Tensor:
    op = f"Adaptive{'Max' if largest else 'Avg'}Pool{rank}d"
    _check_rank(op, rank, x)
    given = output_size if isinstance(output_size, tuple | list) else [output_size] * rank
    if len(given) != rank or any(size is not None and size < 1 for size in given):
        raise ValueError(f"{op}: expected {rank} positive output size(s), got {output_size}")
    counts: Shape = tuple(n if size is None else size for size, n in zip(given, x.shape[-rank:]))
    if not largest and max(counts) == 1:
        return x.mean(tuple(range(-rank, 0)), keepdim=True)
    # Uneven windows are evened out first: by repeating their last element, or by averaging them there and then.
    for dim, count in zip(range(x.ndim - rank, x.ndim), counts):
        if (n := x.shape[dim]) % count:
            starts, ends = np.arange(count)[:, None] * n // count, -(np.arange(1, count + 1)[:, None] * -n // count)
            taps = starts + np.arange((ends - starts).max())
            inside = np.minimum(taps, ends - 1)
            x = select(x, dim, inside.ravel()) if largest else blend(x, dim, inside, (taps < ends) / (ends - starts))
    size = tuple(n // count for n, count in zip(x.shape[-rank:], counts))
    settings = (size, size, 0, 1, False)
    return _max_pool(rank, x, False, *settings) if largest else _avg_pool(rank, x, True, None, *settings)


def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    return _adaptive(1, input, output_size, largest=False)


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The means of as many windows as `output_size` asks for. A size of None keeps the input's."""
    return _adaptive(2, input, output_size, largest=False)


def adaptive_max_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    return _adaptive(1, input, output_size, largest=True)


def adaptive_max_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    return _adaptive(2, input, output_size, largest=True)
