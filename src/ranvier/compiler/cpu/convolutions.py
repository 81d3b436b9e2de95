"""Lowers convolutions and their gradients to contractions, channels last.

They need no unfolded copy of the image: a window view of it, padded, is already a set of strided axes.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from math import gcd, prod
from typing import TYPE_CHECKING, Any, NamedTuple

from ranvier.compiler.cpu import arrays
from ranvier.compiler.cpu.arrays import Access, Expr, load
from ranvier.compiler.cpu.builder import region, viewed
from ranvier.compiler.cpu.contractions import Free, contract
from ranvier.compiler.cpu.kernels.elements import Store
from ranvier.compiler.cpu.kernels.tile import Depth
from ranvier.core.graph import Node
from ranvier.core.primitives import products, views
from ranvier.core.shapes import Shape

if TYPE_CHECKING:
    from ranvier.compiler.cpu.lower import Lowering

CHANNELS_LAST = (0, 2, 3, 1)
_UNPADDED = ((0, 0), (0, 0))


def _padded(lowering: Lowering, node: Node, padding: products.Padding) -> Access:
    """The image, channels last, with zeros around it. The access starts at the corner of the zeros."""
    value = lowering.values[node]
    shape = node.shape[:2] + products.padded_sizes(node.shape[2:], padding)
    if shape == node.shape and value.op == "load" and (node.shape[1] == 1 or value.detail.strides[1] == 1):
        return value.detail
    if (node, padding) not in lowering.padded:
        image = lowering.padded[node, padding] = lowering.allocate(shape, node.dtype, CHANNELS_LAST)
        starts = (0, 0, *(before for before, _ in padding))
        with lowering.within(node.loop):
            lowering.fill_around(image, shape, starts, node.shape, arrays.constant(0, node.dtype))
            lowering.store(region(image, starts), node.shape, value)
        # Later readers use the inside of this, so the image is usually written just once.
        if node.primitive.kind != "structure":
            lowering.values[node] = load(region(image, starts))
    return lowering.padded[node, padding]


def _channel_axes(groups: int, count: int, left_group: int, right_group: int, right: int, result: int) -> list[Free]:
    """The group and the channel within it. With one channel a group, the groups fill the lanes instead."""
    group = Free(groups, left_group, right_group, count * result)
    return [group] if count == 1 and groups > 1 else [group, Free(count, 0, right, result)]


def _conv(lowering: Lowering, node: Node) -> Expr:
    (x, weight), p = node.inputs, node.params
    image, kernel = _padded(lowering, x, p["padding"]), _filter(lowering, weight, **p)
    result = lowering.allocate(node.shape, node.dtype, CHANNELS_LAST)
    _slide(lowering, image, kernel, result, node.shape)
    return load(result)


def _laid_out(lowering: Lowering, weight: Node, order: Shape) -> Access:
    with lowering.within(weight.loop):
        return lowering.realize(lowering.values[weight], weight.shape, order)


class _Filter(NamedTuple):
    """Weights over (result channel, image channel, row, column) within a group, and how they move over an image."""

    access: Access
    shape: Shape
    groups: int
    group_stride: int
    stride: Shape
    dilation: Shape
    invariant: bool


def _filter(lowering: Lowering, weight: Node, *, groups: int, stride: Shape, dilation: Shape, **_: Any) -> _Filter:
    depthwise = groups > 1 and weight.shape[:2] == (groups, 1)  # no tile will pack it
    access = _laid_out(lowering, weight, (1, 2, 3, 0)) if depthwise else lowering.stored(weight)
    shape = (weight.shape[0] // groups, *weight.shape[1:])
    return _Filter(access, shape, groups, shape[0] * access.strides[0], stride, dilation, weight.loop is None)


def _slide(lowering: Lowering, image: Access, kernel: _Filter, result: Access, shape: Shape) -> None:
    taps, (outputs, inputs) = kernel.access.strides, kernel.shape[:2]
    free = [Free(shape[0], image.strides[0], 0, result.strides[0])]
    free += [Free(shape[a], image.strides[a] * kernel.stride[a - 2], 0, result.strides[a]) for a in (2, 3)]
    per_group = inputs * image.strides[1], kernel.group_stride
    free += _channel_axes(kernel.groups, outputs, *per_group, taps[0], result.strides[1])
    depth = [Depth(kernel.shape[a], image.strides[a] * kernel.dilation[a - 2], taps[a]) for a in (2, 3)]
    depth.append(Depth(inputs, image.strides[1], taps[1]))
    contract(lowering, image, kernel.access, result, free, depth, kernel.invariant)


class _Phase(NamedTuple):
    """Along one axis, the input positions `first`, `first` + stride... and the kernel taps that reach them."""

    first: int
    size: int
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
    if _spreading_pays(lowering, node):
        return _spread(lowering, node)
    befores = [before for before, _ in p["padding"]]
    axes = [
        _phases(*a) for a in zip(node.shape[2:], weight.shape[2:], p["stride"], befores, p["dilation"], strict=True)
    ]
    padding = []
    for phases, size in zip(axes, g.shape[2:], strict=True):
        reached = [x for x in phases if x.taps]
        highest = max((x.source + x.size - 1 + (len(x.taps) - 1) * x.source_step for x in reached), default=0)
        padding.append((max(0, -min((x.source for x in reached), default=0)), max(0, highest + 1 - size)))
    gradient, kernel = _padded(lowering, g, tuple(padding)), _filter(lowering, weight, **p)
    result = lowering.allocate(node.shape, node.dtype, CHANNELS_LAST)
    for pair in itertools.product(*axes):
        part = region(result, (0, 0, *(x.first for x in pair)), (1, 1, *p["stride"]))
        shape = (*node.shape[:2], *(x.size for x in pair))
        if not all(x.taps for x in pair):
            lowering.store(part, shape, arrays.constant(0, node.dtype))
            continue
        image = region(gradient, (0, 0, *(x.source + pad[0] for x, pad in zip(pair, padding, strict=True))))
        taps = region(kernel.access, (0, 0, *(x.taps.start for x in pair)), (1, 1, *(x.taps.step for x in pair)))
        turned = kernel._replace(
            access=viewed(taps, views.permute, (), order=(1, 0, 2, 3)),
            shape=(kernel.shape[1], kernel.shape[0], *(len(x.taps) for x in pair)),
            stride=(1, 1),
            dilation=tuple(x.source_step for x in pair),
        )
        _slide(lowering, image, turned, part, shape)
    return load(result)


def _spreading_pays(lowering: Lowering, node: Node) -> bool:
    """Whether `_spread` is quicker: it fills the lanes where there are few channels, and multiplies no padding."""
    (g, weight), p = node.inputs, node.params
    if p["groups"] > 1 or p["dilation"][1] > 1 or node.shape[0] == 1:
        return False
    outputs, inputs, rows, columns = weight.shape
    lanes = lowering.target.lanes(node.dtype)
    direct = prod(node.shape[2:]) / prod(p["stride"]) * rows * columns * -(-inputs // lanes) * outputs
    adding = 8 * rows * -(-columns * inputs // lanes)
    return prod(g.shape[2:]) * (-(-rows * columns * inputs // lanes) * outputs + adding) < 0.8 * direct


def _spread(lowering: Lowering, node: Node) -> Expr:
    """One product gives each position's contribution to its whole window, and those are added where they belong."""
    (g, weight), p = node.inputs, node.params
    (batch, outputs, height, width), (_, inputs, rows, columns) = g.shape, weight.shape
    gradient, kernel = _padded(lowering, g, _UNPADDED), _laid_out(lowering, weight, CHANNELS_LAST)
    windows = lowering.allocate((batch, height, width, rows, columns * inputs), node.dtype)
    free = [Free(g.shape[a], gradient.strides[a], 0, windows.strides[i]) for i, a in enumerate((0, 2, 3))]
    free.append(Free(rows * columns * inputs, 0, 1, 1))
    depth = [Depth(outputs, gradient.strides[1], kernel.strides[0])]
    contract(lowering, gradient, kernel, windows, free, depth, weight.loop is None)

    shape = node.shape[:2] + products.padded_sizes(node.shape[2:], p["padding"])
    image = lowering.allocate(shape, node.dtype, CHANNELS_LAST)
    lowering.store(image, shape, arrays.constant(0, node.dtype))
    image = lowering.next_version(image)
    per_image, _, per_row, per_column = image.strides
    # Down the columns, since neighbours in a row overlap by part of a vector, which stalls the processor.
    strides = (per_image, per_column * p["stride"][1], per_row * p["stride"][0], per_row * p["dilation"][0], 1)
    parts = load(viewed(windows, views.permute, (), order=(0, 2, 1, 3, 4)))
    store = Store(image._replace(strides=strides), parts, "add")
    lowering.scatter(store, (batch, width, height, rows, columns * inputs), (False, True, True, True, False), range(5))
    return load(region(image, (0, 0, *(before for before, _ in p["padding"]))))


