"""One trace of a function, compiled: says whether it still applies, and runs it on the present tensors."""

from __future__ import annotations

import operator
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ranvier.compiler.binding import Array, Binding
from ranvier.compiler.capture import TENSOR, TENSOR_WITH_HISTORY, Capture, Source
from ranvier.compiler.cpu.executable import Arena, Executable, Frame
from ranvier.compiler.guards import Guards, Rebinding, undo
from ranvier.core import Tensor, storage, trees
from ranvier.core.dispatch import array_of, wrap
from ranvier.core.modes import grad_mode
from ranvier.core.tape import Refusal
from ranvier.core.tensor import new_tensor
from ranvier.core.trace import element_strides
from ranvier.core.watched import changes

_NO_HISTORY = (
    Refusal(
        "`backward` cannot go back into a compiled function from its result. Compile the whole step, with the call to "
        "`backward` inside it, or use `.detach()` on the result."
    ),
    0,
)
_version = operator.attrgetter("_version", "_exposed")


def _facts(tensor: Tensor) -> tuple[Any, ...]:
    """What a trace assumes of an outside tensor, apart from its identity."""
    edge = tensor._edge
    history = edge and (type(edge[0]), tuple(edge[0].hooks or ()))
    strides = element_strides(tensor._data) if tensor._root is None else None
    return tensor.shape, tensor.dtype, history, strides, id(storage.root_of(tensor))


class _Caller(Frame):
    binding: Binding | None = None
    versions: list[tuple[int, bool]] | None = None


@dataclass
class Shared:
    """What the programs of one function have in common."""

    turns: threading.Lock = field(default_factory=threading.Lock)  # for callers that change state
    arenas: list[Arena] = field(default_factory=list)


