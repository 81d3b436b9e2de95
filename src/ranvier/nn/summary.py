"""A table of a model's layers, with their shapes, parameters and arithmetic."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from ranvier.core import trees
from ranvier.core.dispatch import current, is_tensor, wrap
from ranvier.core.graph import Node, in_order, next_serial
from ranvier.core.modes import no_grad
from ranvier.core.primitives import attention, products
from ranvier.core.shapes import Shape
from ranvier.core.trace import Trace
from ranvier.nn.module import Module, evaluating
from ranvier.nn.parameter import zeros


@dataclass
class Layer:
    """One call of a module. Its parameters and FLOPs include those of the modules inside it."""

    name: str
    kind: str
    depth: int
    parameters: int
    shapes: list[Shape] = field(default_factory=list)
    flops: int = 0


@dataclass
class Summary:
    """What `summary` found. `str()` gives the table."""

    parameters: int
    trainable: int
    flops: int
    layers: list[Layer] = field(repr=False)

    def __str__(self) -> str:
        rows = [("Layer", "Type", "Output shape", "Parameters", "FLOPs")]
        for layer in self.layers:
            shapes = " ".join(map(str, layer.shapes))
            rows.append(
                ("  " * layer.depth + layer.name, layer.kind, shapes, f"{layer.parameters:,}", f"{layer.flops:,}")
            )
        widths = [max(map(len, column)) for column in zip(*rows)]
        lines = ["  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<<>>", widths)) for row in rows]
        total = f"{self.parameters:,} parameters ({self.trainable:,} trainable), {self.flops:,} FLOPs per forward pass"
        return "\n".join([*lines, total])


def summary(model: Module, *inputs: Any, depth: int | None = None, show: bool = True) -> Summary:
    """Print and return each layer's output shape, parameters and FLOPs, down to `depth` levels.

    An input is a tensor, an array, or the shape of a float32 tensor with its batch, such as (1, 3, 32, 32).
    FLOPs are the multiplications and additions of matrix products, convolutions and attention, in evaluation mode.
    The model is traced rather than run, so this is quick and changes nothing.
    """
    model = next(model.modules())  # the module itself, should it be compiled
    if not inputs:
        raise TypeError("summary: give an example input or its shape, as in summary(model, (1, 3, 32, 32))")
    names = {id(module): name for name, module in model.named_modules()}
    layers: list[Layer] = []
    running: list[tuple[Layer, int]] = []
    spans: list[tuple[Layer, range]] = []  # the serial numbers of the nodes that each call made

    def enter(module: Module, args: Any) -> None:
        size = sum(p.numel() for p in module.parameters())
        layers.append(Layer(names[id(module)] or "(model)", type(module).__name__, len(running), size))
        running.append((layers[-1], next_serial()))

    def leave(module: Module, args: Any, result: Any) -> None:
        layer, start = running.pop()
        layer.shapes = [tuple(x.shape) for x in trees.flatten(result)[0] if is_tensor(x)]
        spans.append((layer, range(start, next_serial())))

    arguments = [_example(x) for x in inputs]
    with ExitStack() as undo:
        for module in model.modules():
            undo.enter_context(module.register_forward_pre_hook(enter))
            undo.enter_context(module.register_forward_hook(leave))
        with evaluating(model), Trace() as trace, no_grad():
            outputs = [current(x)._data for x in trees.flatten(model(*arguments))[0] if is_tensor(x)]
    costs = [(node.serial, flops) for node in in_order(outputs + trace.carried) if (flops := _flops(node))]
    for layer, span in spans:
        layer.flops = sum(flops for serial, flops in costs if serial in span)
    trainable = sum(p.numel() for p in model.parameters() if p.requires_grad)
    shown = [layer for layer in layers if depth is None or layer.depth <= depth]
    result = Summary(layers[0].parameters, trainable, layers[0].flops, shown)
    if show:
        print(result)
    return result


def _example(given: Any) -> Any:
    if isinstance(given, np.ndarray):
        return wrap(np.array(given, np.float32 if given.dtype == np.float64 else given.dtype))
    if isinstance(given, tuple | list) and all(isinstance(size, int) for size in given):
        return zeros(tuple(given))
    return given


def _flops(node: Node) -> int:
    operands = node.inputs
    if node.primitive is products.matmul:
        count = node.size * operands[0].shape[-1]
    elif node.primitive is products.conv:
        count = node.size * prod(operands[1].shape[1:])
    elif node.primitive is products.conv_input_grad:
        count = operands[0].size * prod(operands[1].shape[1:])
    elif node.primitive is attention.attention:
        count = (operands[0].size + node.size) * operands[1].shape[2]
    else:
        count = 0
    return 2 * count * (1 if node.loop is None else node.loop.length)
