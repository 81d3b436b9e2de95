"""Merges kernels that go over the same elements, so that values pass between them in registers."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod

from ranvier.compiler.cpu import arrays
from ranvier.compiler.cpu.arrays import Access, Array, Expr
from ranvier.compiler.cpu.dependencies import Dependencies, Item, conflicts, writes_state
from ranvier.compiler.cpu.kernels.base import Kernel, Use
from ranvier.compiler.cpu.kernels.elements import Axis, StoringKernel
from ranvier.compiler.cpu.kernels.nest import Nest
from ranvier.compiler.cpu.kernels.product import Product
from ranvier.compiler.cpu.target import Target
from ranvier.core.graph import Loop

# Past these, a kernel runs out of registers and takes long to compile.
_MOST_PARTS = 140
_MOST_READS = 24
# Kernels that only read the same array are merged if it is large enough for the second pass to cost.
_WORTH_ONE_PASS = 1024


def fuse(kernels: list[Kernel], target: Target) -> list[Kernel]:
    kernels = _without_dead_stores(kernels)
    dependencies = Dependencies(kernels)

    def fused(scope: Loop | None) -> list[Kernel]:
        items = _Fusion(dependencies.ordered(scope)).items()
        return [kernel for item in items for kernel in (fused(item) if isinstance(item, Loop) else [item])]

    kernels = _without_dead_stores(fused(None))
    _write_results_directly(kernels)
    for kernel in kernels:
        if isinstance(kernel, StoringKernel):
            kernel.merge_axes()
        if isinstance(kernel, Nest):
            kernel.choose_vector_axis(target)
    return kernels


@dataclass(eq=False)
class _Group:
    item: Item
    members: int  # a bit for each original item
    ancestors: int = 0
    needs: list[_Group] = field(default_factory=list)
    merged_into: _Group | None = None

    def current(self) -> _Group:
        group = self
        while group.merged_into is not None:
            group = group.merged_into
        return group


class _Fusion:
    """Takes the items of one scope in order, and merges each into those before it wherever it can."""

    def __init__(self, ordered: dict[Item, list[Item]]) -> None:
        self.groups: list[_Group] = []
        group_of: dict[Item, _Group] = {}
        last_reader: dict[Array, _Group] = {}
        for position, (item, needs) in enumerate(ordered.items()):
            group = group_of[item] = _Group(item, 1 << position, needs=[group_of[x] for x in needs])
            for earlier in group.needs:
                group.ancestors |= earlier.current().ancestors | earlier.current().members
            self.groups.append(group)
            if type(item) is not Nest:
                continue
            large = prod(item.shape) >= _WORTH_ONE_PASS
            read = [use.access.array for use in item.uses() if large and not use.writes and _covers(use)]
            producers = sorted(group.needs, key=lambda x: (not isinstance(x.current().item, Product), -x.members))
            for other in [*producers, *(last_reader[array] for array in read if array in last_reader)]:
                self._try_merging(other.current(), group.current())
            last_reader.update(dict.fromkeys(read, group))

    def items(self) -> list[Item]:
        return [group.item for group in self.groups if group.merged_into is None]

    def _try_merging(self, host: _Group, guest: _Group) -> None:
        if isinstance(guest.item, Product):
            host, guest = guest, host
        if host is guest or type(guest.item) is not Nest or type(host.item) not in (Nest, Product):
            return
        both = host.members | guest.members
        needs = [x for x in dict.fromkeys(x.current() for x in host.needs + guest.needs) if x not in (host, guest)]
        if any(x.ancestors & both for x in needs):  # something has to run between them
            return
        assert isinstance(host.item, StoringKernel)
        kernel = _merged(host.item, guest.item)
        if kernel is None:
            return
        host.item, host.members, host.needs, guest.merged_into = kernel, both, needs, host
        host.ancestors = (host.ancestors | guest.ancestors) & ~both
        for group in self.groups:
            if group.ancestors & both:
                group.ancestors |= host.ancestors | both


def _covers(use: Use) -> bool:
    """Whether the use has an element for each coordinate."""
    return not use.indexed and all(s or n == 1 for n, s in zip(use.sizes, use.access.strides, strict=True))


def _merged(host: StoringKernel, guest: Nest) -> StoringKernel | None:
    """One kernel, with the host's order of loops, that does the work of both."""
    if prod(host.shape) != prod(guest.shape) or (isinstance(host, Product) and any(guest.serial)):
        return None
    if (host.checks_indices() and writes_state(guest)) or (guest.checks_indices() and writes_state(host)):
        return None
    own = [use for use in StoringKernel.uses(host) if _covers(use)]
    shared = [(a, b) for a in own for b in guest.uses() if a.access.array is b.access.array and _covers(b)]
    for a, b in sorted(shared, key=lambda pair: not (pair[0].writes or pair[1].writes))[:1]:
        axes = _common_axes(a, b)
        if axes is None or (isinstance(host, Product) and axes[0][-1].size != host.shape[-1]):
            return None
        strided = _strided(guest)
        host, guest = copy.copy(host), copy.copy(guest)
        host.rearrange(axes[0])
        guest.rearrange(axes[1])
        if _strided(guest) <= strided and _is_pointwise(host, guest) and _share_serial_axes(host, guest):
            return _combined(host, guest)
    return None


