"""Chooses how a product is tiled, packed and divided, from its sizes and the target alone."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

from ranvier.compiler.cpu.kernels.base import CACHE_LINE
from ranvier.compiler.cpu.kernels.product import Blocking, Packing
from ranvier.compiler.cpu.kernels.tile import Depth, Tile, choose_tile
from ranvier.compiler.cpu.target import Target
from ranvier.core.dtypes import DType

# Rows that are not evenly spaced each need a register for their address.
_MOST_UNEVEN_ROWS = 8
# Of a transposed left operand, so many rows are packed at a time: a few cache lines from each step.
_LEFT_ROWS = 96


@dataclass(frozen=True)
class Problem:
    dtype: DType
    batch: int
    rows: int
    columns: int
    depth: tuple[Depth, ...]
    column_stride: int  # of the right operand
    row_stride: int | None  # of the left operand, if its rows are evenly spaced
    reused: bool  # the right operand stays the same over many runs of the product, so packing it is nearly free

    @property
    def steps(self) -> int:
        return prod(axis.size for axis in self.depth)

    def suits_tile(self) -> bool:
        """False where dot products along the depth are better: a tile would be nearly empty, or mostly packing."""
        along_depth = self.depth[-1].left == 1 and self.depth[-1].right == 1 and self.depth[-1].size >= 16
        thin = self.columns == 1 or (self.rows <= 2 and not self.reused)
        return self.dtype.is_floating_point and not (along_depth and thin)

    def partial_limits(self, threads: int, tiled: bool) -> tuple[int, int]:
        """Into how many partial results at most to cut a depth that dwarfs the result, and how many are enough."""
        result = self.batch * self.rows * self.columns
        if not tiled:  # each row of the result walks the operands again, so a part should stay in cache
            return (self.steps // 64 if self.steps >= result // 8 else 1), max(
                8 * threads, self.steps * self.columns >> 13
            )
        if self.steps < 2048 or result > 16 * self.steps or result > 1 << 16 or self.batch >= threads * 2:
            return 1, 1
        return self.steps // 768, 8 * threads


def plan(problem: Problem, target: Target, threads: int) -> Blocking:
    p, itemsize = problem, problem.dtype.itemsize
    # A weight gradient's left operand has its rows side by side, and reaches a new cache line at each step.
    turned = (
        abs(p.depth[-1].left) * itemsize > CACHE_LINE and p.steps * abs(p.depth[-1].left) * itemsize > target.l1_bytes
    )
    # While the right operand fits each core's cache, threads take rows, and keep them from kernel to kernel.
    fits = p.columns * p.steps * itemsize <= target.l2_bytes * 0.55
    by_rows = p.batch == 1 and fits and p.rows >= 4 * threads and not turned
    rows = -(-p.rows // threads) if by_rows else p.rows
    tile = choose_tile(target, p.dtype, rows, p.columns, 14 if p.row_stride is not None else _MOST_UNEVEN_ROWS)
    packs_left = turned and p.row_stride == 1 and p.columns >= 2 * tile.columns and p.rows > 2 * tile.rows
    most_depth = max(256, min(1152, target.l2_bytes // 4 // (tile.columns * itemsize)))
    if turned:
        most_depth = 256 if packs_left else 128

    # A right operand that is small, or no wider than a panel, lies as well as packing would lay it.
    pitch = abs(p.depth[-1].right) * itemsize
    in_place = p.column_stride == 1 or p.columns == 1
    compact = pitch <= tile.columns * itemsize or pitch * min(p.steps, most_depth) <= target.l1_bytes // 2
    packing: Packing
    if in_place and (compact or (rows <= 2 * tile.rows and not p.reused)):
        packing = "none"
    else:
        packing = "before" if p.reused or by_rows else "here"

    if by_rows:
        return Blocking(tile, packing, most_depth, 1, None)
    panels = -(-p.columns // tile.columns)
    panel_bytes = min(p.steps, most_depth) * tile.columns * itemsize
    least_blocks = -(-panels // max(1, target.l2_bytes // 2 // panel_bytes))
    grid = _grid(p, tile, threads, least_blocks, p.steps > most_depth, (packs_left, packing == "here"))
    left_rows = _LEFT_ROWS // tile.rows * tile.rows * packs_left
    return Blocking(tile, packing, most_depth, grid[1], grid[0], left_rows)


def _grid(
    p: Problem, tile: Tile, threads: int, least_columns: int, partial: bool, packs: tuple[bool, bool]
) -> tuple[int, int]:
    """The numbers of row and column blocks with which the slowest thread finishes soonest."""
    panels, row_tiles = -(-p.columns // tile.columns), -(-p.rows // tile.rows)
    least_rows = -(-p.rows // 1024) if partial else 1  # partial sums wait in scratch memory

    def time(grid: tuple[int, int]) -> float:
        cells = p.batch * prod(grid)
        rounds = -(-cells // threads)
        # Blocks differ by at most one tile, which evens out over a thread's several cells.
        rows, columns = (
            (units / count + (units % count > 0) * 0.5 / rounds) * size
            for units, count, size in zip((row_tiles, panels), grid, (tile.rows, tile.columns), strict=True)
        )
        return rounds * (
            rows * columns / (2 * tile.lanes)
            + sum(n * (0.6 if packed else 0.15) for n, packed in zip((rows, columns), packs, strict=True))
        )

    grids = [
        (min(row_tiles, max(least_rows, -(-threads * rounds // (p.batch * columns)))), columns)
        for columns in range(least_columns, min(panels, least_columns + 2 * threads) + 1)
        for rounds in (0, 1, 2, 3)
    ]
    return min(grids, key=time)
