"""Time large matrix products and convolutions, as a share of the measured peak of the same instruction set.

Both operands are arguments, so packing them counts. Images are channels-last, as they are between a network's layers.
"""

from __future__ import annotations

import argparse
import math
import statistics
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import ranvier as rv
from benchmarks import contest
from benchmarks.measure import arithmetic_peak, medians, processor
from benchmarks.processes import remote, take_turns

MATMULS = [(1024, 1024, 1024), (1000, 1000, 1000), (2048, 2048, 2048), (4096, 768, 500), (256, 3001, 4096)]
# The batch, the channels in and out, the image's side and the kernel's.
CONVOLUTIONS = [(16, 64, 64, 56, 3), (32, 128, 128, 28, 3), (32, 256, 256, 14, 3), (24, 100, 150, 30, 3)]


def _rates(
    function: Callable[..., Any], shapes: list[tuple[int, ...]], seconds: float, profile: bool
) -> Iterator[float]:
    """GFLOP/s, where each element of the result is a sum over one row or filter of the second operand."""
    rng = np.random.default_rng(0)
    operands = [rv.tensor(rng.standard_normal(shape, np.float32)) for shape in shapes]
    compiled = rv.compile(function)
    flops = 2 * compiled(*operands).numel() * math.prod(shapes[1][1:])
    if profile:
        print(rv.profile(compiled, *operands))
    return (flops / median / 1e9 for median in medians(compiled, [operands], seconds))


def _matmul(sizes: list[int], seconds: float, profile: bool) -> Iterator[float]:
    rows, columns, depth = sizes
    return _rates(rv.nn.functional.linear, [(rows, depth), (columns, depth)], seconds, profile)


def _convolution(sizes: list[int], seconds: float, profile: bool) -> Iterator[float]:
    batch, before, after, side, kernel = sizes

    def convolve(images: rv.Tensor, weight: rv.Tensor) -> rv.Tensor:
        return rv.nn.functional.conv2d(images.permute(0, 3, 1, 2), weight, padding=kernel // 2).permute(0, 2, 3, 1)

    return _rates(convolve, [(batch, side, side, before), (after, before, kernel, kernel)], seconds, profile)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.products", description=__doc__)
    parser.add_argument("--cpu", default="x86-64-v3", help="the value of RANVIER_CPU (default: %(default)s)")
    contest.add_timing(parser, seconds=0.5)
    options = parser.parse_args()
    variables = {"RANVIER_CPU": options.cpu}
    kinds: dict[str, tuple[Any, list[Any]]] = {
        "Matmul: rows, columns, depth": (_matmul, MATMULS),
        "Convolution: batch, channels in, out, side, kernel": (_convolution, CONVOLUTIONS),
    }
    entered: dict[Any, Any] = {"peak": (arithmetic_peak(variables) for _ in range(options.rounds))}
    for function, cases in kinds.values():
        entered |= {x: remote(function, x, options.seconds, options.profile, variables=variables) for x in cases}
    rates = {name: max(values) for name, values in take_turns(entered, options.rounds).items()}
    if len(rates) < len(entered):
        sys.exit("A measurement failed.")
    print(f"{processor()} as {options.cpu}, multiply-add peak {rates['peak']:.0f} GFLOP/s in float32")
    for title, (_, cases) in kinds.items():
        print(f"\n{title}")
        for sizes in cases:
            print(f"{sizes!s:<26} {rates[sizes]:5.0f} GFLOP/s {rates[sizes] / rates['peak']:5.0%}")
        print(f"{'geometric mean':<40} {statistics.geometric_mean(map(rates.__getitem__, cases)) / rates['peak']:5.0%}")


if __name__ == "__main__":
    main()
