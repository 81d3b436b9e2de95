"""Reverse-mode differentiation: walks the tape backwards, computing with ordinary tensor operations."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

from ranvier.core.dispatch import current, is_tensor, scalar, wrap
from ranvier.core.errors import ShapeError
from ranvier.core.modes import grad_mode, mode
from ranvier.core.tape import OVERWRITTEN, Edge, Gradients, Leaf, Record, Refusal, RuleRecord, Saved

if TYPE_CHECKING:
    from ranvier.core.tensor import Tensor


def propagate(
    seeds: Sequence[tuple[Edge, Tensor]],
    *,
    targets: Collection[Edge] | None = None,
    since: int = -1,
    release: bool = False,
) -> dict[Edge, Tensor]:
    """The gradients that flow from `seeds` to `targets`, or else to where the walk ends.

    It ends at leaves and at records older than the serial number `since`.
    """
    useful = None if targets is None else _leading_to(targets, [edge[0] for edge, _ in seeds], since)
    arrived: dict[Record, list[Tensor | None]] = {}
    newest_first: list[tuple[int, Record]] = []

    def send(edge: Edge, gradient: Tensor) -> None:
        record, index = edge
        if record not in arrived:
            arrived[record] = [None] * record.results
            heapq.heappush(newest_first, (-record.serial, record))
        earlier = arrived[record][index]
        arrived[record][index] = gradient if earlier is None else earlier + gradient

    for edge, gradient in seeds:
        send(edge, gradient)
    found: dict[Edge, Tensor] = {}
    trace = mode.trace
    outer = None if trace is None else trace.differentiating
    try:
        while newest_first:
            record = heapq.heappop(newest_first)[1]
            gradients = arrived.pop(record)
            if trace is not None:
                trace.differentiating = record.origin
            outside = since >= 0 and (record.serial < since or isinstance(record, Leaf))
            if record.hooks and not outside:
                _run_hooks(record, gradients)
            end = outside or isinstance(record, Leaf)
            for index, part in enumerate(gradients):
                if part is not None and (end if targets is None else (record, index) in targets):
                    found[record, index] = part
            wanted = [edge is not None and (useful is None or edge[0] in useful) for edge in record.edges]
            if end or (record.edges and not any(wanted)):
                continue
            for source, part, needed in zip(record.edges, record.backward(gradients, wanted), wanted, strict=True):
                if source is not None and part is not None and needed:
                    send(source, part)
            if release:
                record.release()
    finally:
        if trace is not None:
            trace.differentiating = outer
    return found


def _run_hooks(record: Record, gradients: list[Tensor | None]) -> None:
    for index, hook in list((record.hooks or {}).values()):
        gradient = gradients[index]
        if gradient is not None and (changed := hook(gradient)) is not None:
            gradients[index] = changed


def history(records: Sequence[Record], since: int = -1) -> list[Record]:
    """`records` and all that they came from, oldest first, looking behind none older than `since`."""
    seen = set(records)
    pending = list(seen)
    while pending:
        record = pending.pop()
        for edge in record.edges if record.serial >= since else ():
            if edge is not None and edge[0] not in seen:
                seen.add(edge[0])
                pending.append(edge[0])
    return sorted(seen, key=lambda record: record.serial)


def _leading_to(targets: Collection[Edge], starts: Sequence[Record], since: int) -> set[Record]:
    useful = {record for record, _ in targets}
    for record in history(starts, since):
        hidden = isinstance(record, Refusal) and not record.edges  # it may lead anywhere
        if hidden or any(edge is not None and edge[0] in useful for edge in record.edges):
            useful.add(record)
    return useful


def _as_list(value: Any) -> list[Any]:
    return [value] if is_tensor(value) else list(value)


def _edge_of(tensor: Tensor, what: str) -> Edge:
    edge = current(tensor)._edge
    if edge is None:
        raise RuntimeError(
            f"{what} does not require a gradient. It was made under no_grad(), detached, "
            "or computed from tensors none of which has requires_grad=True."
        )
    return edge


def _seeds(outputs: Any, gradients: Any) -> list[tuple[Edge, Tensor]]:
    outputs = _as_list(outputs)
    seeds = []
    for output, gradient in zip(
        outputs, [None] * len(outputs) if gradients is None else _as_list(gradients), strict=True
    ):
        edge = _edge_of(output, "The tensor to differentiate")
        if gradient is None:
            if output.numel() != 1:
                raise ShapeError(
                    f"backward: expected one number, got shape {output.shape}. "
                    "Reduce it with .mean() or .sum(), or pass a gradient of that shape."
                )
            gradient = scalar(1, output.dtype).reshape(output.shape)
        elif gradient.shape != output.shape:
            raise ShapeError(f"backward: the gradient has shape {gradient.shape}, but the tensor has {output.shape}")
        seeds.append((edge, gradient.to(output.dtype)))
    return seeds


def backward(
    tensors: Tensor | Sequence[Tensor],
    grad_tensors: Tensor | Gradients | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensor | Sequence[Tensor] | None = None,
) -> None:
    """Add the gradient of `tensors` to the `.grad` of each leaf that they depend on, or of `inputs` alone."""
    owners = None if inputs is None else {_edge_of(x, "One of `inputs`"): x for x in _as_list(inputs)}
    keep = create_graph if retain_graph is None else retain_graph
    with grad_mode(create_graph):
        for edge, gradient in propagate(_seeds(tensors, grad_tensors), targets=owners, release=not keep).items():
            record = edge[0]
            owner = owners[edge] if owners is not None else record.owner() if isinstance(record, Leaf) else None
            if owner is not None:
                accumulate(owner, gradient)


def accumulate(tensor: Tensor, gradient: Tensor) -> None:
    """Add to `tensor.grad`, in place unless the sum is to be differentiated."""
    if tensor.grad is None:
        tensor.grad = gradient.clone()
    elif mode.grad:
        tensor.grad = tensor.grad + gradient
    else:
        tensor.grad.add_(gradient)


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Tensor | Gradients | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    *,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradient of `outputs` with respect to each of `inputs`. No `.grad` changes.

    With `create_graph=True` the gradients can be differentiated in turn.
    """
    inputs = _as_list(inputs)
    edges = [_edge_of(x, "One of `inputs`") for x in inputs]
    keep = create_graph if retain_graph is None else retain_graph
    with grad_mode(create_graph):
        found = propagate(_seeds(outputs, grad_outputs), targets=set(edges), release=not keep)
        results: list[Tensor | None] = []
        for position, (x, edge) in enumerate(zip(inputs, edges, strict=True)):
            if edge in found:
                results.append(found[edge].clone())
            elif materialize_grads or allow_unused:
                results.append(x.new_zeros(x.shape) if materialize_grads else None)
            else:
                raise RuntimeError(f"grad: the outputs do not depend on input {position}. Pass allow_unused=True.")
    return tuple(results)


