"""Copies a product's operand into panels, where the register tile reads it in order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from ranvier.compiler.cpu.arrays import Access
from ranvier.compiler.cpu.coordinates import unravel
from ranvier.compiler.cpu.kernels.base import Code, Division, Kernel, Use
from ranvier.compiler.cpu.kernels.tile import Depth, Tile, merged, walk
from ranvier.compiler.cpu.language import Index, Value
from ranvier.compiler.cpu.target import Target
from ranvier.core.dtypes import DType
from ranvier.core.shapes import Shape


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
    steps = merged(
        [Depth(a.size, a.right, b.right) for a, b in zip(depth, packed_depth(depth, tile, sizes), strict=True)]
    )

    def place(column: Index) -> Value:
        panel, within = (column - first) // tile.columns, (column - first) % tile.columns
        return destination + (panel * (prod(sizes) * tile.columns) + within) * size

    if stride == 1:
        whole = columns // tile.columns * tile.columns
        with walk(f, steps, size) as (read, write):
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

    # Through the source in its own order, so that each line is fetched once.
    *outer, inner = sorted(steps, key=lambda axis: -abs(axis.left)) or [Depth(1, 0, 0)]
    if isinstance(inner.size, int) and inner.size < 4 and outer and abs(outer[-1].left) < abs(stride):
        outer[-1], inner = inner, outer[-1]
    far = [axis for axis in outer if abs(axis.left) > abs(stride)]
    with walk(f, far, size) as (far_read, far_write), f.loop(first, last, lanes) as column:
        starts = [source + column * (stride * size) + lane * stride * size for lane in range(lanes)]
        if columns % lanes:
            starts = [source + f.lesser(column + lane, columns - 1) * (stride * size) for lane in range(lanes)]
        with walk(f, outer[len(far) :], size) as (read, write):
            reads = [start + (far_read + read) for start in starts]
            transpose(reads, place(column) + (far_write + write), dtype, inner)


def transpose(starts: Sequence[Value], destination: Value, dtype: DType, axis: Depth) -> None:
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


@dataclass(eq=False, kw_only=True)
class Pack(Kernel):
    """Lays a right operand out in panels once, for a product that reads it many times."""

    kind = "pack"
    source: Access  # over the batch axes and the columns
    destination: Access  # over the batch axes
    batch: Shape
    columns: int
    depth: list[Depth]
    tile: Tile

    @property
    def panels(self) -> int:
        return -(-self.columns // self.tile.columns)

    def describe(self) -> str:
        return f"pack {self.columns}x{prod(axis.size for axis in self.depth)}"

    def uses(self) -> list[Use]:
        source = self.source._replace(strides=(*self.source.strides, *(axis.right for axis in self.depth)))
        written = Use(self.destination._replace(strides=(1,)), (self.destination.array.buffer.size,), writes=True)
        return [Use(source, (*self.batch, self.columns, *(axis.size for axis in self.depth))), written]

    def division(self) -> Division:
        return Division(prod(self.batch) * self.panels)

    def cycles(self, target: Target) -> float:
        return self.destination.array.buffer.size * 0.6

    def emit(self, code: Code) -> None:
        sizes = [axis.size for axis in self.depth]
        with code.f.loop(code.begin, code.end) as unit:
            *batch, panel = unravel(unit, [*self.batch, self.panels])
            first = panel * self.tile.columns
            pack(
                code.address(self.source, batch),
                code.address(self.destination, batch) + first * (prod(sizes) * self.source.dtype.itemsize),
                self.source.dtype,
                self.tile,
                self.depth,
                sizes,
                stride=self.source.strides[-1],
                first=first,
                last=code.f.lesser(first + self.tile.columns, self.columns),
                columns=self.columns,
            )
