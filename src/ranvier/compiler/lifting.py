"""Lifts out of a `scan` the work that does not need the order of its steps.

Input projections become one large product before the loop; weight gradients and output layers, one after it.
"""

from __future__ import annotations

from collections.abc import Sequence

from ranvier.compiler.simplify import Rewriter
from ranvier.core.graph import Loop, Node, in_order
from ranvier.core.primitives import elementwise, indexing, loops, products, reductions, views
from ranvier.core.shapes import pad_rank


def lift_out_of_loops(roots: Sequence[Node]) -> list[Node]:
    if not any("leaves" in node.params for node in in_order(roots)):
        return list(roots)
    return _Lifter(roots).lift()


class _Lifter(Rewriter):
    def __init__(self, roots: Sequence[Node]) -> None:
        super().__init__()
        self._roots = roots
        self._ordered: dict[Node, bool] = {}
        self._stacks: dict[tuple[Node, Loop], Node] = {}
        # What the carries are computed from has to be computed in the loop anyway.
        self._old_recurrent: set[Node] = set()
        pending = [node.inputs[1] for node in in_order(roots) if node.primitive is loops.final]
        while pending:
            node = pending.pop()
            if node.loop is not None and node not in self._old_recurrent:
                self._old_recurrent.add(node)
                pending += node.inputs
        self._recurrent: set[Node] = set()

    def lift(self) -> list[Node]:
        return self.run(self._roots, lambda _, old, new: self._lifted(old, new))

    def _lifted(self, old: Node, new: Node) -> Node:
        if new.primitive is loops.stack:
            return self._stacked(new.inputs[0], new.params["leaves"])
        if new.primitive is loops.total:
            return self._summed(new.inputs[0], new.params["leaves"])
        if new.loop is not None and _is_projection(new) and not self._needs_order(new):
            new = self.make(loops.item, self._stacked(new, new.loop), enters=new.loop)
        if old in self._old_recurrent:
            self._recurrent.add(new)
        self._needs_order(new)  # answered in order, so that no answer has to recurse far
        return new

    def _needs_order(self, node: Node) -> bool:
        """Whether a node of a body depends on a carry."""
        if node not in self._ordered:
            inside = node.loop is not None and node.primitive is not loops.item
            self._ordered[node] = inside and (node.primitive is loops.carry or any(map(self._needs_order, node.inputs)))
        return self._ordered[node]

    def _stacked(self, y: Node, loop: Loop) -> Node:
        """`y` at every step, as a value outside the loop."""
        if (y, loop) not in self._stacks:
            self._stacks[y, loop] = self._vectorised(y, loop) or self.make(loops.stack, y, leaves=loop)
        return self._stacks[y, loop]

    def _vectorised(self, y: Node, loop: Loop) -> Node | None:
        """The same, by applying y's operation once to all steps of its operands, if that is the cheaper way."""
        steps, primitive, shape = loop.length, y.primitive, (loop.length, *y.shape)
        if y.loop is None:
            return self.make(views.expand, y, shape=shape)
        if primitive is loops.item:
            return y.inputs[0]
        if primitive is views.reshape:
            return self.make(primitive, self._stacked(y.inputs[0], loop), shape=shape)
        if primitive is views.permute:
            return self.make(
                primitive, self._stacked(y.inputs[0], loop), order=(0, *(d + 1 for d in y.params["order"]))
            )
        ordered = self._needs_order(y)
        if ordered and y in self._recurrent:
            return None
        if _is_projection(y):
            rows = self._stacked(y.inputs[0], loop)
            flat = self.make(views.reshape, rows, shape=(steps * y.shape[0], rows.shape[-1]))
            return self.make(views.reshape, self.make(primitive, flat, y.inputs[1]), shape=shape)
        if primitive is views.slice_ and not ordered:
            where = {"starts": (0, *y.params["starts"]), "steps": (1, *y.params["steps"]), "shape": shape}
            return self.make(primitive, self._stacked(y.inputs[0], loop), **where)
        if primitive is indexing.take and y.inputs[0].loop is None:
            return self.make(primitive, y.inputs[0], self._stacked(y.inputs[1], loop))
        # With several operands from the loop, stacking them all would write more than stacking the result.
        if primitive.kind == "elementwise" and (not ordered or sum(x.loop is not None for x in y.inputs) == 1):
            operands = [
                x
                if x.loop is None
                else self.make(views.reshape, self._stacked(x, loop), shape=(steps, *pad_rank(x.shape, len(y.shape))))
                for x in y.inputs
            ]
            return self.make(primitive, *operands, **y.params)
        return None

    def _summed(self, y: Node, loop: Loop) -> Node:
        """The sum of `y` over the steps."""
        primitive = y.primitive
        if y.loop is None:
            return self.make(elementwise.mul, y, self.number(loop.length, y))
        if primitive in (views.reshape, views.permute) or (
            primitive is elementwise.add and len({x.shape for x in y.inputs}) == 1
        ):
            return self.make(primitive, *[self._summed(x, loop) for x in y.inputs], **y.params)
        if primitive is products.matmul and len(y.shape) == 2:
            # The steps join the depth of the product.
            tall = [self._stacked(x, loop) for x in (self.transposed(y.inputs[0]), y.inputs[1])]
            a, b = (self.make(views.reshape, x, shape=(x.shape[0] * x.shape[1], x.shape[2])) for x in tall)
            return self.make(primitive, self.transposed(a), b)
        if primitive is reductions.sum_ and (y.inputs[0] in self._recurrent or not self._needs_order(y)):
            total = self.make(primitive, self._stacked(y.inputs[0], loop), dims=(0, *(d + 1 for d in y.params["dims"])))
            return self.make(views.reshape, total, shape=y.shape)
        if primitive is indexing.scatter and y.params["add"] and y.inputs[0].loop is None:  # an embedding's gradient
            base, *rest = y.inputs
            return self.make(primitive, self._summed(base, loop), *[self._stacked(x, loop) for x in rest], add=True)
        return self.make(loops.total, y, leaves=loop)


def _is_projection(node: Node) -> bool:
    """Rows from the loop times a matrix from outside it."""
    return node.primitive is products.matmul and len(node.shape) == 2 and node.inputs[1].loop is None