def with_gradient(
    forward: Callable[..., tuple[Tensor, Callable[[Tensor], Gradients]]], *inputs: Tensor | None
) -> Tensor:
    """A composite's result, with a gradient that is cheaper or steadier than that of its steps.

    `forward(*inputs)` returns the result and a function from the result's gradient to one gradient per input.
    That function may use whatever `forward` computed. Gradients of gradients go through `forward`'s own steps.
    """
    present = [None if x is None else current(x) for x in inputs]
    edges = [None if x is None else x._edge for x in present]
    if not mode.grad or not any(edges):
        return forward(*present)[0]
    saved = [None if x is None else Saved(x) for x in present]
    with grad_mode(False):
        result, rule = forward(*[None if x is None else wrap(x._data) for x in present])

    def differentiate(gradients: Gradients, wanted: Sequence[bool]) -> Gradients:
        (gradient,) = gradients
        assert gradient is not None
        if any(x is not None and x.overwritten() for x in saved):
            raise RuntimeError(OVERWRITTEN)
        if not mode.grad:
            return rule(gradient)
        # Each clone has an edge of its own, which tells apart inputs that derive from one another.
        again = [None if x is None else x.tensor().clone() for x in saved]
        ends = [None if x is None else x._edge for x in again]
        found = propagate(_seeds(forward(*again)[0], gradient), targets=set(filter(None, ends)))
        return [None if edge is None else found.get(edge) for edge in ends]

    return wrap(current(result)._data, (RuleRecord(edges, 1, differentiate), 0))


def once_differentiable(op: str, gradients: Gradients, inputs: Sequence[Edge | None], upstream: Gradients) -> Gradients:
    """`gradients`, made from `inputs` and `upstream`, marked so that differentiating them is an error naming `op`."""
    if not mode.grad:
        return gradients
    sources = [*inputs, *(x._edge for x in upstream if x is not None)]
    edge = (Refusal(f"Gradients of gradients are not supported through {op}.", sources), 0)
    return [None if x is None else wrap(current(x)._data, edge) for x in gradients]
