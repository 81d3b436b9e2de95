"""The same elements in another shape or order. Most results are views: writing to one changes its base."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, Any

from ranvier.core import storage
from ranvier.core.dispatch import apply, current
from ranvier.core.errors import ShapeError
from ranvier.core.ops.arguments import Dims, integers, numpy_names, resolve_dims, sizes
from ranvier.core.primitives import views
from ranvier.core.shapes import Shape, broadcast, dense_strides, pad_rank, replace_dim, resolve_dim

if TYPE_CHECKING:
    from ranvier.core.tensor import Tensor

__all__ = [
    "atleast_1d", "atleast_2d", "broadcast_shapes", "broadcast_tensors", "broadcast_to", "diagonal", "flatten", "flip",
    "meshgrid", "movedim", "narrow", "permute", "ravel", "reshape", "rot90", "select", "squeeze", "swapaxes", "t",
    "tile", "transpose", "unflatten", "unsqueeze",
]  # fmt: skip


def relabel(fresh: Tensor, shape: Shape) -> Tensor:
    """A result that nobody else holds, in another shape: neither a view nor a copy."""
    return fresh if fresh.shape == shape else apply(views.reshape, fresh, shape=shape)


def owned(fresh: Tensor) -> Tensor:
    """A result that nobody else holds, as a row-major tensor of its own."""
    return fresh if fresh._view is None else fresh.clone()


def _complete(op: str, shape: Shape, whole: Shape) -> Shape:
    """`shape` with the size worked out that is given as -1."""
    if all(size >= 0 for size in shape):
        return shape
    known = -prod(shape)
    if [size for size in shape if size < 0] != [-1] or known == 0 or prod(whole) % known:
        raise ShapeError(f"{op}: shape {whole} has {prod(whole)} elements and cannot become {shape}")
    return replace_dim(shape, shape.index(-1), prod(whole) // known)


def _as_view(input: Tensor, shape: Shape) -> Tensor:
    return storage.view(views.reshape, input, shape=shape)


def reshape(input: Tensor, *shape: Any, **named: Any) -> Tensor:
    """The elements in row-major order in a new shape: a view if the strides allow it, or else a copy."""
    new = _complete("reshape", integers(shape or (named["shape"],)), input.shape)
    if prod(new) != input.numel() or storage.can_view(current(input), new):
        return _as_view(input, new)
    return relabel(input.clone(), new)


def view(input: Tensor, *shape: Any) -> Tensor:
    new = _complete("view", integers(shape), input.shape)
    if prod(new) == input.numel() and not storage.can_view(current(input), new):
        raise ShapeError(
            f"view: this tensor of shape {input.shape} cannot become {new} without a copy. Use .reshape()."
        )
    return _as_view(input, new)


def view_as(input: Tensor, other: Tensor) -> Tensor:
    return view(input, other.shape)


def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    return reshape(input, other.shape)


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    start, end = (resolve_dim("flatten", dim, input.ndim) for dim in (start_dim, end_dim))
    if start > end:
        raise ShapeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim} in shape {input.shape}")
    return reshape(input, (*input.shape[:start], prod(input.shape[start : end + 1]), *input.shape[end + 1 :]))


def ravel(input: Tensor) -> Tensor:
    return flatten(input)


def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    dim = resolve_dim("unflatten", dim, input.ndim)
    parts = _complete("unflatten", integers([sizes]), input.shape[dim : dim + 1])
    return _as_view(input, replace_dim(input.shape, dim, *parts))


@numpy_names
def squeeze(input: Tensor, dim: Dims = None) -> Tensor:
    dims = resolve_dims("squeeze", dim, input.ndim)
    return _as_view(input, tuple(size for each, size in enumerate(input.shape) if size != 1 or each not in dims))


@numpy_names
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    dim = resolve_dim("unsqueeze", dim, input.ndim + 1)
    return _as_view(input, (*input.shape[:dim], 1, *input.shape[dim:]))


def atleast_1d(input: Tensor) -> Tensor:
    return input if input.ndim >= 1 else _as_view(input, (1,))


def atleast_2d(input: Tensor) -> Tensor:
    return input if input.ndim >= 2 else _as_view(input, pad_rank(input.shape, 2))


def permute(input: Tensor, *dims: Any, **named: Any) -> Tensor:
    order = tuple(resolve_dim("permute", dim, input.ndim) for dim in integers(dims or (named.get("dims", ()),)))
    return storage.view(views.permute, input, order=order)


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    a, b = (resolve_dim("transpose", dim, input.ndim) for dim in (dim0, dim1))
    return permute(input, [b if dim == a else a if dim == b else dim for dim in range(input.ndim)])


swapaxes = transpose


def t(input: Tensor) -> Tensor:
    if input.ndim > 2:
        raise ShapeError(f"t: expected at most two dimensions, got shape {input.shape}. Use .transpose(dim0, dim1).")
    return transpose(input, 0, -1)


def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    sources, destinations = (resolve_dims("movedim", dims, input.ndim) for dims in (source, destination))
    order = [dim for dim in range(input.ndim) if dim not in sources]
    for place, dim in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, dim)
    return input if order == sorted(order) else permute(input, order)


def expand(input: Tensor, *size: Any) -> Tensor:
    """A view in which dimensions of size 1 are repeated. -1 keeps a size."""
    shape = integers(size)
    old = (-1,) * (len(shape) - input.ndim) + input.shape
    if len(old) == len(shape):
        shape = tuple(kept if new == -1 else new for kept, new in zip(old, shape))
    if prod(shape) == input.numel() and shape == pad_rank(input.shape, len(shape)):
        return _as_view(input, shape)  # nothing is repeated, so it can be written to
    return storage.view(views.expand, input, shape=shape)


def expand_as(input: Tensor, other: Tensor) -> Tensor:
    return expand(input, other.shape)


def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    return input if input.shape == size else expand(input, size)


def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    return broadcast("broadcast_shapes", (), *[integers([shape]) for shape in shapes])


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    shape = broadcast_shapes(*[x.shape for x in tensors])
    return tuple(broadcast_to(x, shape) for x in tensors)


def meshgrid(*tensors: Any, indexing: str = "ij") -> tuple[Tensor, ...]:
    axes = tensors[0] if isinstance(tensors[0], (list, tuple)) else tensors
    if indexing not in ("ij", "xy"):
        raise ValueError(f'meshgrid: indexing must be "ij" or "xy", not {indexing!r}')
    ones = (1,) * len(axes)
    grids = broadcast_tensors(*[reshape(x, replace_dim(ones, dim, x.numel())) for dim, x in enumerate(axes)])
    return tuple(transpose(x, 0, 1) for x in grids) if indexing == "xy" and len(axes) > 1 else grids


def region(shape: Shape, dim: int, start: int, length: int, step: int = 1) -> dict[str, Shape]:
    """The parameters of the slice that narrows one dimension of `shape`."""
    return {
        "starts": replace_dim((0,) * len(shape), dim, start),
        "steps": replace_dim((1,) * len(shape), dim, step),
        "shape": replace_dim(shape, dim, length),
    }


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    dim = resolve_dim("narrow", dim, input.ndim)
    start, length = integers([start, length])
    first = start + input.shape[dim] if start < 0 else start
    return storage.view(views.slice_, input, **region(input.shape, dim, first, length))


def select(input: Tensor, dim: int, index: int | Tensor) -> Tensor:
    return input[(*[slice(None)] * resolve_dim("select", dim, input.ndim), index)]


def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """A view of the windows of `size` elements along a dimension, `step` apart, in a new last dimension."""
    dim = resolve_dim("unfold", dimension, input.ndim)
    windows = storage.view(views.window, movedim(input, dim, -1), size=(size,), stride=(step,), dilation=(1,))
    return movedim(windows, -2, dim)


def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    matrices = movedim(input, (dim1, dim2), (-2, -1))
    *batch, rows, columns = matrices.shape
    row, column = max(-offset, 0), max(offset, 0)
    length = max(min(rows - row, columns - column), 0)
    flat = _as_view(matrices, (*batch, rows * columns))
    start = row * columns + column if length else 0
    return storage.view(views.slice_, flat, **region(flat.shape, len(batch), start, length, columns + 1))


def flip(input: Tensor, *dims: Any, **named: Any) -> Tensor:
    flipped = resolve_dims("flip", integers(dims or (named["dims"],)), input.ndim)
    starts = tuple(max(size - 1, 0) if dim in flipped else 0 for dim, size in enumerate(input.shape))
    steps = tuple(-1 if dim in flipped else 1 for dim in range(input.ndim))
    return apply(views.slice_, input, starts=starts, steps=steps, shape=input.shape).clone()


def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    turned = flip(input, [(), dims[1:], dims, dims[:1]][k % 4])
    return owned(transpose(turned, *dims)) if k % 2 else turned


def repeat(input: Tensor, *repeats: Any) -> Tensor:
    """A copy that holds `input` several times along each dimension."""
    counts = sizes("repeat", repeats)
    if len(counts) < input.ndim:
        raise ShapeError(f"repeat: {counts} gives fewer counts than shape {input.shape} has dimensions")
    pairs = list(zip(counts, pad_rank(input.shape, len(counts))))
    spaced = _as_view(input, tuple(n for _, size in pairs for n in (1, size)))
    repeated = expand(spaced, [n for pair in pairs for n in pair])
    return relabel(repeated.clone(), tuple(count * size for count, size in pairs))


def tile(input: Tensor, *dims: Any) -> Tensor:
    return repeat(input, pad_rank(integers(dims), input.ndim))


def stride(input: Tensor, dim: int | None = None) -> Any:
    strides = storage.strides_of(current(input))
    return strides if dim is None else strides[resolve_dim("stride", dim, input.ndim)]


def is_contiguous(input: Tensor) -> bool:
    layout = zip(input.shape, stride(input), dense_strides(input.shape))
    return input.numel() == 0 or all(size == 1 or actual == dense for size, actual, dense in layout)


def contiguous(input: Tensor) -> Tensor:
    return input if is_contiguous(input) else input.clone()
