"""Multiplies a table instead of the rows looked up in it, where there are far more of those than it has.

take(table, i) @ w is take(table @ w, i), and the two gradients regroup in the same way. Characters, categories and
other small vocabularies then cost their first layer next to nothing.
"""

from __future__ import annotations

from collections.abc import Sequence

from ranvier.compiler.simplify import Rewriter, is_number
from ranvier.core.graph import Node
from ranvier.core.primitives import indexing, products, views
from ranvier.core.shapes import inverse_order

# The table must have this many times fewer rows than are looked up, and be this wide, to repay wider lookups.
_REPEATS, _WIDTH = 4, 16


def multiply_tables_first(roots: Sequence[Node]) -> list[Node]:
    regrouper = _Regrouper()
    return regrouper.run(roots, lambda _, old, new: regrouper.regrouped(new))


def _keeps_rows(node: Node) -> bool:
    """Whether a node is a view that only rearranges whole rows."""
    if node.primitive is views.permute:
        return bool(node.params["order"][-1] == len(node.shape) - 1)
    return node.primitive is views.reshape and node.shape[-1:] == node.inputs[0].shape[-1:]


def _pays(table: Node, index: Node) -> bool:
    small = len(table.shape) == 2 and table.shape[0] * _REPEATS <= index.size and table.shape[1] >= _WIDTH
    return small and table.loop is None and index.loop is None


class _Regrouper(Rewriter):
    def regrouped(self, node: Node) -> Node:
        if node.primitive is products.matmul and len(node.shape) == 2 and node.loop is None:
            a, b = node.inputs
            if found := self._lookup(a):
                return self.make(indexing.take, self.make(products.matmul, found[0], b), found[1])
            if found := self._lookup(b):
                return self.make(products.matmul, self.transposed(self._totals(*found, self.transposed(a))), found[0])
            if found := self._lookup(self.transposed(a)):
                return self.make(products.matmul, self.transposed(found[0]), self._totals(*found, b))
        if node.primitive is indexing.scatter and node.params["add"] and node.loop is None:
            base, index, rows = node.inputs
            if is_number(base, 0) and _pays(base, index):
                while _keeps_rows(rows):
                    index, rows = self._undone(rows, index), rows.inputs[0]
                if rows.primitive is products.matmul and len(rows.shape) == 2:
                    return self.make(products.matmul, self._totals(base, index, rows.inputs[0]), rows.inputs[1])
        return node

    def _lookup(self, rows: Node) -> tuple[Node, Node] | None:
        """The table and the index, if `rows` are rows of a table that is worth multiplying instead."""
        if rows.primitive is indexing.take:
            return (rows.inputs[0], rows.inputs[1]) if _pays(*rows.inputs) else None
        found = self._lookup(rows.inputs[0]) if _keeps_rows(rows) else None
        if found is None:
            return None
        return found[0], self.make(rows.primitive, found[1], **{key: x[:-1] for key, x in rows.params.items()})

    def _undone(self, view: Node, index: Node) -> Node:
        """An index for the rows of a view, as one for the rows of what it views."""
        if view.primitive is views.permute:
            return self.make(views.permute, index, order=inverse_order(view.params["order"][:-1]))
        return self.make(views.reshape, index, shape=view.inputs[0].shape[:-1])

    def _totals(self, table: Node, index: Node, rows: Node) -> Node:
        """For each row of the table, the sum of the `rows` whose index it is."""
        zeros = self.make(views.expand, self.number(0, rows), shape=(table.shape[0], rows.shape[1]))
        return self.make(indexing.scatter, zeros, index, rows, add=True)
