"""The pieces that a model file may name. Each comes from a closed list and is rebuilt from its settings alone."""

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

from ranvier import nn

T = TypeVar("T")


class Part(nn.Module):
    """A module that `kind` and its constructor's keyword arguments describe in full, but for its tensors.

    What a kind computes never changes once released, since saved models rely on it. A new formula is a new kind.
    """

    kind: ClassVar[str]

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._settings = settings

    def describe(self) -> dict[str, Any]:
        """The record that `build` turns back into this part."""
        return {"kind": self.kind, **self._settings}


class UnknownKind(LookupError):
    """A model file names something that is not on this version's lists."""


def choose(kinds: Mapping[str, T], kind: str) -> T:
    """The entry of a closed list."""
    if kind not in kinds:
        raise UnknownKind(kind)
    return kinds[kind]


def build(kinds: Mapping[str, type[T]], record: Mapping[str, Any]) -> T:
    """The object that a record of a kind and its settings describes."""
    settings = dict(record)
    return choose(kinds, settings.pop("kind"))(**settings)
