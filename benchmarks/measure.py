"""One contestant on one workload, in a process of its own."""

from __future__ import annotations

import json
import os
import platform
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import cycle
from pathlib import Path

import numpy as np

from benchmarks.contestants import CONTESTANTS, initial_weights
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


def measure(
    contestant: str, folder: Path, seconds: float, compared: int = COMPARED_STEPS, profile: bool = False
) -> Measurement:
    """Time steps for `seconds`, after `compared` whose losses are kept. A second call finds the caches filled.

    With `profile`, Ranvier's kernels are timed afterwards and printed.
    """
    caches = {variable: str(folder / variable) for variable in _CACHES}
    arguments = ["-m", "benchmarks.measure", json.dumps([contestant, str(folder), seconds, compared, profile])]
    return Measurement(**json.loads(run_python(arguments, caches)))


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


def _here(contestant: str, place: str, seconds: float, compared: int, profile: bool) -> Measurement:
    folder = Path(place)
    fields = json.loads((folder / "workload.json").read_text())
    workload = Workload(**fields | {"example": tuple(fields["example"])})
    step, batches = CONTESTANTS[contestant](workload, dict(np.load(folder / "weights.npz")))
    upcoming = cycle(batches)

    def timed_for(duration: float, at_least: int) -> list[float]:
        times: list[float] = []
        end = time.perf_counter() + duration
        while len(times) < at_least or time.perf_counter() < end:
            x, y = next(upcoming)
            before = time.perf_counter()
            step(x, y)
            times.append(time.perf_counter() - before)
        return times

    start = time.perf_counter()
    losses = [step(*next(upcoming)).item()]
    first = time.perf_counter() - start
    losses += [step(*next(upcoming)).item() for _ in range(compared - 1)]
    timed_for(seconds / 4 - (time.perf_counter() - start - first), 0)  # slow steps are warm already
    median = statistics.median(timed_for(seconds, 3 if seconds else 1))
    result = Measurement(median, max(first - median, 0), _peak_memory(), losses)
    if profile:
        import ranvier

        print(ranvier.profile(step, *batches[0]))
    return result


if __name__ == "__main__":
    print(json.dumps(asdict(_here(*json.loads(sys.argv[1])))))
