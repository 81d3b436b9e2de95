"""What a back end is given to compile."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ranvier.core.graph import Node, describe, in_order


@dataclass(frozen=True)
class Graph:
    inputs: list[Node]
    outputs: list[Node]
    # The first so many outputs go to new memory. The rest, gradients, overwrite those of the call before.
    fresh_outputs: int
    updates: list[tuple[int, Node]]  # an input's position, and the value to write over it
    carried: list[Node]  # the `loops.final` of each carry that is read
    settled: list[int] = field(default_factory=list)  # inputs that seldom change; the caller says when they have

    def results(self) -> list[Node]:
        return [*self.outputs, *(node for _, node in self.updates)]

    def roots(self) -> list[Node]:
        return self.results() + self.carried

    def transformed(self, change: Callable[[Sequence[Node]], list[Node]]) -> Graph:
        """The graph with `change` applied to its roots, and without the carries that nothing reads any more."""
        roots = iter(change(self.roots()))
        outputs = [next(roots) for _ in self.outputs]
        graph = replace(self, outputs=outputs, updates=[(i, next(roots)) for i, _ in self.updates], carried=[])
        unread = list(roots)
        while unread:
            live = set(in_order(graph.roots()))
            read = [final for final in unread if final.inputs[0] in live]
            if not read:
                break
            graph.carried.extend(read)
            unread = [final for final in unread if final not in read]
        return graph

    def describe(self, origins: bool = False) -> str:
        updated = [index for index, _ in self.updates]
        roles = f"{self.fresh_outputs} of {len(self.outputs)} outputs fresh, then updates of inputs {updated}"
        return f"{describe(self.roots(), self.inputs, origins)}\n{roles}; settled inputs {self.settled}"