class Program:
    def __init__(
        self, capture: Capture, guards: Guards, rebindings: list[Rebinding], arguments: int, shared: Shared
    ) -> None:
        self.capture, self.guards, self._rebindings = capture, guards, rebindings
        graph = capture.graph
        fresh = range(len(graph.inputs), len(graph.inputs) + graph.fresh_outputs)
        self.executable = Executable(graph, [*range(arguments), *fresh])
        self._arenas = shared.arenas
        self._idle = [_Caller(self.executable, self._arenas)]
        self._outputs = [(node.shape, node.dtype.numpy) for node in graph.outputs[: graph.fresh_outputs]]
        marks = [leaf for leaf in capture.leaves if leaf is TENSOR or leaf is TENSOR_WITH_HISTORY]
        self._results = [
            (node.shape, node.dtype, _NO_HISTORY if mark is TENSOR_WITH_HISTORY else None)
            for node, mark in zip(graph.outputs, marks, strict=False)
        ]
        self._single = capture.structure is None and len(marks) == 1
        self._settled = [capture.sources[index].find(()) for index in graph.settled]
        self._facts = [(tensor, _facts(tensor)) for tensor in capture.touched]

        changed = [capture.sources[index] for index, _ in graph.updates]
        changed += [source for source, _ in capture.gradients_set + capture.flags_set]
        involved = changed + [source for source, _ in capture.gradients_read]
        self.changed_arguments = {s.owner for s in involved if isinstance(s.owner, int)}
        self.changed_roots = {id(storage.root_of(s.owner)) for s in involved if isinstance(s.owner, Tensor)}
        self._roots = {id(storage.root_of(tensor)) for tensor in capture.touched}
        # Callers take turns at a program that changes state; otherwise each runs in an arena of its own.
        self._lock = shared.turns if changed else None
        self._checked: object = None
        self._checked_gradients: object = None
        self._binding: Binding | None = None

        # Whether a call leaves everything as this program expects to find it, so that it can run again at once.
        self.repeats = not (rebindings or guards.changes() or capture.flags_set) and _keeps_gradients(capture)

    def applies(self, arguments: Sequence[Tensor]) -> bool:
        if not self.guards.plain_hold():
            return False
        structure, gradients = changes.structure, changes.gradients
        if self._checked is not structure:
            if not self.guards.watched_hold() or any(_facts(tensor) != facts for tensor, facts in self._facts):
                return False
            self._checked = structure
        if self._checked_gradients is not gradients or self.changed_arguments:
            if not self._gradients_hold(arguments):
                return False
            self._checked_gradients = gradients
        return True

    def _gradients_hold(self, arguments: Sequence[Tensor]) -> bool:
        for source, expected in self.capture.gradients_read:
            found = source.find(arguments)._grad
            if found is not expected and (found is not None) is not expected:
                return False
            if expected is True and (found._view is not None or not found._data.flags.c_contiguous):
                return False
        return True

    def changes(self) -> list[str]:
        """Why it no longer applies, for a warning."""
        tensors = [self.guards.reach.tensors.get(id(x), "a tensor") for x, facts in self._facts if _facts(x) != facts]
        return [*self.guards.changes(), *tensors] or ["which tensors have a `.grad`"]

    def aliased(self, arguments: Sequence[Tensor]) -> list[int]:
        """The arguments that share memory with another of the program's tensors, while one of the two changes."""
        roots = [id(storage.root_of(x)) for x in arguments]
        risky = self.changed_roots | {roots[i] for i in self.changed_arguments}
        return [i for i, root in enumerate(roots) if root in risky and (root in self._roots or roots.count(root) > 1)]

    def state(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        sources = [self.capture.sources[index] for index, _ in self.capture.graph.updates]
        return [source.find(arguments) for source in sources if not source.gradient]

    @contextmanager
    def undone(self, arguments: Sequence[Tensor]) -> Iterator[None]:
        """At the end of the block, put back all that running the program changes."""
        written = [self.capture.sources[index].find(arguments) for index, _ in self.capture.graph.updates]
        values = [np.array(array_of(tensor, "A snapshot")) for tensor in written]
        owners = [source.find(arguments) for source, _ in self.capture.gradients_set]
        gradients = [owner.grad for owner in owners]  # taking hold of them keeps their memory from being reused
        try:
            yield
        finally:
            with grad_mode(False):
                for tensor, value in zip(written, values, strict=True):
                    storage.assign(tensor, wrap(value))
            undo(self._rebindings)
            for owner, gradient in zip(owners, gradients, strict=True):
                owner.grad = gradient

    def idle_frame(self) -> Frame:
        """The frame that the next call will run in."""
        return self._idle[-1]

    def run(self, arguments: Sequence[Tensor], steps: int) -> Any:
        arrays = [np.asarray(array_of(x, "A compiled function"), order="C") for x in arguments]
        return self.launch(arguments, arrays, steps)

    def launch(self, arguments: Sequence[Any], arrays: list[Array], steps: int) -> Any:
        """`run`, given the arguments' row-major arrays. A small model's step takes no longer than these lines do."""
        for shape, dtype in self._outputs:
            arrays.append(np.empty(shape, dtype))
        lock = self._lock
        if lock:
            lock.acquire()
        try:
            binding = self._binding
            if (
                binding is None
                or binding.structure is not changes.structure
                or binding.gradients is not changes.gradients
            ):
                binding = Binding(self.capture, arguments)
                self._binding = None if binding.unfinished or self.changed_arguments else binding
            try:
                frame = self._idle.pop()
            except IndexError:
                frame = _Caller(self.executable, self._arenas)
            if frame.binding is not binding:
                frame.bind(binding.arrays)
                frame.binding = binding
            if self._settled and frame.versions != (versions := list(map(_version, self._settled))):
                frame.versions = None if any(exposed for _, exposed in versions) else versions
                frame.weights_changed()
            for tensor in binding.written:
                tensor._version += 1
            try:
                frame.run(arrays, steps)
            finally:
                self._idle.append(frame)
            if binding.unfinished:
                binding.finish(arrays)
            for write, _, value in self._rebindings:
                write(value)
        finally:
            if lock:
                lock.release()
        if self._single:
            size, kind, edge = self._results[0]
            return new_tensor(arrays[-1], size, kind, edge)
        outputs = zip(arrays[len(arguments) :], self._results, strict=True)
        results = (new_tensor(array, *facts) for array, facts in outputs)
        leaves = [next(results) if x is TENSOR or x is TENSOR_WITH_HISTORY else x for x in self.capture.leaves]
        return trees.unflatten(self.capture.structure, leaves)


def _keeps_gradients(capture: Capture) -> bool:
    """Whether each `.grad` that is both read and set is None before and after."""

    def identity(source: Source) -> tuple[bool, int]:
        return (True, source.owner) if isinstance(source.owner, int) else (False, id(source.owner))

    before = {identity(source): found is not False for source, found in capture.gradients_read}
    return not any(identity(s) in before and (after or before[identity(s)]) for s, after in capture.gradients_set)
