"""What RANVIER_DEBUG prints: 1 each trace and why, 2 also each kernel's time, 3 also the graph, 4 also LLVM's IR."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import Any

from ranvier.compiler.profiler import timed
from ranvier.compiler.program import Program
from ranvier.core import Tensor


def level() -> int:
    setting = os.environ.get("RANVIER_DEBUG") or "0"
    if setting not in ("0", "1", "2", "3", "4"):
        raise ValueError(f"RANVIER_DEBUG={setting} must be a number from 0 to 4")
    return int(setting)


def _say(text: object) -> None:
    print(text, file=sys.stderr)


def compiled(name: str, program: Program, reason: str, seconds: float) -> None:
    image = program.executable.image
    _say(
        f"ranvier: compiled `{name}` in {seconds:.2f} s because {reason}: {image.calls} calls of {image.functions} "
        f"kernels, {image.threads} thread(s), {(image.arena_bytes + image.kept_bytes) / 1e6:.1f} MB of working memory"
    )
    if level() >= 3:
        _say(program.capture.graph.describe(origins=True))
    if level() >= 4:
        assembly = program.executable.assembly()
        for function in assembly.functions:
            call = next(call for call in assembly.calls if call.code.f is function)
            _say(f"; {call.kernel.describe()}\n{function.text()}")


def run(name: str, program: Program, tensors: Sequence[Tensor], steps: int) -> Any:
    if level() < 2:
        return program.run(tensors, steps)
    result, profile = timed(program, tensors, steps)
    _say(f"ranvier: `{name}`\n{profile.table(by_time=False)}")
    return result
