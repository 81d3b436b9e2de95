"""Finds the Python values that a function can reach, any of which a trace may bake in.

It follows closures, globals, attributes and containers. Of an object's attributes it follows those whose names the code
that it has reached mentions, so a counter that the step never names causes no new trace.
"""

from __future__ import annotations

import builtins
import functools
import io
import os
import random
import sys
import sysconfig
import types
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ranvier.compiler.bytecode import names_in
from ranvier.core import Tensor
from ranvier.core.dtypes import DType
from ranvier.core.watched import Watched

ABSENT: Any = type("Absent", (), {"__repr__": lambda self: "nothing"})()
PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, type(...), np.generic, DType)

_LIBRARY = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MACHINERY = (_LIBRARY + "core", _LIBRARY + "compiler")  # it takes tensors, and names nothing of the user's
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")} | {"<frozen"})
# Code that names one of these can reach any attribute.
_REFLECTION = {"getattr", "vars", "__dict__", "asdict", "astuple"}
_CODE = (types.FunctionType, types.ModuleType, property, staticmethod, classmethod)


class Variable(NamedTuple):
    """A name that can be bound to another value."""

    place: str
    read: Callable[[], Any]
    write: Callable[[Any], None]


def _read_cell(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def _package(thing: Any) -> str:
    name = thing.__name__ if isinstance(thing, types.ModuleType) else getattr(thing, "__module__", None)
    return (name or "").partition(".")[0]


class Reach:
    """What `roots` lead to now. Each finding comes with its place: how the user would spell it."""

    def __init__(self, roots: Mapping[str, Any]) -> None:
        self.variables: list[Variable] = []
        self.containers: list[tuple[str, Any]] = []  # lists, sets, dicts and deques
        self.open_objects: list[tuple[str, dict[str, Any]]] = []  # attributes of objects that could be given more
        self.watched: list[tuple[str, Watched]] = []
        self.arrays: list[tuple[str, np.ndarray[Any, Any]]] = []
        self.generators: list[tuple[str, Any]] = []  # of random numbers
        self.iterators: list[str] = []
        self.tensors: dict[int, str] = {}  # by id
        self.escaped: list[str] = []  # tensors left over from a trace
        self.seen: dict[int, Any] = {}

        self.mentioned = {"__call__", "forward", "backward", "setup_context"}
        self.mentioned_by_user: set[str] = set()
        self.opened: set[str] = set()
        self._packages = {_package(root) for root in roots.values()} - {"builtins", "functools"} | {"ranvier"}
        self._pending = deque(roots.items())
        self._namespaces: list[tuple[str, Any, set[str]]] = []  # objects, and which of their attributes are done
        while self._pending:
            while self._pending:
                self._visit(*self._pending.popleft())
            for namespace in self._namespaces:
                self._follow_attributes(*namespace)

    @property
    def _reflective(self) -> bool:
        return not self.mentioned_by_user.isdisjoint(_REFLECTION)

    def is_opened(self, place: str) -> bool:
        """Whether the code may use the value at `place` for more than its size."""
        name = place.rpartition(".")[2]
        return name in self.opened or not name.isidentifier()

    def attributes_of(self, owner: Watched) -> dict[Any, Any]:
        """Those of a watched object's values that the code could depend on."""
        values = owner._guarded()
        # The library's own classes may read any attribute; their common base, `Module`, reads none of a subclass's.
        ours = next(kind for kind in type(owner).__mro__ if _package(kind) == "ranvier")
        if (
            ours is type(owner)
            or Watched not in ours.__bases__
            or isinstance(owner, Mapping | list)
            or self._reflective
        ):
            return dict(values)
        return {k: v for k, v in values.items() if k in self.mentioned or isinstance(v, Watched | Tensor)}

    def _add(self, place: str, read: Callable[[], Any], write: Callable[[Any], None]) -> None:
        self.variables.append(Variable(place, read, write))
        self._pending.append((place, read()))

    def _is_foreign(self, thing: Any) -> bool:
        """Whether code belongs to Python or to an installed package that has no part in the model."""
        if isinstance(thing, types.FunctionType):
            path = thing.__code__.co_filename
        else:
            module = thing if isinstance(thing, types.ModuleType) else sys.modules.get(thing.__module__)
            path = vars(module).get("__file__") or "" if module else ""
        installed = path.startswith(_INSTALLED) or (not path and _package(thing) in sys.stdlib_module_names)
        return installed and _package(thing) not in self._packages

    def _visit(self, place: str, value: Any) -> None:
        if isinstance(value, PLAIN) or value is ABSENT or id(value) in self.seen:
            return
        self.seen[id(value)] = value
        if isinstance(value, Tensor):
            self._visit_tensor(place, value)
        elif isinstance(value, Watched):
            self._packages.add(_package(type(value)))
            self.watched.append((place, value))
            self._visit_object(place, value)
        elif isinstance(value, types.FunctionType):
            self._visit_function(place, value)
        elif isinstance(value, types.MethodType | types.BuiltinMethodType):
            self._pending += [(place, getattr(value, "__func__", None)), ("self", value.__self__)]
        elif isinstance(value, staticmethod | classmethod | property | functools.cached_property | functools.partial):
            self._pending += [
                (place, getattr(value, x, None)) for x in ("__func__", "fget", "func", "args", "keywords")
            ]
        elif isinstance(value, tuple | frozenset | list | set | dict | deque):
            self.containers += [] if isinstance(value, tuple | frozenset) else [(place, value)]
            pairs = value.items() if isinstance(value, dict) else enumerate(value)
            self._pending += [(f"{place}[{key!r}]", item) for key, item in pairs if not isinstance(item, PLAIN)]
            if not self._is_foreign(type(value)):  # a subclass, with attributes and methods of its own
                self._visit_object(place, value)
        elif isinstance(value, np.ndarray):
            self.arrays.append((place, value))
        elif isinstance(value, random.Random) or type(value).__module__.startswith("numpy.random"):
            self.generators.append((place, value))
        elif isinstance(value, types.ModuleType | type):
            self._namespaces += [] if self._is_foreign(value) else [(value.__name__, value, set())]
            self._pending += [(place, base) for base in value.__bases__] if isinstance(value, type) else []
        else:
            self.iterators += [place] if isinstance(value, Iterator) and not isinstance(value, io.IOBase) else []
            self._visit_object(place, value)

    def _visit_tensor(self, place: str, tensor: Tensor) -> None:
        self.tensors[id(tensor)] = place
        self.escaped += [] if isinstance(tensor._data, np.ndarray) else [place]
        hooks = tensor._edge[0].hooks if tensor._edge else None
        self._pending += [(f"a hook of {place}", hook) for _, hook in (hooks or {}).values()]
        if any(not name.startswith("_") for name in vars(tensor)):
            self._namespaces.append((place, tensor, {name for name in dir(Tensor) if name.startswith("_")}))

    def _visit_object(self, place: str, value: Any) -> None:
        attributes = getattr(value, "__dict__", None)
        self._pending += [(place, type(value)), (place, (attributes or {}).get("__wrapped__"))]
        if isinstance(value, Watched) or not type(value).__module__.startswith(("ranvier.compiler", "logging")):
            self._namespaces.append((place, value, set()))
            if attributes is not None and not isinstance(value, Watched) and _package(type(value)) != "ranvier":
                self.open_objects.append((place, attributes))

    def _visit_function(self, place: str, function: types.FunctionType) -> None:
        code = function.__code__
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        if code.co_filename.startswith(_MACHINERY) or self._is_foreign(function):
            # It may still be a decorator around the user's function.
            self._pending += [(place, x) for _, cell in cells if isinstance(x := _read_cell(cell), types.FunctionType)]
            return
        names, ours, space = names_in(code), code.co_filename.startswith(_LIBRARY), function.__globals__
        self.mentioned |= names.all
        self.opened |= names.opened
        self._pending += [(place, function.__defaults__), (place, tuple((function.__kwdefaults__ or {}).values()))]
        for name, cell in cells:
            if name != "__class__":
                self._add(name, functools.partial(_read_cell, cell), functools.partial(setattr, cell, "cell_contents"))
        if ours:  # nobody rebinds the library's globals, but its code may name more attributes
            self._pending += [
                (name, space[name]) for name in sorted(names.globals) if isinstance(space.get(name), _CODE)
            ]
            return
        self.mentioned_by_user |= names.all
        self._namespaces += [(function.__name__, function, set())] if vars(function) else []
        self._pending += [("os.environ", os.environ)] if names.all & {"environ", "getenv"} else []
        self._pending += [(name, sys.modules.get(name)) for name in sorted(names.imports)]
        for name in sorted(names.globals | (names.all if "globals" in names.globals else set())):
            if name in space or not hasattr(builtins, name):
                self._add(name, functools.partial(space.get, name, ABSENT), functools.partial(space.__setitem__, name))

    def _follow_attributes(self, place: str, owner: Any, done: set[Any]) -> None:
        if isinstance(owner, Watched):
            for key, value in self.attributes_of(owner).items():
                if key not in done:
                    done.add(key)
                    self._pending.append((f"{place}.{key}" if isinstance(key, str) else place, value))
            return
        is_code, kind = isinstance(owner, type | types.ModuleType), type(owner)
        attributes = getattr(owner, "__dict__", {})
        slots = [] if is_code else [name for base in kind.__mro__ for name in vars(base).get("__slots__", ())]
        # The code behind a settings object or a mapping of another package is not read, so it may use anything.
        opaque = (hasattr(kind, "__getattr__") or hasattr(kind, "__getitem__")) and self._is_foreign(kind)
        everything = not is_code and (opaque or self._reflective)
        for name in [*attributes, *slots]:
            special = name.startswith("__")
            operator = special and isinstance(owner, type) and name not in ("__init__", "__repr__")
            if name in done or not (operator or name in self.mentioned or (everything and not special)):
                continue
            done.add(name)
            if operator or (is_code and _package(owner) == "ranvier"):  # nobody rebinds these; follow only their code
                self._pending += [(f"{place}.{name}", attributes[name])] if isinstance(attributes[name], _CODE) else []
            else:
                read = (
                    functools.partial(getattr, owner, name, ABSENT)
                    if name in slots
                    else functools.partial(attributes.get, name, ABSENT)
                )
                self._add(f"{place}.{name}", read, functools.partial(setattr, owner, name))
