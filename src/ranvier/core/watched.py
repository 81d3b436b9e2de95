"""Objects that announce their changes, so that a compiled call need not inspect them each time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class _Changes:
    """Marks that are replaced on each change. While one is the same object, what it covers is as it was."""

    __slots__ = ("gradients", "structure")

    def __init__(self) -> None:
        self.structure = object()  # watched objects, and which memory a tensor owns
        self.gradients = object()  # which tensor a `.grad` is, and whether a user holds it


changes = _Changes()


def structure_changed() -> None:
    changes.structure = object()


def gradients_changed() -> None:
    changes.gradients = object()


class Watched:
    """Base of modules, optimizers and other objects whose attributes shape a traced graph."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        structure_changed()

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        structure_changed()

    def _guarded(self) -> dict[Any, Any]:
        """What a compiled program must be traced again for. Leave out values that reach it through a tensor."""
        return vars(self)


def _announcing(method: Callable[..., Any]) -> Any:
    def changed(*args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        structure_changed()
        return result

    return changed


class WatchedDict(Watched, dict[K, V]):
    def _guarded(self) -> dict[Any, Any]:
        return dict(self)


class WatchedList(Watched, list[V]):
    def _guarded(self) -> dict[Any, Any]:
        return dict(enumerate(self))


for _name in ("__setitem__", "__delitem__", "__ior__", "clear", "pop", "popitem", "setdefault", "update"):
    setattr(WatchedDict, _name, _announcing(getattr(dict, _name)))
for _name in "__setitem__ __delitem__ __iadd__ __imul__ append clear extend insert pop remove reverse sort".split():
    setattr(WatchedList, _name, _announcing(getattr(list, _name)))
