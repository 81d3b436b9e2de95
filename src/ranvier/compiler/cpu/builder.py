"""Collects kernels as a graph is lowered, choosing a layout for each array that they write."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any

from ranvier.compiler.cpu import arrays
from ranvier.compiler.cpu.arrays import Access, Array, Buffer, Expr
from ranvier.compiler.cpu.kernels.base import Kernel
from ranvier.compiler.cpu.kernels.elements import Axis, Store
from ranvier.compiler.cpu.kernels.nest import Nest, Scatter, neutral
from ranvier.compiler.cpu.kernels.transpose import Transpose
from ranvier.compiler.cpu.target import Target
from ranvier.core.dtypes import DType
from ranvier.core.graph import Loop, Origin, Primitive
from ranvier.core.primitives import views
from ranvier.core.shapes import Shape, dense_strides


def order_by_strides(shape: Shape, strides: Shape) -> Shape:
    """The axes from outermost in memory to innermost. One that takes no room follows the axis before it."""
    order = sorted((a for a in range(len(shape)) if strides[a] and shape[a] > 1), key=lambda a: -abs(strides[a]))
    for axis in range(len(shape)):
        if axis not in order:
            order.insert(order.index(axis - 1) + 1 if axis else 0, axis)
    return tuple(order)


def preferred_order(shape: Shape, exprs: Sequence[Expr]) -> Shape:
    """The order in which most of the largest operands lie; in a tie, that of the oldest."""
    loads = [x.detail for x in arrays.parts(exprs) if x.op == "load"]
    covered = [prod(n for n, stride in zip(shape, a.strides, strict=True) if stride) for a in loads]
    largest = sorted(
        (a for a, n in zip(loads, covered, strict=True) if n == max(covered)), key=lambda a: a.array.serial
    )
    votes = Counter(order_by_strides(shape, a.strides) for a in largest)
    return votes.most_common(1)[0][0] if votes else tuple(range(len(shape)))


def viewed(access: Access, primitive: Primitive, shape: Shape, /, **params: Any) -> Access:
    """An access of `shape` through a view primitive. Raises LookupError if no strides can show that."""
    moved = views.restride(primitive, shape, access.strides, params)
    if moved is None:
        raise LookupError(primitive)
    return access._replace(strides=moved[0], offset=access.offset + moved[1])


def viewed_expr(expr: Expr, primitive: Primitive, operand_shape: Shape, /, **params: Any) -> Expr:
    return arrays.map_accesses([expr], lambda access: viewed(access, primitive, operand_shape, **params))[0]


def region(access: Access, starts: Sequence[int], steps: Sequence[int] | None = None) -> Access:
    return viewed(access, views.slice_, (), starts=starts, steps=steps or (1,) * len(starts))


class Builder:
    def __init__(self, target: Target, threads: int) -> None:
        self.target, self.threads = target, threads
        self.kernels: list[Kernel] = []
        self.settled: set[Array] = set()  # arrays that are likely to stay the same from call to call
        # Where kernels that are added now belong.
        self.loop: Loop | None = None
        self.origin = Origin()
        self._serials = itertools.count()

    @contextmanager
    def within(self, loop: Loop | None, origin: Origin | None = None) -> Iterator[None]:
        """Add kernels somewhere else for a while."""
        before = self.loop, self.origin
        self.loop, self.origin = loop, origin or self.origin
        yield
        self.loop, self.origin = before

    def array(self, buffer: Buffer, replaces: Array | None = None, is_state: bool = False) -> Array:
        return Array(buffer, next(self._serials), replaces, is_state)

    def allocate(self, shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> Access:
        return Access(self.array(Buffer(prod(shape), dtype)), dense_strides(shape, order))

    def next_version(self, access: Access) -> Access:
        """The same memory, to be written in place once its present contents have been read."""
        return access._replace(array=self.array(access.array.buffer, access.array))

    def add(self, kernel: Kernel) -> None:
        kernel.loop, kernel.origins = self.loop, [self.origin]
        self.kernels.append(kernel)
        reads = kernel.reads()
        if reads and self.loop is None and self.settled.issuperset(reads):
            self.settled.update(kernel.writes())

    def _add_nest(self, nest: Nest, order: Sequence[int]) -> None:
        if 0 in nest.shape:
            return
        if not nest.shape:
            nest.shape, nest.serial = (1,), (False,)
            nest.change_accesses(lambda access: access._replace(strides=(0,)))
        else:
            nest.rearrange([Axis(nest.shape[axis], axis) for axis in order])
        nest.merge_axes()
        self.add(Transpose.instead_of(nest, self.target) or nest)

    def store(self, destination: Access, shape: Shape, value: Expr) -> None:
        nest = Nest(shape=shape, stores=[Store(destination, value)], serial=(False,) * len(shape))
        self._add_nest(nest, order_by_strides(shape, destination.strides))

    def realize(self, value: Expr, shape: Shape, order: Sequence[int] | None = None) -> Access:
        """A new array that holds `value`."""
        access = self.allocate(shape, value.dtype, preferred_order(shape, [value]) if order is None else order)
        self.store(access, shape, value)
        return access

    def scatter(
        self, store: Store, shape: Shape, serial: Sequence[bool], order: Sequence[int], shift: Expr | None = None
    ) -> None:
        self._add_nest(Scatter(shape=shape, stores=[store], serial=tuple(serial), shift=shift), order)

    def reduce(self, combine: str, value: Expr, shape: Shape, dims: Sequence[int]) -> Expr:
        """`value` combined over `dims`, which become axes of size 1."""
        if 0 in shape:
            return arrays.constant(neutral(combine, value.dtype), value.dtype)
        order = preferred_order(shape, [value])
        # Partial results let each thread reduce the rows that it has just made, and keep long sums accurate.
        leading = list(itertools.takewhile(lambda axis: axis in dims or shape[axis] == 1, order))
        count = prod(shape[dim] for dim in dims)
        parts = part_counts(
            [shape[axis] for axis in leading], count // 16 if prod(shape) >= 8192 else 1, 8 * self.threads
        )
        if prod(parts) == 1:
            return self._reduce_once(combine, value, shape, dims, order)
        # Each axis becomes two: its parts, which are reduced later, and what lies within a part.
        counts = dict(zip(leading, parts, strict=True))
        split = tuple(n for axis, size in enumerate(shape) for n in (counts.get(axis, 1), size // counts.get(axis, 1)))
        order = tuple(2 * axis + half for axis in order for half in (0, 1))
        within = [2 * dim + 1 for dim in dims]
        partial = self._reduce_once(
            combine, viewed_expr(value, views.reshape, shape, shape=split), split, within, order
        )
        partial_shape = tuple(1 if axis in within else size for axis, size in enumerate(split))
        total = self._reduce_once(combine, partial, partial_shape, [2 * axis for axis in leading], order).detail
        return arrays.load(total._replace(strides=total.strides[1::2]))

    def _reduce_once(self, combine: str, value: Expr, shape: Shape, dims: Sequence[int], order: Shape) -> Expr:
        kept = tuple(1 if axis in dims else size for axis, size in enumerate(shape))
        if kept == shape:
            return arrays.load(self.realize(value, shape, order))
        result = self.allocate(kept, value.dtype, order)
        store = Store(viewed(result, views.expand, kept, shape=shape), value, combine)
        serial = tuple(axis in dims for axis in range(len(shape)))
        self._add_nest(Nest(shape=shape, stores=[store], serial=serial), order)
        return arrays.load(result)

    def fill_around(self, destination: Access, shape: Shape, starts: Shape, inner: Shape, value: Expr) -> None:
        """Store `value` everywhere but in the box of shape `inner` at `starts`."""
        corner, sizes = [0] * len(shape), list(shape)
        for axis in order_by_strides(shape, destination.strides):
            for low, high in ((0, starts[axis]), (starts[axis] + inner[axis], shape[axis])):
                corner[axis], sizes[axis] = low, high - low
                part = viewed_expr(value, views.slice_, shape, starts=corner, steps=(1,) * len(shape))
                self.store(region(destination, corner), tuple(sizes), part)
            corner[axis], sizes[axis] = starts[axis], inner[axis]


def part_counts(sizes: Sequence[int], most: int, enough: int) -> list[int]:
    """Into how many equal parts to cut each of a reduction's leading axes, for `most` parts at most.

    The first is cut as finely as it can be, so that any share of it is whole parts; the next, only to reach `enough`.
    """
    counts: list[int] = []
    for position, size in enumerate(sizes):
        fits = [n for n in range(1, min(size, most // prod(counts), max(64, enough)) + 1) if size % n == 0] or [1]
        if counts != list(sizes[:position]):
            counts.append(1)
        elif prod(counts) == 1:
            counts.append(fits[-1])
        else:
            counts.append(next((n for n in fits if n * prod(counts) >= enough), fits[-1]))
    return counts
