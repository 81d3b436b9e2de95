"""Time one training step (forward, cross-entropy, backward, AdamW) in Ranvier and in its peers.

Each contestant has a process of its own. They take turns, and each keeps its best median of single calls from Python.
All start from the same weights and data, and their first losses must agree. Compile time is what the first step takes
beyond the median: once with empty caches, and once more in a new process.
"""

from __future__ import annotations

import argparse
import sys

from benchmarks import contest
from benchmarks.workloads import WORKLOADS


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.steps", description=__doc__)
    contest.add_workloads(parser)
    contest.add_options(parser, seconds=0.7)
    parser.add_argument("--no-cached", action="store_true", help="skip the compile time with filled caches")
    options = parser.parse_args(arguments)
    chosen = {name: WORKLOADS[name] for name in options.workloads or WORKLOADS}
    return contest.run(chosen, options, cached=not options.no_cached)


if __name__ == "__main__":
    sys.exit(main())
