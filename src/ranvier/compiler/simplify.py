"""Graph passes that every back end wants: fold constants, merge equal nodes, drop dead ones, tidy views."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ranvier.core.graph import CONSTANT, INPUT, Node, Origin, Primitive, in_order
from ranvier.core.primitives import elementwise, products, views

Rule = Callable[["Rewriter", Node, Node], Node]


class Rewriter:
    """Builds a graph anew. Each node that it makes is simplified, and shared with an equal one if there is one."""

    def __init__(self) -> None:
        self._existing: dict[Any, Node] = {}
        self._origin = Origin()

    def run(self, roots: Sequence[Node], rule: Rule | None = None) -> list[Node]:
        """`rule(self, old, new)` may replace each node once its inputs are done."""
        new: dict[Node, Node] = {}
        for old in in_order(roots):
            self._origin = old.origin
            node = (
                old if old.primitive is INPUT else self.make(old.primitive, *[new[x] for x in old.inputs], **old.params)
            )
            new[old] = rule(self, old, node) if rule else node
        return [new[node] for node in roots]

    def make(self, primitive: Primitive, *inputs: Node, **params: Any) -> Node:
        frozen = [(v.dtype, v.shape, v.tobytes()) if isinstance(v, np.ndarray) else v for v in params.values()]
        key = (primitive, inputs, *params, *frozen)
        if key not in self._existing:
            self._existing[key] = self._simplified(Node(primitive, inputs, params, self._origin))
        return self._existing[key]

    def number(self, value: float, like: Node) -> Node:
        return self.make(CONSTANT, value=np.asarray(value, like.dtype.numpy))

    def transposed(self, matrix: Node) -> Node:
        rank = len(matrix.shape)
        return self.make(views.permute, matrix, order=(*range(rank - 2), rank - 1, rank - 2))

    @np.errstate(all="ignore")
    def _simplified(self, node: Node) -> Node:
        primitive, inputs = node.primitive, node.inputs
        foldable = inputs and primitive.reference and primitive is not elementwise.check_index
        if (
            foldable
            and primitive.kind in ("elementwise", "view")
            and node.size == 1
            and all(x.primitive is CONSTANT for x in inputs)
        ):
            assert primitive.reference is not None
            value = primitive.reference(*[x.params["value"] for x in inputs], **node.params)
            return self.make(CONSTANT, value=np.array(value, node.dtype.numpy))
        if primitive.kind == "view" or primitive is elementwise.cast:
            return self._simplified_view(node, inputs[0])
        if primitive in _NEUTRAL:
            number, sides = _NEUTRAL[primitive]
            for side in sides:
                if is_number(inputs[side], number) and inputs[1 - side].shape == node.shape:
                    return inputs[1 - side]
        return node

    def _simplified_view(self, node: Node, x: Node) -> Node:
        if node.primitive is views.permute:
            order = node.params["order"]
            if x.primitive is views.permute:
                return self.make(views.permute, x.inputs[0], order=tuple(x.params["order"][dim] for dim in order))
            return x if list(order) == sorted(order) else node
        if node.primitive is views.reshape and x.primitive is views.reshape:
            return self.make(views.reshape, x.inputs[0], shape=node.shape)
        reverses = min(node.params.get("steps", ()), default=1) < 0
        return x if (node.shape, node.dtype) == (x.shape, x.dtype) and not reverses else node


# An operand that changes nothing, and on which sides.
_NEUTRAL = {
    elementwise.add: (0, (0, 1)),
    elementwise.sub: (0, (1,)),
    elementwise.mul: (1, (0, 1)),
    elementwise.div: (1, (1,)),
}


def is_number(node: Node, number: int) -> bool:
    while node.primitive.kind == "view":
        node = node.inputs[0]
    return node.primitive is CONSTANT and node.size == 1 and bool(node.params["value"] == number)


def simplify(roots: Sequence[Node]) -> list[Node]:
    return Rewriter().run(roots)


def orient_products(roots: Sequence[Node]) -> list[Node]:
    """Compute (a @ b).T as b.T @ a.T, so that a weight's gradient comes out in the weight's own layout."""
    uses = Counter([*roots, *(x for node in in_order(roots) for x in node.inputs)])

    def rule(rewriter: Rewriter, old: Node, new: Node) -> Node:
        if new.primitive is views.permute and new.inputs[0].primitive is products.matmul and uses[old.inputs[0]] == 1:
            product = new.inputs[0]
            if rewriter.transposed(product) is new:
                return rewriter.make(products.matmul, *[rewriter.transposed(x) for x in reversed(product.inputs)])
        return new

    return Rewriter().run(roots, rule)
