"""Taking a measurement in a process of its own."""

from __future__ import annotations

import importlib
import json
import os
import platform
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contestants import CONTESTANTS, Weights, initial_weights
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


def measure(
    contestant: str, folder: Path, seconds: float, compared: int = COMPARED_STEPS, profile: bool = False
) -> Measurement:
    """Time steps for `seconds`, after `compared` whose losses are kept. A second call finds the caches filled.

    With `profile`, Ranvier's kernels are timed afterwards and printed.
    """
    arguments = contestant, str(folder), seconds, compared, profile
    return Measurement(**in_new_process(_train, *arguments, variables=caches_in(folder)))


def median_time(
    call: Callable[..., Any], arguments: Sequence[Sequence[Any]], seconds: float, at_least: int = 3
) -> float:
    """The median seconds of single calls, made for `seconds` with each of `arguments` in turn."""
    times: list[float] = []
    upcoming, end = cycle(arguments), time.perf_counter() + seconds
    while len(times) < at_least or time.perf_counter() < end:
        given = next(upcoming)
        before = time.perf_counter()
        call(*given)
        times.append(time.perf_counter() - before)
    return statistics.median(times)


def in_new_process(function: Callable[..., Any], *arguments: Any, variables: dict[str, str] | None = None) -> Any:
    """`function(*arguments)`, run by another Python. The arguments and the result travel as JSON."""
    module = sys.modules[function.__module__].__spec__
    assert module is not None, "run benchmarks with python -m"
    call = json.dumps([module.name, function.__name__, arguments])
    return json.loads(run_python(["-m", "benchmarks.measure", call], variables))


def run_python(arguments: list[str], variables: dict[str, str] | None = None) -> str:
    """The last line that a new Python process prints. Its other output is passed on."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    finished = subprocess.run(
        [sys.executable, *arguments],
        cwd=Path(__file__).parent.parent,
        env=environment | (variables or {}),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    *earlier, last = finished.stdout.splitlines(keepends=True)
    print(*earlier, sep="", end="", flush=True)
    return last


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


def _train(contestant: str, folder: str, seconds: float, compared: int, profile: bool) -> dict[str, Any]:
    step, batches = CONTESTANTS[contestant](*staged(folder))
    upcoming = cycle(batches)
    start = time.perf_counter()
    losses = [step(*next(upcoming)).item()]
    compiled = time.perf_counter()
    losses += [step(*next(upcoming)).item() for _ in range(compared - 1)]
    if time.perf_counter() - compiled < seconds / 4:  # slow steps are warm already
        median_time(step, batches, seconds / 4, 1)
    median = median_time(step, batches, seconds, 3 if seconds else 1)
    result = Measurement(median, max(compiled - start - median, 0), _peak_memory(), losses)
    if profile:
        import ranvier

        print(ranvier.profile(step, *batches[0]))
    return asdict(result)


if __name__ == "__main__":
    module_name, function_name, given = json.loads(sys.argv[1])
    print(json.dumps(getattr(importlib.import_module(module_name), function_name)(*given)))
