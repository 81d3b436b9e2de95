"""Loop nests: elementwise work, reductions and scatters, vectorised along their last axis."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import reduce
from math import prod

from ranvier.compiler.cpu import arrays, maths
from ranvier.compiler.cpu.arrays import Access, Expr
from ranvier.compiler.cpu.coordinates import unravel
from ranvier.compiler.cpu.kernels.base import CACHE_LINE, Code, Division, Use
from ranvier.compiler.cpu.kernels.elements import Axis, Lanes, Store, StoringKernel, interleaving, vector_pieces
from ranvier.compiler.cpu.language import Index, Variable
from ranvier.compiler.cpu.target import Target
from ranvier.core import dtypes
from ranvier.core.dtypes import DType

Piece = tuple[Index, int]  # a start along the last axis, and a number of lanes

# Leading axes are divided as one until they give this many units.
_ENOUGH_UNITS = 64


def neutral(combine: str, dtype: DType) -> float:
    """The value that a reduction starts from."""
    return {"add": 0, "mul": 1, "maximum": dtypes.lowest(dtype), "minimum": dtypes.highest(dtype)}[combine]


@dataclass(eq=False, kw_only=True)
class Nest(StoringKernel):
    """Along the `serial` axes several values fall on one element, so they are looped innermost, by one thread."""

    kind = "elementwise"
    serial: tuple[bool, ...]

    def describe(self) -> str:
        name = "reduce" if self.kind == "elementwise" and any(self.serial) else self.kind
        return f"{name} {'x'.join(map(str, self.shape))}"

    def axes_changed(self, axes: Sequence[Axis]) -> None:
        self.serial = tuple(self.serial[axis.source] for axis in axes)

    def merge_axes(self) -> None:
        axes = arrays.merged_axes(self.shape, self.all_strides(), lambda a, b: self.serial[a] != self.serial[b])
        self.rearrange([Axis(*axis) for axis in axes] or [Axis(1, 0, 0)])

    def choose_vector_axis(self, target: Target) -> None:
        """Where the last axis would leave most lanes empty, gather along a longer one if the arithmetic repays it."""
        lanes = self._lanes(target)
        longer = [axis for axis, size in enumerate(self.shape) if size >= lanes]
        if longer and self.shape[-1] * 4 <= lanes and (self.serial[-1] or arrays.cost(self.values()) >= 12):
            order = sorted(range(len(self.shape)), key=lambda axis: axis == longer[-1])
            self.rearrange([Axis(self.shape[axis], axis) for axis in order])

    def _lanes(self, target: Target) -> int:
        wide = any(x.dtype is dtypes.float64 for x in self.values())
        return target.lanes(dtypes.float64 if wide else dtypes.float32)

    def _divided_axes(self) -> list[int]:
        free = [axis for axis, serial in enumerate(self.serial) if not serial]
        outer = [axis for axis in free if axis != len(self.shape) - 1]
        count = next((n for n in range(1, len(outer)) if prod(self.shape[a] for a in outer[:n]) >= _ENOUGH_UNITS), None)
        return outer[:count] or free

    def division(self) -> Division:
        axes = self._divided_axes()
        if not axes:
            return Division(1)
        grain = CACHE_LINE // 2 if axes == [len(self.shape) - 1] else 1
        return Division(prod(self.shape[axis] for axis in axes), axes[0], self.shape[axes[0]], grain)

    def cycles(self, target: Target) -> float:
        rows, vectors = prod(self.shape[:-1]), -(-self.shape[-1] // self._lanes(target))
        strided = sum(strides[-1] not in (0, 1) for strides in self.all_strides()) * self._lanes(target)
        return rows * (vectors * (1 + arrays.cost(self.values()) / 2 + strided) + 2) + self.bytes() / 16

    def emit(self, code: Code) -> None:
        f, last = code.f, len(self.shape) - 1
        divided = self._divided_axes()
        at: list[Index] = [0] * len(self.shape)
        with ExitStack() as loops:
            if divided and divided != [last]:
                unit = loops.enter_context(f.loop(code.begin, code.end))
                for axis, index in zip(divided, unravel(unit, [self.shape[axis] for axis in divided]), strict=True):
                    at[axis] = index
            for axis in range(last):
                if not self.serial[axis] and axis not in divided:
                    at[axis] = loops.enter_context(f.loop(0, self.shape[axis]))
            if self.serial[last]:
                self._emit_along(code, at)
            elif self._goes_by_rows(code.target):
                self._emit_by_rows(code, at, divided == [last])
            else:
                self._sweep(code, divided == [last], lambda pieces: self._emit_across(code, at, pieces))

    @contextmanager
    def _serial_loops(self, code: Code, at: list[Index]) -> Iterator[list[Index]]:
        """Loops over the serial axes before the last one."""
        with ExitStack() as loops:
            inner = zip(at[:-1], self.shape, self.serial, strict=False)
            yield [loops.enter_context(code.f.loop(0, size)) if serial else index for index, size, serial in inner]

    def _pieces(self, target: Target) -> tuple[int, int, list[tuple[int, int]]]:
        """The lanes of one round of the loop along the last axis, how much of it those cover, and the pieces left."""
        lanes, size = self._lanes(target), self.shape[-1]
        width = lanes * interleaving(self.values(), self.all_strides(), prod(self.shape) // lanes, any(self.serial))
        if self._fits_registers(target):
            return width, 0, vector_pieces(0, size, lanes, width)
        covered = size // width * width
        return width, covered, vector_pieces(covered, size, lanes, width)

    def _fits_registers(self, target: Target) -> bool:
        """Whether a reduction across rows can hold the totals of a whole row."""
        totals = sum(store.combine is not None for store in self.stores) * -(-self.shape[-1] // self._lanes(target))
        return (
            any(self.serial)
            and not self.serial[-1]
            and totals <= target.registers // 2
            and arrays.cost(self.values()) * totals < 120
        )

    def _sweep(self, code: Code, divided: bool, body: Callable[[Sequence[Piece]], None]) -> None:
        """Call `body` on pieces that cover the last axis or, if that is `divided`, this chunk's range of it."""
        width, covered, rest = self._pieces(code.target)
        ranged = divided and code.span.only is None
        begin, end = (code.begin, code.end - (code.end - code.begin) % width) if ranged else (0, covered)
        if ranged or covered:
            with code.f.loop(begin, end, width) as start:
                body([(start, width)])
        if not ranged and rest:
            body(rest)
        if ranged and code.span.multiple % width:
            lanes = min(code.span.multiple & -code.span.multiple, self._lanes(code.target))
            with code.f.loop(end, code.end, lanes) as start:
                body([(start, lanes)])

    def _goes_by_rows(self, target: Target) -> bool:
        """Whether to reduce across rows into memory, a row at a time, rather than walk down narrow columns."""
        longest = max((size for size, serial in zip(self.shape, self.serial, strict=True) if serial), default=0)
        return longest > 7 and not self._fits_registers(target)  # a window's few rows stay in cache either way

    def _emit_by_rows(self, code: Code, at: list[Index], divided: bool) -> None:
        totals = [store for store in self.stores if store.combine]
        starts = [
            Store(s.access, arrays.constant(neutral(str(s.combine), s.value.dtype), s.value.dtype)) for s in totals
        ]
        stores = [Store(s.access, _combination(s, arrays.load(s.access))) if s.combine else s for s in self.stores]

        def sweep(outer: list[Index], work: list[Store]) -> None:
            def body(pieces: Sequence[Piece]) -> None:
                for start, lanes in pieces:
                    Lanes(code, [*outer, start], lanes).run(work)

            self._sweep(code, divided, body)

        sweep(at[:-1], starts)
        with self._serial_loops(code, at) as inner:
            sweep(inner, stores)

    def _start(self, code: Code, lanes: int) -> dict[Store, Variable]:
        starts = {s: neutral(s.combine, s.value.dtype) for s in self.stores if s.combine}
        return {store: Variable(code.f.value(start, store.value.dtype, lanes)) for store, start in starts.items()}

    def _visit(self, lanes: Lanes, totals: dict[Store, Variable]) -> None:
        for store, total in totals.items():
            total.set(lanes.with_accumulator(total.get(), _combination(store, Expr("accumulator", store.value.dtype))))
        lanes.run([store for store in self.stores if not store.combine])

    def _emit_across(self, code: Code, at: list[Index], pieces: Sequence[Piece]) -> None:
        """Each lane has a result of its own."""
        totals = [self._start(code, lanes) for _, lanes in pieces]
        with self._serial_loops(code, at) as inner:
            for (start, lanes), own in zip(pieces, totals, strict=True):
                self._visit(Lanes(code, [*inner, start], lanes), own)
        for (start, lanes), own in zip(pieces, totals, strict=True):
            for store, total in own.items():
                Lanes(code, [*at[:-1], start], lanes).write(store.access, total.get())

    def _emit_along(self, code: Code, at: list[Index]) -> None:
        """The lanes share one result, and are combined at the end."""
        width, covered, rest = self._pieces(code.target)
        totals = {lanes: self._start(code, lanes) for lanes in [width] * bool(covered) + [n for _, n in rest]}
        with self._serial_loops(code, at) as inner:

            def body(pieces: Sequence[Piece]) -> None:
                for start, lanes in pieces:
                    self._visit(Lanes(code, [*inner, start], lanes), totals[lanes])

            self._sweep(code, False, body)
        for store in self.stores:
            if store.combine:
                op = maths.OPERATIONS[store.combine]
                sums = [maths.combine_lanes(t[store].get(), op, self._lanes(code.target)) for t in totals.values()]
                whole = [x for x in sums if x.lanes == sums[0].lanes]
                sums = [reduce(op, whole), *sums[len(whole) :]]
                Lanes(code, at, 1).write(store.access, reduce(op, [maths.combine_lanes(x, op) for x in sums]))


