"""The process's one loaded runtime and its worker threads."""

from __future__ import annotations

import ctypes
import os
import sys
import threading

import numpy as np

from ranvier.compiler import cache
from ranvier.compiler.cpu import jit, runtime
from ranvier.compiler.cpu.target import Target
from ranvier.core.memory import aligned


class Pool:
    """Workers are Python threads that spend their time in native code, and come back to Python only to sleep."""

    def __init__(self, target: Target) -> None:
        def build() -> cache.Entry:
            return {}, {
                "code": np.frombuffer(jit.object_code(jit.module_text(runtime.functions(target)), target), "u1")
            }

        library = jit.Library(cache.fetch(f"runtime {target}", build)[1]["code"].tobytes(), target)
        pointer = ctypes.c_void_p
        self.run = ctypes.CFUNCTYPE(None, ctypes.py_object)(library.address("run_on_arrays"))
        self.ticks = ctypes.CFUNCTYPE(None, pointer)(library.address("ticks"))
        self._serve = ctypes.CFUNCTYPE(None, pointer, ctypes.c_int64)(library.address("serve"))
        self.words = aligned((runtime.POOL_WORDS,), np.int64)
        self._reset()
        # Workers may still be spinning in this code and on these words while the interpreter shuts down.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((library, self.words)))
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self.words[:] = 0
        give_way = ctypes.CDLL("kernel32").SwitchToThread if sys.platform == "win32" else ctypes.CDLL(None).sched_yield
        self.words[runtime.YIELD] = ctypes.cast(give_way, ctypes.c_void_p).value
        self.callers: list[int] = []  # the threads that each running program wants; a list, as appending is atomic
        self.ready = 1  # how many threads a caller can count on without `wake`, itself included
        self._alarms: list[threading.Event] = []
        self._lock = threading.Lock()

    def wake(self, threads: int) -> None:
        with self._lock:
            while len(self._alarms) < threads - 1:
                self._alarms.append(threading.Event())
                threading.Thread(target=self._work, args=(len(self._alarms),), name="ranvier", daemon=True).start()
            for alarm in self._alarms[: threads - 1]:
                alarm.set()
            self.ready = max(self.ready, threads)

    def _work(self, thread: int) -> None:
        alarm, address = self._alarms[thread - 1], self.words.ctypes.data
        while True:
            self._serve(address, thread)
            with self._lock:
                alarm.clear()
                self.ready = min(self.ready, thread)
            # A caller that came in before `ready` fell has not woken this thread, but is in the list.
            if max(self.callers, default=0) <= thread:
                alarm.wait()


_pool: Pool | None = None


def shared_pool(target: Target) -> Pool:
    """Called with the compiler's lock held."""
    global _pool
    _pool = _pool or Pool(target)
    return _pool
