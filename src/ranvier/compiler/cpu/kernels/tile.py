"""The register tile that every product runs on.

A tile holds a few rows by a few vectors of sums in registers. At each step along the depth it loads the vectors from
the right operand and multiplies them by one broadcast number per row from the left. Matrix products, convolutions,
attention and their gradients differ only in the addresses.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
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
def walk(f: Function, depth: Sequence[Depth], itemsize: int) -> Iterator[tuple[Index, Index]]:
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
    with walk(f, outer, size) as (left_offset, right_offset):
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
                number = f.load(row + left_offset + step * inner.left * size, dtype).spread(lanes)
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
