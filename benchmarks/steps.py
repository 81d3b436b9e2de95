"""Time one training step (forward, cross-entropy, backward, AdamW) in Ranvier and in its peers.

Each measurement is the median of single calls from Python, in a process of its own. All contestants start from the
same weights and data, and their first losses must agree. Compile time is what the first step takes beyond the median:
once with empty caches, and once more in a new process.
"""

from __future__ import annotations

import argparse
import importlib.util
import statistics
import subprocess
import sys

import numpy as np

from benchmarks.contestants import CONTESTANTS
from benchmarks.measure import Measurement, measure, processor, run_python, stage
from benchmarks.workloads import WORKLOADS

# Adam turns rounding in a gradient near zero into a whole step, so the losses drift apart a little.
TOLERANCE = 5e-3
_ROW = "{:<10} {:<14} {:>9} {:>8} {:>8} {:>9} {:>8}"


def main(arguments: list[str] | None = None) -> int:
    options = _options(arguments)
    peak = options.peak or float(run_python(["-c", "from ranvier.compiler.cpu import peak; print(peak.measure())"]))
    print(f"{processor()}, multiply-add peak {peak:.0f} GFLOP/s in float32\n")
    print(_ROW.format("workload", "contestant", "step, ms", "of peak", "cold, s", "cached, s", "peak MB"))
    speedups, sound = {}, True
    for name in options.workloads:
        results = _contest(name, options, peak)
        sound &= len(results) == len(options.contestants) and _agree(name, results)
        peers = {peer: result.step for peer, result in results.items() if peer != "ranvier"}
        if peers and "ranvier" in results:
            fastest = min(peers, key=peers.__getitem__)
            speedups[name] = peers[fastest] / results["ranvier"].step
            print(
                f"{name:<10} Ranvier has {speedups[name]:.2f}x the speed of {fastest}, the fastest peer\n", flush=True
            )
    if speedups:
        worst = min(speedups, key=speedups.__getitem__)
        mean = statistics.geometric_mean(speedups.values())
        print(f"Geometric mean of {len(speedups)}: {mean:.2f}x. Lowest: {worst}, {speedups[worst]:.2f}x.")
    return 0 if sound else 1


def _contest(name: str, options: argparse.Namespace, peak: float) -> dict[str, Measurement]:
    workload, results = WORKLOADS[name], {}
    with stage(workload) as folder:
        for contestant in options.contestants:
            try:
                cold = results[contestant] = measure(contestant, folder, options.seconds)
                again = contestant != "torch" and not options.no_cached
                cached = f"{measure(contestant, folder, 0, compared=1).compiling:.2f}" if again else ""
            except subprocess.CalledProcessError:
                results.pop(contestant, None)
                print(f"{name:<10} {contestant:<14} failed", flush=True)
                continue
            share = workload.flops() / cold.step / 1e9 / peak
            cells = (
                f"{cold.step * 1e3:.4g}",
                f"{share:.0%}",
                f"{cold.compiling:.2f}",
                cached,
                f"{cold.memory / 1e6:.0f}",
            )
            print(_ROW.format(name, contestant, *cells), flush=True)
    return results


def _agree(name: str, results: dict[str, Measurement]) -> bool:
    losses = np.array([result.losses for result in results.values()])
    if np.allclose(losses, losses[:1], rtol=TOLERANCE, atol=0):
        return True
    print(f"{name:<10} the contestants do not compute the same losses:")
    for contestant, row in zip(results, losses):
        print(f"{'':<10} {contestant:<14} {row}")
    return False


def _options(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.steps", description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(WORKLOADS)} (default: all)"
    )
    parser.add_argument("-c", "--contestants", help=f"some of {','.join(CONTESTANTS)} (default: those installed)")
    parser.add_argument("-s", "--seconds", type=float, default=2.0, help="how long each is timed (default: 2)")
    parser.add_argument("--no-cached", action="store_true", help="skip the compile time with filled caches")
    parser.add_argument("--peak", type=float, help="the processor's GFLOP/s, in place of measuring it")
    options = parser.parse_args(arguments)
    installed = [name for name in CONTESTANTS if importlib.util.find_spec(name.partition(".")[0])]
    options.workloads = options.workloads or list(WORKLOADS)
    options.contestants = options.contestants.split(",") if options.contestants else installed
    for chosen, known in ((options.workloads, WORKLOADS), (options.contestants, installed)):
        if unknown := [name for name in chosen if name not in known]:
            parser.error(f"{unknown[0]} is not one of: {', '.join(known)}")
    return options


if __name__ == "__main__":
    sys.exit(main())
