"""Decides what runs on which thread, and where threads must wait for each other.

Kernels that pass each other the same rows form a bundle, and a thread takes a chunk of those rows through the whole
bundle without waiting, while they are in its cache. Bundles that need nothing of each other share a phase, and the
threads meet only between phases.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from math import gcd, lcm

from ranvier.compiler.cpu.arrays import Array
from ranvier.compiler.cpu.dependencies import Dependencies, Item, conflicts, writes_state
from ranvier.compiler.cpu.kernels.base import Division, Kernel, Span
from ranvier.compiler.cpu.kernels.packing import Pack
from ranvier.compiler.cpu.kernels.product import Product
from ranvier.compiler.cpu.target import Target
from ranvier.core.graph import Loop

# In cycles: what a meeting of the threads costs, with the cache lines that then change hands.
_MEETING = 2_000
# A chunk this long can be taken over from a slow core at little cost.
_CHUNK = 300_000
# A meeting costs nothing beside a phase this long, and lets memory be used again.
_LONG_PHASE = 3_000_000


@dataclass(eq=False)
class Bundle:
    kernels: list[Kernel]
    cycles: float
    units: int  # divides the units of each kernel
    rounds: int = 1  # more if each chunk runs a whole loop by itself
    chunks: list[tuple[int, int, int]] = field(default_factory=list)  # thread, begin, end

    def span(self, kernel: Kernel) -> Span:
        scale = kernel.division().units // self.units
        ranges = [(begin * scale, end * scale) for _, begin, end in self.chunks]
        lengths = [end - begin for begin, end in ranges]
        return Span(
            ranges[0] if len(ranges) == 1 else None, gcd(*(end for _, end in ranges)), min(lengths), max(lengths)
        )


@dataclass
class Segment:
    """Phases, each a list of bundles, that run in order `rounds` times."""

    phases: list[list[Bundle]]
    rounds: int = 1
    prepares: bool = False  # it reads only weights, and runs only when they have changed


@dataclass
class _Phase:
    bundles: list[Bundle] = field(default_factory=list)
    loops: list[Segment] = field(default_factory=list)  # they follow the bundles


class Scheduler:
    def __init__(self, target: Target, threads: int, always_split: bool = False) -> None:
        self.target, self.threads = target, threads
        self._meeting = 0 if always_split else _MEETING

    def schedule(self, kernels: list[Kernel], settled: Iterable[Array]) -> list[Segment]:
        """The program. Work on the `settled` inputs alone goes into a first segment that `prepares`."""
        early = _settled_kernels(Dependencies(kernels), set(settled))
        segments = [Segment([p.bundles for p in self._phases(Dependencies(early), None)], prepares=True)]
        for phase in self._phases(Dependencies([k for k in kernels if k not in early]), None):
            if segments[-1].prepares or segments[-1].rounds > 1:
                segments.append(Segment([]))
            segments[-1].phases += [phase.bundles] if phase.bundles else []
            segments += phase.loops
        for segment in segments:
            for bundles in segment.phases:
                self._deal(bundles)
        return [segment for segment in segments if segment.phases]

    def _phases(self, dependencies: Dependencies, scope: Loop | None) -> list[_Phase]:
        """Each item goes into the first phase that it can."""
        phases: list[_Phase] = []
        number: dict[Item, int] = {}
        bundle_of: dict[Item, Bundle] = {}
        ordered = dependencies.ordered(scope)
        for item, needs in ordered.items():
            latest = max((number[x] for x in needs), default=-1)
            number[item] = latest + 1
            phases += [_Phase() for _ in range(latest + 2 - len(phases))]
            if isinstance(item, Loop):
                self._add_loop(phases[latest + 1], item, [p.bundles for p in self._phases(dependencies, item)])
                continue
            bundle = Bundle([item], item.cycles(self.target), item.division().units)
            near = [x for x in needs if number[x] == latest]
            if near and all(x in bundle_of for x in near):
                others = list(dict.fromkeys(bundle_of[x] for x in near))
                if joined := self._joined(others, bundle, [x for x in near if isinstance(x, Kernel)]):
                    number[item], bundle = latest, joined
                    phases[latest].bundles = [x for x in phases[latest].bundles if x not in others]
            phases[number[item]].bundles.append(bundle)
            bundle_of.update(dict.fromkeys(bundle.kernels, bundle))
        _delay_preparations(phases, ordered, number)
        return [phase for phase in phases if phase.bundles or phase.loops]

    def _add_loop(self, phase: _Phase, loop: Loop, body: list[list[Bundle]]) -> None:
        if len(body) > 1:
            phase.loops.append(Segment(body, loop.length))
        else:  # no thread reads another's rows, so each runs all rounds without meeting
            phase.bundles += [Bundle(x.kernels, x.cycles * loop.length, x.units, loop.length) for x in body[0]]

    def _joined(self, others: list[Bundle], new: Bundle, needs: list[Kernel]) -> Bundle | None:
        """One bundle of `others` and the kernel of `new`, if that takes less time than a meeting between them."""
        (kernel,) = new.kernels
        bundles = [*others, new]
        kernels = [k for bundle in bundles for k in bundle.kernels]
        cycles = sum(bundle.cycles for bundle in bundles)
        if isinstance(kernel, Product) and cycles - new.cycles > _LONG_PHASE * self.threads:
            return None
        units = 1
        if all(_passes_rows(earlier, kernel) for earlier in needs):
            units = gcd(*(bundle.units for bundle in bundles), *(k.division().parts for k in kernels))
        joined = Bundle(kernels, cycles, units)
        lost = self._time(joined) - sum(self._time(bundle) for bundle in bundles)
        return joined if lost <= max(self._meeting, 0.02 * self._time(joined), 1e-6) else None

    def _sharers(self, bundle: Bundle) -> int:
        """How many threads a bundle is worth."""
        return max(1, min(self.threads, bundle.units, int(bundle.cycles / max(self._meeting, 1e-9))))

    def _time(self, bundle: Bundle) -> float:
        return bundle.cycles * -(-bundle.units // self._sharers(bundle)) / bundle.units

    def _deal(self, bundles: Sequence[Bundle]) -> None:
        """Cut a phase's bundles into chunks. Thread t always gets share t, so rows stay in one core's cache."""
        load = [0.0] * self.threads
        for bundle in sorted(bundles, key=lambda bundle: (-self._sharers(bundle), -bundle.cycles)):
            count = self._sharers(bundle)
            owners = sorted(sorted(range(self.threads), key=load.__getitem__)[:count])
            divisions = [kernel.division() for kernel in bundle.kernels]
            grain = lcm(*(x.grain // gcd(x.grain, x.units // bundle.units) for x in divisions))
            coarse = grain if bundle.units >= 12 * grain * count or bundle.units % (grain * count) == 0 else 1
            steps = -(-bundle.units // coarse)
            bounds = [min(steps * i // count * coarse, bundle.units) for i in range(count + 1)]
            length = self._chunk_length(bundle, divisions, grain)
            for owner, (begin, end) in zip(owners, pairwise(bounds), strict=True):
                cuts = [*range(begin, max(end - length // 2, begin + 1), length), end]
                bundle.chunks += [(owner, *pair) for pair in pairwise(cuts)]
                load[owner] += bundle.cycles * (end - begin) / bundle.units

    def _chunk_length(self, bundle: Bundle, divisions: list[Division], grain: int) -> int:
        """Short enough for its rows to stay in cache and for taking over, long enough to reuse the weights."""
        if bundle.rounds > 1:
            return bundle.units
        pieces = min(bundle.cycles / _CHUNK, 8 * self.threads) if self.threads > 1 else 1
        if len(bundle.kernels) > 1:
            pairs = zip(bundle.kernels, divisions, strict=True)
            touched = max(sum(use.bytes for use in kernel.uses() if use.slabs(x.axis)) for kernel, x in pairs)
            pieces = max(pieces, min(touched / (self.target.l2_bytes / 2), 256))
        least = max(-(-16 * x.grain * bundle.units // x.units) if x.grain > 1 else 1 for x in divisions)
        return -(-max(least, int(bundle.units / max(pieces, 1))) // grain) * grain


def _passes_rows(earlier: Kernel, later: Kernel) -> bool:
    """Whether any fraction of `later` needs only the same fraction of `earlier`."""
    if earlier.checks_indices() and writes_state(later):
        return False
    first_axis, second_axis = earlier.division().axis, later.division().axis
    return all(
        a.slabs(first_axis) and a.slabs(first_axis) == b.slabs(second_axis) for a, b in conflicts(earlier, later)
    )


def _delay_preparations(phases: list[_Phase], ordered: dict[Item, list[Item]], number: dict[Item, int]) -> None:
    """Move packing and filling to just before their first use, so that their memory is neither held nor cold."""
    first_use: dict[Item, int] = {}
    for item, needs in ordered.items():
        for earlier in needs:
            first_use[earlier] = min(first_use.get(earlier, len(phases)), number[item])
    for bundle in list(phases[0].bundles) if phases else ():
        kernel, *others = bundle.kernels
        prepares = bundle.rounds == 1 and not others and (isinstance(kernel, Pack) or not kernel.reads())
        if prepares and first_use.get(kernel, 0) > 1:
            phases[0].bundles.remove(bundle)
            phases[first_use[kernel] - 1].bundles.append(bundle)


def _settled_kernels(dependencies: Dependencies, settled: set[Array]) -> list[Kernel]:
    """The kernels whose results can be kept from call to call while the `settled` arrays stay as they are."""
    replaced = {array.replaces for array in dependencies.writers}
    found = []
    for kernel in dependencies.ordered(None) if settled else ():
        if isinstance(kernel, Loop) or kernel.checks_indices() or not kernel.reads():
            continue
        own = all(
            a.buffer.slot is None and a.replaces is None and a not in replaced and dependencies.writers[a] == [kernel]
            for a in kernel.writes()
        )
        if own and settled.issuperset(kernel.reads()):
            found.append(kernel)
            settled.update(kernel.writes())
    return found
