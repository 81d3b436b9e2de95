"""Kernels that end in storing expressions, and the code that evaluates those a vector at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ranvier.compiler.cpu import arrays, maths
from ranvier.compiler.cpu.arrays import Access, Expr
from ranvier.compiler.cpu.coordinates import dot
from ranvier.compiler.cpu.kernels.base import Code, Kernel, Use
from ranvier.compiler.cpu.language import Index, Value
from ranvier.core import dtypes
from ranvier.core.shapes import Shape


class Store(NamedTuple):
    """Writes `value` at `access`, or the `combine` ("add", "maximum"...) of all values that fall on one element."""

    access: Access
    value: Expr
    combine: str | None = None


class Axis(NamedTuple):
    """A new axis as part of an old one: each step along it is `scale` steps along `source`."""

    size: int
    source: int
    scale: int = 1


@dataclass(eq=False, kw_only=True)
class StoringKernel(Kernel):
    """Runs its stores at every coordinate of `shape`, whose axes are in the order of its loops."""

    shape: Shape
    stores: list[Store] = field(default_factory=list)
    _uses: tuple[object, list[Use]] = field(default=(None, []), init=False, repr=False)

    def values(self) -> list[Expr]:
        return [store.value for store in self.stores]

    def uses(self) -> list[Use]:
        key = (self.shape, *self.values(), *self.stores)
        if key != self._uses[0]:  # every pass asks, and the answer seldom changes
            reads = [x for x in arrays.parts(self.values()) if x.op in ("load", "gather")]
            found = [Use(x.detail, self.shape, indexed=x.op == "gather") for x in reads]
            self._uses = key, found + [Use(store.access, self.shape, writes=True) for store in self.stores]
        return self._uses[1]

    def checks_indices(self) -> bool:
        return any(x.op == "check_index" for x in arrays.parts(self.values()))

    def all_strides(self) -> list[Shape]:
        return [a.strides for a in arrays.accesses(self.values())] + [store.access.strides for store in self.stores]

    def change_accesses(self, change: Callable[[Access], Access]) -> None:
        values = arrays.map_accesses(self.values(), change)
        self.stores = [Store(change(s.access), value, s.combine) for s, value in zip(self.stores, values, strict=True)]

    def rearrange(self, axes: Sequence[Axis]) -> None:
        """Run over other axes, which cover the same elements."""
        if [(axis.size, axis.source) for axis in axes] != [(size, i) for i, size in enumerate(self.shape)]:
            self.shape = tuple(axis.size for axis in axes)
            self.change_accesses(lambda a: a._replace(strides=tuple(a.strides[x.source] * x.scale for x in axes)))
            self.axes_changed(axes)

    def axes_changed(self, axes: Sequence[Axis]) -> None:
        """Update whatever else is kept per axis."""

    def merge_axes(self) -> None:
        raise NotImplementedError


def interleaving(values: Sequence[Expr], strides: Sequence[Shape], vectors: int, reduces: bool = False) -> int:
    """How many vectors to work on as one, of `vectors` in all.

    LLVM interleaves their instructions, which hides the long chains of a reduction or an exponential better than the
    processor can by looking ahead. It also multiplies the code, so small work goes without.
    """
    if any(s[-1] not in (0, 1) for s in strides) or (vectors < 256 and not reduces):
        return 1
    return 4 if reduces and arrays.cost(values) + len(strides) <= 30 else 2


def vector_pieces(start: int, stop: int, lanes: int, widest: int) -> list[tuple[int, int]]:
    """Starts and lengths that cover a range: powers of two from `widest` down to `lanes`, then what is left."""
    pieces = []
    while start < stop:
        length = min(widest, 1 << (stop - start).bit_length() - 1) if stop - start >= lanes else stop - start
        pieces.append((start, length))
        start += length
    return pieces


class Lanes:
    """Evaluates expressions for `count` neighbours along the last axis, from `coordinates`.

    What does not vary along that axis stays a scalar, and the kernel language moves it out of the loop.
    """

    def __init__(self, code: Code, coordinates: Sequence[Index], count: int, accumulator: Value | None = None) -> None:
        self.code, self.f, self.coordinates, self.count = code, code.f, coordinates, count
        self._sums = accumulator
        self._known: dict[Expr, Value] = {}

    def value(self, expr: Expr) -> Value:
        if expr not in self._known:
            operands = [self.value(x) for x in expr.operands]
            special = getattr(self, "_" + expr.op, None)
            self._known[expr] = special(expr, *operands) if special else maths.OPERATIONS[expr.op](*operands)
        return self._known[expr]

    def with_accumulator(self, accumulator: Value, expr: Expr) -> Value:
        """The value of an operation that has the accumulator as one of its operands."""
        operands = [accumulator if x.op == "accumulator" else self.value(x) for x in expr.operands]
        return maths.OPERATIONS[expr.op](*operands)

    def run(self, stores: Sequence[Store]) -> None:
        """Evaluate all, then store all: a store may overwrite what another's value reads."""
        for store, value in [(store, self.value(store.value)) for store in stores]:
            self.write(store.access, value)

    def read(self, access: Access, shift: Value | None = None) -> Value:
        pointers, lanes = self._addresses(access, shift)
        fixed = self.code.is_fixed(access)
        loaded = [self.f.load(pointer, access.dtype, lanes, fixed=fixed) for pointer in pointers]
        return self.f.vector(loaded) if len(loaded) > 1 else loaded[0]

    def write(self, access: Access, value: Value, shift: Value | None = None) -> None:
        pointers, lanes = self._addresses(access, shift)
        for lane, pointer in enumerate(pointers):
            self.f.store(value.lane(lane) if len(pointers) > 1 else value.spread(lanes), pointer)

    def _addresses(self, access: Access, shift: Value | None) -> tuple[list[Value], int]:
        """One address and the lanes that lie there, or an address for each lane."""
        size, stride = access.dtype.itemsize, access.strides[-1]
        first = self.code.address(access, self.coordinates)
        if shift is not None and shift.lanes > 1:
            return [first + shift.lane(lane) * size + lane * stride * size for lane in range(self.count)], 1
        if shift is not None:
            first = first + shift * size
        if stride in (0, 1):
            return [first], self.count if stride else 1
        return [first + lane * stride * size for lane in range(self.count)], 1

    def _accumulator(self, expr: Expr) -> Value | None:
        return self._sums

    def _constant(self, expr: Expr) -> Value:
        return self.f.value(np.frombuffer(expr.detail, expr.dtype.numpy)[0].item(), expr.dtype)

    def _load(self, expr: Expr) -> Value:
        return self.read(expr.detail)

    def _gather(self, expr: Expr, shift: Value) -> Value:
        return self.read(expr.detail, shift)

    def _position(self, expr: Expr) -> Any:
        access = expr.detail
        first = maths.cast(
            self.f.value(dot(self.coordinates, access.strides) + access.offset, dtypes.int64), expr.dtype
        )
        stride = access.strides[-1]
        return first + self.f.constants([lane * stride for lane in range(self.count)], expr.dtype) if stride else first

    def _cast(self, expr: Expr, x: Value) -> Value:
        return maths.cast(x, expr.dtype)

    def _check_index(self, expr: Expr, index: Value) -> Value:
        f, (size, wrap, number) = self.f, expr.detail
        wrapped = f.where(index < 0, index + size, index) if wrap else index
        bad = (wrapped < 0) | (wrapped >= size)
        with f.when(maths.combine_lanes(bad, maths.OPERATIONS["or"])):
            errors = self.code.errors()
            culprit = maths.combine_lanes(f.where(bad, index, dtypes.lowest(dtypes.int64)), maths.maximum)
            for word, value in ((2 + 2 * number, culprit), (1 + 2 * number, 1), (0, 1)):
                f.store(f.value(value, dtypes.int64), errors + 8 * word)
        return f.where(bad, 0, wrapped)
