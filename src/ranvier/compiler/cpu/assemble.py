"""From a graph to an image: object code, and the table that tells the runtime how to run it."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from ranvier.compiler.cpu import jit
from ranvier.compiler.cpu.arrays import Buffer
from ranvier.compiler.cpu.dependencies import writes_state
from ranvier.compiler.cpu.fuse import fuse
from ranvier.compiler.cpu.image import ERRORS_SLOT, Image
from ranvier.compiler.cpu.kernels.base import Code, Kernel
from ranvier.compiler.cpu.language import Function
from ranvier.compiler.cpu.lower import Lowering
from ranvier.compiler.cpu.memory import Place, plan_memory
from ranvier.compiler.cpu.schedule import Bundle, Scheduler, Segment
from ranvier.compiler.cpu.target import Target
from ranvier.compiler.graph import Graph
from ranvier.core.dtypes import int64

# A program of fewer cycles than this per thread is over before other threads could help.
_WORTH_A_THREAD = 25_000


@dataclass
class Call:
    """One use of a kernel in the program."""

    kernel: Kernel
    code: Code
    bundle: Bundle
    runs: int  # in one step
    phase: int


@dataclass
class Assembly:
    """A program as far as LLVM's text, which is enough to explain it."""

    target: Target
    threads: int
    segments: list[Segment]
    calls: list[Call]
    functions: list[Function]
    checks: list[tuple[str, int]]

    def image(self) -> Image:
        places, arena_bytes, kept_bytes = plan_memory(
            self.segments, {c.kernel: c.code.scratch for c in self.calls}, self.threads
        )
        return Image(
            code=jit.object_code(jit.module_text(self.functions), self.target),
            table=_table(self, places),
            functions=len(self.functions),
            calls=len(self.calls),
            arena_bytes=arena_bytes,
            kept_bytes=kept_bytes,
            checks=self.checks,
        )


def assemble(graph: Graph, target: Target, threads: int) -> Assembly:
    always_split = os.environ.get("RANVIER_SPLIT") == "always"
    lowering = Lowering(graph, target, threads)
    worth = max(
        1, int(sum(k.cycles(target) * (k.loop.length if k.loop else 1) for k in lowering.kernels) / _WORTH_A_THREAD)
    )
    if worth < threads and not always_split:
        threads = worth
        lowering = Lowering(graph, target, threads)
    settled = [lowering.inputs[graph.inputs[index]].array for index in graph.settled]
    segments = Scheduler(target, threads, always_split).schedule(fuse(lowering.kernels, target), settled)

    errors = Buffer(1 + 2 * len(lowering.checks), int64, ERRORS_SLOT)
    calls = []
    distinct: dict[str, Function] = {}
    phases = [(segment, bundles) for segment in segments for bundles in segment.phases]
    for phase, (segment, bundles) in enumerate(phases):
        for bundle in bundles:
            for kernel in bundle.kernels:
                code = Code(kernel, target, bundle.span(kernel), errors)
                kernel.emit(code)
                code.f = distinct.setdefault(code.f.text(), code.f)
                calls.append(
                    Call(kernel, code, bundle, 0 if segment.prepares else segment.rounds * bundle.rounds, phase)
                )
    for number, function in enumerate(distinct.values()):
        function.name = f"kernel{number}"
    return Assembly(target, threads, segments, calls, list(distinct.values()), lowering.checks)


def _table(assembly: Assembly, places: dict[Buffer, Place]) -> np.ndarray[Any, Any]:
    """The records that `image.py` describes."""
    table = [assembly.threads, 0, 0]
    numbers = {function: number for number, function in enumerate(assembly.functions)}
    calls_of: dict[Bundle, list[int]] = {}
    for number, call in enumerate(assembly.calls):
        bounds = calls_of.setdefault(call.bundle, [len(table), 0])
        scale = call.kernel.division().units // call.bundle.units
        table += [numbers[call.code.f], scale, writes_state(call.kernel), number, len(call.code.arguments)]
        for access in call.code.arguments:
            buffer, size = access.array.buffer, access.dtype.itemsize
            place = places[buffer] if buffer.slot is None else Place(buffer.slot)
            table += [
                place.slot,
                place.offset + access.offset * size,
                access.step * size,
                place.per_unit,
                place.per_thread,
            ]
        bounds[1] = len(table)

    segment_records = []
    for segment in assembly.segments:
        phase_records = []
        for bundles in segment.phases:
            phase_records += [sum(len(bundle.chunks) for bundle in bundles), len(table)]
            for thread in range(assembly.threads):
                # Long chunks first, so that what is left to take over at the end is short.
                for bundle in sorted(bundles, key=lambda bundle: -bundle.cycles / len(bundle.chunks)):
                    for owner, begin, end in bundle.chunks:
                        table += [*calls_of[bundle], begin, end, bundle.rounds] if owner == thread else []
                phase_records.append(len(table))
        segment_records += [segment.rounds, segment.prepares, len(table), len(segment.phases)]
        table += phase_records
    table[1:3] = len(table), len(table) + len(segment_records)
    return np.array(table + segment_records, np.int64)
