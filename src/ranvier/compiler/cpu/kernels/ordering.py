"""Kernels that go along each row in order: running sums and sorting."""

from __future__ import annotations

from dataclasses import dataclass
from math import log2, prod
from typing import Any

from ranvier.compiler.cpu import maths
from ranvier.compiler.cpu.arrays import Access, Buffer
from ranvier.compiler.cpu.coordinates import unravel
from ranvier.compiler.cpu.kernels.base import Code, Division, Kernel, Use
from ranvier.compiler.cpu.language import Index, Value, Variable
from ranvier.compiler.cpu.target import Target
from ranvier.core.dtypes import float64, int64
from ranvier.core.shapes import Shape


@dataclass(eq=False, kw_only=True)
class _RowKernel(Kernel):
    shape: Shape
    source: Access
    result: Access

    def uses(self) -> list[Use]:
        return [Use(self.source, self.shape), Use(self.result, self.shape, writes=True)]

    def division(self) -> Division:
        return Division(prod(self.shape[:-1]), 0, self.shape[0]) if len(self.shape) > 1 else Division(1)

    def emit(self, code: Code) -> None:
        with code.f.loop(code.begin, code.end) as row:
            self.emit_row(code, unravel(row, self.shape[:-1]))

    def emit_row(self, code: Code, at: list[Index]) -> None:
        raise NotImplementedError


class Cumsum(_RowKernel):
    kind = "cumsum"

    def cycles(self, target: Target) -> float:
        return prod(self.shape) * 4

    def emit_row(self, code: Code, at: list[Index]) -> None:
        f, dtype = code.f, self.source.dtype
        wide = float64 if dtype.is_floating_point else dtype
        total = Variable(f.value(0, wide))
        with f.loop(0, self.shape[-1]) as i:
            total.set(total.get() + maths.cast(f.load(code.address(self.source, [*at, i]), dtype), wide))
            f.store(maths.cast(total.get(), dtype), code.address(self.result, [*at, i]))


@dataclass(eq=False, kw_only=True)
class Argsort(_RowKernel):
    """A stable merge sort of the positions, from runs of one, between two halves of scratch memory."""

    kind = "argsort"
    descending: bool

    def cycles(self, target: Target) -> float:
        return prod(self.shape) * (log2(self.shape[-1]) + 1) * 15

    def _before(self, a: Value, b: Value) -> Any:
        a, b = (b, a) if self.descending else (a, b)
        return (a < b) | (b.differs(b) & a.equals(a))  # NaN is the largest value

    def emit_row(self, code: Code, at: list[Index]) -> None:
        f, size = code.f, self.shape[-1]
        memory = code.reserve(Buffer(2 * size, int64))
        with f.loop(0, size) as i:
            f.store(f.value(i, int64), memory + i * 8)
        passes = (size - 1).bit_length()
        with f.loop(0, passes) as number:
            run = 1 << number
            source, destination = memory + number % 2 * (8 * size), memory + (number + 1) % 2 * (8 * size)
            with f.loop(0, ((size - 1) >> (number + 1)) + 1) as pair:
                start = pair * run * 2
                middle, end = f.lesser(start + run, size), f.lesser(start + run * 2, size)
                lower, upper = Variable(f.value(start, int64)), Variable(f.value(middle, int64))
                with f.loop(start, end) as place:
                    i, j = lower.get(), upper.get()
                    first, second = (f.load(source + f.lesser(k, end - 1) * 8, int64) for k in (i, j))
                    a, b = (f.load(code.address(self.source, [*at, k]), self.source.dtype) for k in (first, second))
                    from_upper = (i >= middle) | ((j < end) & self._before(b, a))
                    f.store(f.where(from_upper, second, first), destination + place * 8)
                    lower.set(f.where(from_upper, i, i + 1))
                    upper.set(f.where(from_upper, j + 1, j))
        with f.loop(0, size) as i:
            f.store(f.load(memory + (passes % 2 * size + i) * 8, int64), code.address(self.result, [*at, i]))
