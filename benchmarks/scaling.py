"""Measure the time to import Ranvier, and how compile time and memory grow with the length of a sequence."""

from __future__ import annotations

import argparse
import statistics

from benchmarks import workloads
from benchmarks.measure import Measurement, measure, processor, run_python, stage

_IMPORT = "import time; start = time.perf_counter(); import ranvier; print(time.perf_counter() - start)"


def import_time() -> None:
    print(f"import ranvier: {statistics.median(float(run_python(['-c', _IMPORT])) for _ in range(7)):.3f} s")


def compile_time() -> None:
    for length in (64, 1000):
        seconds = _first_step(workloads.recurrent("lstm", 256, length)).compiling
        print(f"Compiling an LSTM's step at length {length:,}: {seconds:.2f} s")


def memory() -> None:
    # The shortest context shows what the interpreter and the compiler take whatever the model.
    fixed, half, whole = (_first_step(workloads.gpt(context, batch=2)).memory / 1e6 for context in (16, 2048, 4096))
    print(f"A GPT's peak memory at context 16, 2,048 and 4,096: {fixed:.0f}, {half:.0f} and {whole:.0f} MB")
    print(f"Doubling the context multiplies the part that depends on it by {(whole - fixed) / (half - fixed):.2f}")


def _first_step(workload: workloads.Workload) -> Measurement:
    with stage(workload) as folder:
        return measure("ranvier", folder, 0, compared=1)


PARTS = {"import": import_time, "compile": compile_time, "memory": memory}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("part", nargs="?", choices=PARTS, help="(default: all)")
    chosen = parser.parse_args().part
    print(processor())
    for part in [chosen] if chosen else PARTS:
        PARTS[part]()
