"""Modules that hold other modules or parameters, by position or by name."""

from __future__ import annotations

from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from ranvier.nn.module import Module
from ranvier.nn.parameter import Parameter


class _Container(Module):
    """Holds modules, unless a subclass says otherwise."""

    @property
    def _entries(self) -> dict[str, Any]:
        return self._modules

    def _put(self, name: str, value: Any) -> None:
        self.add_module(name, value)

    def __len__(self) -> int:
        return len(self._entries)


class _OfParameters(_Container):
    @property
    def _entries(self) -> dict[str, Any]:
        return self._parameters

    def _put(self, name: str, value: Any) -> None:
        self.register_parameter(name, value if value is None or isinstance(value, Parameter) else Parameter(value))

    def extra_repr(self) -> str:
        return "\n".join(
            f"({name}): Parameter of shape {getattr(x, 'shape', None)}" for name, x in self._entries.items()
        )


class _List(_Container):
    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries.values())

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return list(self)[index]
        part = self._empty()
        part.extend(list(self)[index])
        return part

    def _empty(self) -> _List:
        return type(self)()

    def __setitem__(self, index: int, value: Any) -> None:
        self._put(list(self._entries)[index], value)

    def __delitem__(self, index: int | slice) -> None:
        values = list(self)
        del values[index]
        self._renumber(values)

    def _renumber(self, values: list[Any]) -> None:
        self._entries.clear()
        self.extend(values)

    def append(self, value: Any) -> Self:
        if str(len(self)) in self._entries:  # a slice of a Sequential keeps its layers' numbers
            self._renumber(list(self))
        self._put(str(len(self)), value)
        return self

    def extend(self, values: Iterable[Any]) -> Self:
        for value in list(values):
            self.append(value)
        return self

    def insert(self, index: int, value: Any) -> Self:
        values = list(self)
        self.append(value)
        values.insert(index, value)
        self._renumber(values)
        return self

    def pop(self, index: int) -> Any:
        value = self[index]
        del self[index]
        return value

    def __iadd__(self, values: Iterable[Any]) -> Self:
        return self.extend(values)

    def __add__(self, values: Iterable[Any]) -> Any:
        return self._empty().extend(self).extend(values)


class _Dict(_Container):
    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def __getitem__(self, name: str) -> Any:
        return self._entries[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._put(name, value)

    def __delitem__(self, name: str) -> None:
        del self._entries[name]

    def keys(self) -> KeysView[str]:
        return self._entries.keys()

    def values(self) -> ValuesView[Any]:
        return self._entries.values()

    def items(self) -> ItemsView[str, Any]:
        return self._entries.items()

    def pop(self, name: str) -> Any:
        return self._entries.pop(name)

    def clear(self) -> None:
        self._entries.clear()

    def update(self, entries: Any) -> None:
        for name, value in dict(entries).items():
            self[name] = value


class Sequential(_List):
    """Layers applied one after another. Pass them in order, or as one ordered dict that names them."""

    def __init__(self, *layers: Any) -> None:
        super().__init__()
        named = len(layers) == 1 and isinstance(layers[0], Mapping)
        for name, layer in layers[0].items() if named else enumerate(layers):
            self.add_module(str(name), layer)

    def _empty(self) -> _List:
        return Sequential()

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(dict(list(self._modules.items())[index])) if isinstance(index, slice) else list(self)[index]

    def forward(self, input: Any) -> Any:
        for layer in self:
            input = layer(input)
        return input


class ModuleList(_List):
    """A list whose modules are registered."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)


class ModuleDict(_Dict):
    """A dict whose modules are registered."""

    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        self.update(modules or {})


class ParameterList(_OfParameters, _List):
    """A list whose tensors are registered as parameters."""

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)


class ParameterDict(_OfParameters, _Dict):
    """A dict whose tensors are registered as parameters. Like PyTorch's, it sorts the names of a plain dict."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self.update(parameters or {})

    def update(self, entries: Any) -> None:
        super().update({name: entries[name] for name in sorted(entries)} if type(entries) is dict else entries)
