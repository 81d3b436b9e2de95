"""Time large matrix products and convolutions, as a share of the measured peak of the same instruction set.

Both operands are arguments, so packing them counts. Images are channels-last, as they are between a network's layers.
"""

from __future__ import annotations

import argparse
import math
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

import ranvier as rv
from benchmarks import contest
from benchmarks.measure import arithmetic_peak, in_new_process, median_time, processor

MATMULS = [(1024, 1024, 1024), (1000, 1000, 1000), (2048, 2048, 2048), (4096, 768, 500), (256, 3001, 4096)]
# The batch, the channels in and out, the image's side and the kernel's.
CONVOLUTIONS = [(16, 64, 64, 56, 3), (32, 128, 128, 28, 3), (32, 256, 256, 14, 3), (24, 100, 150, 30, 3)]


def _rate(function: Callable[..., Any], shapes: list[tuple[int, ...]], seconds: float, profile: bool) -> float:
    """GFLOP/s, where each element of the result is a sum over one row or filter of the second operand."""
    rng = np.random.default_rng(0)
    operands = [rv.tensor(rng.standard_normal(shape, np.float32)) for shape in shapes]
    compiled = rv.compile(function)
    flops = 2 * compiled(*operands).numel() * math.prod(shapes[1][1:])
    median_time(compiled, [operands], seconds / 4)  # warm up
    median = median_time(compiled, [operands], seconds)
    if profile:
        print(rv.profile(compiled, *operands))
    return flops / median / 1e9


def _matmul(sizes: list[int], seconds: float, profile: bool) -> float:
    rows, columns, depth = sizes
    return _rate(rv.nn.functional.linear, [(rows, depth), (columns, depth)], seconds, profile)


def _convolution(sizes: list[int], seconds: float, profile: bool) -> float:
    batch, before, after, side, kernel = sizes

    def convolve(images: rv.Tensor, weight: rv.Tensor) -> rv.Tensor:
        return rv.nn.functional.conv2d(images.permute(0, 3, 1, 2), weight, padding=kernel // 2).permute(0, 2, 3, 1)

    return _rate(convolve, [(batch, side, side, before), (after, before, kernel, kernel)], seconds, profile)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.products", description=__doc__)
    parser.add_argument("--cpu", default="x86-64-v3", help="the value of RANVIER_CPU (default: %(default)s)")
    contest.add_seconds(parser, 1)
    contest.add_profile(parser)
    options = parser.parse_args()
    variables = {"RANVIER_CPU": options.cpu}
    peak = arithmetic_peak(variables)
    print(f"{processor()} as {options.cpu}, multiply-add peak {peak:.0f} GFLOP/s in float32")
    for title, function, cases in (
        ("Matmul: rows, columns, depth", _matmul, MATMULS),
        ("Convolution: batch, channels in, out, side, kernel", _convolution, CONVOLUTIONS),
    ):
        print(f"\n{title}")
        rates = []
        for sizes in cases:
            rates.append(in_new_process(function, sizes, options.seconds, options.profile, variables=variables))
            print(f"{sizes!s:<26} {rates[-1]:5.0f} GFLOP/s {rates[-1] / peak:5.0%}")
        print(f"{'geometric mean':<40} {statistics.geometric_mean(rates) / peak:5.0%}")


if __name__ == "__main__":
    main()
