"""Places every buffer in one arena, so that nothing is allocated while a program runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ranvier.compiler.cpu.arrays import Buffer
from ranvier.compiler.cpu.image import ARENA_SLOT, KEPT_SLOT
from ranvier.compiler.cpu.kernels.base import CACHE_LINE, Kernel
from ranvier.compiler.cpu.schedule import Bundle, Segment

_ALWAYS = (-1, 1 << 62)


class Place(NamedTuple):
    """A buffer starts at `offset` + thread x `per_thread` + a chunk's first unit x `per_unit` bytes into a slot."""

    slot: int
    offset: int = 0
    per_unit: int = 0
    per_thread: int = 0


class _Life(NamedTuple):
    buffer: Buffer
    bytes: int
    first: int
    last: int


def _pack(lives: Sequence[_Life]) -> tuple[dict[Buffer, int], int]:
    """Offsets at which no two buffers that are alive together overlap, and the bytes needed."""
    offsets: dict[Buffer, int] = {}
    alive: list[tuple[int, int, int]] = []  # start, end, last use
    total = 0
    for life in sorted(lives, key=lambda life: (life.first, -life.last, -life.bytes)):
        # The extra line lets a kernel read a whole last vector, and keeps equal buffers off the same cache sets.
        size = -(-life.bytes // CACHE_LINE) * CACHE_LINE + CACHE_LINE
        alive = sorted(block for block in alive if block[2] >= life.first)
        ends = [0, *(block[1] for block in alive)]
        gaps = [(block[0] - end, end) for end, block in zip(ends, alive, strict=False) if block[0] - end >= size]
        start = offsets[life.buffer] = min(gaps)[1] if gaps else ends[-1]
        alive.append((start, start + size, life.last))
        total = max(total, start + size)
    return offsets, total


def _timed_bundles(segments: Sequence[Segment]) -> Iterator[tuple[Bundle, int, int]]:
    """Each bundle, with the first and the last moment at which its buffers must be intact."""
    now = 0
    for segment in segments:
        start, end = now, now + len(segment.phases) - 1
        for bundles in segment.phases:
            period = _ALWAYS if segment.prepares else (start, end) if segment.rounds > 1 else (now, now)
            yield from ((bundle, *period) for bundle in bundles)
            now += 1


def plan_memory(
    segments: Sequence[Segment], scratch: dict[Kernel, list[Buffer]], threads: int
) -> tuple[dict[Buffer, Place], int, int]:
    """Where each buffer without a slot lies, the arena's size, and that of the memory kept between calls.

    A buffer that never leaves a chunk gets room for one chunk in each thread's own part, and so stays in cache.
    """
    touched: dict[Buffer, dict[Bundle, tuple[int, int]]] = defaultdict(dict)
    bundles = list(_timed_bundles(segments))
    for bundle, first, last in bundles:
        for kernel in bundle.kernels:
            for use in kernel.uses():
                if use.access.array.buffer.slot is None:
                    touched[use.access.array.buffer][bundle] = (first, last)

    private: dict[Buffer, tuple[int, int]] = {}
    private_bytes = 0
    for bundle, _, _ in bundles:
        lives, per_unit = _private_lives(bundle, touched, scratch)
        offsets, size = _pack(lives)
        private |= {buffer: (offset, per_unit.get(buffer, 0)) for buffer, offset in offsets.items()}
        private_bytes = max(private_bytes, size)

    lives = [
        _Life(buffer, buffer.bytes, min(t[0] for t in times.values()), max(t[1] for t in times.values()))
        for buffer, times in touched.items()
        if buffer not in private
    ]
    kept, kept_bytes = _pack([life for life in lives if life.first == _ALWAYS[0]])
    shared, shared_bytes = _pack([life for life in lives if life.buffer not in kept])
    places = {buffer: Place(KEPT_SLOT, offset) for buffer, offset in kept.items()}
    places |= {buffer: Place(ARENA_SLOT, offset) for buffer, offset in shared.items()}
    for buffer, (offset, step) in private.items():
        places[buffer] = Place(ARENA_SLOT, shared_bytes + offset, -step, private_bytes)
    return places, shared_bytes + threads * private_bytes, kept_bytes


def _private_lives(
    bundle: Bundle, touched: dict[Buffer, dict[Bundle, tuple[int, int]]], scratch: dict[Kernel, list[Buffer]]
) -> tuple[list[_Life], dict[Buffer, int]]:
    """The buffers that a chunk of the bundle keeps to itself, timed by kernel, and their bytes per unit."""
    positions: dict[Buffer, list[int]] = defaultdict(list)
    crossing = set()
    lives = []
    for position, kernel in enumerate(bundle.kernels):
        lives += [_Life(buffer, buffer.bytes, position, position) for buffer in scratch[kernel]]
        for use in kernel.uses():
            buffer = use.access.array.buffer
            positions[buffer].append(position)
            if len(bundle.chunks) > 1 and use.slabs(kernel.division().axis) != (0, buffer.size, 0):
                crossing.add(buffer)
    longest = max(end - begin for _, begin, end in bundle.chunks)
    per_unit = {}
    for buffer, used in positions.items():
        if buffer.slot is not None or len(touched[buffer]) > 1 or buffer in crossing:
            continue
        if len(bundle.chunks) == 1:
            lives.append(_Life(buffer, buffer.bytes, used[0], used[-1]))
        elif len(bundle.kernels) > 1:
            per_unit[buffer] = buffer.bytes // bundle.units
            lives.append(_Life(buffer, per_unit[buffer] * longest, used[0], used[-1]))
    return lives, per_unit
