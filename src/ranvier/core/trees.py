"""Nested tuples, lists and dicts, taken apart into their leaves and put together again."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

from ranvier.core.shapes import Size

# None for a leaf, or (container type, keys, the children's structures). Hashable if the keys are.
Structure = tuple[type, tuple[Any, ...], tuple[Any, ...]] | None

_SEQUENCES = (tuple, list, Size)


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _take_apart(tree, leaves)


def _take_apart(tree: Any, leaves: list[Any]) -> Structure:
    kind = type(tree)
    if tree is None:
        return kind, (), ()
    if kind in _SEQUENCES or (isinstance(tree, tuple) and hasattr(tree, "_fields")):
        return kind, (), tuple(_take_apart(child, leaves) for child in tree)
    if kind.__name__ in ("dict", "OrderedDict"):
        return kind, tuple(tree), tuple(_take_apart(child, leaves) for child in tree.values())
    if kind is defaultdict:
        return kind, (tree.default_factory,), (_take_apart(dict(tree), leaves),)
    if kind is SimpleNamespace or dataclasses.is_dataclass(kind):
        fields = [] if kind is SimpleNamespace else [field.name for field in dataclasses.fields(kind)]
        names = tuple(dict.fromkeys([*fields, *getattr(tree, "__dict__", ())]))  # `__post_init__` may add more
        return kind, names, tuple(_take_apart(getattr(tree, name), leaves) for name in names)
    leaves.append(tree)
    return None


def unflatten(structure: Structure, leaves: Sequence[Any]) -> Any:
    return _put_together(structure, iter(leaves))


def _put_together(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, parts = structure
    children = [_put_together(part, leaves) for part in parts]
    if kind in _SEQUENCES:
        return kind(children)
    if kind is defaultdict:
        return defaultdict(keys[0], children[0])
    if kind is SimpleNamespace:
        return SimpleNamespace(**dict(zip(keys, children, strict=True)))
    if issubclass(kind, dict):
        return kind(zip(keys, children, strict=True))
    if not dataclasses.is_dataclass(kind):
        return kind(*children)
    instance: Any = object.__new__(kind)
    for name, child in zip(keys, children, strict=True):
        object.__setattr__(instance, name, child)
    return instance