def _conv_weight_grad(lowering: Lowering, node: Node) -> Expr:
    (x, g), p = node.inputs, node.params
    image, gradient = _padded(lowering, x, p["padding"]), _padded(lowering, g, _UNPADDED)
    groups, (outputs, inputs) = p["groups"], (node.shape[0] // p["groups"], node.shape[1])
    depth = [Depth(g.shape[0], image.strides[0], gradient.strides[0])]
    depth += [Depth(g.shape[a], image.strides[a] * p["stride"][a - 2], gradient.strides[a]) for a in (2, 3)]
    if node.shape[2:] == (1, 1) and groups == 1 and inputs >= min(outputs, 32):
        # A matrix product, which can come out in the weight's own layout and take the optimizer's step with it.
        result = lowering.allocate(node.shape, node.dtype)
        free = [Free(outputs, gradient.strides[1], 0, inputs), Free(inputs, 0, image.strides[1], 1)]
        contract(lowering, gradient, image, result, free, [Depth(x.size, x.right, x.left) for x in depth])
        return load(result)
    result = lowering.allocate(node.shape, node.dtype, (1, 2, 3, 0))
    free = [Free(node.shape[a], image.strides[a] * p["dilation"][a - 2], 0, result.strides[a]) for a in (2, 3)]
    free.append(Free(inputs, image.strides[1], 0, result.strides[1]))
    channel = gradient.strides[1]
    free += _channel_axes(groups, outputs, inputs * image.strides[1], outputs * channel, channel, result.strides[0])
    contract(lowering, image, gradient, result, free, depth)
    return load(lowering.realize(load(result), node.shape, range(4)))


LOWERINGS: dict[str, Callable[[Any, Node], Expr]] = {
    "conv": _conv,
    "conv_input_grad": _conv_input_grad,
    "conv_weight_grad": _conv_weight_grad,
}
