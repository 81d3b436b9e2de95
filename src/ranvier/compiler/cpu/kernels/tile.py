"""The register tile that every product runs on, and the packing of its right operand.

A tile holds a few rows by a few vectors of sums in registers. At each step along the depth it loads the vectors from
the right operand and multiplies them by one broadcast number per row from the left. Matrix products, convolutions,
attention and their gradients differ only in the addresses.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from math import prod
from typing import NamedTuple

from ranvier.compiler.cpu.arrays import merged_axes
from ranvier.compiler.cpu.language import Function, Index, Value, Variable
from ranvier.compiler.cpu.target import Target
from ranvier.core.dtypes import DType


class Depth(NamedTuple):
    """An axis that is summed over, with each operand's stride along it."""

    size: Index
    left: int
    right: int


class Tile(NamedTuple):
    rows: int
    vectors: int
    lanes: int

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    def widths(self, columns: int) -> list[int]:
        """The lanes in use in each vector of a panel of `columns`."""
        return [min(self.lanes, columns - start) for start in range(0, columns, self.lanes)]

    def cycles(self, rows: int, columns: int) -> float:
        """The time per step of depth for a block, on a core with two multiply-adds and two loads a cycle."""

        def step(vectors: int) -> float:
            # The last term prefers tiles that load less, and vectors come from further away than the rows.
            return (
                max(self.rows * vectors / 2, (self.rows + vectors) / 2 + 0.5, 4.4) + 0.12 * vectors + 0.03 * self.rows
            )

        whole, rest = divmod(-(-columns // self.lanes), self.vectors)
        return -(-rows // self.rows) * (whole * step(self.vectors) + (step(rest) if rest else 0))


def choose_tile(target: Target, dtype: DType, rows: int, columns: int, most_rows: int = 14) -> Tile:
    """The tile that fits the registers and covers a block of this size soonest."""
    lanes = target.lanes(dtype)
    fitting = [
        Tile(height, vectors, lanes)
        for vectors in range(1, min(8, -(-columns // lanes)) + 1)
        for height in range(1, min(rows, most_rows) + 1)
        if (height + (height > 1)) * vectors + 1 + (not target.has_fma) <= target.registers
    ]
    return min(fitting, key=lambda tile: tile.cycles(rows, columns))


def merged(depth: Sequence[Depth]) -> list[Depth]:
    """The same steps in the fewest loops. An axis whose size is known only at run time stays as it is."""
    runtime = [axis for axis in depth if not isinstance(axis.size, int)]
    known = [axis for axis in depth if isinstance(axis.size, int)]
    sizes, *strides = zip(*known, strict=True) if known else ((), ())
    return runtime + [known[axis]._replace(size=size) for size, axis in merged_axes(sizes, strides)]


@contextmanager
def _walk(f: Function, depth: Sequence[Depth], itemsize: int) -> Iterator[tuple[Index, Index]]:
    """Loops over the depth, yielding each operand's offset in bytes."""
    left: Index = 0
    right: Index = 0
    with ExitStack() as loops:
        for axis in depth:
            i = loops.enter_context(f.loop(0, axis.size))
            left, right = left + i * (axis.left * itemsize), right + i * (axis.right * itemsize)
        yield left, right


def multiply(
    rows: Sequence[Value], right: Value, depth: Sequence[Depth], start: Sequence[Sequence[Value]], widths: Sequence[int]
) -> list[list[Value]]:
    """`start[i][j]` plus the sum over `depth` of the number at `rows[i]` times vector j at `right`.

    Only `widths[j]` lanes of vector j are read; the sums in the others mean nothing.
    """
    f, dtype, lanes = right.function, start[0][0].dtype, start[0][0].lanes
    size = dtype.itemsize
    sums = [[Variable(x) for x in row] for row in start]
    *outer, inner = merged(depth) or [Depth(1, 0, 0)]
    unroll = 1
    if isinstance(inner.size, int):
        # A short innermost run, as a convolution of few channels has, would be mostly loop overhead.
        unroll = inner.size if outer and inner.size <= 7 else 2 - inner.size % 2 if len(widths) > 1 else 1
        outer.append(Depth(inner.size // unroll, inner.left * unroll, inner.right * unroll))
    else:
        outer.append(inner)
    with _walk(f, outer, size) as (left_offset, right_offset):
        # Hidden from LLVM, which would keep a pointer for each unrolled step and run out of registers.
        rows = [f.opaque(row + left_offset) if unroll > 2 else row + left_offset for row in rows]
        for step in range(unroll):
            vectors = []
            for j, width in enumerate(widths):
                vector = f.load(right + right_offset + (step * inner.right + j * lanes) * size, dtype, width)
                vectors.append(
                    vector
                    if width in (1, lanes)
                    else f.shuffle(vector, vector, [*range(width), *[0] * (lanes - width)])
                )
            for row, row_sums in zip(rows, sums, strict=True):
                number = f.load(row + step * inner.left * size, dtype).spread(lanes)
                for vector, total in zip(vectors, row_sums, strict=True):
                    total.set(f.intrinsic("fmuladd", number, vector, total.get()))
    return [[total.get() for total in row] for row in sums]


def zeros(f: Function, dtype: DType, tile: Tile, vectors: int) -> list[list[Value]]:
    return [[f.value(0, dtype, tile.lanes)] * vectors] * tile.rows


def spill(sums: Sequence[Sequence[Value]], places: Sequence[Sequence[Value]]) -> None:
    for row, row_places in zip(sums, places, strict=True):
        for total, place in zip(row, row_places, strict=True):
            total.function.store(total, place)


def narrow(vector: Value, lanes: int) -> Value:
    return vector if vector.lanes == lanes else vector.function.shuffle(vector, vector, range(lanes))


def packed_depth(depth: Sequence[Depth], tile: Tile, sizes: Sequence[int]) -> list[Depth]:
    """`depth` with the right operand's strides in a panel that has room for `sizes`."""
    return [axis._replace(right=prod(sizes[i + 1 :]) * tile.columns) for i, axis in enumerate(depth)]


def pack(
    source: Value,
    destination: Value,
    dtype: DType,
    tile: Tile,
    depth: Sequence[Depth],
    sizes: Sequence[int],
    *,
    stride: int,
    first: Index,
    last: Index,
    columns: int,
) -> None:
    """Copy columns `first` to `last` of a right operand into panels of [*sizes, tile.columns], one after another.

    `source` is at column 0 of `columns`, `stride` apart. `first` starts a panel. Lanes past the end get any value.
    """
    f, size, lanes = source.function, dtype.itemsize, tile.lanes
    # Source and destination take the places of the two operands.
    walk = merged(
        [Depth(a.size, a.right, b.right) for a, b in zip(depth, packed_depth(depth, tile, sizes), strict=True)]
    )

    def place(column: Index) -> Value:
        panel, within = (column - first) // tile.columns, (column - first) % tile.columns
        return destination + (panel * (prod(sizes) * tile.columns) + within) * size  # type: ignore[no-any-return]

    if stride == 1:
        whole = columns // tile.columns * tile.columns
        with _walk(f, walk, size) as (read, write):
            if whole:
                with f.loop(0, (f.lesser(last, whole) - first) // tile.columns) as panel:
                    for start in range(0, tile.columns, lanes):
                        vector = f.load(source + read + (first + panel * tile.columns + start) * size, dtype, lanes)
                        f.store(vector, destination + write + (panel * (prod(sizes) * tile.columns) + start) * size)
            if whole < columns:
                with f.when(last > whole, hoist=True):
                    for j, width in enumerate(tile.widths(columns - whole)):
                        vector = f.load(source + read + (whole + j * lanes) * size, dtype, width)
                        f.store(vector, place(whole) + write + j * lanes * size)
        return

    with f.loop(first, last, lanes) as column:
        starts = [source + column * (stride * size) + lane * stride * size for lane in range(lanes)]
        if columns % lanes:
            starts = [source + f.lesser(column + lane, columns - 1) * (stride * size) for lane in range(lanes)]
        *outer, inner = walk or [Depth(1, 0, 0)]
        with _walk(f, outer, size) as (read, write):
            _transpose([start + read for start in starts], place(column) + write, dtype, inner)


def _transpose(starts: Sequence[Value], destination: Value, dtype: DType, axis: Depth) -> None:
    """For each step along `axis`, store a vector with one number from each of `starts`."""
    f, size, lanes = destination.function, dtype.itemsize, len(starts)
    done = axis.size // 4 * 4 if axis.left == 1 and lanes % 4 == 0 else 0
    if not isinstance(done, int) or done:
        # Four steps at once, by 4 x 4 transposes within each 128 bits, where shuffles are cheapest.
        def mix(a: Value, b: Value, pattern: tuple[int, ...]) -> Value:
            return f.shuffle(
                a, b, [start + pick % 4 + lanes * (pick // 4) for start in range(0, lanes, 4) for pick in pattern]
            )

        with f.loop(0, done, 4) as step:
            quads = [f.load(start + step * size, dtype, 4) for start in starts]
            a, b, c, d = (_joined(quads[i::4]) for i in range(4))
            pairs = [(mix(a, b, pattern), mix(c, d, pattern)) for pattern in ((0, 4, 1, 5), (2, 6, 3, 7))]
            for i, vector in enumerate(mix(*pair, half) for pair in pairs for half in ((0, 1, 4, 5), (2, 3, 6, 7))):
                f.store(vector, destination + step * (axis.right * size) + i * axis.right * size)
    if not isinstance(axis.size, int) or done < axis.size:
        with f.loop(done, axis.size) as step:
            vector = f.vector([f.load(start + step * (axis.left * size), dtype) for start in starts])
            f.store(vector, destination + step * (axis.right * size))


def _joined(vectors: Sequence[Value]) -> Value:
    if len(vectors) == 1:
        return vectors[0]
    a, b = _joined(vectors[: len(vectors) // 2]), _joined(vectors[len(vectors) // 2 :])
    return a.function.shuffle(a, b, range(2 * a.lanes))
