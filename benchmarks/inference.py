"""Time one prediction, NumPy in and out, in Ranvier and in ONNX Runtime at its best number of threads.

ONNX Runtime gets the PyTorch twin of each network, exported for the exact batch size. Each setting has a process of
its own. They take turns, each keeps its best median of single calls, and the outputs must agree.
"""

from __future__ import annotations

import argparse
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import contest
from benchmarks.contestants import network
from benchmarks.measure import caches_in, medians, processor, stage, staged
from benchmarks.processes import remote, take_turns
from benchmarks.workloads import WORKLOADS, Array, Workload

TOLERANCE = 1e-4  # of the largest output
_ROW = "{:<10} {:>5} {:>12} {:>17} {:>8} {:>8}"


def _timed(predict: Callable[[Array], Array], workload: Workload, seconds: float, output: Path) -> Iterator[float]:
    inputs = [(x,) for x, _ in workload.batches()]
    np.save(output, predict(*inputs[0]))
    return medians(predict, inputs, seconds)


def _ranvier(folder: str, seconds: float, profile: bool) -> Iterator[float]:
    import ranvier

    workload, weights = staged(folder)
    model = ranvier.compile(network(ranvier, workload, weights).eval())
    with ranvier.no_grad():
        if profile:
            print(ranvier.profile(model, workload.batches()[0][0]))
        yield from _timed(lambda x: model(x).numpy(), workload, seconds, Path(folder, "ranvier.npy"))


def _onnx_runtime(folder: str, seconds: float, threads: int) -> Iterator[float]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(Path(folder, "model.onnx"), options, ["CPUExecutionProvider"])
    return _timed(lambda x: session.run(["y"], {"x": x})[0], staged(folder)[0], seconds, Path(folder, "onnx.npy"))


def _export(folder: Path) -> None:
    import torch

    workload, weights = staged(str(folder))
    model, x = network(torch, workload, weights).eval(), torch.tensor(workload.batches()[0][0])
    # The tracing exporter keeps LSTM and GRU whole, which ONNX Runtime has its own kernels for.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            (x,),
            str(folder / "model.onnx"),
            input_names=["x"],
            output_names=["y"],
            opset_version=20,
            dynamo=False,
        )


def _compare(name: str, batch: int, options: argparse.Namespace) -> tuple[float, bool]:
    """Ranvier's speed over ONNX Runtime's, and whether they agree."""
    from ranvier.compiler.cpu.target import thread_count

    counts = sorted({min(2**power, thread_count()) for power in range(thread_count().bit_length() + 1)})
    with stage(replace(WORKLOADS[name], batch=batch)) as folder:
        _export(folder)
        entered = {0: remote(_ranvier, str(folder), options.seconds, options.profile, variables=caches_in(folder))}
        entered |= {threads: remote(_onnx_runtime, str(folder), options.seconds, threads) for threads in counts}
        times = take_turns(entered, options.rounds)
        if len(times) < len(entered):
            sys.exit(f"{name} failed at batch {batch}.")
        ours, (theirs, threads) = min(times[0]), min((min(times[threads]), threads) for threads in counts)
        found, expected = np.load(folder / "ranvier.npy"), np.load(folder / "onnx.npy")
    print(_ROW.format(name, batch, f"{ours * 1e6:.1f}", f"{theirs * 1e6:.1f}", threads, f"{theirs / ours:.2f}x"))
    error = np.abs(found - expected).max() / np.abs(expected).max()
    if not error <= TOLERANCE:
        print(f"{name:<10} the outputs differ by {error:.2g} of the largest")
    return theirs / ours, bool(error <= TOLERANCE)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.inference", description=__doc__)
    contest.add_workloads(parser)
    parser.add_argument("-b", "--batch", type=int, action="append", help="(default: 1 and 64)")
    contest.add_timing(parser, seconds=0.4)
    options = parser.parse_args(arguments)
    print(f"{processor()}\n")
    print(_ROW.format("workload", "batch", "Ranvier, µs", "ONNX Runtime, µs", "threads", "speed"))
    results = {
        f"{name} at {batch}": _compare(name, batch, options)
        for name in options.workloads or WORKLOADS
        for batch in options.batch or (1, 64)
    }
    contest.summarise({name: speedup for name, (speedup, _) in results.items()})
    return 0 if all(agree for _, agree in results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
