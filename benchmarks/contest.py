"""Training steps side by side: the options, the table and the check of the losses."""

from __future__ import annotations

import argparse
import importlib.util
import json
import statistics
from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np

from benchmarks.contestants import CONTESTANTS
from benchmarks.measure import Measurement, arithmetic_peak, measure, processor, stage, turns
from benchmarks.processes import take_turns
from benchmarks.workloads import WORKLOADS, Workload

# Adam turns rounding in a gradient near zero into a whole step, so the losses drift apart a little.
TOLERANCE = 5e-3
_ROW = "{:<12} {:<14} {:>9} {:>8} {:>8} {:>9} {:>8}"


def some_of(known: Collection[str]) -> Callable[[str], list[str]]:
    """An argument type for names with commas between."""

    def names(text: str) -> list[str]:
        if unknown := [name for name in text.split(",") if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]} is not one of: {', '.join(known)}")
        return text.split(",")

    return names


def add_workloads(parser: argparse.ArgumentParser) -> None:
    def workload(name: str) -> str:
        [name] = some_of(WORKLOADS)(name)
        return name

    parser.add_argument("workloads", nargs="*", type=workload, help=f"any of {', '.join(WORKLOADS)} (default: all)")


def add_seconds(parser: argparse.ArgumentParser, default: float) -> None:
    parser.add_argument("-s", "--seconds", type=float, default=default, help="for each timing (default: %(default)s)")


def add_timing(parser: argparse.ArgumentParser, seconds: float) -> None:
    add_seconds(parser, seconds)
    parser.add_argument(
        "-r", "--rounds", type=int, default=3, help="timings each, of which the best counts (default: 3)"
    )
    parser.add_argument("--profile", action="store_true", help="also print the time of each of Ranvier's kernels")


def add_options(parser: argparse.ArgumentParser, seconds: float) -> None:
    installed = [name for name in CONTESTANTS if importlib.util.find_spec(name.partition(".")[0])]
    add = parser.add_argument
    add("-c", "--contestants", type=some_of(installed), default=installed, help=f"some of {','.join(installed)}")
    add_timing(parser, seconds)
    add("--peak", type=float, help="the processor's GFLOP/s, in place of measuring it")
    add("--peers", type=Path, metavar="FILE", help="while tuning: keep the peers' figures here, and reuse them")


def run(workloads: dict[str, Workload], options: argparse.Namespace, cached: bool) -> int:
    """Print the table, and return 0 if everyone ran and agreed. With `cached`, time a second compilation too."""
    peak = options.peak or arithmetic_peak()
    print(f"{processor()}, multiply-add peak {peak:.0f} GFLOP/s in float32\n")
    print(_ROW.format("workload", "contestant", "step, ms", "of peak", "cold, s", "cached, s", "peak MB"))
    speedups, sound = {}, True
    for name, workload in workloads.items():
        if not options.peak and (now := arithmetic_peak()) > 1.02 * peak:
            peak = now
            print(f"The peak now measures {peak:.0f} GFLOP/s, so the shares above are too high.\n")
        print(f"{name:<12} {workload}", flush=True)
        results = _contest(name, workload, options, peak, cached)
        sound &= _agree(name, results) and results.keys() >= set(options.contestants)
        peers = {peer: result.step for peer, result in results.items() if peer != "ranvier"}
        if peers and "ranvier" in results:
            fastest = min(peers, key=peers.__getitem__)
            speedups[name] = peers[fastest] / results["ranvier"].step
            print(f"{name:<12} Ranvier has {speedups[name]:.2f}x the speed of {fastest}, the fastest peer\n")
    summarise(speedups)
    return 0 if sound else 1


def summarise(speedups: dict[str, float]) -> None:
    if speedups:
        lowest = ", ".join(f"{name} {speedups[name]:.2f}x" for name in sorted(speedups, key=speedups.__getitem__)[:5])
        print(f"Geometric mean of {len(speedups)}: {statistics.geometric_mean(speedups.values()):.2f}x.")
        print(f"Lowest: {lowest}.")


def _contest(
    name: str, workload: Workload, options: argparse.Namespace, peak: float, cached: bool
) -> dict[str, Measurement]:
    def show(contestant: str, result: Measurement, again: str) -> None:
        share = workload.flops() / result.step / 1e9 / peak
        cells = f"{result.step * 1e3:.4g}", f"{share:.0%}", f"{result.compiling:.2f}", again
        print(_ROW.format(name, contestant, *cells, f"{result.memory / 1e6:.0f}"), flush=True)

    kept = json.loads(options.peers.read_text()) if options.peers and options.peers.exists() else {}
    results = {peer: Measurement(**fields) for peer, fields in kept.setdefault(str(workload), {}).items()}
    for peer, result in results.items():
        show(peer, result, "(kept)")
    with stage(workload) as folder:
        entered = {
            contestant: turns(contestant, folder, options.seconds, options.profile and contestant == "ranvier")
            for contestant in options.contestants
            if contestant not in results
        }
        finished = take_turns(entered, options.rounds)
        for contestant in entered:
            if contestant not in finished:
                print(f"{name:<12} {contestant:<14} failed", flush=True)
                continue
            results[contestant] = Measurement(**finished[contestant][-1])
            again = cached and contestant != "torch" and measure(contestant, folder, 0, compared=1)
            show(contestant, results[contestant], f"{again.compiling:.2f}" if again else "")
    if options.peers:
        kept[str(workload)] |= {peer: fields[-1] for peer, fields in finished.items() if peer != "ranvier"}
        options.peers.write_text(json.dumps(kept))
    return results


def _agree(name: str, results: dict[str, Measurement]) -> bool:
    losses = np.array([result.losses for result in results.values()])
    if np.allclose(losses, losses[:1], rtol=TOLERANCE, atol=0):
        return True
    print(f"{name:<12} the contestants do not compute the same losses:")
    for contestant, row in zip(results, losses):
        print(f"{'':<12} {contestant:<14} {row}")
    return False
