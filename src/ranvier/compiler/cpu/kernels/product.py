"""The kernel for every contraction: loops around the register tile, with fused work on each finished tile."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from math import prod
from typing import Any, Literal, NamedTuple

from ranvier.compiler.cpu import arrays
from ranvier.compiler.cpu.arrays import Access, Buffer
from ranvier.compiler.cpu.coordinates import Sum, advanced, dot, unravel
from ranvier.compiler.cpu.kernels import packing
from ranvier.compiler.cpu.kernels import tile as tiles
from ranvier.compiler.cpu.kernels.base import CACHE_LINE, Code, Division, Use
from ranvier.compiler.cpu.kernels.elements import Axis, Lanes, StoringKernel, interleaving, vector_pieces
from ranvier.compiler.cpu.kernels.tile import Depth, Tile
from ranvier.compiler.cpu.language import Index, Value, Variable
from ranvier.compiler.cpu.target import Target
from ranvier.core.shapes import Shape

# The right operand is read where it lies, was packed by a `Pack` kernel, or is packed block by block here.
Packing = Literal["none", "before", "here"]


class Blocking(NamedTuple):
    """How a product is cut up for registers, caches and threads."""

    tile: Tile
    packing: Packing
    most_depth: int
    column_blocks: int
    row_blocks: int | None  # None if the units are rows, so that neighbouring kernels can share a thread's rows
    left_rows: int = 0  # how many rows of a transposed left operand to pack at a time, if any


@dataclass(eq=False, kw_only=True)
class Product(StoringKernel):
    """Sums left x right over `depth` at each coordinate of `shape`; the stores see that sum as "accumulator".

    `shape` is batch axes, then row axes (along which the right operand is the same), then the one column axis.
    """

    kind = "product"
    left: Access
    right: Access
    depth: list[Depth]
    blocking: Blocking
    batch_rank: int

    def axes_changed(self, axes: Sequence[Axis]) -> None:
        self.batch_rank = sum(axis.source < self.batch_rank for axis in axes[:-1])

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """Batch, rows, columns and depth."""
        rank = self.batch_rank
        return prod(self.shape[:rank]), prod(self.shape[rank:-1]), self.shape[-1], prod(a.size for a in self.depth)

    def describe(self) -> str:
        batch, rows, columns, depth = self.sizes
        tile, how = self.blocking[:2]
        packed = {"none": [], "before": ["prepacked"], "here": ["packs right"]}[how] + ["packs left"] * bool(
            self.blocking.left_rows
        )
        sizes = f"{f'{batch}x' * (batch > 1)}{rows}x{columns}x{depth}"
        return ", ".join([f"product {sizes}", f"tile {tile.rows}x{tile.columns}", *packed])

    def all_strides(self) -> list[Shape]:
        return [*super().all_strides(), self.left.strides, self.right.strides]

    def change_accesses(self, change: Callable[[Access], Access]) -> None:
        super().change_accesses(change)
        self.left, self.right = change(self.left), change(self.right)

    def merge_axes(self) -> None:
        axes = arrays.merged_axes(self.shape[:-1], self.all_strides(), lambda a, b: a < self.batch_rank <= b)
        self.rearrange([*(Axis(*axis) for axis in axes), Axis(self.shape[-1], len(self.shape) - 1)])

    def operand_uses(self) -> list[Use]:
        sizes = (*self.shape, *(axis.size for axis in self.depth))
        left = self.left._replace(strides=(*self.left.strides, *(axis.left for axis in self.depth)))
        right = self.right._replace(strides=(*self.right.strides, *(axis.right for axis in self.depth)))
        return [Use(left, sizes), Use(right, sizes, indexed=self.blocking.packing == "before")]

    def uses(self) -> list[Use]:
        return self.operand_uses() + super().uses()

    def division(self) -> Division:
        batch, rows, _, _ = self.sizes
        tile, _, _, column_blocks, row_blocks, _ = self.blocking
        if row_blocks is None:
            return Division(rows, 0, self.shape[0], tile.rows) if rows > 1 else Division(1)
        cells = batch * row_blocks * column_blocks
        return Division(cells, 0, self.shape[0]) if batch > 1 else Division(cells)

    def flops(self) -> int:
        return 2 * prod(self.sizes)

    def cycles(self, target: Target) -> float:
        batch, rows, columns, depth = self.sizes
        tile = self.blocking.tile
        finishing = rows * -(-columns // tile.lanes) * (2 + arrays.cost(self.values()) / 2)
        copying = columns * depth / 2 * (self.blocking.packing == "here")
        return batch * (tile.cycles(rows, columns) * depth + finishing + copying)

    def emit(self, code: Code) -> None:
        _Writer(self, code).write()


class _Rows(NamedTuple):
    """A tile's rows. It starts at `top`, with coordinates `corner`; those from `first` to `stop` are its own."""

    batch: list[Index]
    corner: list[Index]
    top: Index
    first: Index
    stop: Index


