"""A loaded program: binds memory to it and runs it."""

from __future__ import annotations

import ctypes
import os
import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ranvier.compiler import cache
from ranvier.compiler.cpu import jit, runtime
from ranvier.compiler.cpu.image import ARENA_SLOT, ERRORS_SLOT, FIRST_FREE_SLOT, KEPT_SLOT, Image
from ranvier.compiler.cpu.pool import shared_pool
from ranvier.compiler.cpu.target import current_target, thread_count
from ranvier.compiler.graph import Graph
from ranvier.core.errors import index_error
from ranvier.core.memory import aligned

if TYPE_CHECKING:
    from ranvier.compiler.cpu.assemble import Assembly

Array = np.ndarray[Any, Any]


class Arena(NamedTuple):
    memory: Array | None
    address: int
    size: int


_NO_ARENA = Arena(None, 0, 0)


class Executable:
    """The graph's inputs and then its outputs are numbered together. Those in `given` come anew with each call."""

    def __init__(self, graph: Graph, given: Sequence[int]) -> None:
        self.graph, self.target, self._threads = graph, current_target(), thread_count()
        key = f"{self.target} {self._threads} {os.environ.get('RANVIER_SPLIT')}\n{graph.describe()}"
        info, arrays = cache.fetch(key, self._build)
        fields = {name: info[name] for name in ("functions", "calls", "arena_bytes", "kept_bytes", "checks")}
        self.image = Image(code=arrays["code"].tobytes(), table=np.array(arrays["table"]), **fields)
        self.pool = shared_pool(self.target)
        self._library = jit.Library(self.image.code, self.target)
        self.functions = np.array([self._library.address(f"kernel{i}") for i in range(self.image.functions)], np.int64)
        self.given = np.array([len(given), *(FIRST_FREE_SLOT + index for index in given)], np.int64)

    def assembly(self) -> Assembly:
        """The program's kernels and schedule. They are worked out again, since the cache holds only the result."""
        from ranvier.compiler.cpu.assemble import assemble

        return assemble(self.graph, self.target, self._threads)

    def _build(self) -> cache.Entry:
        info = asdict(self.assembly().image())
        return info, {"code": np.frombuffer(info.pop("code"), np.uint8), "table": info.pop("table")}


class Frame:
    """What one caller at a time needs to run an executable: the addresses of its memory, and the threads' counters.

    It borrows an arena from `arenas` for each run. Programs that share that list, such as one function's for several
    shapes, need only as much working memory as the largest.
    """

    def __init__(self, executable: Executable, arenas: list[Arena]) -> None:
        image = executable.image
        self._executable, self._pool, self._threads = executable, executable.pool, image.threads
        self._arenas, self._arena_bytes = arenas, image.arena_bytes
        self._kept = aligned((image.kept_bytes,), np.uint8)
        self._errors = aligned((1 + 2 * len(image.checks),), np.int64)
        self._slots = np.zeros(FIRST_FREE_SLOT + len(executable.graph.inputs) + len(executable.graph.outputs), np.int64)
        self._slots[[KEPT_SLOT, ERRORS_SLOT]] = self._kept.ctypes.data, self._errors.ctypes.data
        self._bound: dict[int, Array] = {}
        words = aligned((runtime.CLAIMS + image.threads * runtime.LINE,), np.int64)
        for word, array in (
            (runtime.TABLE, image.table),
            (runtime.FUNCTIONS, executable.functions),
            (runtime.SLOTS, self._slots),
            (runtime.POOL, self._pool.words),
            (runtime.GIVEN, executable.given),
        ):
            words[word] = array.ctypes.data
        words[runtime.CALLS] = image.calls
        self._frame = words
        # Memory views are the quickest to index.
        self._words, self._failed, self._addresses = words.data, self._errors.data, self._slots.data

    def bind(self, arrays: dict[int, Array]) -> None:
        for index, array in arrays.items():
            if self._bound.get(index) is not array:
                self._bound[index] = array
                self._slots[FIRST_FREE_SLOT + index] = array.ctypes.data

    def weights_changed(self) -> None:
        self._words[runtime.PREPARED] = 0

    def run(self, arrays: list[Array], steps: int) -> None:
        """Run `steps` times, with the GIL released. `arrays` are the given inputs and outputs, in row-major order."""
        pool, threads, words = self._pool, self._threads, self._words
        try:
            arena = self._arenas.pop()
        except IndexError:
            arena = _NO_ARENA
        if arena.size < self._arena_bytes:
            memory = aligned((self._arena_bytes,), np.uint8)
            arena = Arena(memory, memory.ctypes.data, self._arena_bytes)
        words[runtime.STEPS], self._addresses[ARENA_SLOT] = steps, arena.address
        callers = pool.callers
        callers.append(threads)
        try:
            if pool.ready < threads:
                pool.wake(threads)
            pool.run((self._frame, *arrays))
        finally:
            callers.remove(threads)
            self._arenas.append(arena)
        words[runtime.PREPARED] = 1
        if self._failed[0]:
            self._raise()

    def _raise(self) -> None:
        flags, indices = self._errors[1::2].copy(), self._errors[2::2].copy()
        self._errors[:] = 0
        first = int(flags.argmax())
        what, size = self._executable.image.checks[first]
        raise index_error(what, int(indices[first]), size)

    def start_timing(self) -> None:
        self._ticks = np.zeros((self._threads, self._executable.image.calls), np.int64)
        self._words[runtime.TIMINGS] = self._ticks.ctypes.data
        self._timing_since = self._clocks()

    def stop_timing(self) -> Array:
        """The seconds that each thread spent in each call of the program since `start_timing`."""
        self._words[runtime.TIMINGS] = 0
        seconds, ticks = np.subtract(self._clocks(), self._timing_since)
        return self._ticks * (seconds / max(ticks, 1))

    def _clocks(self) -> tuple[float, int]:
        ticks = ctypes.c_int64()
        self._pool.ticks(ctypes.addressof(ticks))
        return time.perf_counter(), ticks.value
