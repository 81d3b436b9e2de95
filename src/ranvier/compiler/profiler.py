"""`rv.profile`: where a compiled call's time goes, kernel by kernel."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ranvier.compiler.program import Program
from ranvier.core import Tensor


@dataclass(frozen=True)
class KernelTime:
    name: str
    layer: str  # the modules and composites that its work came from
    line: str  # in the user's code
    phase: int  # the threads meet between phases
    seconds: float  # of one call, averaged over the threads
    flops: int
    bytes: int
    limit: str  # "arithmetic" or "memory": whichever allows it less speed
    share_of_limit: float  # above 1 if its data came from cache


@dataclass(frozen=True)
class Profile:
    kernels: list[KernelTime]
    seconds: float  # of one whole call
    threads: int

    def table(self, by_time: bool = True, most: int | None = None) -> str:
        rows = sorted(self.kernels, key=lambda k: -k.seconds) if by_time else self.kernels
        lines = [f"{'µs':>10} {'share':>6} {'of its limit':>16}  {'phase':>5}  {'kernel':<60} layer"]
        for k in rows[:most]:
            limit = f"{k.share_of_limit:.0%} {k.limit}"
            times = f"{k.seconds * 1e6:10.1f} {k.seconds / self.seconds:6.1%}"
            where = f"{k.layer}  {k.line}".strip()
            lines.append(f"{times} {limit:>16}  {k.phase:5}  {k.name:<60} {where}")
        if rest := rows[len(lines) - 1 :]:
            seconds = sum(k.seconds for k in rest)
            lines.append(f"{seconds * 1e6:10.1f} {seconds / self.seconds:6.1%} {'':25}{len(rest)} more kernels")
        waiting = self.seconds - sum(k.seconds for k in self.kernels)
        lines.append(f"{waiting * 1e6:10.1f} {waiting / self.seconds:6.1%} {'':25}waiting for threads, and Python")
        lines.append(f"{self.seconds * 1e6:10.1f} {'':32}the whole call, on {self.threads} thread(s)")
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.table(most=40)

    __repr__ = __str__


def timed(program: Program, tensors: Sequence[Tensor], steps: int, calls: int = 1) -> tuple[Any, Profile]:
    """The last result of running the program `calls` times, and its profile."""
    from ranvier.compiler.cpu import peak

    frame = program.idle_frame()
    frame.start_timing()
    started = time.perf_counter()
    try:
        for _ in range(calls):
            result = program.run(tensors, steps)
        whole = (time.perf_counter() - started) / (steps * calls)
    finally:
        seconds = frame.stop_timing().mean(0) / (steps * calls)
    assembly = program.executable.assembly()
    flop_rate, byte_rate = peak.measure(assembly.threads) * 1e9, peak.bandwidth(assembly.threads) * 1e9
    kernels = []
    for call, spent in zip(assembly.calls, seconds.tolist(), strict=True):
        kernel = call.kernel
        flops, moved = kernel.flops() * call.runs, kernel.bytes() * call.runs
        least, limit = max((flops / flop_rate, "arithmetic"), (moved / byte_rate, "memory"))
        layers = Counter(str(origin._replace(line="")) for origin in kernel.origins)
        layer = " + ".join(list(filter(None, layers))[:3])
        share = least / spent if spent else 0.0
        kernels.append(
            KernelTime(kernel.describe(), layer, kernel.origins[0].line, call.phase, spent, flops, moved, limit, share)
        )
    return result, Profile(kernels, whole, assembly.threads)


def profile(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Profile:
    """Each kernel's time, layer and share of the processor's limits, for `function(*args, **kwargs)` compiled.

    It runs for about half a second. Weights and other state are then put back as they were. Print the result.
    """
    from ranvier.compiler.function import compile

    compiled: Any = function if hasattr(function, "program") else compile(function)
    program, tensors = compiled.program(*args, **kwargs)
    with program.undone(tensors):
        program.run(tensors, 1)
        started = time.perf_counter()
        program.run(tensors, 1)
        return timed(program, tensors, 1, max(1, int(0.5 / (time.perf_counter() - started))))[1]
