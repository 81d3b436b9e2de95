"""Notices when a Python value that a trace may have baked in has changed.

From the function it follows closures, globals, attributes and containers. Of an object's attributes it follows those
whose names the code that it has reached mentions, so a counter that the step never names causes no new trace.
"""

from __future__ import annotations

import functools
import operator
import os
import random
import sys
import sysconfig
import types
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ranvier.core import Tensor
from ranvier.core.watched import Watched

ABSENT: Any = type("Absent", (), {"__repr__": lambda self: "nothing"})()
PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, type(...), np.generic)

_LIBRARY = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MACHINERY = (_LIBRARY + "core", _LIBRARY + "compiler")  # it takes tensors, and names nothing of the user's
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")} | {"<frozen"})
# Code that names one of these can reach any attribute.
_REFLECTION = {"getattr", "vars", "__dict__", "asdict", "astuple"}
# An array up to this size is compared on each call. A larger one reaches a graph through `rv.from_numpy`, as state.
_MOST_COMPARED_BYTES = 1 << 20


def same(a: Any, b: Any) -> bool:
    """Whether a trace could not tell the two apart."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return isinstance(a, PLAIN) and repr(a) == repr(b)


def _cell(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def _items(container: Any) -> tuple[Any, ...]:
    return (*container, *container.values()) if isinstance(container, dict) else tuple(container)


def _holds_items(container: Any, before: tuple[Any, ...]) -> bool:
    now = _items(container)
    return len(now) == len(before) and (all(map(operator.is_, now, before)) or same(now, before))


def _holds(read: Callable[[], Any], before: Any) -> bool:
    return bool(read() == before)


@functools.lru_cache(4096)
def _names(code: types.CodeType) -> frozenset[str]:
    names = set(code.co_names) | {x for x in code.co_consts if isinstance(x, str) and x.isidentifier()}
    return frozenset(names.union(*(_names(x) for x in code.co_consts if isinstance(x, types.CodeType))))


def _package(thing: Any) -> str:
    return (getattr(thing, "__module__", None) or "").partition(".")[0]


class Guards:
    """The values that `roots` (by name) lead to now."""

    def __init__(self, roots: Mapping[str, Any]) -> None:
        self.tensors: dict[int, str] = {}  # by id, where each tensor was found
        self.escaped: list[str] = []  # where traced tensors were found
        # Checked on every call.
        self._readers: list[functools.partial[Any]] = []
        self._expected: list[Any] = []
        self._places: list[str] = []
        # Checked only after one of them has announced a change.
        self._watched: list[tuple[str, Watched, dict[Any, Any]]] = []

        self._mentioned = {"__call__", "forward"}
        self._reflective = False
        self._packages = {_package(root) for root in roots.values()} - {"builtins", "functools"}
        self._seen: dict[int, Any] = {}
        self._pending = deque(roots.items())
        self._namespaces: list[tuple[str, Any, set[str]]] = []  # objects, and which of their attributes are done
        while self._pending:
            while self._pending:
                self._visit(*self._pending.popleft())
            for namespace in self._namespaces:
                self._follow_attributes(*namespace)
        self._watched = [
            (place, owner, self._relevant(owner)) for place, owner, _ in self._namespaces if isinstance(owner, Watched)
        ]
        del self._namespaces

    def plain_hold(self) -> bool:
        if not self._readers or all(map(operator.is_, map(operator.call, self._readers), self._expected)):
            return True
        return not any(self._plain_changes())

    def watched_hold(self) -> bool:
        return not any(self._watched_changes())

    def changes(self) -> list[str]:
        return [*self._plain_changes(), *self._watched_changes()]

    def restore(self) -> None:
        """Put back the variables and attributes that have been rebound."""
        for read, expected in zip(self._readers, self._expected, strict=True):
            if read() is expected or expected is ABSENT:
                continue
            if read.func is _cell:
                read.args[0].cell_contents = expected
            elif type(holder := getattr(read.func, "__self__", None)) is dict:
                holder[read.args[0]] = expected
        for _, owner, before in self._watched:
            now = self._relevant(owner)
            if not isinstance(owner, Mapping | list):
                for key in now.keys() - before.keys():
                    vars(owner).pop(key, None)
                vars(owner).update({key: value for key, value in before.items() if key in vars(owner)})

    def _plain_changes(self) -> Iterator[str]:
        for place, read, expected in zip(self._places, self._readers, self._expected, strict=True):
            if not same(read(), expected):
                yield place

    def _watched_changes(self) -> Iterator[str]:
        for place, owner, before in self._watched:
            now = self._relevant(owner)
            if not _holds_items(now, _items(before)):
                key = next((k for k in [*now, *before] if not same(now.get(k, ABSENT), before.get(k, ABSENT))), "")
                yield f"{place}.{key}" if isinstance(key, str) else place

    def _relevant(self, owner: Watched) -> dict[Any, Any]:
        values = owner._guarded()
        # The library's own classes may read any attribute; their common base, `Module`, reads none of a subclass's.
        ours = next(kind for kind in type(owner).__mro__ if _package(kind) == "ranvier")
        if (
            isinstance(owner, Mapping | list)
            or self._reflective
            or ours is type(owner)
            or Watched not in ours.__bases__
        ):
            return dict(values)
        return {k: v for k, v in values.items() if k in self._mentioned or isinstance(v, Watched | Tensor)}

    def _guard(self, place: str, read: functools.partial[Any], follow: bool = True) -> None:
        self._readers.append(read)
        self._expected.append(read())
        self._places.append(place)
        if follow:
            self._pending.append((place, self._expected[-1]))

    def _is_foreign(self, thing: Any, path: str | None) -> bool:
        """Whether code belongs to Python or to an installed package that has no part in the model."""
        return path is None or (path.startswith(_INSTALLED) and _package(thing) not in self._packages | {"ranvier"})

    def _visit(self, place: str, value: Any) -> None:
        if isinstance(value, PLAIN) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, Tensor):
            self.tensors[id(value)] = place
            self.escaped += [] if isinstance(value._data, np.ndarray) else [place]
        elif isinstance(value, Watched):
            self._packages.add(_package(type(value)))
            self._add_object(place, value)
        elif isinstance(value, types.FunctionType):
            self._visit_function(place, value)
        elif isinstance(value, types.MethodType):
            self._pending += [(place, value.__func__), ("self", value.__self__)]
        elif isinstance(value, staticmethod | classmethod | property | functools.cached_property | functools.partial):
            self._pending += [
                (place, getattr(value, name, None)) for name in ("__func__", "fget", "func", "args", "keywords")
            ]
        elif isinstance(value, tuple | frozenset | list | set | dict | deque):
            if not isinstance(value, tuple | frozenset):
                self._guard(place, functools.partial(_holds_items, value, _items(value)), follow=False)
            pairs = value.items() if isinstance(value, dict) else enumerate(value)
            self._pending += [(f"{place}[{key!r}]", item) for key, item in pairs if not isinstance(item, PLAIN)]
        elif isinstance(value, np.ndarray):
            if value.nbytes <= _MOST_COMPARED_BYTES:
                self._guard(place, functools.partial(_holds, value.tobytes, value.tobytes()), follow=False)
        elif isinstance(value, np.random.Generator | random.Random | np.random.RandomState):
            read = functools.partial(_random_state, value)
            self._guard(place, functools.partial(_holds, read, read()), follow=False)
        elif isinstance(value, types.ModuleType):
            if value.__name__ == "__main__" or not self._is_foreign(
                types.SimpleNamespace(__module__=value.__name__), vars(value).get("__file__")
            ):
                self._namespaces.append((place, value, set()))
        elif isinstance(value, type):
            module = sys.modules.get(value.__module__)
            if value.__module__ == "__main__" or not self._is_foreign(value, getattr(module, "__file__", None)):
                self._namespaces.append((value.__name__, value, set()))
            self._pending += [(place, base) for base in value.__bases__]
        else:
            self._add_object(place, value)

    def _add_object(self, place: str, value: Any) -> None:
        self._pending += [(place, type(value)), (place, getattr(value, "__dict__", {}).get("__wrapped__"))]
        if isinstance(value, Watched) or not type(value).__module__.startswith(
            ("ranvier.compiler", "ranvier.core.dtypes", "logging")
        ):
            self._namespaces.append((place, value, set()))

    def _visit_function(self, place: str, function: types.FunctionType) -> None:
        code = function.__code__
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        if code.co_filename.startswith(_MACHINERY) or self._is_foreign(function, code.co_filename):
            # It may still be a decorator around the user's function.
            self._pending += [(place, _cell(cell)) for _, cell in cells if isinstance(_cell(cell), types.FunctionType)]
            return
        names, ours = _names(code), code.co_filename.startswith(_LIBRARY)
        self._mentioned |= names
        self._reflective |= not ours and not names.isdisjoint(_REFLECTION)
        self._pending += [(place, function.__defaults__), (place, tuple((function.__kwdefaults__ or {}).values()))]
        for name, cell in cells:
            if name != "__class__":
                self._guard(name, functools.partial(_cell, cell))
        for name in sorted(names & function.__globals__.keys()):
            if not ours:
                self._guard(name, functools.partial(function.__globals__.get, name, ABSENT))
            elif isinstance(function.__globals__[name], types.FunctionType | types.ModuleType):
                self._pending.append((name, function.__globals__[name]))

    def _follow_attributes(self, place: str, owner: Any, done: set[Any]) -> None:
        if isinstance(owner, Watched):
            for key, value in self._relevant(owner).items():
                if key not in done:
                    done.add(key)
                    self._pending.append((f"{place}.{key}" if isinstance(key, str) else place, value))
            return
        is_code = isinstance(owner, type | types.ModuleType)
        home = owner.__name__ if isinstance(owner, types.ModuleType) else owner.__module__ if is_code else ""
        attributes = getattr(owner, "__dict__", {})
        slots = [] if is_code else [name for kind in type(owner).__mro__ for name in vars(kind).get("__slots__", ())]
        shadowable = (
            [] if is_code else [k for k, v in vars(type(owner)).items() if isinstance(v, PLAIN) and k[:2] != "__"]
        )
        for name in [*attributes, *slots, *shadowable]:
            operator_method = isinstance(owner, type) and name.startswith("__") and name not in ("__init__", "__repr__")
            if name in done or not (name in self._mentioned or operator_method or (self._reflective and not is_code)):
                continue
            done.add(name)
            if name in slots:
                self._guard(f"{place}.{name}", functools.partial(getattr, owner, name, ABSENT))
            elif home.partition(".")[0] == "ranvier" or operator_method:  # nobody rebinds these; follow only their code
                if isinstance(
                    attributes[name], types.FunctionType | types.ModuleType | property | staticmethod | classmethod
                ):
                    self._pending.append((f"{place}.{name}", attributes[name]))
            else:
                self._guard(f"{place}.{name}", functools.partial(attributes.get, name, ABSENT))


def _random_state(generator: Any) -> bytes:
    import pickle

    return pickle.dumps(generator)


def global_random_states() -> Sequence[Any]:
    """Those of Python and NumPy. A trace that moves one has baked a single draw into the program."""
    return random.getstate(), _random_state(np.random.get_state()) if "numpy.random" in sys.modules else None