def _combination(store: Store, total: Expr) -> Expr:
    """The total with one more of the store's values."""
    if store.combine == "add" and store.value.op == "mul" and total.dtype.is_floating_point:
        return Expr("multiply_add", total.dtype, [*store.value.operands, total])
    return Expr(str(store.combine), total.dtype, [total, store.value])


@dataclass(eq=False, kw_only=True)
class Scatter(Nest):
    """One store into memory that already has contents, in the order of the serial axes, moved by `shift` if any."""

    kind = "scatter"
    shift: Expr | None

    def values(self) -> list[Expr]:
        return super().values() + ([self.shift] if self.shift else [])

    def change_accesses(self, change: Callable[[Access], Access]) -> None:
        ((access, _, combine),) = self.stores
        value, *shift = arrays.map_accesses(self.values(), change)
        self.stores, self.shift = [Store(change(access), value, combine)], shift[0] if shift else None

    def uses(self) -> list[Use]:
        return [*super().uses()[:-1], Use(self.stores[0].access, self.shape, True, self.shift is not None)]

    def choose_vector_axis(self, target: Target) -> None:
        """The lanes of one vector must not fall on the same element."""
        free = [axis for axis, serial in enumerate(self.serial) if not serial][-1:]
        order = sorted(range(len(self.shape)), key=lambda axis: axis in free)
        self.rearrange([Axis(self.shape[axis], axis) for axis in order] + [Axis(1, 0, 0)] * (not free))
        self.serial = (*self.serial[:-1], False)

    def _goes_by_rows(self, target: Target) -> bool:
        return self.shift is not None

    def _emit_by_rows(self, code: Code, at: list[Index], divided: bool) -> None:
        def body(pieces: Sequence[Piece]) -> None:
            for start, lanes in pieces:
                self._visit(Lanes(code, [*inner, start], lanes), {})

        with self._serial_loops(code, at) as inner:
            self._sweep(code, divided, body)

    def _start(self, code: Code, lanes: int) -> dict[Store, Variable]:
        return {}

    def _visit(self, lanes: Lanes, totals: dict[Store, Variable]) -> None:
        ((access, expr, combine),) = self.stores
        value, shift = lanes.value(expr), lanes.value(self.shift) if self.shift else None
        if combine:
            value = maths.OPERATIONS[combine](lanes.read(access, shift), value)
        lanes.write(access, value, shift)
