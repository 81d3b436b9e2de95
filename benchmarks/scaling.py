"""Measure the time to import Ranvier, and how compile time and memory grow with the length of a sequence."""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from collections.abc import Iterator

from benchmarks import workloads
from benchmarks.contestants import CONTESTANTS
from benchmarks.measure import caches_in, measure, processor, stage, staged
from benchmarks.processes import in_new_process, run_python

_IMPORT = "import time; start = time.perf_counter(); import {}; print(time.perf_counter() - start)"


def import_time() -> None:
    with tempfile.TemporaryDirectory() as folder:
        # An installed package has its bytecode, which a checkout may lack. The first run writes it.
        variables = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        for name in ("ranvier", "numpy"):
            times = [float(run_python(["-c", _IMPORT.format(name)], variables)) for _ in range(8)]
            print(f"import {name}: {statistics.median(times[1:]):.3f} s")


def compile_time() -> None:
    for length in (64, 1000):
        with stage(workloads.recurrent("lstm", 256, length)) as folder:
            seconds = in_new_process(_compile, str(folder), variables=caches_in(folder))
        print(f"Compiling an LSTM's step at length {length:,}: {seconds:.2f} s")


def _compile(folder: str) -> Iterator[float]:
    step, batches = CONTESTANTS["ranvier"](*staged(folder))
    start = time.perf_counter()
    step.state(*batches[0])  # compiles without running, so the longer step itself is not counted
    yield time.perf_counter() - start


def memory() -> None:
    # The shortest context shows what the interpreter and the compiler take whatever the model.
    fixed, half, whole = (_megabytes(workloads.gpt(context, batch=2)) for context in (16, 2048, 4096))
    print(f"A GPT's peak memory at context 16, 2,048 and 4,096: {fixed:.0f}, {half:.0f} and {whole:.0f} MB")
    print(f"Doubling the context multiplies the part that depends on it by {(whole - fixed) / (half - fixed):.2f}")


def _megabytes(workload: workloads.Workload) -> float:
    with stage(workload) as folder:
        return measure("ranvier", folder, 0, compared=1).memory / 1e6


PARTS = {"import": import_time, "compile": compile_time, "memory": memory}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("part", nargs="?", choices=PARTS, help="(default: all)")
    chosen = parser.parse_args().part
    print(processor())
    for part in [chosen] if chosen else PARTS:
        PARTS[part]()
