"""Timing calls, and one contestant's training step."""

from __future__ import annotations

import json
import os
import platform
import resource
import statistics
import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contestants import CONTESTANTS, Weights, initial_weights
from benchmarks.processes import in_new_process, remote, run_python
from benchmarks.workloads import Workload

COMPARED_STEPS = 4
_CACHES = ("RANVIER_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR")


@dataclass
class Measurement:
    step: float  # seconds, the median
    compiling: float  # seconds that the first step took beyond that
    memory: float  # the process's peak, in bytes
    losses: list[float]  # of the first steps


@contextmanager
def stage(workload: Workload) -> Iterator[Path]:
    """A folder with the workload, its initial weights and empty compiler caches, for `measure`."""
    with tempfile.TemporaryDirectory(prefix="ranvier-bench-") as name:
        folder = Path(name)
        (folder / "workload.json").write_text(json.dumps(asdict(workload)))
        np.savez(folder / "weights.npz", allow_pickle=False, **initial_weights(workload))
        yield folder


def staged(folder: str) -> tuple[Workload, Weights]:
    """What `stage` wrote. Each weight is read when it is asked for, so that no second copy adds to the peak memory."""
    fields = json.loads(Path(folder, "workload.json").read_text())
    return Workload(**fields | {"example": tuple(fields["example"])}), np.load(Path(folder, "weights.npz"))


def caches_in(folder: Path) -> dict[str, str]:
    """The environment variables that put every contestant's compiler cache there."""
    return {variable: str(folder / variable) for variable in _CACHES}


def measure(contestant: str, folder: Path, seconds: float, compared: int = COMPARED_STEPS) -> Measurement:
    """Time steps for `seconds`, after `compared` whose losses are kept. A second call finds the caches filled."""
    arguments = contestant, str(folder), seconds, compared, False
    return Measurement(**in_new_process(_train, *arguments, variables=caches_in(folder)))


def turns(contestant: str, folder: Path, seconds: float, profile: bool) -> Generator[dict[str, Any], None, None]:
    """As `measure`, again and again in one process: the fields of the best measurement so far."""
    return remote(_train, contestant, str(folder), seconds, COMPARED_STEPS, profile, variables=caches_in(folder))


def medians(call: Callable[..., Any], arguments: Sequence[Sequence[Any]], seconds: float) -> Iterator[float]:
    """Without end: the median time of single calls, made for `seconds` with each of `arguments` in turn."""
    upcoming = cycle(arguments)
    while True:
        times: list[float] = []
        end = time.perf_counter() + seconds
        while not times or time.perf_counter() < end:
            given = next(upcoming)
            before = time.perf_counter()
            call(*given)
            times.append(time.perf_counter() - before)
        yield statistics.median(times[len(times) // 5 :])  # the first fifth warms up


def arithmetic_peak(variables: dict[str, str] | None = None) -> float:
    """The processor's measured multiply-add rate in float32, in GFLOP/s."""
    return float(run_python(["-c", "from ranvier.compiler.cpu import peak; print(peak.measure())"], variables))


def processor() -> str:
    return _system_field("/proc/cpuinfo", "model name") or platform.processor() or platform.machine()


def _peak_memory() -> int:
    # On Linux, `ru_maxrss` starts from the size of the parent process.
    field = _system_field("/proc/self/status", "VmHWM")
    return int(field.split()[0]) * 1024 if field else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _system_field(path: str, name: str) -> str | None:
    lines = Path(path).read_text().splitlines() if os.path.exists(path) else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(name)), None)


def _train(contestant: str, folder: str, seconds: float, compared: int, profile: bool) -> Iterator[dict[str, Any]]:
    step, batches = CONTESTANTS[contestant](*staged(folder))
    upcoming = cycle(batches)
    start = time.perf_counter()
    losses = [step(*next(upcoming)).item()]
    first = time.perf_counter() - start
    losses += [step(*next(upcoming)).item() for _ in range(compared - 1)]
    timings = medians(step, batches, seconds)
    best, memory = next(timings), _peak_memory()
    if profile:
        import ranvier

        print(ranvier.profile(step, *batches[0]))
    while True:
        yield asdict(Measurement(best, max(first - best, 0), memory, losses))
        best = min(best, next(timings))
