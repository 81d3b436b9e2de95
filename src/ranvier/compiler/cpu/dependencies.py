"""Which kernels must run before which."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ranvier.compiler.cpu.arrays import Array
from ranvier.compiler.cpu.kernels.base import Kernel, Use
from ranvier.core.graph import Loop

Item = Kernel | Loop  # seen from outside, a loop is one step


def writes_state(kernel: Kernel) -> bool:
    return any(array.is_state for array in kernel.writes())


def conflicts(a: Kernel, b: Kernel) -> Iterator[tuple[Use, Use]]:
    """The pairs of uses by `a` and `b` whose order matters."""
    theirs = b.uses()
    for first in a.uses():
        for second in theirs:
            same_memory = first.access.array.buffer is second.access.array.buffer
            side_by_side = first.writes and second.writes and first.access.array is second.access.array
            if same_memory and (first.writes or second.writes) and not side_by_side:
                yield first, second


class Dependencies:
    def __init__(self, kernels: Sequence[Kernel]) -> None:
        self.kernels = kernels
        self.readers: dict[Array, list[Kernel]] = defaultdict(list)
        self.writers: dict[Array, list[Kernel]] = defaultdict(list)
        for kernel in kernels:
            for use in kernel.uses():
                (self.writers if use.writes else self.readers)[use.access.array].append(kernel)
        self._checks = [kernel for kernel in kernels if kernel.checks_indices()]

    def before(self, kernel: Kernel) -> list[Kernel]:
        found = [writer for array in kernel.reads() for writer in self.writers[array]]
        for array in kernel.writes():
            if array.is_state:
                found += self._checks
            earlier = array.replaces
            while earlier is not None:
                found += self.readers[earlier] + self.writers[earlier]
                earlier = None if self.writers[earlier] else earlier.replaces
        return [other for other in dict.fromkeys(found) if other is not kernel]

    def ordered(self, scope: Loop | None) -> dict[Item, list[Item]]:
        """What runs directly in `scope`, each with what it waits for, as near as may be to the order of the list."""

        def item(kernel: Kernel) -> Item | None:
            return kernel if kernel.loop is scope else kernel.loop if scope is None else None

        needs: dict[Item, dict[Item, None]] = {}
        for kernel in self.kernels:
            if (own := item(kernel)) is not None:
                others = (item(other) for other in self.before(kernel))
                needs.setdefault(own, {}).update((x, None) for x in others if x is not None and x is not own)
        items = list(needs)
        waiting = [len(needs[x]) for x in items]
        followers: dict[Item, list[int]] = defaultdict(list)
        for position, x in enumerate(items):
            for earlier in needs[x]:
                followers[earlier].append(position)
        ready = [position for position, count in enumerate(waiting) if not count]
        result: dict[Item, list[Item]] = {}
        while ready:
            x = items[heapq.heappop(ready)]
            result[x] = list(needs[x])
            for position in followers[x]:
                waiting[position] -= 1
                if not waiting[position]:
                    heapq.heappush(ready, position)
        assert len(result) == len(items), "kernels wait for each other"
        return result
