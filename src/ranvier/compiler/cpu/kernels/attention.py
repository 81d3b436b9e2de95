"""Attention and its gradient, a block of queries at a time, so that memory grows with length and not its square.

One head's operands are copied to padded scratch memory, where every product is whole register tiles. The gradient
recomputes the weights, so the forward pass saves nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from ranvier.compiler.cpu import maths
from ranvier.compiler.cpu.arrays import Access, Buffer
from ranvier.compiler.cpu.coordinates import unravel
from ranvier.compiler.cpu.kernels import packing
from ranvier.compiler.cpu.kernels import tile as tiles
from ranvier.compiler.cpu.kernels.base import Code, Division, Kernel, Use
from ranvier.compiler.cpu.kernels.elements import Lanes
from ranvier.compiler.cpu.kernels.tile import Depth, Tile
from ranvier.compiler.cpu.language import Index, Value, Variable
from ranvier.compiler.cpu.target import Target
from ranvier.core import formulas
from ranvier.core.dtypes import int32, int64, uint32
from ranvier.core.primitives.attention import keep_threshold
from ranvier.core.shapes import Shape


@dataclass(eq=False, kw_only=True)
class Attention(Kernel):
    """With `gradient`, the results are the gradients of q, k and v."""

    kind = "attention"
    q: Access
    k: Access
    v: Access
    bias: Access | None
    key: Access | None
    gradient: Access | None
    results: list[Access]
    query_shape: Shape
    value_shape: Shape
    scale: float
    causal: bool
    dropout: float
    threads: int

    def describe(self) -> str:
        sizes = (*self.query_shape[:3], self.value_shape[2], self.query_shape[3])
        return f"attention{' gradient' * (self.gradient is not None)} {'x'.join(map(str, sizes))}"

    def uses(self) -> list[Use]:
        q, v = self.query_shape, self.value_shape
        k, out = (*v[:3], q[3]), (*q[:3], v[3])
        reads = [(self.q, q), (self.k, k), (self.v, v), (self.bias, (*q[:3], v[2])), (self.gradient, out)]
        found = [Use(access, shape) for access, shape in reads if access is not None]
        found += [Use(self.key, (2,), indexed=True)] if self.key else []
        return found + [
            Use(*pair, writes=True) for pair in zip(self.results, [q, k, v] if self.gradient else [out], strict=True)
        ]

    @property
    def block(self) -> int:
        """Queries at a time. More of them reuse the keys more; fewer skip more of what a causal mask hides."""
        return min(self.query_shape[2], 24 if self.value_shape[2] < 256 else 48)

    @property
    def shares(self) -> int:
        """Among how many units one head's queries are dealt. The keys' gradients would have to be summed."""
        heads = math.prod(self.query_shape[:2])
        if self.gradient is not None or heads >= 8 * self.threads:
            return 1
        return max(1, min(self.threads // math.gcd(heads, self.threads), self.query_shape[2] // (2 * self.block)))

    def division(self) -> Division:
        return Division(math.prod(self.query_shape[:2]) * self.shares, 0, self.query_shape[0])

    def _scores(self) -> int:
        return math.prod(self.query_shape[:3]) * self.value_shape[2] // (2 if self.causal else 1)

    def flops(self) -> int:
        return 2 * self._scores() * (self.query_shape[3] + self.value_shape[3]) * (2 if self.gradient else 1)

    def cycles(self, target: Target) -> float:
        return (self.flops() / 2.5 + self._scores() * 16) / target.lanes(self.q.dtype)

    def emit(self, code: Code) -> None:
        _Writer(self, code).write()


class _Matrix(NamedTuple):
    """In scratch memory, with strides in elements. A panel starts at `panel` times its first column."""

    start: Value
    row: int
    column: int = 1
    panel: int = 1

    @property
    def transposed(self) -> _Matrix:
        return _Matrix(self.start, self.column, self.row)


def _round_up(size: Any, unit: int) -> Any:
    return (size + (unit - 1)) // unit * unit


class _Writer:
    def __init__(self, kernel: Attention, code: Code) -> None:
        self.kernel, self.code, self.f = kernel, code, code.f
        self.dtype = kernel.q.dtype
        self.size, self.lanes = self.dtype.itemsize, code.target.lanes(self.dtype)
        _, self.heads, self.queries, self.width = kernel.query_shape
        self.keys, self.value_width = kernel.value_shape[2:]
        self.wide = self._whole_tile(_round_up(self.keys, 4 * self.lanes) if self.keys > 32 else self.keys)
        self.narrow = self._whole_tile(max(self.width, self.value_width))
        self.spare_rows = max(self.wide.rows, self.narrow.rows)
        self.pitch = _round_up(max(self.width, self.value_width), self.narrow.columns)
        # The lanes of a pass along the scores; see `elements.interleaving`.
        self.run = self.lanes * (4 if self.keys >= 16 * self.lanes else 2 if self.keys >= 4 * self.lanes else 1)
        # An odd number of cache lines, so that the rows of scores do not evict each other.
        self.score_pitch = _round_up(_round_up(self.keys + self.spare_rows, self.wide.columns), max(32, self.run)) + 16

    def _whole_tile(self, columns: int) -> Tile:
        tile = tiles.choose_tile(self.code.target, self.dtype, self.kernel.block, columns, 12)
        vectors = -(-columns // self.lanes)
        return tile._replace(vectors=next(n for n in range(tile.vectors, 0, -1) if vectors % n == 0 or n == 2))

    def _matrix(self, rows: int, pitch: int) -> _Matrix:
        return _Matrix(self.code.reserve(Buffer((rows + self.spare_rows) * pitch, self.dtype)), pitch)

    def _at(self, matrix: _Matrix, row: Index, column: Index) -> Value:
        return matrix.start + row * (matrix.row * self.size) + column * (matrix.column * self.size)

    def write(self) -> None:
        f, kernel = self.f, self.kernel
        with f.loop(self.code.begin, self.code.end) as unit:
            *self.head, share = unravel(unit, [kernel.query_shape[0], self.heads, kernel.shares])
            keys = self._packed(kernel.k, self.width)
            if kernel.gradient is None:
                self._forward(keys, share)
            else:
                self._backward(keys, kernel.gradient)

    @contextmanager
    def _blocks(self, share: Index, keys: _Matrix) -> Iterator[tuple[Index, Index, Index, _Matrix, _Matrix]]:
        """For each block of queries: its first row, its rows, how many keys it sees, the scaled queries, the scores."""
        f, kernel = self.f, self.kernel
        queries, scores = self._matrix(kernel.block, self.pitch), self._matrix(kernel.block, self.score_pitch)
        with f.loop(share * kernel.block, self.queries, kernel.block * kernel.shares) as first:
            rows = f.lesser(self.queries - first, kernel.block) if self.queries % kernel.block else kernel.block
            seen = f.lesser(first + rows, self.keys) if kernel.causal else self.keys
            self._copy_in(queries, kernel.q, first, rows, self.width, lambda new, _: new * kernel.scale)
            self._multiply(scores, queries, keys, self.wide, rows, seen, self.width)
            if kernel.bias is not None:
                self._copy_in(scores, kernel.bias, first, rows, self.keys, lambda new, old: new + old())
            yield first, rows, seen, queries, scores

    def _forward(self, keys: _Matrix, share: Index) -> None:
        f, kernel = self.f, self.kernel
        values, result = self._matrix(self.keys, self.pitch), self._matrix(kernel.block, self.pitch)
        self._copy_in(values, kernel.v, 0, self.keys, self.value_width)
        with self._blocks(share, keys) as (first, rows, seen, _, scores):
            factors = self._exponentiate(scores, first, rows, seen)
            if kernel.key is not None:
                with f.loop(0, rows) as row, f.loop(0, seen, self.run) as column:
                    at = self._at(scores, row, column)
                    f.store(self._dropped(f.load(at, self.dtype, self.run), first + row, column), at)
            self._multiply(result, scores, values, self.narrow, rows, self.value_width, seen)
            self._copy_out(kernel.results[0], result, first, rows, self.value_width, factors)

    def _backward(self, keys: _Matrix, gradient: Access) -> None:
        f, kernel, lanes = self.f, self.kernel, self.run
        values = self._packed(kernel.v, self.value_width)
        plain_keys, dk, dv = (self._matrix(self.keys, self.pitch) for _ in range(3))
        upstream, dq = (self._matrix(kernel.block, self.pitch) for _ in range(2))
        dscores = self._matrix(kernel.block, self.score_pitch)
        self._copy_in(plain_keys, kernel.k, 0, self.keys, self.width, lambda new, _: new * kernel.scale)
        with f.loop(0, self.keys * self.pitch, self.lanes) as i:
            for total in (dk, dv):
                f.store(f.value(0, self.dtype, self.lanes), total.start + i * self.size)
        with self._blocks(0, keys) as (first, rows, seen, queries, scores):
            # The keys' gradients are made in whole tiles of keys, so the weights must be zero that far.
            covered = _round_up(seen, self.narrow.rows)
            factors = self._exponentiate(scores, first, rows, covered)
            self._copy_in(upstream, gradient, first, rows, self.value_width)
            self._multiply(dscores, upstream, values, self.wide, rows, seen, self.value_width)
            self._hide(dscores, first, rows, covered, 0.0)
            with f.loop(0, rows) as row:
                factor, mean = f.load(factors + row * self.size, self.dtype), Variable(f.value(0, self.dtype, lanes))
                with f.loop(0, covered, lanes) as column:
                    at = self._at(dscores, row, column)
                    dweights = self._dropped(f.load(at, self.dtype, lanes), first + row, column)
                    if kernel.key is not None:
                        f.store(dweights, at)
                    weights = f.load(self._at(scores, row, column), self.dtype, lanes)
                    mean.set(f.intrinsic("fmuladd", weights, dweights, mean.get()))
                centre = maths.combine_lanes(mean.get(), maths.OPERATIONS["add"]) * factor
                with f.loop(0, covered, lanes) as column:
                    at, gradient_at = self._at(scores, row, column), self._at(dscores, row, column)
                    weights = f.load(at, self.dtype, lanes) * factor
                    f.store(weights * (f.load(gradient_at, self.dtype, lanes) - centre), gradient_at)
                    f.store(self._dropped(weights, first + row, column), at)
            self._multiply(dq, dscores, plain_keys, self.narrow, rows, self.width, seen)
            self._copy_out(kernel.results[0], dq, first, rows, self.width)
            self._multiply(dk, dscores.transposed, queries, self.narrow, seen, self.width, rows, add=True)
            self._multiply(dv, scores.transposed, upstream, self.narrow, seen, self.value_width, rows, add=True)
        self._copy_out(kernel.results[1], dk, 0, self.keys, self.width)
        self._copy_out(kernel.results[2], dv, 0, self.keys, self.value_width)

    def _positions(self, column: Index) -> Any:
        return maths.cast(self.f.value(column, int64), int32) + self.f.constants(range(self.run), int32)

    def _hide(self, scores: _Matrix, first: Index, rows: Index, columns: Index, value: float) -> None:
        """Put `value` where a query sees no key, as far as a pass over `columns` goes."""
        f = self.f
        with f.loop(0, rows) as row:
            limit = f.lesser(first + row + 1, self.keys) if self.kernel.causal else self.keys
            with f.loop(limit // self.run * self.run, columns, self.run) as column:
                at = self._at(scores, row, column)
                visible = self._positions(column) < maths.cast(f.value(limit, int64), int32)
                f.store(f.where(visible, f.load(at, self.dtype, self.run), value), at)

    def _exponentiate(self, scores: _Matrix, first: Index, rows: Index, columns: Index) -> Value:
        """Replace scores by exp(score - the row's largest), or 0 if hidden. Returns where each row's 1 / sum lies.

        Each pass covers all rows, so that the processor can overlap one row's slow ending with the next.
        """
        f, lanes = self.f, self.run
        factors = self.code.reserve(Buffer(self.kernel.block, self.dtype))
        self._hide(scores, first, rows, columns, -math.inf)
        with f.loop(0, rows) as row:
            largest = Variable(f.value(-math.inf, self.dtype, lanes))
            with f.loop(0, columns, lanes) as column:
                largest.set(f.greater(f.load(self._at(scores, row, column), self.dtype, lanes), largest.get()))
            top = maths.combine_lanes(largest.get(), f.greater)
            f.store(f.where(top.equals(-math.inf), 0.0, top), factors + row * self.size)
        with f.loop(0, rows) as row:
            top, total = f.load(factors + row * self.size, self.dtype), Variable(f.value(0, self.dtype, lanes))
            with f.loop(0, columns, lanes) as column:
                at = self._at(scores, row, column)
                weight = maths.exp(f.load(at, self.dtype, lanes) - top)
                f.store(weight, at)
                total.set(total.get() + weight)
            # Only a row that sees no key sums to under 1.
            f.store(
                1.0 / f.greater(1.0, maths.combine_lanes(total.get(), maths.OPERATIONS["add"])),
                factors + row * self.size,
            )
        return factors

    def _dropped(self, x: Value, query: Index, column: Index) -> Any:
        f, key = self.f, self.kernel.key
        if key is None:
            return x
        row = ((self.head[0] * self.heads + self.head[1]) * self.queries + query) * self.keys
        position = self._positions(row + column).convert("bitcast", uint32)
        words = [f.load(self.code.address(key, [i]), uint32, fixed=True) for i in range(2)]
        kept = formulas.unit_interval(formulas.random_bits(position, *words)) >= keep_threshold(self.kernel.dropout)
        return f.where(kept, x * (1 / (1 - self.kernel.dropout)), 0.0)

    def _rows(self, first: Index, rows: Index, width: int, body: Callable[[Lanes, Index, Index], None]) -> None:
        whole = width // self.lanes * self.lanes
        with self.f.loop(0, rows) as row:
            if whole:
                with self.f.loop(0, whole, self.lanes) as column:
                    body(Lanes(self.code, [*self.head, first + row, column], self.lanes), row, column)
            if whole < width:
                body(Lanes(self.code, [*self.head, first + row, whole], width - whole), row, whole)

    def _copy_in(
        self,
        matrix: _Matrix,
        source: Access,
        first: Index,
        rows: Index,
        width: int,
        change: Callable[[Value, Callable[[], Value]], Value] = lambda new, _: new,
    ) -> None:
        def copy(lanes: Lanes, row: Index, column: Index) -> None:
            at = self._at(matrix, row, column)
            value = change(lanes.read(source), lambda: self.f.load(at, self.dtype, lanes.count))
            self.f.store(value.spread(lanes.count), at)

        self._rows(first, rows, width, copy)

    def _copy_out(
        self, destination: Access, matrix: _Matrix, first: Index, rows: Index, width: int, factors: Value | None = None
    ) -> None:
        def copy(lanes: Lanes, row: Index, column: Index) -> None:
            value = self.f.load(self._at(matrix, row, column), self.dtype, lanes.count)
            lanes.write(
                destination, value if factors is None else value * self.f.load(factors + row * self.size, self.dtype)
            )

        self._rows(first, rows, width, copy)

    def _packed(self, source: Access, width: int) -> _Matrix:
        """The transpose of one head's keys or values, in panels."""
        start = self.code.reserve(Buffer(_round_up(self.keys, self.wide.columns) * width, self.dtype))
        depth = [Depth(width, 0, source.strides[3])]
        where = {"first": 0, "last": self.keys, "columns": self.keys, "stride": source.strides[2]}
        packing.pack(self.code.address(source, self.head), start, self.dtype, self.wide, depth, [width], **where)
        return _Matrix(start, self.wide.columns, 1, width)

    def _multiply(
        self,
        result: _Matrix,
        left: _Matrix,
        right: _Matrix,
        tile: Tile,
        rows: Index,
        columns: Index,
        depth: Index,
        add: bool = False,
    ) -> None:
        """result = left @ right, or with `add` +=, in whole tiles."""
        f, step = self.f, self.lanes * self.size
        with f.loop(0, rows, tile.rows) as row, f.loop(0, columns, tile.columns) as column:
            corner = self._at(result, row, column)
            places = [
                [corner + i * result.row * self.size + j * step for j in range(tile.vectors)] for i in range(tile.rows)
            ]
            start = tiles.zeros(f, self.dtype, tile, tile.vectors)
            if add:
                start = [[f.load(at, self.dtype, self.lanes) for at in line] for line in places]
            lefts = [self._at(left, row, 0) + i * left.row * self.size for i in range(tile.rows)]
            panel = right.start + column * (right.panel * self.size)
            sums = tiles.multiply(
                lefts, panel, [Depth(depth, left.column, right.row)], start, tile.widths(tile.columns)
            )
            tiles.spill(sums, places)
