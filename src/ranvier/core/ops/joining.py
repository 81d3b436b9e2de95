"""Putting tensors together and taking them apart."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ranvier.core import storage
from ranvier.core.dispatch import apply, current, is_tensor
from ranvier.core.errors import ShapeError
from ranvier.core.modes import grad_mode, mode
from ranvier.core.ops.arguments import Dims, integers, numpy_names, promoted, sizes
from ranvier.core.ops.shaping import atleast_1d, atleast_2d, region, relabel
from ranvier.core.primitives import indexing, views
from ranvier.core.shapes import replace_dim, resolve_dim
from ranvier.core.tape import Gradients, RuleRecord

if TYPE_CHECKING:
    from ranvier.core.tensor import Tensor

__all__ = [
    "cat", "chunk", "column_stack", "concat", "concatenate", "diff", "hstack", "roll", "split", "stack", "tensor_split",
    "unbind", "vstack",
]  # fmt: skip


def _listed(op: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    parts = [] if is_tensor(tensors) else list(tensors)
    if not parts:
        raise ShapeError(f"{op}: expected a list of at least one tensor")
    for part in parts:
        if not is_tensor(part):
            raise TypeError(f"{op}: expected tensors, got {type(part).__name__}. Convert it with rv.tensor().")
    return promoted(*parts)


def _dim_of(op: str, dim: int, input: Tensor) -> int:
    if not input.shape:
        raise ShapeError(f"{op}: a tensor without dimensions has none to work along")
    return resolve_dim(op, dim, input.ndim)


@numpy_names
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """The tensors one after another along an existing dimension."""
    parts = _listed("cat", tensors)
    parts = [part for part in parts if part.shape != (0,)] or parts  # an empty list joins anything
    return apply(indexing.concat, *parts, dim=_dim_of("cat", dim, parts[0]))


concat = concatenate = cat


@numpy_names
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """The tensors, which have one shape, along a new dimension."""
    parts = _listed("stack", tensors)
    for part in parts:
        if part.shape != parts[0].shape:
            raise ShapeError(f"stack: expected tensors of one shape, got {parts[0].shape} and {part.shape}")
    dim = resolve_dim("stack", dim, parts[0].ndim + 1)
    return apply(indexing.concat, *[part.unsqueeze(dim) for part in parts], dim=dim)


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat([atleast_1d(x) for x in tensors], int(tensors[0].ndim > 1))


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat([atleast_2d(x) for x in tensors])


def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    return cat([x if x.ndim > 1 else x.reshape(x.numel(), 1) for x in tensors], 1)


class _SplitRecord(RuleRecord):
    __slots__ = ()

    def release(self) -> None:
        """It holds no data, and each part may be differentiated in a pass of its own."""


def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Views of consecutive parts along `dim`: of one size (the last may be smaller), or of the listed sizes."""
    dim = _dim_of("split", dim, tensor)
    total, lengths = tensor.shape[dim], sizes("split", [split_size_or_sections])
    if not isinstance(split_size_or_sections, Sequence) and lengths[0]:
        lengths = tuple(min(lengths[0], total - start) for start in range(0, total or 1, lengths[0]))
    if sum(lengths) != total:
        raise ShapeError(f"split: sizes {lengths} do not add up to dimension {dim} of shape {tensor.shape}")
    whole = current(tensor)
    regions = [region(whole.shape, dim, *part) for part in zip(itertools.accumulate(lengths, initial=0), lengths)]
    if not mode.grad or whole._edge is None:
        return tuple(storage.view(views.slice_, whole, **each) for each in regions)

    # One concatenation, where slices of their own would each pad their gradient to the full size.
    def join(gradients: Gradients, wanted: Sequence[bool]) -> Gradients:
        like = next(g for g in gradients if g is not None)
        parts = [views.filled(0, each["shape"], like) if g is None else g for g, each in zip(gradients, regions)]
        return [apply(indexing.concat, *parts, dim=dim)]

    record = _SplitRecord([whole._edge], len(regions), join)
    with grad_mode(False):
        parts = [storage.link(apply(views.slice_, whole, **each), whole, views.slice_, each) for each in regions]
    for index, part in enumerate(parts):
        part._edge = (record, index)
    return tuple(parts)


@numpy_names
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` views of equal size; the last may be smaller."""
    if chunks < 1:
        raise ShapeError(f"chunk: expected at least one chunk, got {chunks}")
    total = input.shape[_dim_of("chunk", dim, input)]
    return split(input, -(-total // chunks) or [0] * chunks, dim)


def tensor_split(input: Tensor, indices_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """That many views of nearly equal size, or the views between the listed positions."""
    total = input.shape[_dim_of("tensor_split", dim, input)]
    if isinstance(indices_or_sections, int):
        size, larger = divmod(total, indices_or_sections)
        return split(input, [size + (part < larger) for part in range(indices_or_sections)], dim)
    cuts = itertools.pairwise([0, *indices_or_sections, total])
    return split(input, [len(range(total)[start:stop]) for start, stop in cuts], dim)


@numpy_names
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """A view for each position along `dim`, without that dimension."""
    dim = _dim_of("unbind", dim, input)
    shape = replace_dim(input.shape, dim)
    return tuple(storage.view(views.reshape, part, shape=shape) for part in split(input, [1] * input.shape[dim], dim))


def roll(input: Tensor, shifts: int | Sequence[int], dims: Dims = None) -> Tensor:
    """A copy with the elements moved along `dims`; those that leave at one end come back at the other."""
    if dims is None:
        return relabel(roll(input.flatten(), shifts, 0), input.shape)
    for shift, dim in zip(integers([shifts]), integers([dims]), strict=True):
        size = input.shape[_dim_of("roll", dim, input)]
        moved = shift % (size or 1)
        input = cat(split(input, [size - moved, moved], dim)[::-1], dim) if moved else input.clone()
    return input


def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """The differences between neighbours along `dim`, taken `n` times."""
    if prepend is not None or append is not None:
        input = cat([x for x in (prepend, input, append) if x is not None], dim)
    size = input.shape[_dim_of("diff", dim, input)]
    for length in range(size - 1, max(size - 1 - n, -1), -1):
        later, earlier = input.narrow(dim, 1, length), input.narrow(dim, 0, length)
        input = later ^ earlier if input.dtype.kind == "bool" else later - earlier
    return input
