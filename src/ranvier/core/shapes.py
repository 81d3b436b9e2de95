"""Arithmetic on shapes and strides. Strides count elements, not bytes."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from ranvier.core.errors import ShapeError

Shape = tuple[int, ...]


class Size(tuple[int, ...]):
    """A tensor's shape. By its type, `Tensor(x.shape)` takes sizes where `Tensor((2, 3))` takes values."""

    __slots__ = ()

    def numel(self) -> int:
        return prod(self)

    def __getitem__(self, key: Any) -> Any:
        found = tuple.__getitem__(self, key)
        return Size(found) if type(key) is slice else found

    def __add__(self, other: Any) -> Any:
        return Size(tuple.__add__(self, other))

    def __radd__(self, other: Any) -> Any:
        return Size(tuple.__add__(other, self)) if isinstance(other, tuple) else NotImplemented


def broadcast(op: str, *shapes: Shape) -> Shape:
    """The shape that all of `shapes` broadcast to."""
    result = shapes[0]
    for shape in shapes[1:]:
        if shape == result or not shape:
            continue
        rank = max(len(result), len(shape))
        pairs = list(zip(pad_rank(result, rank), pad_rank(shape, rank), strict=True))
        if any(a != b and a != 1 and b != 1 for a, b in pairs):
            listed = " and ".join(str(s) for s in shapes)
            raise ShapeError(f"{op}: shapes {listed} do not broadcast. From the right, sizes must be equal or 1.")
        result = tuple(b if a == 1 else a for a, b in pairs)
    return result


def pad_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def resolve_dim(op: str, dim: int, rank: int) -> int:
    """`dim` counted from the front. A scalar accepts 0 and -1, as in PyTorch."""
    size = max(rank, 1)
    if not -size <= dim < size:
        raise IndexError(f"{op}: dimension {dim} is out of range for a tensor of {rank} dimensions")
    return dim % size


def replace_dim(shape: Shape, dim: int, *sizes: int) -> Shape:
    """`shape` with `sizes` in the place of dimension `dim`."""
    return (*shape[:dim], *sizes, *shape[dim + 1 :])


def inverse_order(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """Strides without gaps, the dimensions lying in memory in `order`, outermost first."""
    strides, step = [0] * len(shape), 1
    for dim in reversed(range(len(shape)) if order is None else order):
        strides[dim] = step
        step *= shape[dim]
    return tuple(strides)


def reshape_strides(shape: Shape, strides: Shape, new_shape: Shape) -> Shape | None:
    """Strides that show the same elements as `new_shape`, or None if that takes a copy."""
    if prod(shape) == 0:
        return dense_strides(new_shape)
    runs: list[tuple[int, int]] = []  # (size, stride) of each evenly spaced run, innermost last
    for size, stride in zip(shape, strides, strict=True):
        if size == 1:
            continue
        if runs and runs[-1][1] == size * stride:
            size *= runs.pop()[0]
        runs.append((size, stride))
    result, left, stride = [], 1, 1
    for size in reversed(new_shape):
        if left == 1 and size != 1:
            left, stride = runs.pop()
        if left % size:
            return None
        result.append(stride)
        left //= size
        stride *= size
    return tuple(reversed(result))
