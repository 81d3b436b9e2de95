"""Turns a graph into kernels that each store one thing, for `fuse` to merge.

Views become strides and elementwise nodes become expressions, which cost nothing until something needs them in memory.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ranvier.compiler.cpu import arrays, contractions, convolutions
from ranvier.compiler.cpu.arrays import Access, Array, Buffer, Expr, load
from ranvier.compiler.cpu.builder import Builder, order_by_strides, preferred_order, region, viewed, viewed_expr
from ranvier.compiler.cpu.image import FIRST_FREE_SLOT
from ranvier.compiler.cpu.kernels.attention import Attention
from ranvier.compiler.cpu.kernels.elements import Store
from ranvier.compiler.cpu.kernels.ordering import Argsort, Cumsum
from ranvier.compiler.cpu.target import Target
from ranvier.compiler.graph import Graph
from ranvier.core import dtypes
from ranvier.core.graph import Loop, Node, in_order
from ranvier.core.primitives import elementwise, indexing, loops, views
from ranvier.core.shapes import Shape, dense_strides, reshape_strides

# An expression with at most this many operations on one full-size array is recomputed rather than stored.
_CHEAP = 4
_DEEPEST = 60
_PRODUCTS = {"matmul": contractions.matmul, **convolutions.LOWERINGS}
_COMBINE = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}


class Lowering(Builder):
    def __init__(self, graph: Graph, target: Target, threads: int) -> None:
        super().__init__(target, threads)
        self.graph = graph
        self.checks: list[tuple[str, int]] = []
        self.values: dict[Node, Expr] = {}
        self.several: dict[Node, list[Access]] = {}  # the results of nodes that have more than one
        self.padded: dict[tuple[Node, Any], Access] = {}
        self._unfinished: set[Array] = set()  # products with one user, whose work can still join their kernel
        self._stacks: dict[Node, Access] = {}  # of the values that a loop writes straight into their stack
        self._updates: list[Callable[[], None]] = []  # in-place writes, which must come after every read

        self.inputs = {}
        for slot, node in enumerate(graph.inputs, FIRST_FREE_SLOT):
            self.inputs[node] = Access(self.array(Buffer(node.size, node.dtype, slot)), node.params["strides"])
        self.settled.update(self.inputs[graph.inputs[index]].array for index in graph.settled)

        nodes = in_order(graph.roots())
        self.users: dict[Node, list[Node | None]] = defaultdict(list)  # None stands for the caller
        for node in nodes:
            for operand in dict.fromkeys(node.inputs):
                self.users[operand].append(node)
        for node in graph.roots():
            self.users[node].append(None)
        shared = self._shared(nodes)
        for node in nodes:
            self.loop, self.origin = node.loop, node.origin
            self.values[node] = self._lower(node)
            value = self.values[node]
            if value.depth > _DEEPEST or (node in shared and not self._is_cheap(value, node.shape)):
                self.stored(node)
        self._store_results()

    def _shared(self, nodes: list[Node]) -> set[Node]:
        """The nodes whose value ends up in more than one expression."""
        ends_in: dict[Node, Node] = {}
        shared = set()
        for node in reversed(nodes):
            users = self.users[node]
            inline = [u for u in users if u and u.primitive.kind == "elementwise" and u.shape == node.shape]
            ends = {ends_in[user] for user in inline}
            ends_in[node] = ends.pop() if len(ends) == 1 and len(inline) == len(users) else node
            if len(users) > 1 and ends_in[node] is node:
                shared.add(node)
        return shared

    def _is_cheap(self, value: Expr, shape: Shape) -> bool:
        found = arrays.parts([value])
        loads = [x.detail for x in found if x.op == "load"]
        full = [a for a in loads if all(stride or size == 1 for size, stride in zip(shape, a.strides, strict=True))]
        if len(full) > 1 or any(x.op == "gather" for x in found) or any(a.array in self._unfinished for a in full):
            return False
        return arrays.cost([value]) <= _CHEAP

    def _room(self, node: Node, order: Shape) -> Access:
        """Memory for a node's value: its row of the stack, if a loop is going to stack it."""
        if node in self._stacks or not any(user and user.primitive is loops.stack for user in self.users[node]):
            return self.allocate(node.shape, node.dtype, order)
        return self._stack_row(node, order)

    def _stack_row(self, node: Node, order: Shape) -> Access:
        assert self.loop is not None
        shape = (self.loop.length, *node.shape)
        self._stacks[node] = self.allocate(shape, node.dtype, (0, *(axis + 1 for axis in order)))
        return self._per_step(self._stacks[node], self.loop)

    def stored(self, node: Node, order: Shape | None = None) -> Access:
        """Where the node's value lies in memory, once it has been put there."""
        value = self.values[node]
        if value.op != "load" or order is not None:
            with self.within(node.loop, node.origin):
                room = self._room(node, preferred_order(node.shape, [value]) if order is None else order)
                self.store(room, node.shape, value)
            value = self.values[node] = load(room)
        return value.detail

    def operand(self, node: Node, shape: Shape | None = None) -> Expr:
        """The node's value, broadcast to `shape`. Work that would be repeated is done once, beforehand."""
        value = self.values[node]
        repeated = (shape is not None and shape != node.shape) or node.loop is not self.loop
        # The kernel language moves what is computed from scalars out of all loops.
        if repeated and arrays.cost([value]) > (0 if node.size > 1 else 100):
            value = load(self.stored(node))
        return value if shape in (None, node.shape) else viewed_expr(value, views.expand, node.shape, shape=shape)

    def _lower(self, node: Node) -> Expr:
        name, kind = node.primitive.name, node.primitive.kind
        if node.size == 0 and name not in ("attention_grad", "loop_carry"):
            return arrays.constant(0, node.dtype)
        if kind == "elementwise" and node.primitive is not elementwise.check_index:
            return self._elementwise(node)
        if kind == "view":
            return self._view(node)
        if name in _COMBINE:
            (x,) = node.inputs
            return self.reduce(_COMBINE[name], self.values[x], x.shape, node.params["dims"])
        if name in _PRODUCTS:
            if any(x.size == 0 for x in node.inputs):
                return arrays.constant(0, node.dtype)
            value = _PRODUCTS[name](self, node)
            if len(self.users[node]) == 1:
                self._unfinished.add(value.detail.array)
            return value
        return getattr(self, "_" + name)(node, *node.inputs, **node.params)

    def _elementwise(self, node: Node) -> Expr:
        name = node.primitive.name
        operands = [self.operand(x, node.shape) for x in node.inputs]
        if name in ("add", "sub") and node.dtype.is_floating_point:
            # Decided here, not by LLVM, so that a value recomputed in two kernels has the same bits in both.
            for side, (x, product) in enumerate(zip(node.inputs, operands, strict=True)):
                if product.op == "mul" and x.primitive is elementwise.mul and len(self.users[x]) == 1:
                    terms = [*product.operands, operands[1 - side]]
                    if name == "sub":
                        terms[2 - 2 * side] = Expr("neg", node.dtype, [terms[2 - 2 * side]])
                    return Expr("multiply_add", node.dtype, terms)
        return Expr(name, node.dtype, operands)

    def _view(self, node: Node) -> Expr:
        (x,) = node.inputs
        if node.primitive is views.expand:
            return self.operand(x, node.shape)
        if node.size > x.size:
            self.stored(x)
        try:
            return viewed_expr(self.values[x], node.primitive, x.shape, **node.params)
        except LookupError:
            order = preferred_order(x.shape, [self.values[x]])
            if reshape_strides(x.shape, dense_strides(x.shape, order), node.shape) is None:
                copy = self.realize(self.values[x], x.shape, range(len(x.shape)))
            else:
                copy = self.stored(x, order)
            return load(viewed(copy, node.primitive, x.shape, **node.params))

    def _input(self, node: Node, **params: Any) -> Expr:
        return load(self.inputs[node])

    def _constant(self, node: Node, value: Any) -> Expr:
        return arrays.constant(value.flat[0], node.dtype)  # larger constants have become inputs

    def _iota(self, node: Node, size: int, dtype: dtypes.DType) -> Expr:
        return Expr("position", dtype, (), Access(self.array(Buffer(size, dtype)), (1,)))

    def _part(self, node: Node, whole: Node, index: int) -> Expr:
        return load(self.several[whole][index])

    def _check_index(self, node: Node, index: Node, size: int, wrap: bool, what: str) -> Expr:
        self.checks.append((what, size))
        checked = Expr("check_index", node.dtype, [self.values[index]], (size, wrap, len(self.checks) - 1))
        return load(self.realize(checked, node.shape))

    def _concat(self, node: Node, *parts: Node, dim: int) -> Expr:
        largest = max(parts, key=lambda part: part.size)
        result = self._room(node, preferred_order(largest.shape, [self.values[largest]]))
        starts = [0] * len(node.shape)
        for part in parts:
            self.store(region(result, starts), part.shape, self.values[part])
            starts[dim] += part.shape[dim]
        return load(result)

    def _own_copy(self, base: Node, order: Shape | None = None) -> Access:
        """Memory that holds `base` and may be overwritten. A chain of writes shares one."""
        value = self.values[base]
        exclusive = base.primitive in (views.update_slice, indexing.scatter) and base.loop is self.loop
        if exclusive and len(self.users[base]) == 1 and value.op == "load":
            return self.next_version(value.detail)
        return self.next_version(self.realize(value, base.shape, order))

    def _update_slice(self, node: Node, base: Node, part: Node, starts: Shape, steps: Shape) -> Expr:
        if part.size == 0:
            return load(self.realize(self.values[base], base.shape))
        leading = base if arrays.accesses([self.values[base]]) else part
        order = preferred_order(leading.shape, [self.values[leading]])
        if set(steps) <= {1} and base.primitive is not views.update_slice:
            result = self.allocate(node.shape, node.dtype, order)
            self.fill_around(result, node.shape, starts, part.shape, self.values[base])
        else:
            result = self._own_copy(base, order)
        self.store(region(result, starts, steps), part.shape, self.values[part])
        return load(result)

    def _rows(self, table: Access, index: Node, shape: Shape) -> tuple[Access, Expr]:
        """Row 0 of `table` for every element of `index`, and how far from there the indexed row lies."""
        padded = index.shape + (1,) * (len(shape) - len(index.shape))
        row = viewed_expr(self.values[index], views.reshape, index.shape, shape=padded)
        row = viewed_expr(row, views.expand, padded, shape=shape)
        shift = Expr("mul", dtypes.int64, [row, arrays.constant(table.strides[0], dtypes.int64)])
        return table._replace(strides=(0,) * len(index.shape) + table.strides[1:]), shift

    def _take(self, node: Node, table: Node, index: Node) -> Expr:
        first, shift = self._rows(self.stored(table), index, node.shape)
        return Expr("gather", node.dtype, [shift], first)

    def _scatter(self, node: Node, base: Node, index: Node, rows: Node, add: bool) -> Expr:
        if rows.size == 0:
            return load(self.realize(self.values[base], base.shape))
        result = self._own_copy(base)
        first, shift = self._rows(result, index, rows.shape)
        serial = [axis < len(index.shape) for axis in range(len(rows.shape))]
        self.scatter(
            Store(first, self.values[rows], "add" if add else None), rows.shape, serial, range(len(rows.shape)), shift
        )
        return load(result)

    def _fold(self, node: Node, parts: Node, shape: Shape, **window: Shape) -> Expr:
        lead, value = len(shape) - len(window["size"]), self.values[parts]
        order = [axis for axis in preferred_order(parts.shape, [value]) if axis < len(shape)]
        result = self.allocate(shape, node.dtype, order)
        zero = arrays.constant(0, node.dtype)
        if window["size"] == window["stride"] and set(window["dilation"]) == {1}:
            # The windows lie side by side, so nothing adds up.
            covered = shape[:lead] + tuple(n * k for n, k in zip(parts.shape[lead:], window["size"], strict=False))
            self.fill_around(result, shape, (0,) * len(shape), covered, zero)
            self.store(viewed(result, views.window, shape, **window), parts.shape, value)
            return load(result)
        self.store(result, shape, zero)
        result = self.next_version(result)
        serial = [axis >= lead for axis in range(len(parts.shape))]
        windows = viewed(result, views.window, shape, **window)
        self.scatter(Store(windows, value, "add"), parts.shape, serial, order_by_strides(parts.shape, windows.strides))
        return load(result)

    def _cumsum(self, node: Node, x: Node) -> Expr:
        result = self.allocate(node.shape, node.dtype)
        self.add(Cumsum(shape=node.shape, source=self.stored(x), result=result))
        return load(result)

    def _argsort(self, node: Node, x: Node, descending: bool) -> Expr:
        result = self.allocate(node.shape, node.dtype)
        self.add(Argsort(shape=node.shape, source=self.stored(x), result=result, descending=descending))
        return load(result)

    def _attention(self, node: Node, *operands: Node, **params: Any) -> Expr:
        q, k, v = operands[:3]
        backward = node.primitive.name == "attention_grad"
        shapes = [q.shape, k.shape, v.shape] if backward else [node.shape]
        # Heads side by side, as the projections before and after attention want them.
        results = self.several[node] = [self.allocate(shape, node.dtype, (0, 2, 1, 3)) for shape in shapes]
        if any(x.size == 0 for x in (q, k, v)):
            for result, shape in zip(results, shapes, strict=True):
                self.store(result, shape, arrays.constant(0, node.dtype))
            return load(results[0])
        bias, key, *gradient = operands[3:]
        unbiased = self.values[bias] is arrays.constant(0, node.dtype)
        kernel = Attention(
            q=self.stored(q),
            k=self.stored(k),
            v=self.stored(v),
            bias=None if unbiased else self.stored(bias),
            key=self.stored(key) if params["dropout"] else None,
            gradient=self.stored(gradient[0]) if backward else None,
            results=results,
            query_shape=q.shape,
            value_shape=v.shape,
            threads=self.threads,
            **params,
        )
        self.add(kernel)
        return load(results[0])

    _attention_grad = _attention

    def _per_step(self, sequence: Access, loop: Loop) -> Access:
        """The row of `sequence` that each round of `loop` visits."""
        stride, *strides = sequence.strides
        offset = sequence.offset + (loop.length - 1) * stride * loop.reverse
        return Access(sequence.array, tuple(strides), offset, -stride if loop.reverse else stride)

    def _loop_item(self, node: Node, xs: Node, enters: Loop) -> Expr:
        if arrays.cost([self.values[xs]]) > _CHEAP or any(x.op == "position" for x in arrays.parts([self.values[xs]])):
            self.stored(xs)
        return arrays.map_accesses([self.values[xs]], lambda access: self._per_step(access, enters))[0]

    def _loop_carry(self, node: Node, initial: Node, enters: Loop, slot: int) -> Expr:
        self.loop = None
        return load(self.realize(self.values[initial], node.shape))

    def _loop_stack(self, node: Node, y: Node, leaves: Loop) -> Expr:
        self.loop = leaves
        if y not in self._stacks:
            self.store(self._stack_row(y, preferred_order(y.shape, [self.values[y]])), y.shape, self.values[y])
        return load(self._stacks[y])

    def _loop_total(self, node: Node, y: Node, leaves: Loop) -> Expr:
        order = preferred_order(y.shape, [self.values[y]])
        before = self.realize(arrays.constant(0, node.dtype), node.shape, order)
        after, self.loop = self.next_version(before), leaves
        self.store(after, node.shape, Expr("add", node.dtype, [load(before), self.values[y]]))
        return load(after)

    def _loop_final(self, node: Node, carried: Node, following: Node, leaves: Loop) -> Expr:
        self.loop = leaves
        after = self.next_version(self.values[carried].detail)
        self._update(after, following)
        return load(after)

    def _update(self, destination: Access, node: Node) -> None:
        """Write in place by way of a temporary, so that no reader can be too late. `fuse` removes it where it can."""
        loop, origin = self.loop, node.origin
        value = self.values[node]
        if value.op != "load" or value.detail.array.buffer.slot is not None or loop is not None:
            self.origin = origin
            value = load(self.realize(value, node.shape, order_by_strides(node.shape, destination.strides)))
            if node.loop is loop and node.primitive.kind != "structure":
                self.values[node] = value

        def write() -> None:
            self.loop, self.origin = loop, origin
            self.store(destination, node.shape, value)

        self._updates.append(write)

    def _store_results(self) -> None:
        self.loop = None
        slots = enumerate(self.graph.outputs, FIRST_FREE_SLOT + len(self.graph.inputs))
        for index, (slot, node) in enumerate(slots):
            array = self.array(Buffer(node.size, node.dtype, slot), is_state=index >= self.graph.fresh_outputs)
            self.origin = node.origin
            if array.is_state:
                self._update(Access(array, dense_strides(node.shape)), node)
            else:
                self.store(Access(array, dense_strides(node.shape)), node.shape, self.values[node])
        for index, node in self.graph.updates:
            destination = self.next_version(self.inputs[self.graph.inputs[index]])
            destination.array.is_state = True
            self._update(destination, node)
        for write in self._updates:
            write()
