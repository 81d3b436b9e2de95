"""Contractions over strided axes, the one form that matrix products and convolutions are lowered to."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, NamedTuple

from ranvier.compiler.cpu import arrays
from ranvier.compiler.cpu.arrays import Access, Expr, load
from ranvier.compiler.cpu.blocking import Problem, plan
from ranvier.compiler.cpu.builder import Builder, part_counts, viewed
from ranvier.compiler.cpu.kernels import tile as tiles
from ranvier.compiler.cpu.kernels.elements import Store
from ranvier.compiler.cpu.kernels.nest import Nest
from ranvier.compiler.cpu.kernels.packing import Pack, packed_depth
from ranvier.compiler.cpu.kernels.product import Product
from ranvier.compiler.cpu.kernels.tile import Depth
from ranvier.core.graph import Node
from ranvier.core.primitives import views
from ranvier.core.shapes import Shape, pad_rank

if TYPE_CHECKING:
    from ranvier.compiler.cpu.lower import Lowering


class Free(NamedTuple):
    """An axis of the result, with the strides along it of both operands and the result."""

    size: int
    left: int
    right: int
    result: int


def contract(
    builder: Builder,
    left: Access,
    right: Access,
    result: Access,
    free: Sequence[Free],
    depth: Sequence[Depth],
    invariant: bool = False,
    divisible: bool = True,
) -> None:
    """Add kernels for result = the sum over `depth` of left x right, vectorised along the last free axis.

    The accesses give only arrays and offsets. `invariant` says that the right operand is made outside the present loop.
    """
    *others, column = free
    others = sorted((axis for axis in others if axis.size > 1), key=lambda axis: axis.right == 0)
    depth = tiles.merged(depth) or [Depth(1, 0, 0)]
    rank = _batch_rank(others, column, depth)
    problem = Problem(
        dtype=left.dtype,
        batch=prod(axis.size for axis in others[:rank]),
        rows=prod(axis.size for axis in others[rank:]),
        columns=column.size,
        depth=tuple(depth),
        column_stride=column.right,
        row_stride=_row_stride(others[rank:]),
        reused=(invariant and builder.loop is not None) or right.array in builder.settled,
    )
    tiled = not column.left and problem.suits_tile()
    parts = part_counts([axis.size for axis in depth], *problem.partial_limits(builder.threads, tiled))
    if divisible and prod(parts) > 1:
        return _in_parts(builder, left, right, result, [*others, column], depth, parts)
    if not tiled:
        return _as_reduction(builder, left, right, result, [*others, column], depth)
    blocking = plan(problem, builder.target, builder.threads)
    shape, (left_strides, right_strides, result_strides) = _columns([*others, column])
    right = right._replace(strides=right_strides)
    if blocking.packing == "before":
        right = _packed(builder, right, shape, depth, blocking.tile, invariant)
        depth = packed_depth(depth, blocking.tile, [axis.size for axis in depth])
    store = Store(result._replace(strides=result_strides), Expr("accumulator", result.dtype))
    left = left._replace(strides=left_strides)
    kernel = Product(
        shape=shape, stores=[store], left=left, right=right, depth=depth, blocking=blocking, batch_rank=rank
    )
    kernel.merge_axes()
    builder.add(kernel)


def _columns(axes: Sequence[Free]) -> tuple[Shape, list[Shape]]:
    """The sizes, and the strides of the left operand, the right operand and the result."""
    sizes, *strides = (tuple(axis[field] for axis in axes) for field in range(4))
    return sizes, strides


def _batch_rank(others: Sequence[Free], column: Free, depth: Sequence[Depth]) -> int:
    """How many leading axes are looped over as separate products."""
    rank = sum(axis.right != 0 for axis in others)
    # Rows that lie side by side in long runs can be packed, if each run is a product of its own.
    for first in range(rank, len(others)) if column.size >= 96 and depth[-1].left != 1 else ():
        if _row_stride(others[first:]) == 1 and prod(axis.size for axis in others[first:]) >= 96:
            return first
    return rank


def _row_stride(rows: Sequence[Free]) -> int | None:
    sizes, (strides, _, _) = _columns(rows)
    return None if len(arrays.merged_axes(sizes, [strides])) > 1 else strides[-1] if rows else 0


def _packed(
    builder: Builder, right: Access, shape: Shape, depth: list[Depth], tile: tiles.Tile, invariant: bool
) -> Access:
    rank = sum(stride != 0 for stride in right.strides[:-1])
    length = -(-shape[-1] // tile.columns) * tile.columns * prod(axis.size for axis in depth)
    packed = builder.allocate((*shape[:rank], length), right.dtype)
    source = right._replace(strides=(*right.strides[:rank], right.strides[-1]))
    with builder.within(None if invariant else builder.loop):
        builder.add(
            Pack(source=source, destination=packed, batch=shape[:rank], columns=shape[-1], depth=depth, tile=tile)
        )
    return packed._replace(strides=(*packed.strides[:rank], *(0,) * (len(shape) - rank - 1), 1))


def _as_reduction(
    builder: Builder, left: Access, right: Access, result: Access, free: list[Free], depth: list[Depth]
) -> None:
    """For integers, and where no operand is reused enough to fill a tile: matrix by vector, depthwise convolution."""
    summed = [Free(*axis, 0) for axis in depth]
    along_depth = max(abs(free[-1].left), abs(free[-1].right)) > 1 or free[-1].size == 1
    axes = free + summed if along_depth else free[:-1] + summed + free[-1:]
    shape, strides = _columns(axes)
    left, right, result = (a._replace(strides=s) for a, s in zip((left, right, result), strides, strict=True))
    combine = "add" if any(axis.size > 1 for axis in depth) else None
    store = Store(result, Expr("mul", result.dtype, [load(left), load(right)]), combine)
    serial = tuple(any(axis is other for other in summed) for axis in axes)
    nest = Nest(shape=shape, stores=[store], serial=serial)
    nest.merge_axes()
    builder.add(nest)


def _in_parts(
    builder: Builder,
    left: Access,
    right: Access,
    result: Access,
    free: list[Free],
    depth: list[Depth],
    parts: list[int],
) -> None:
    """A small result over a long depth: a partial product for each stretch of depth, then their sum."""
    shape, (_, _, result_strides) = _columns(free)
    partial = builder.allocate((*parts, *shape), result.dtype)
    depth = [axis._replace(size=axis.size // count) for axis, count in zip(depth, parts, strict=True)]
    axes = [Free(count, x.left * x.size, x.right * x.size, 0) for count, x in zip(parts, depth, strict=True)] + free
    axes = [axis._replace(result=stride) for axis, stride in zip(axes, partial.strides, strict=True)]
    contract(builder, left, right, partial, axes, depth, divisible=False)
    store = Store(result._replace(strides=(*(0 for _ in parts), *result_strides)), load(partial), "add")
    nest = Nest(shape=(*parts, *shape), stores=[store], serial=(True,) * len(parts) + (False,) * len(shape))
    nest.merge_axes()
    builder.add(nest)


def matmul(lowering: Lowering, node: Node) -> Expr:
    rank = len(node.shape)
    left, right = (
        viewed(lowering.stored(x), views.expand, x.shape, shape=node.shape[:-2] + pad_rank(x.shape, rank)[-2:])
        for x in node.inputs
    )
    result = lowering.allocate(node.shape, node.dtype)
    left_strides, right_strides = (*left.strides[:-1], 0), (*right.strides[:-2], 0, right.strides[-1])
    free = [Free(*axis) for axis in zip(node.shape, left_strides, right_strides, result.strides, strict=True)]
    depth = [Depth(node.inputs[0].shape[-1], left.strides[-1], right.strides[-2])]
    contract(lowering, left, right, result, free, depth, node.inputs[1].loop is None)
    return load(result)
