"""`scan`: a loop with carried state whose body is traced once, however long the sequence."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ranvier.core import autograd, trees
from ranvier.core.dispatch import current, is_tensor, wrap
from ranvier.core.errors import ShapeError
from ranvier.core.generator import default_generator
from ranvier.core.graph import Loop, Node, next_serial
from ranvier.core.modes import grad_mode, mode
from ranvier.core.ops import joining
from ranvier.core.primitives import loops
from ranvier.core.tape import Edge, Gradients, Leaf, Record, RuleRecord
from ranvier.core.trace import Body, Trace

if TYPE_CHECKING:
    from ranvier.core.tensor import Tensor

Step = Callable[[list["Tensor"], list["Tensor"]], tuple[list["Tensor"], list["Tensor"]]]


def scan(
    body: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any, *, length: int | None = None, reverse: bool = False
) -> tuple[Any, Any]:
    """The last carry and the stacked outputs of `carry, y = body(carry, x)` over the first dimension of `xs`.

    The carry, `xs` and `y` are tensors, None, or tuples, lists and dicts of them. The carry keeps its shapes and
    types. With `xs=None`, give `length`. With `reverse` the steps run from the end, and outputs keep the order of `xs`.

    >>> total, partial = scan(lambda c, x: (c + x, c + x), rv.zeros(()), rv.tensor([1.0, 2.0, 3.0]))
    >>> partial.tolist()
    [1.0, 3.0, 6.0]
    """
    carries, carry_structure = _tensors(init, "init")
    sequences, xs_structure = _tensors(xs, "xs")
    lengths = {x.shape[0] if x.shape else 0 for x in sequences} | ({length} if length is not None else set())
    if len(lengths) != 1 or min(lengths) < 1:
        shapes = [x.shape for x in sequences]
        raise ShapeError(f"scan: expected one length of at least 1, got xs of shapes {shapes} and length={length}")
    y_structure: trees.Structure = None

    def step(carried: list[Tensor], items: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        nonlocal y_structure
        carry, y = body(trees.unflatten(carry_structure, carried), trees.unflatten(xs_structure, items))
        following, _ = _tensors(carry, "the carry")
        before, after = ([(x.shape, x.dtype) for x in side] for side in (carries, following))
        if before != after:
            raise ShapeError(f"scan: the body must return a carry like `init`, {before}, but returned {after}")
        outputs, y_structure = _tensors(y, "the output")
        return following, outputs

    trace = mode.trace
    loop = Loop(lengths.pop(), reverse)
    if trace is None or trace.body is not None:  # a scan within a scan is unrolled
        last, stacked = _unrolled(loop, step, carries, sequences)
    else:
        last, stacked = _traced(trace, loop, step, carries, sequences)
    return trees.unflatten(carry_structure, last), trees.unflatten(y_structure, stacked)


def _tensors(tree: Any, what: str) -> tuple[list[Tensor], trees.Structure]:
    leaves, structure = trees.flatten(tree)
    for leaf in leaves:
        if not is_tensor(leaf):
            raise TypeError(f"scan: {what} must hold tensors, not {type(leaf).__name__}. Wrap it with rv.tensor().")
    return [current(leaf) for leaf in leaves], structure


def _unrolled(
    loop: Loop, step: Step, carries: list[Tensor], sequences: list[Tensor]
) -> tuple[list[Tensor], list[Tensor]]:
    # The body gets copies, because a traced body's writes to its arguments reach nothing else either.
    rows = [x.clone().unbind(0) for x in sequences]
    outputs: list[list[Tensor]] = [[]] * loop.length
    for position in range(loop.length)[:: -1 if loop.reverse else 1]:
        carries, outputs[position] = step([x.clone() for x in carries], [x[position] for x in rows])
    return carries, [joining.stack(column) for column in zip(*outputs, strict=True)]


@contextmanager
def _inside(trace: Trace, loop: Loop, undoes: Loop | None = None) -> Iterator[None]:
    outer, trace.body = trace.body, Body(loop, next_serial(), undoes)
    try:
        yield
    finally:
        trace.body = outer


def _carry(trace: Trace, loop: Loop, initial: Tensor) -> Node:
    return trace.add(loops.carry, [current(initial)._data], {"enters": loop, "slot": next(loop.slots)})


def _item(trace: Trace, loop: Loop, sequence: Tensor) -> Node:
    return trace.add(loops.item, [current(sequence)._data], {"enters": loop})


def _final(trace: Trace, loop: Loop, carried: Node, following: Tensor) -> Node:
    trace.carried.append(trace.add(loops.final, [carried, current(following)._data], {"leaves": loop}))
    return trace.carried[-1]


def _traced(
    trace: Trace, loop: Loop, step: Step, carries: list[Tensor], sequences: list[Tensor]
) -> tuple[list[Tensor], list[Tensor]]:
    # The body's history starts at these ports and at what it closes over: all are older than `since`.
    needs = [x.dtype.is_floating_point for x in carries] + [x._edge is not None for x in sequences]
    ports: list[Edge | None] = [(Record(()), 0) if needed and mode.grad else None for needed in needs]
    since = next_serial()
    random = current(default_generator.state)  # carried without being asked, so that dropout works in a body
    random_before, draws_before = random._data, random._version
    with _inside(trace, loop):
        carried = [_carry(trace, loop, x) for x in carries]
        random._data = random_carried = _carry(trace, loop, random)
        nodes = carried + [_item(trace, loop, x) for x in sequences]
        arguments = [wrap(node, port) for node, port in zip(nodes, ports, strict=True)]
        following, outputs = step(arguments[: len(carries)], arguments[len(carries) :])
        results = [_final(trace, loop, *pair) for pair in zip(carried, following, strict=True)]
        results += [trace.add(loops.stack, [y._data], {"leaves": loop}) for y in outputs]
        drew = random._version != draws_before
        random._data = _final(trace, loop, random_carried, random) if drew else random_before

    ends = [y._edge if mode.grad else None for y in following + outputs]
    closed_over = [edge for edge in _entrances(ends, since) if edge not in ports]
    sources = [x._edge for x in carries + sequences] + closed_over

    def differentiate(gradients: Gradients, wanted: Sequence[bool]) -> Gradients:
        with grad_mode(False):
            found = _backward(loop, carries, ports + closed_over, len(sequences), ends, gradients, since)
        return autograd.once_differentiable("a compiled scan", found, sources, gradients)

    record = RuleRecord(sources, len(results), differentiate) if mode.grad and any(sources) else None
    tensors = [wrap(node, (record, i) if record and ends[i] else None) for i, node in enumerate(results)]
    return tensors[: len(carries)], tensors[len(carries) :]


def _entrances(ends: Sequence[Edge | None], since: int) -> list[Edge]:
    """The edges at which the history of `ends` leaves the body."""
    records = autograd.history([edge[0] for edge in ends if edge], since)
    edges = [*ends, *(edge for record in records if record.serial >= since for edge in record.edges)]
    return list(dict.fromkeys(e for e in edges if e and (e[0].serial < since or isinstance(e[0], Leaf))))


def _backward(
    forward: Loop,
    carries: list[Tensor],
    entrances: list[Edge | None],
    sequences: int,
    ends: list[Edge | None],
    gradients: Gradients,
    since: int,
) -> Gradients:
    """The gradient at each entrance (carries, sequences, closed-over values), by a loop in the other direction."""
    trace = mode.trace
    assert trace is not None
    loop = Loop(forward.length, not forward.reverse)
    with _inside(trace, loop, undoes=forward):
        nodes: list[Node | None] = [
            _carry(trace, loop, x.new_zeros(x.shape) if g is None else g) if port else None
            for x, g, port in zip(carries, gradients, entrances, strict=False)
        ]
        nodes += [None if g is None else _item(trace, loop, g) for g in gradients[len(carries) :]]
        seeds = [(end, wrap(node)) for end, node in zip(ends, nodes, strict=True) if end and node]
        found = autograd.propagate(seeds, since=since)
        results: list[Node | None] = []
        for position, entrance in enumerate(entrances):
            gradient = found.get(entrance) if entrance else None
            if position < len(carries):
                carried, like = nodes[position], carries[position]
                following = like.new_zeros(like.shape) if gradient is None else gradient
                results.append(carried and _final(trace, loop, carried, following))
            elif gradient is None:
                results.append(None)
            else:
                leave = loops.stack if position < len(carries) + sequences else loops.total
                results.append(trace.add(leave, [current(gradient)._data], {"leaves": loop}))
    return [None if node is None else wrap(node) for node in results]
