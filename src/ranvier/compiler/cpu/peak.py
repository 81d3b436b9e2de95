"""Measures what the processor can do at best, to judge kernels against."""

from __future__ import annotations

import ctypes
import functools
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ranvier.compiler.cpu import jit
from ranvier.compiler.cpu.language import POINTER, Function, Variable
from ranvier.compiler.cpu.target import Target, current_target, thread_count
from ranvier.core.dtypes import float32, int64

_CHAINS = 12  # independent sums, enough to keep every multiply-add unit busy
_STREAMED_BYTES = 128 << 20  # more than any cache holds


def measure(threads: int | None = None) -> float:
    """The float32 multiply-add peak of all threads together, in GFLOP/s."""
    return _arithmetic(current_target(), threads or thread_count())


def bandwidth(threads: int | None = None) -> float:
    """How fast all threads together read and write main memory, in GB/s."""
    return _memory(threads or thread_count())


def _best_seconds(work: Callable[[int], object], threads: int, repeats: int) -> float:
    with ThreadPoolExecutor(threads) as pool:
        times = []
        for _ in range(repeats):
            started = time.perf_counter()
            list(pool.map(work, range(threads)))
            times.append(time.perf_counter() - started)
    return min(times)


@functools.cache
def _arithmetic(target: Target, threads: int) -> float:
    f = Function("spin", POINTER, int64)
    data, rounds = f.arguments
    lanes, count = target.lanes(float32), 3_000_000
    places = [data + i * target.vector_bytes for i in range(_CHAINS + 1)]
    factor, *sums = (Variable(f.load(place, float32, lanes)) for place in places)
    with f.loop(0, rounds):
        for total in sums:
            total.set(f.intrinsic("fmuladd", total.get(), factor.get(), factor.get()))
    for total, place in zip(sums, places[1:], strict=True):
        f.store(total.get(), place)
    library = jit.Library(jit.object_code(jit.module_text([f]), target), target)
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library.address("spin"))
    memory = np.zeros((threads, (_CHAINS + 1) * lanes), np.float32)
    seconds = _best_seconds(lambda thread: spin(memory[thread].ctypes.data, count), threads, 20)
    return 2 * _CHAINS * lanes * count * threads / seconds / 1e9


@functools.cache
def _memory(threads: int) -> float:
    memory = np.ones((threads, _STREAMED_BYTES // 4 // threads), np.float32)
    return (
        2 * memory.nbytes / _best_seconds(lambda thread: np.negative(memory[thread], memory[thread]), threads, 4) / 1e9
    )
