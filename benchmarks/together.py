"""Measure how much slower a training step is while a second copy trains on the same cores.

The figures are means, since a median would hide the steps in which a thread waits for its core.
"""

from __future__ import annotations

import argparse
import os
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

from benchmarks import contest
from benchmarks.contestants import CONTESTANTS
from benchmarks.measure import caches_in, processor, stage, staged
from benchmarks.processes import in_new_process
from benchmarks.workloads import WORKLOADS

_PATIENCE = 120  # seconds to wait for the other copy
_ROW = "{:<10} {:>10} {:>18} {:>10}"


def _train(folder: str, copies: int, seconds: float) -> float:
    """The mean seconds of a step, from when all copies are training."""
    step, batches = CONTESTANTS["ranvier"](*staged(folder))
    upcoming, deadline = cycle(batches), time.perf_counter() + _PATIENCE
    for _ in range(3):
        step(*next(upcoming))
    Path(folder, f"{os.getpid()}.of{copies}").touch()
    while len(list(Path(folder).glob(f"*.of{copies}"))) < copies:
        if time.perf_counter() > deadline:
            raise TimeoutError("The other copy did not start.")
        step(*next(upcoming))
    steps, start = 0, time.perf_counter()
    while not steps or time.perf_counter() - start < seconds:
        step(*next(upcoming))
        steps += 1
    return (time.perf_counter() - start) / steps


def _at_once(folder: Path, copies: int, seconds: float) -> list[float]:
    arguments = _train, str(folder), copies, seconds
    with ThreadPoolExecutor(copies) as pool:
        runs = [pool.submit(in_new_process, *arguments, variables=caches_in(folder)) for _ in range(copies)]
    return [run.result() for run in runs]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.together", description=__doc__)
    contest.add_workloads(parser)
    contest.add_seconds(parser, 2)
    options = parser.parse_args()
    print(f"{processor()}\n")
    print(_ROW.format("workload", "alone, ms", "together, ms", "the slower"))
    for name in options.workloads or WORKLOADS:
        with stage(WORKLOADS[name]) as folder:
            (alone,), both = (_at_once(folder, copies, options.seconds) for copies in (1, 2))
        together = " and ".join(f"{seconds * 1e3:.4g}" for seconds in both)
        print(_ROW.format(name, f"{alone * 1e3:.4g}", together, f"{max(both) / alone:.2f}x"), flush=True)


if __name__ == "__main__":
    main()
