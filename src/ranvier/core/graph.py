"""The traced graph: primitives, nodes and walks over them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from ranvier.core import dtypes
from ranvier.core.dtypes import DType
from ranvier.core.shapes import Shape

Spec = tuple[Shape, DType]


class Typed(Protocol):
    """What a shape rule sees of an operand: a tensor or a node."""

    shape: Shape
    dtype: DType


PRIMITIVES: dict[str, Primitive] = {}


@dataclass(frozen=True, eq=False, repr=False)
class Primitive:
    """One operation that every back end implements. All else is composed of these.

    `infer(*operands, **params)` gives the result's shape and type (a list of them for several results), or raises.
    `reference(*arrays, **params)` is the meaning, in NumPy; only views may return memory that they were given.
    `grad(i, g, out, *operands, **params)` gives operand i's gradient in tensor operations, still broadcast.
    `put_back(base, part, **params)`, for a view, gives `base` with the viewed elements replaced.
    """

    name: str
    kind: Literal["elementwise", "view", "movement", "compute", "structure"]
    infer: Callable[..., Any]
    reference: Callable[..., Any] | None = None
    grad: Callable[..., Any] | None = None
    put_back: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        PRIMITIVES[self.name] = self

    def __repr__(self) -> str:
        return self.name


def each(*rules: Callable[..., Any] | None) -> Callable[..., Any]:
    """A primitive's `grad` from one rule per operand; None marks an operand without a gradient."""

    def grad(index: int, *args: Any, **params: Any) -> Any:
        rule = rules[index]
        return None if rule is None else rule(*args, **params)

    return grad


class Origin(NamedTuple):
    """Where a node came from."""

    scope: tuple[str, ...] = ()  # the path of modules, then composites such as "softmax"
    line: str = ""  # file and line in the user's code
    backward: bool = False

    def __str__(self) -> str:
        return " ".join(filter(None, (".".join(self.scope), "backward" * self.backward, self.line)))


next_serial = itertools.count().__next__


@dataclass(eq=False)
class Loop:
    """One `scan`. The nodes that depend on its position are its body; see `primitives/loops.py`."""

    length: int
    reverse: bool
    slots: Iterator[int] = field(default_factory=itertools.count)  # numbers its carries


class Node:
    """The result of a primitive in a traced graph. Nodes never change; passes build new ones."""

    __slots__ = ("dtype", "inputs", "loop", "origin", "params", "primitive", "serial", "shape")

    def __init__(
        self, primitive: Primitive, inputs: Sequence[Node], params: dict[str, Any], origin: Origin | None = None
    ) -> None:
        self.primitive = primitive
        self.inputs = tuple(inputs)
        self.params = params
        self.origin = origin or Origin()
        self.serial = next_serial()
        spec = primitive.infer(*inputs, **params)
        self.dtype: DType
        shape, self.dtype = spec[0] if isinstance(spec, list) else spec
        self.shape: Shape = tuple(shape)  # not a `Size`, which is slower to index
        self.loop: Loop | None = params.get("enters")
        if self.loop is None and "leaves" not in params:
            self.loop = next((node.loop for node in inputs if node.loop is not None), None)

    @property
    def size(self) -> int:
        return prod(self.shape)


INPUT = Primitive("input", "structure", lambda *, shape, dtype, strides: (shape, dtype))
CONSTANT = Primitive("constant", "structure", lambda *, value: (value.shape, dtypes.from_numpy(value.dtype)))
# One result of a primitive that has several.
PART = Primitive("part", "structure", lambda node, *, index: node.primitive.infer(*node.inputs, **node.params)[index])


def in_order(outputs: Iterable[Node]) -> list[Node]:
    """Every node that `outputs` depend on, in the order of creation, so each after its inputs."""
    seen = set(outputs)
    pending = list(seen)
    while pending:
        for node in pending.pop().inputs:
            if node not in seen:
                seen.add(node)
                pending.append(node)
    return sorted(seen, key=lambda node: node.serial)


def describe(outputs: Sequence[Node], inputs: Sequence[Node] = (), origins: bool = False) -> str:
    """The graph as text. Without origins, equal computations give equal text."""
    nodes = list(inputs) + [node for node in in_order(outputs) if not (inputs and node.primitive is INPUT)]
    names = {node: f"%{number}" for number, node in enumerate(nodes)}
    loops: dict[Loop, int] = {}

    def show(value: Any) -> str:
        if isinstance(value, Loop):
            return f"loop{loops.setdefault(value, len(loops))}[{value.length}{', reverse' * value.reverse}]"
        if isinstance(value, np.ndarray) and value.size != 1:
            import hashlib

            return hashlib.sha256(value.tobytes()).hexdigest()[:32]
        return repr(value.item() if isinstance(value, np.ndarray) else value)

    lines = []
    for node in nodes:
        arguments = [names[x] for x in node.inputs] + [f"{key}={show(value)}" for key, value in node.params.items()]
        line = f"{names[node]}: {node.dtype.name}{list(node.shape)} = {node.primitive.name}({', '.join(arguments)})"
        lines.append(f"{line}  # {node.origin}" if origins and str(node.origin) else line)
    return "\n".join([*lines, "return " + ", ".join(names[node] for node in outputs)])
