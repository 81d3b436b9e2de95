"""Notices when a Python value that a trace may have baked in has changed, and repeats what the trace changed."""

from __future__ import annotations

import operator
import pickle
import random
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ranvier.compiler.reach import ABSENT, PLAIN, Reach
from ranvier.core.errors import TraceError
from ranvier.core.watched import Watched, structure_changed

# An array up to this size is compared on each call whatever the function does with it.
_SMALL_ARRAY_BYTES = 1 << 16


def same(a: Any, b: Any) -> bool:
    """Whether a trace could not tell the two apart."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return isinstance(a, PLAIN) and repr(a) == repr(b)


def _items(container: Any) -> tuple[Any, ...]:
    return (*container, *container.values()) if isinstance(container, dict) else tuple(container)


def _holds_items(container: Any, before: tuple[Any, ...]) -> bool:
    now = _items(container)
    return len(now) == len(before) and (all(map(operator.is_, now, before)) or same(now, before))


def _contents(array: np.ndarray[Any, Any]) -> Any:
    if array.nbytes <= _SMALL_ARRAY_BYTES or array.dtype.hasobject:
        return array.tobytes()
    return zlib.crc32(np.ascontiguousarray(array).view(np.uint8).data)


def _set_attribute(owner: Watched, key: str, value: Any) -> None:
    if value is ABSENT:
        del vars(owner)[key]
    else:
        vars(owner)[key] = value
    structure_changed()


class Rebinding(NamedTuple):
    write: Callable[[Any], None]
    before: Any
    after: Any


def undo(rebindings: Sequence[Rebinding]) -> None:
    for write, before, _ in rebindings:
        # A global that did not exist before stays, but holds nothing of the trace.
        write(before if before is not ABSENT or getattr(write, "func", None) is _set_attribute else None)


class Guards:
    """Remembers, before a trace, the values that `roots` (by name) lead to."""

    def __init__(self, roots: Mapping[str, Any]) -> None:
        self.reach = reach = Reach(roots)
        drawn = [x for x in reach.iterators if "next" in reach.mentioned_by_user or reach.is_opened(x)]
        if drawn:
            raise TraceError(
                f"The function can draw from the iterator `{drawn[0]}`, and a compiled program would repeat "
                "the first item for ever. Call next() outside the function and pass the item in."
            )
        # Checked on every call: the variables, then tests of what can change without being rebound.
        self._places = [variable.place for variable in reach.variables]
        self._readers = [variable.read for variable in reach.variables]
        self._expected = [read() for read in self._readers]
        for place, container in reach.containers:
            self._require(place, partial(_holds_items, container, _items(container)))
        for place, attributes in reach.open_objects:
            self._require_same(place, attributes.__len__)
        for place, generator in reach.generators:
            self._require_same(place, partial(pickle.dumps, generator))
        self._large_arrays: dict[int, np.ndarray[Any, Any]] = {}  # by the position of their test
        for place, array in reach.arrays:
            large = array.nbytes > _SMALL_ARRAY_BYTES
            if not large or (array.flags.writeable and reach.is_opened(place)):
                self._large_arrays |= {len(self._readers): array} if large else {}
                self._require_same(place, partial(_contents, array))
        # Checked only after one of them has announced a change.
        self._watched = [(place, owner, reach.attributes_of(owner)) for place, owner in reach.watched]

    def _require(self, place: str, test: Callable[[], bool]) -> None:
        self._places.append(place)
        self._readers.append(test)
        self._expected.append(True)

    def _require_same(self, place: str, read: Callable[[], Any]) -> None:
        before = read()
        self._require(place, lambda: read() == before)

    def trust_large_arrays(self, live: Sequence[np.ndarray[Any, Any]]) -> None:
        """After the trace: stop checking those that were made into tensors whole, which the program reads itself."""
        for position, array in reversed(self._large_arrays.items()):
            if any(other.nbytes == array.nbytes and np.may_share_memory(array, other) for other in live):
                del self._places[position], self._readers[position], self._expected[position]

    def plain_hold(self) -> bool:
        if not self._readers or all(map(operator.is_, map(operator.call, self._readers), self._expected)):
            return True
        return not any(True for _ in self._plain_changes())

    def watched_hold(self) -> bool:
        return not any(True for _ in self._watched_changes())

    def changes(self) -> list[str]:
        found = [self._places[index] for index in self._plain_changes()]
        return found + [
            f"{place}.{key}" if isinstance(key, str) else place for place, _, key, *_ in self._watched_changes()
        ]

    def _plain_changes(self) -> Iterator[int]:
        return (i for i, read in enumerate(self._readers) if not same(read(), self._expected[i]))

    def _watched_changes(self) -> Iterator[tuple[str, Watched, Any, Any, Any]]:
        """Place, owner, key, and the values before and now. If only the order has changed, the key is None."""
        for place, owner, before in self._watched:
            now = self.reach.attributes_of(owner)
            if not _holds_items(now, _items(before)):
                pairs = [(key, before.get(key, ABSENT), now.get(key, ABSENT)) for key in {**before, **now}]
                changed = [pair for pair in pairs if not same(*pair[1:])] or [(None, None, None)]
                yield from ((place, owner, *pair) for pair in changed)

    def rebindings(self) -> tuple[list[Rebinding], bool]:
        """After the trace: the variables and attributes that it rebound, and whether doing the same repeats all of it.

        It does not if the trace changed a container, or made an object that each call would have to make anew.
        """
        found, complete = [], True
        for index in self._plain_changes():
            if index < len(self.reach.variables):
                variable = self.reach.variables[index]
                found.append(Rebinding(variable.write, self._expected[index], variable.read()))
            else:
                complete = False
        for _, owner, key, before, now in self._watched_changes():
            if (
                isinstance(key, str)
                and not isinstance(owner, Mapping | list)
                and same(vars(owner).get(key, ABSENT), now)
            ):
                found.append(Rebinding(partial(_set_attribute, owner, key), before, now))
            else:
                complete = False
        return found, complete and all(self._existed(rebinding.after) for rebinding in found)

    def _existed(self, value: Any) -> bool:
        return (
            all(map(self._existed, value))
            if isinstance(value, tuple)
            else isinstance(value, PLAIN) or id(value) in self.reach.seen
        )


def global_random_states() -> Sequence[Any]:
    """Those of Python and NumPy. A trace that moves one has baked a single draw into the program."""
    return random.getstate(), pickle.dumps(np.random.get_state()) if "numpy.random" in sys.modules else None
