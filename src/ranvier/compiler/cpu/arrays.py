"""What kernels compute with: memory, strided accesses to it, and expressions over those."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ranvier.compiler.cpu.maths import COSTS
from ranvier.core.dtypes import DType
from ranvier.core.shapes import Shape


@dataclass(eq=False)
class Buffer:
    """Memory. The caller supplies it if it has a `slot`; otherwise the memory plan places it."""

    size: int
    dtype: DType
    slot: int | None = None

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass(eq=False)
class Array:
    """One version of a buffer's contents. Kernels that write it write disjoint parts, and all precede its readers."""

    buffer: Buffer
    serial: int
    replaces: Array | None = None  # an earlier version, whose readers and writers must finish first
    is_state: bool = False  # it outlives the call, so it is written only once no index can fail


class Access(NamedTuple):
    """The element at `offset` + coordinates · `strides`, moved on by `step` in each round of the enclosing loop."""

    array: Array
    strides: Shape
    offset: int = 0
    step: int = 0

    @property
    def dtype(self) -> DType:
        return self.array.buffer.dtype


class Expr:
    """An element's value as a function of its coordinates. Equal expressions are one object.

    `op` names an elementwise primitive, or:
      "constant"     `detail` is the number's bytes
      "position"     `detail` is an Access without an array, whose address is the value
      "load"         `detail` is the Access
      "gather"       the same, further moved by its operand, in elements
      "accumulator"  the sum that a product kernel has just made
    """

    __slots__ = ("__weakref__", "depth", "detail", "dtype", "op", "operands")
    _existing: weakref.WeakValueDictionary[Any, Expr] = weakref.WeakValueDictionary()

    op: str
    dtype: DType
    operands: tuple[Expr, ...]
    detail: Any
    depth: int

    def __new__(cls, op: str, dtype: DType, operands: Sequence[Expr] = (), detail: Any = None) -> Expr:
        key = (op, dtype, tuple(operands), detail)
        expr = cls._existing.get(key)
        if expr is None:
            expr = cls._existing[key] = super().__new__(cls)
            expr.op, expr.dtype, expr.operands, expr.detail = key
            expr.depth = 1 + max((x.depth for x in operands), default=0)
        return expr


def load(access: Access) -> Expr:
    return Expr("load", access.dtype, (), access)


def constant(number: Any, dtype: DType) -> Expr:
    return Expr("constant", dtype, (), dtype.numpy.type(number).tobytes())


def parts(roots: Iterable[Expr]) -> list[Expr]:
    """Each distinct subexpression, after its operands."""
    seen: dict[Expr, None] = {}

    def visit(expr: Expr) -> None:
        if expr not in seen:
            for operand in expr.operands:
                visit(operand)
            seen[expr] = None

    for root in roots:
        visit(root)
    return list(seen)


def accesses(roots: Iterable[Expr]) -> list[Access]:
    """The accesses of all loads, gathers and positions."""
    return [expr.detail for expr in parts(roots) if type(expr.detail) is Access]


def cost(roots: Iterable[Expr]) -> int:
    """Roughly, the vector instructions that evaluating the expressions takes, apart from plain loads."""
    return sum(COSTS.get(expr.op, 1) for expr in parts(roots) if expr.operands)


def substitute(roots: Sequence[Expr], change: Callable[[Expr], Expr]) -> list[Expr]:
    """The expressions with `change` applied to each part, after its operands."""
    new: dict[Expr, Expr] = {}
    for expr in parts(roots):
        operands = tuple(new[x] for x in expr.operands)
        new[expr] = change(expr if operands == expr.operands else Expr(expr.op, expr.dtype, operands, expr.detail))
    return [new[root] for root in roots]


def map_accesses(roots: Sequence[Expr], change: Callable[[Access], Access]) -> list[Expr]:
    def changed(expr: Expr) -> Expr:
        return Expr(expr.op, expr.dtype, expr.operands, change(expr.detail)) if type(expr.detail) is Access else expr

    return substitute(roots, changed)


def extent(sizes: Iterable[int], strides: Iterable[int]) -> tuple[int, int]:
    """The lowest and the highest offset that the strides reach."""
    reaches = [(size - 1) * stride for size, stride in zip(sizes, strides, strict=True)]
    return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)


def merged_axes(
    shape: Shape, strides: Sequence[Shape], apart: Callable[[int, int], bool] | None = None
) -> list[tuple[int, int]]:
    """The fewest axes that cover `shape` under all `strides`: each one's size, and the innermost old axis in it."""
    axes: list[tuple[int, int]] = []
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        if axes and all(s[axes[-1][1]] == s[axis] * size for s in strides) and not (apart and apart(axes[-1][1], axis)):
            size *= axes.pop()[0]
        axes.append((size, axis))
    return axes