def _common_axes(a: Use, b: Use) -> tuple[list[Axis], list[Axis]] | None:
    """Axes for each kernel, in the first one's order, along which both uses step through the same elements."""
    if (a.access.offset, a.access.step) != (b.access.offset, b.access.step):
        return None
    # Innermost last: (stride, axis).
    mine, theirs = (
        sorted(
            ((s, Axis(n, i)) for i, (n, s) in enumerate(zip(u.sizes, u.access.strides, strict=True)) if n > 1),
            key=lambda x: -abs(x[0]),
        )
        for u in (a, b)
    )
    pairs = []
    while mine and theirs:
        size = min(mine[-1][1].size, theirs[-1][1].size)
        if mine[-1][0] != theirs[-1][0] or mine[-1][1].size % size or theirs[-1][1].size % size:
            return None
        pairs.append((mine[-1][1]._replace(size=size), theirs[-1][1]._replace(size=size)))
        for side in (mine, theirs):
            stride, axis = side.pop()
            if axis.size > size:
                side.append((stride * size, Axis(axis.size // size, axis.source, axis.scale * size)))
    pairs.sort(key=lambda pair: (pair[0].source, -pair[0].scale))
    if a.sizes[-1] == 1:
        pairs.append((Axis(1, len(a.sizes) - 1), Axis(1, 0, 0)))
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def _strided(kernel: StoringKernel) -> int:
    return sum(strides[-1] not in (0, 1) for strides in kernel.all_strides()) if kernel.shape[-1] > 1 else 0


def _place(access: Access, shape: Sequence[int]) -> tuple[object, ...]:
    strides = [stride for size, stride in zip(shape, access.strides, strict=True) if size > 1]
    return access.offset, access.step, *strides


def _is_pointwise(host: StoringKernel, guest: Nest) -> bool:
    """Whether, where order matters between the two, each element depends on that same element alone."""
    combined = {store.access.array for store in host.stores + guest.stores if store.combine}
    for a, b in conflicts(host, guest):
        if a.indexed or b.indexed or (a.writes and b.writes) or a.sizes != b.sizes:
            return False
        if _place(a.access, a.sizes) != _place(b.access, b.sizes) or {a.access.array, b.access.array} & combined:
            return False
    return True


def _share_serial_axes(host: StoringKernel, guest: Nest) -> bool:
    if not isinstance(host, Nest):
        return True
    kinds = {tuple(s and n > 1 for s, n in zip(x.serial, x.shape, strict=True)) for x in (host, guest) if any(x.serial)}
    host.serial = min(kinds, default=host.serial)
    return len(kinds) <= 1


def _combined(host: StoringKernel, guest: Nest) -> StoringKernel | None:
    stores = host.stores + guest.stores
    stored = {(s.access.array, _place(s.access, host.shape)): s.value for s in stores if not s.combine}

    def forward(expr: Expr) -> Expr:
        return stored.get((expr.detail.array, _place(expr.detail, host.shape)), expr) if expr.op == "load" else expr

    values = arrays.substitute([store.value for store in stores], forward)
    parts = arrays.parts(values)
    if len(parts) > _MOST_PARTS or sum(part.op in ("load", "gather") for part in parts) > _MOST_READS:
        return None
    host.stores = [store._replace(value=value) for store, value in zip(stores, values, strict=True)]
    host.origins = host.origins + guest.origins
    return host


def _without_dead_stores(kernels: list[Kernel]) -> list[Kernel]:
    while True:
        read = {array.buffer for kernel in kernels for array in kernel.reads()}
        dead = {a for kernel in kernels for a in kernel.writes() if a.buffer.slot is None and a.buffer not in read}
        kept = [kernel for kernel in kernels if not dead.issuperset(kernel.writes())]
        changed = len(kept) < len(kernels)
        for kernel in kept:
            if isinstance(kernel, StoringKernel) and any(store.access.array in dead for store in kernel.stores):
                kernel.stores = [store for store in kernel.stores if store.access.array not in dead]
                changed = True
        if not changed:
            return kept
        kernels = kept


def _write_results_directly(kernels: list[Kernel]) -> None:
    """Where a kernel stores one value both as a result and for later kernels, let those read the result."""
    writers = Dependencies(kernels).writers
    replaced = {array.replaces for array in writers}
    for kernel in kernels:
        if not isinstance(kernel, StoringKernel):
            continue
        for result in [store for store in kernel.stores if store.access.array.buffer.slot is not None]:
            final = result.access.array
            for store in kernel.stores:
                array = store.access.array
                alone = len(writers[array]) == 1 and array.replaces is None and array not in replaced
                same = store[1:] == result[1:] and store.access[1:] == result.access[1:]
                if same and alone and array.buffer.slot is None and array.buffer.size == final.buffer.size:
                    array.buffer, array.replaces, array.is_state = final.buffer, final.replaces, final.is_state
                    kernel.stores = [other for other in kernel.stores if other is not result]
                    break
