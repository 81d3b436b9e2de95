"""Traces a function into a graph, with the facts needed to connect that graph to tensors on each call."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ranvier.compiler.graph import Graph
from ranvier.compiler.guards import Guards, global_random_states
from ranvier.compiler.lifting import lift_out_of_loops
from ranvier.compiler.lookups import multiply_tables_first
from ranvier.compiler.simplify import Rewriter, orient_products, simplify
from ranvier.core import Tensor, trees
from ranvier.core.dispatch import current, wrap
from ranvier.core.errors import TraceError
from ranvier.core.graph import CONSTANT, Node, in_order
from ranvier.core.shapes import dense_strides
from ranvier.core.tape import has_history
from ranvier.core.trace import Trace


class Source(NamedTuple):
    """How to find a tensor at each call: it is a given one or an argument, or else the `.grad` of that."""

    owner: Tensor | int
    gradient: bool = False

    def find(self, arguments: Sequence[Tensor]) -> Any:
        tensor = arguments[self.owner] if isinstance(self.owner, int) else self.owner
        return tensor._grad if self.gradient else tensor


@dataclass
class Capture:
    graph: Graph
    sources: list[Source]  # of the graph's inputs, the arguments first
    touched: list[Tensor]  # all outside tensors that the trace saw
    gradients_read: list[tuple[Source, Tensor | bool]]  # whether the owner had a `.grad`, or exactly which
    gradients_set: list[tuple[Source, bool]]  # whether it gets one, which is then the graph's next unfresh output
    flags_set: list[tuple[Source, bool]]  # `requires_grad`, where the function leaves it changed
    structure: trees.Structure
    leaves: list[Any]  # of the result; for a tensor, `TENSOR` or `TENSOR_WITH_HISTORY`


TENSOR, TENSOR_WITH_HISTORY = object(), object()


def capture(call: Callable[[list[Tensor]], Any], arguments: Sequence[Tensor], guards: Guards) -> Capture:
    """Trace `call` on doubles of `arguments`. No tensor changes."""
    randomness = global_random_states()
    with Trace() as trace:
        nodes = [trace.input(x, dense_strides(x.shape)) for x in arguments]
        doubles = [trace.with_history_of(x, wrap(node)) for x, node in zip(arguments, nodes, strict=True)]
        leaves, structure = trees.flatten(call(doubles))
        if global_random_states() != randomness:
            raise TraceError(
                "The function draws from Python's or NumPy's random numbers, and a compiled program would repeat that "
                "one draw for ever. Draw with rv.rand, rv.randint and the like, or pass the numbers in as a tensor."
            )
        for leaf in leaves:
            if not isinstance(leaf, Tensor) and any(
                isinstance(x, Tensor) for x in trees.flatten(getattr(leaf, "__dict__", None))[0]
            ):
                raise TraceError(
                    f"The function returns tensors inside `{type(leaf).__name__}`, which each call cannot rebuild. "
                    "Return them in a tuple, a dict or a dataclass."
                )
        results = [current(leaf) for leaf in leaves if isinstance(leaf, Tensor)]
        marks = iter(TENSOR if x._edge is None else TENSOR_WITH_HISTORY for x in results)
        leaves = [next(marks) if isinstance(leaf, Tensor) else leaf for leaf in leaves]

        owners = [(Source(i), x, double) for i, (x, double) in enumerate(zip(arguments, doubles, strict=True))]
        owners += [(Source(x), x, double) for x, double in trace.doubles.values()]
        read, written, flags, outputs = [], [], [], [x._data for x in results]
        roles: dict[int, Source] = {}
        for source, outside, double in owners:
            _check_double(outside, double)
            if (
                (outside._edge is None) != (double._edge is None)
                and not has_history(double)
                and not has_history(outside)
            ):
                flags.append((source, double._edge is not None))
            if id(double) in trace.gradients_read:
                before = trace.gradients_read[id(double)]
                # A gradient that the function also knows by name, or that is a view, has to stay that very tensor.
                pinned = before is not None and (before._view is not None or id(before) in guards.reach.tensors)
                read.append((source, before if pinned and before is not None else before is not None))
                roles |= {} if before is None or pinned else {id(before): source._replace(gradient=True)}
            if id(double) in trace.gradients_set:
                written.append((source, double._grad is not None))
                outputs += [] if double._grad is None else [current(double._grad)._data]

        sources = [Source(i) for i in range(len(arguments))] + [roles.get(id(x), Source(x)) for x, _ in trace.inputs]
        doubles += [trace.doubles[id(x)][1] for x, _ in trace.inputs]
        nodes += [node for _, node in trace.inputs]
        updates = [(i, current(double)._data) for i, double in enumerate(doubles) if double._version]
        graph = Graph(nodes, outputs, len(results), updates, trace.carried)
        for change in (list, simplify, lift_out_of_loops, multiply_tables_first, orient_products):
            graph = graph.transformed(change)
        graph = _with_constants_as_inputs(graph, sources, trace)

    _check_overlaps([x for x, _ in trace.inputs], [doubles[i]._original for i, _ in updates if i >= len(arguments)])
    touched = [x for x, _ in trace.doubles.values() if id(x) not in roles]
    return Capture(*_without_unused(graph, sources, len(arguments)), touched, read, written, flags, structure, leaves)


def _check_double(outside: Tensor, double: Tensor) -> None:
    if double._root is None and double._version and has_history(outside):
        raise TraceError("A compiled function cannot change in place a tensor that has a history. Pass `x.detach()`.")


def _check_overlaps(roots: Sequence[Tensor], written: Sequence[Tensor | None]) -> None:
    """A trace takes separate tensors for separate memory."""
    changed = {id(x) for x in written}
    spans = sorted(((np.lib.array_utils.byte_bounds(x._data), x) for x in roots if x.numel()), key=lambda pair: pair[0])
    for i, ((_, end), first) in enumerate(spans):
        for _, second in itertools.takewhile(lambda pair, end=end: pair[0][0] < end, spans[i + 1 :]):  # type: ignore[misc]
            if changed & {id(first), id(second)} and np.shares_memory(first._data, second._data):
                raise TraceError(
                    f"The function writes to a tensor of shape {first.shape} that shares NumPy memory with another of "
                    "its tensors. Make one a view of the other, or clone one."
                )


def _with_constants_as_inputs(graph: Graph, sources: list[Source], trace: Trace) -> Graph:
    """Tables of constants are data like any other, which keeps them out of machine code and the cache."""
    inputs = list(graph.inputs)

    def rule(rewriter: Rewriter, old: Node, new: Node) -> Node:
        if new.primitive is not CONSTANT or new.size <= 1:
            return new
        tensor = wrap(np.array(new.params["value"], order="C"))
        sources.append(Source(tensor))
        inputs.append(trace.input(tensor, dense_strides(new.shape)))
        return inputs[-1]

    if not any(node.primitive is CONSTANT and node.size > 1 for node in in_order(graph.roots())):
        return graph
    return replace(graph.transformed(lambda roots: Rewriter().run(roots, rule)), inputs=inputs)


def _without_unused(graph: Graph, sources: list[Source], arguments: int) -> tuple[Graph, list[Source]]:
    live, written = set(in_order(graph.roots())), {index for index, _ in graph.updates}
    kept = [i for i, node in enumerate(graph.inputs) if i < arguments or node in live or i in written]
    position = {old: new for new, old in enumerate(kept)}
    trains = len(graph.outputs) > graph.fresh_outputs or any(_is_weight(sources[i]) for i in written)
    settled = [position[i] for i in kept if not trains and i not in written and _is_settled(sources[i])]
    updates = [(position[index], node) for index, node in graph.updates]
    graph = replace(graph, inputs=[graph.inputs[i] for i in kept], updates=updates, settled=settled)
    return graph, [sources[i] for i in kept]


def _is_weight(source: Source) -> bool:
    return isinstance(source.owner, Tensor) and source.owner.requires_grad


def _is_settled(source: Source) -> bool:
    """Whether every change to the tensor moves its version, so that work on it alone can be kept between calls."""
    tensor = source.owner
    return isinstance(tensor, Tensor) and not source.gradient and tensor.ndim > 0 and not tensor._exposed
