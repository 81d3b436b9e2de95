"""Lowers matrix products and convolutions to one form, a contraction over strided axes, and plans each.

A convolution needs no unfolded copy of its input: a window view of the padded image is already such a set of axes.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from math import gcd, prod
from typing import TYPE_CHECKING, Any, NamedTuple

from ranvier.compiler.cpu import arrays
from ranvier.compiler.cpu.arrays import Access, Expr, load
from ranvier.compiler.cpu.blocking import Problem, plan
from ranvier.compiler.cpu.builder import Builder, region, viewed
from ranvier.compiler.cpu.kernels import tile as tiles
from ranvier.compiler.cpu.kernels.elements import Store
from ranvier.compiler.cpu.kernels.nest import Nest
from ranvier.compiler.cpu.kernels.product import Pack, Product
from ranvier.compiler.cpu.kernels.tile import Depth
from ranvier.core.graph import Node
from ranvier.core.primitives import products, views
from ranvier.core.shapes import Shape, pad_rank

if TYPE_CHECKING:
    from ranvier.compiler.cpu.lower import Lowering

CHANNELS_LAST = (0, 2, 3, 1)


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
) -> None:
    """Add kernels for result = the sum over `depth` of left x right, vectorised along the last free axis.

    The accesses give only arrays and offsets. `invariant` says that the right operand is made outside the present loop.
    """
    *others, column = free
    others = sorted((axis for axis in others if axis.size > 1), key=lambda axis: axis.right == 0)
    depth = tiles.merged(depth) or [Depth(1, 0, 0)]
    problem = Problem(
        dtype=left.dtype,
        batch=prod(axis.size for axis in others if axis.right),
        rows=prod(axis.size for axis in others if not axis.right),
        columns=column.size,
        depth=tuple(depth),
        column_stride=column.right,
        row_stride=_row_stride([axis for axis in others if not axis.right]),
        reused=(invariant and builder.loop is not None) or right.array in builder.settled,
    )
    if column.left or not problem.suits_tile():
        return _as_reduction(builder, left, right, result, [*others, column], depth)
    parts = problem.partial_count(builder.threads)
    if parts > 1:
        return _in_parts(builder, left, right, result, [*others, column], depth, parts)
    blocking = plan(problem, builder.target, builder.threads)
    shape, (left_strides, right_strides, result_strides) = _columns([*others, column])
    right = right._replace(strides=right_strides)
    if blocking.packing == "before":
        right = _packed(builder, right, shape, depth, blocking.tile, invariant)
        depth = tiles.packed_depth(depth, blocking.tile, [axis.size for axis in depth])
    store = Store(result._replace(strides=result_strides), Expr("accumulator", result.dtype))
    left = left._replace(strides=left_strides)
    kernel = Product(shape=shape, stores=[store], left=left, right=right, depth=depth, blocking=blocking)
    kernel.merge_axes()
    builder.add(kernel)


def _columns(axes: Sequence[Free]) -> tuple[Shape, list[Shape]]:
    sizes, *strides = zip(*axes, strict=True) if axes else ((),) * 4
    return sizes, strides


def _row_stride(rows: Sequence[Free]) -> int | None:
    sizes, (strides, _, _) = _columns(rows)
    return None if len(arrays.merged_axes(sizes, [strides])) > 1 else strides[-1] if rows else 0


def _packed(
    builder: Builder, right: Access, shape: Shape, depth: list[Depth], tile: tiles.Tile, invariant: bool
) -> Access:
    rank = sum(stride != 0 for stride in right.strides[:-1])
    length = -(-shape[-1] // tile.columns) * tile.columns * prod(axis.size for axis in depth)
    packed = builder.allocate((*shape[:rank], length), right.dtype)
    loop, builder.loop = builder.loop, None if invariant else builder.loop
    source = right._replace(strides=(*right.strides[:rank], right.strides[-1]))
    builder.add(Pack(source=source, destination=packed, batch=shape[:rank], columns=shape[-1], depth=depth, tile=tile))
    builder.loop = loop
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
    builder: Builder, left: Access, right: Access, result: Access, free: list[Free], depth: list[Depth], parts: int
) -> None:
    """A small result over a long depth: a partial product for each stretch of depth, then their sum."""
    shape, (_, _, result_strides) = _columns(free)
    partial = builder.allocate((parts, *shape), result.dtype)
    first = depth[0]._replace(size=depth[0].size // parts)
    axes = [Free(parts, first.left * first.size, first.right * first.size, partial.strides[0])]
    axes += [axis._replace(result=stride) for axis, stride in zip(free, partial.strides[1:], strict=True)]
    contract(builder, left, right, partial, axes, [first, *depth[1:]])
    store = Store(result._replace(strides=(0, *result_strides)), load(partial), "add")
    nest = Nest(shape=(parts, *shape), stores=[store], serial=(True, *(False for _ in shape)))
    nest.merge_axes()
    builder.add(nest)


def _matmul(lowering: Lowering, node: Node) -> Expr:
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


def _padded(lowering: Lowering, node: Node, padding: products.Padding) -> Access:
    """The image, channels last, with zeros around it. The access starts at the corner of the zeros."""
    value = lowering.values[node]
    shape = node.shape[:2] + products.padded_sizes(node.shape[2:], padding)
    if shape == node.shape and value.op == "load" and (node.shape[1] == 1 or value.detail.strides[1] == 1):
        return value.detail  # type: ignore[no-any-return]
    if (node, padding) not in lowering.padded:
        loop, lowering.loop = lowering.loop, node.loop
        image = lowering.padded[node, padding] = lowering.allocate(shape, node.dtype, CHANNELS_LAST)
        starts = (0, 0, *(before for before, _ in padding))
        lowering.fill_around(image, shape, starts, node.shape, arrays.constant(0, node.dtype))
        lowering.store(region(image, starts), node.shape, value)
        # Later readers use the inside of this, so the image is usually written just once.
        if node.primitive.kind != "structure":
            lowering.values[node] = load(region(image, starts))
        lowering.loop = loop
    return lowering.padded[node, padding]


def _channel_axes(groups: int, count: int, left_group: int, right_group: int, right: int, result: int) -> list[Free]:
    """The group and the channel within it. With one channel a group, the groups fill the lanes instead."""
    group = Free(groups, left_group, right_group, count * result)
    return [group] if count == 1 and groups > 1 else [group, Free(count, 0, right, result)]


def _conv(lowering: Lowering, node: Node) -> Expr:
    (x, weight), p = node.inputs, node.params
    image, kernel = _padded(lowering, x, p["padding"]), _weight(lowering, weight, p["groups"])
    result = lowering.allocate(node.shape, node.dtype, CHANNELS_LAST)
    _slide(lowering, image, kernel, result, node.shape, weight.shape, p["stride"], p["dilation"], p["groups"], weight)
    return load(result)


def _weight(lowering: Lowering, weight: Node, groups: int) -> Access:
    if groups > 1 and weight.shape[:2] == (groups, 1):  # depthwise: no tile will pack it
        loop, lowering.loop = lowering.loop, weight.loop
        access = lowering.realize(lowering.values[weight], weight.shape, (1, 2, 3, 0))
        lowering.loop = loop
        return access
    return lowering.stored(weight)


def _slide(
    lowering: Lowering,
    image: Access,
    kernel: Access,
    result: Access,
    shape: Shape,
    kernel_shape: Shape,
    stride: Shape,
    dilation: Shape,
    groups: int,
    weight: Node,
    group_stride: int | None = None,
) -> None:
    """Correlate `image` with `kernel`, whose axes are (result channel, image channel, row, column) within a group."""
    outputs, inputs = shape[1] // groups, kernel_shape[1]
    free = [Free(shape[0], image.strides[0], 0, result.strides[0])]
    free += [Free(shape[a], image.strides[a] * stride[a - 2], 0, result.strides[a]) for a in (2, 3)]
    group_stride = outputs * kernel.strides[0] if group_stride is None else group_stride
    free += _channel_axes(
        groups, outputs, inputs * image.strides[1], group_stride, kernel.strides[0], result.strides[1]
    )
    depth = [Depth(kernel_shape[a], image.strides[a] * dilation[a - 2], kernel.strides[a]) for a in (2, 3)]
    depth.append(Depth(inputs, image.strides[1], kernel.strides[1]))
    contract(lowering, image, kernel, result, free, depth, weight.loop is None)


class _Phase(NamedTuple):
    """Along one axis, the input positions `first`, `first` + stride... and the kernel taps that reach them."""

    first: int
    count: int
    taps: range
    source: int  # the output position that the first tap links to the first input position
    source_step: int  # how that moves from tap to tap


def _phases(size: int, kernel: int, stride: int, before: int, dilation: int) -> list[_Phase]:
    phases = []
    for first in range(min(stride, size)):
        reaching = [tap for tap in range(kernel) if (first + before - tap * dilation) % stride == 0]
        step = stride // gcd(stride, dilation)
        # Backwards through the kernel is forwards through the gradient.
        taps = range(reaching[-1], -1, -step) if reaching else range(0)
        source = (first + before - taps.start * dilation) // stride
        phases.append(_Phase(first, len(range(first, size, stride)), taps, source, step * dilation // stride))
    return phases


def _conv_input_grad(lowering: Lowering, node: Node) -> Expr:
    """Each class of input positions, modulo the stride, is an ordinary convolution of the gradient with some taps."""
    (g, weight), p = node.inputs, node.params
    befores = [before for before, _ in p["padding"]]
    axes = [
        _phases(*a) for a in zip(node.shape[2:], weight.shape[2:], p["stride"], befores, p["dilation"], strict=True)
    ]
    padding = []
    for phases, size in zip(axes, g.shape[2:], strict=True):
        reached = [x for x in phases if x.taps]
        highest = max((x.source + x.count - 1 + (len(x.taps) - 1) * x.source_step for x in reached), default=0)
        padding.append((max(0, -min((x.source for x in reached), default=0)), max(0, highest + 1 - size)))
    gradient, kernel = _padded(lowering, g, tuple(padding)), _weight(lowering, weight, p["groups"])
    result = lowering.allocate(node.shape, node.dtype, CHANNELS_LAST)
    outputs = weight.shape[0] // p["groups"]
    for pair in itertools.product(*axes):
        part = region(result, (0, 0, *(x.first for x in pair)), (1, 1, *p["stride"]))
        shape = (*node.shape[:2], *(x.count for x in pair))
        if not all(x.taps for x in pair):
            lowering.store(part, shape, arrays.constant(0, node.dtype))
            continue
        image = region(gradient, (0, 0, *(x.source + pad[0] for x, pad in zip(pair, padding, strict=True))))
        taps = region(kernel, (0, 0, *(x.taps.start for x in pair)), (1, 1, *(x.taps.step for x in pair)))
        taps = viewed(taps, views.permute, (), order=(1, 0, 2, 3))
        kernel_shape = (weight.shape[1], outputs, *(len(x.taps) for x in pair))
        steps = tuple(x.source_step for x in pair)
        group_stride = outputs * kernel.strides[0]
        _slide(lowering, image, taps, part, shape, kernel_shape, (1, 1), steps, p["groups"], weight, group_stride)
    return load(result)


def _conv_weight_grad(lowering: Lowering, node: Node) -> Expr:
    (x, g), p = node.inputs, node.params
    image, gradient = _padded(lowering, x, p["padding"]), _padded(lowering, g, ((0, 0), (0, 0)))
    groups, (outputs, inputs) = p["groups"], (node.shape[0] // p["groups"], node.shape[1])
    result = lowering.allocate(node.shape, node.dtype, (2, 3, 1, 0))
    free = [Free(node.shape[a], image.strides[a] * p["dilation"][a - 2], 0, result.strides[a]) for a in (2, 3)]
    free.append(Free(inputs, image.strides[1], 0, result.strides[1]))
    channel = gradient.strides[1]
    free += _channel_axes(groups, outputs, inputs * image.strides[1], outputs * channel, channel, result.strides[0])
    depth = [Depth(g.shape[0], image.strides[0], gradient.strides[0])]
    depth += [Depth(g.shape[a], image.strides[a] * p["stride"][a - 2], gradient.strides[a]) for a in (2, 3)]
    contract(lowering, image, gradient, result, free, depth)
    return load(result)


LOWERINGS: dict[str, Callable[[Any, Node], Expr]] = {
    "matmul": _matmul,
    "conv": _conv,
    "conv_input_grad": _conv_input_grad,
    "conv_weight_grad": _conv_weight_grad,
}