class _Writer:
    """For each cell (a block of rows and columns), for each block of depth: pack, then sweep the tiles."""

    def __init__(self, product: Product, code: Code) -> None:
        self.product, self.code, self.f = product, code, code.f
        self.dtype = product.left.dtype
        self.tile, self.packing, most_depth, self.column_blocks, self.row_blocks, self.left_rows = product.blocking
        _, self.rows, self.columns, depth = product.sizes
        self.row_sizes = product.shape[product.batch_rank : -1]
        self.panels = -(-self.columns // self.tile.columns)
        self.cell_columns = -(-self.panels // self.column_blocks) * self.tile.columns
        self.row_tiles = -(-self.rows // self.tile.rows)

        # A block of depth is one step of each axis before `cut`, a range of that axis, and all of those after it.
        sizes = [axis.size for axis in product.depth]
        self.cut = next(i for i in range(len(sizes)) if prod(sizes[i + 1 :]) <= most_depth)
        pieces = -(-sizes[self.cut] // (most_depth // prod(sizes[self.cut + 1 :])))
        self.block_sizes = [-(-sizes[self.cut] // pieces), *sizes[self.cut + 1 :]]
        self.block_counts = [*sizes[: self.cut], -(-sizes[self.cut] // self.block_sizes[0])]

        if self.row_blocks is not None:
            self.cell_rows = -(-self.row_tiles // self.row_blocks) * self.tile.rows
            self.whole_tiles = self.rows % self.tile.rows == 0 or self.row_tiles // self.row_blocks > 1
            aligned = self.rows % self.tile.rows == 0
        else:
            self.cell_rows = (
                max(1, code.target.l2_bytes // 4 // (min(depth, most_depth) * 4 * self.tile.rows)) * self.tile.rows
            )
            self.whole_tiles = code.span.shortest >= self.tile.rows
            aligned = code.span.multiple % self.tile.rows == 0
        self.aligned, self.whole_tiles = aligned, self.whole_tiles and not self.left_rows

        if self.packing == "here":
            self.packed = code.reserve(Buffer(prod(self.block_sizes) * self.cell_columns, self.dtype))
        # Short work runs straight from the registers, if the rows that a last tile repeats may be stored twice. The
        # rest waits in a strip until a whole row of tiles is done, and then streams along each row.
        in_place = any(store.access.array.replaces for store in product.stores)
        repeatable = not self.left_rows and not in_place
        # An optimizer's roots and divisions are better done tile by tile, beside the next tile's long multiplying.
        self.by_tile = in_place and depth >= 128
        self.widest = self.tile.lanes * interleaving(
            product.values(), StoringKernel.all_strides(product), prod(product.shape) // self.tile.lanes
        )
        self.strip: Any = None
        if self.by_tile or not (self.aligned or repeatable) or arrays.cost(product.values()) + len(product.stores) > 5:
            self.strip = code.reserve(Buffer(self.tile.rows * (self.cell_columns + CACHE_LINE), self.dtype))
        if prod(self.block_counts) > 1:
            self.partial = code.reserve(Buffer(self.cell_rows * self.cell_columns, self.dtype))

    def write(self) -> None:
        f, code, product = self.f, self.code, self.product
        if self.row_blocks is None:
            single = self.column_blocks == 1 and prod(self.block_counts) == 1
            with f.loop(0, 1) if single else f.loop(code.begin, code.end, self.cell_rows) as first:
                rows = (code.begin, code.end) if single else (first, f.lesser(first + self.cell_rows, code.end))
                with f.loop(0, self.column_blocks) as block:
                    self._cell([], rows, self._share(block, self.column_blocks, self.tile.columns, self.columns))
            return
        with f.loop(code.begin, code.end) as cell:
            *batch, i, j = unravel(cell, [*product.shape[: product.batch_rank], self.row_blocks, self.column_blocks])
            rows = self._share(i, self.row_blocks, self.tile.rows, self.rows)
            self._cell(batch, rows, self._share(j, self.column_blocks, self.tile.columns, self.columns))

    def _share(self, index: Index, count: int, unit: int, size: int) -> tuple[Index, Index]:
        """Range `index` of `count` that are equal in whole units."""
        if count == 1:
            return 0, size
        units = -(-size // unit)
        return index * units // count * unit, self.f.lesser((index + 1) * units // count * unit, size)

    @contextmanager
    def _depth_blocks(self) -> Iterator[tuple[Index, list[Index], list[Depth]]]:
        """Yields each block's number, where it starts along the first depth axes, and its axes."""
        depth, piece = self.product.depth, self.block_sizes[0]
        with self.f.loop(0, prod(self.block_counts)) as block:
            *starts, index = unravel(block, self.block_counts)
            whole = depth[self.cut].size
            size = self.f.lesser(whole - index * piece, piece) if whole % piece else piece
            yield block, [*starts, index * piece], [depth[self.cut]._replace(size=size), *depth[self.cut + 1 :]]

    def _cell(self, batch: list[Index], rows: tuple[Index, Index], columns: tuple[Index, Index]) -> None:
        f, product, tile, size = self.f, self.product, self.tile, self.dtype.itemsize
        first, last = columns
        with self._depth_blocks() as (block, starts, depth):
            outer = product.depth[: len(starts)]
            left_start = dot(starts, [axis.left * size for axis in outer])
            right = self.code.address(product.right, batch) + dot(starts, [axis.right * size for axis in outer])
            # Panel p of the right operand starts at `right` + (its first column - `origin`) x `pitch` bytes.
            origin: Index = 0
            pitch = size * (product.sizes[3] if self.packing == "before" else 1)
            if self.packing == "here":
                where = {"first": first, "last": last, "columns": self.columns, "stride": product.right.strides[-1]}
                packing.pack(right, self.packed, self.dtype, tile, depth, self.block_sizes, **where)
                depth = packing.packed_depth(depth, tile, self.block_sizes)
                right, origin, pitch = self.packed, first, prod(self.block_sizes) * size
            with self._row_tiles(batch, rows, left_start, depth) as (row, lefts, depth):

                def panel(column: Index, width: int) -> None:
                    saved = ((row.first - rows[0]) * self.cell_columns + (column - first) * tile.rows) * size
                    with f.when(final, hoist=True):
                        self._prefetch(row, column, width)
                    widths = tile.widths(width)
                    with self._sums(block, saved, lefts, right + (column - origin) * pitch, depth, widths) as sums:
                        self._finish(sums, row, column, column if self.by_tile else first, widths)
                        if self.by_tile:
                            with self._strip_rows(row) as i:
                                self._finish_run(row, i, column, column, width)

                final = block >= prod(self.block_counts) - 1
                self._panels(first, last, panel)
                if self.strip is not None and not self.by_tile:
                    with f.when(final, hoist=True), self._strip_rows(row) as i:
                        self._panels(first, last, partial(self._finish_run, row, i, first), self.widest)

    @contextmanager
    def _row_tiles(
        self, batch: list[Index], rows: tuple[Index, Index], offset: Index, depth: list[Depth]
    ) -> Iterator[tuple[_Rows, list[Value], list[Depth]]]:
        """Yields each tile's rows, their addresses in the left operand, and the depth with that operand's strides."""
        f, height, size, left = self.f, self.tile.rows, self.dtype.itemsize, self.product.left
        if not self.left_rows:
            with f.loop(*rows, height) as first:
                row = self._rows(batch, first, rows[1])
                lefts = [self.code.address(left, self._row(row, i)) + offset for i in range(height)]
                yield row, lefts, depth
            return
        # Its rows are side by side and its steps far apart, so a tile would use a sliver of each line that it loads.
        panel, steps = Tile(1, 1, height), prod(self.block_sizes)
        packed = self.code.reserve(Buffer(self.left_rows * steps, self.dtype))
        turned = [Depth(axis.size, axis.right, axis.left) for axis in depth]
        with f.loop(*rows, self.left_rows) as start:
            stop = f.lesser(start + self.left_rows, rows[1])
            where = {"first": start, "last": stop, "columns": self.rows, "stride": 1}
            packing.pack(
                self.code.address(left, batch) + offset, packed, self.dtype, panel, turned, self.block_sizes, **where
            )
            depth = [Depth(x.size, x.right, x.left) for x in packing.packed_depth(turned, panel, self.block_sizes)]
            with f.loop(start, stop, height) as first:
                top = packed + (first - start) * (steps * size)
                yield self._rows(batch, first, rows[1]), [top + i * size for i in range(height)], depth

    def _rows(self, batch: list[Index], first: Index, end: Index) -> _Rows:
        # A last tile that would stick out moves back over rows that are done, if there are enough of them.
        top = self.f.lesser(first, end - self.tile.rows) if self.whole_tiles and not self.aligned else first
        stop = first + self.tile.rows if self.aligned else self.f.lesser(first + self.tile.rows, end)
        return _Rows(batch, unravel(top, self.row_sizes), top, first, stop)

    def _row(self, rows: _Rows, i: Index) -> list[Index | Sum]:
        """The coordinates of the tile's row i. Where there are too few rows, the last one repeats."""
        if not self.row_sizes:
            return list(rows.batch)
        most = i if isinstance(i, int) else self.tile.rows - 1
        if isinstance(i, int) and not (self.whole_tiles or self.aligned):
            i = self.f.lesser(rows.stop - rows.top - 1, i)
        if self.aligned and self.row_sizes[-1] % self.tile.rows == 0:
            return [*rows.batch, *rows.corner[:-1], Sum(((rows.corner[-1], 1), (i, 1)))]
        return [*rows.batch, *advanced(rows.corner, self.row_sizes, i, most)]

    def _prefetch(self, rows: _Rows, column: Index, width: int) -> None:
        """Fetch what the stores will touch while the tile computes, if it is too large to be in a near cache."""
        places = {}
        for use in StoringKernel.uses(self.product):
            access = use.access
            far = (
                use.bytes * (self.product.loop.length if access.step and self.product.loop else 1)
                >= self.code.target.l2_bytes
            )
            if far and access.strides[-1] == 1 and not use.indexed and self.product.sizes[3] >= 64:
                places[access.array.buffer, *access[1:]] = access
        if not places:
            return
        with self.f.loop(0, self.tile.rows) as i:
            for access in places.values():
                start = self.code.address(access, [*self._row(rows, i), column])
                for line in range(CACHE_LINE - 4, width * access.dtype.itemsize + CACHE_LINE - 4, CACHE_LINE):
                    self.f.prefetch(start + line, 1 if self.strip is None else 2)

    @contextmanager
    def _sums(
        self, block: Index, saved: Index, lefts: list[Value], right: Value, depth: list[Depth], widths: list[int]
    ) -> Iterator[list[list[Value]]]:
        """Runs the tile over one block of depth, and the body once the sums are complete."""
        f, tile = self.f, self.tile
        # Packed panels and the arena are padded, so a whole vector may be read where only part is needed.
        padded = self.packing != "none" or self.product.right.array.buffer.slot is None
        loaded = [tile.lanes] * len(widths) if padded else widths
        start = tiles.zeros(f, self.dtype, tile, len(widths))
        last = prod(self.block_counts) - 1
        if not last:
            yield tiles.multiply(lefts, right, depth, start, loaded)
            return
        # The sums of earlier blocks are added afterwards, by when they have come from the cache.
        sums = tiles.multiply(lefts, right, depth, start, loaded)
        places = self._places(self.partial + saved, len(widths))
        totals = [[Variable(total) for total in row] for row in sums]
        with f.when(block > 0):
            for total, place in zip(chain(*totals), chain(*places), strict=True):
                total.set(total.get() + f.load(place, self.dtype, tile.lanes))
        sums = [[total.get() for total in row] for row in totals]
        with f.when(block < last):
            tiles.spill(sums, places)
        with f.when(block >= last, hoist=True):
            yield sums

    def _places(self, memory: Value, vectors: int) -> list[list[Value]]:
        step = self.tile.lanes * self.dtype.itemsize
        return [[memory + (i * vectors + j) * step for j in range(vectors)] for i in range(self.tile.rows)]

    def _finish(self, sums: list[list[Value]], rows: _Rows, column: Index, first: Index, widths: list[int]) -> None:
        for i, vectors in enumerate(sums):
            for j, (vector, width) in enumerate(zip(vectors, widths, strict=True)):
                at = Sum(((column, 1), (j, self.tile.lanes)))
                if self.strip is None:
                    Lanes(self.code, [*self._row(rows, i), at], width, tiles.narrow(vector, width)).run(
                        self.product.stores
                    )
                else:
                    self.f.store(vector, self._in_strip(i, at, first))

    def _in_strip(self, i: Index, column: Sum, first: Index) -> Value:
        size = self.dtype.itemsize
        pitch = self.cell_columns * size | CACHE_LINE
        return self.strip + dot([i, column, first], [pitch, size, -size])

    def _strip_rows(self, rows: _Rows) -> AbstractContextManager[Index]:
        return self.f.loop(*((0, self.tile.rows) if self.aligned else (rows.first - rows.top, rows.stop - rows.top)))

    def _finish_run(self, rows: _Rows, i: Index, first: Index, column: Index, width: int) -> None:
        """The stores for `width` columns of row i of the strip, which starts at column `first`."""
        for start, lanes in vector_pieces(0, width, self.tile.lanes, self.widest):
            at = Sum(((column, 1), (start, 1)))
            sums = self.f.load(self._in_strip(i, at, first), self.dtype, lanes)
            Lanes(self.code, [*self._row(rows, i), at], lanes, sums).run(self.product.stores)

    def _panels(self, first: Index, last: Index, body: Callable[[Index, int], None], step: int = 0) -> None:
        """Call `body` with the first column and the width of each panel, or of each `step` if those fill panels."""
        step = step if step and self.tile.columns % step == 0 else self.tile.columns
        whole = self.columns // step * step
        if whole:
            with self.f.loop(first, self.f.lesser(last, whole), step) as column:
                body(column, step)
        if whole < self.columns:
            with self.f.when(last > whole, hoist=True):
                body(whole, self.columns - whole)
