"""A group of parameters with its settings, of which the numeric ones live in tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

import numpy as np

from ranvier.core import Tensor, dtypes
from ranvier.core.dispatch import is_tensor, wrap
from ranvier.core.errors import TraceError
from ranvier.core.modes import mode
from ranvier.core.watched import Watched, WatchedDict, WatchedList


class Number:
    """A float that reaches a compiled step as data, so that changing it needs no new trace."""

    def __init__(self, value: float) -> None:
        self.tensor = wrap(np.array(float(value), np.float64))

    def get(self) -> Any:
        """The float, or while tracing a float64 tensor that later writes leave alone."""
        return float(self.tensor._data) if mode.trace is None else self.tensor.clone()

    def set(self, value: float | Tensor) -> None:
        if mode.trace is None:  # this runs between compiled steps that take microseconds
            self.tensor._data[()] = float(value)
            self.tensor._version += 1
        elif is_tensor(value):
            self.tensor.copy_(value.detach().to(dtypes.float64).reshape(()))
        else:
            self.tensor.fill_(value)


class ParamGroup(Watched, MutableMapping[str, Any]):
    """One entry of `optimizer.param_groups`. It is used like a dict.

    The settings named in `live` (numbers, or tuples of numbers) are `Number`s. `changed` is called when any other
    setting changes, or when `momentum` starts or stops being zero.
    """

    def __init__(self, settings: dict[str, Any], live: tuple[str, ...], changed: Callable[[ParamGroup], None]) -> None:
        self._settings: dict[str, Any] = WatchedDict(settings | {"params": WatchedList(settings["params"])})
        self._numbers: dict[str, Number | tuple[Number, ...]] = {}
        for name in live:
            if name in settings:
                value, self._settings[name] = settings[name], None
                self._numbers[name] = tuple(map(Number, value)) if isinstance(value, tuple | list) else Number(value)
        self.has_momentum = bool(settings.get("momentum"))
        self._changed = changed
        # One vector counts the steps of all parameters, so that what depends on the count is computed in one go.
        self.steps = wrap(np.zeros(len(settings["params"]), np.float32))

    def __getitem__(self, name: str) -> Any:
        number = self._numbers.get(name)
        if number is None:
            return self._settings[name]
        return tuple(map(Number.get, number)) if isinstance(number, tuple) else number.get()

    def tensors(self, name: str) -> Any:
        """The float64 tensor that holds a live setting, or a tuple of them."""
        number = self._numbers[name]
        return tuple(part.tensor for part in number) if isinstance(number, tuple) else number.tensor

    def __setitem__(self, name: str, value: Any) -> None:
        number = self._numbers.get(name)
        if number is None:
            self._refuse_tracing(name)
            if name == "params" and list(map(id, value)) != list(map(id, self._settings[name])):
                raise ValueError("The parameters of a group are fixed. Use optimizer.add_param_group() for more.")
            self._settings[name] = WatchedList(value) if name == "params" else value
            self._changed(self)
        elif isinstance(number, tuple):
            for part, given in zip(number, value, strict=True):
                part.set(given)
        elif name == "momentum" and not (mode.trace and self.has_momentum) and self.has_momentum != bool(value):
            self._refuse_tracing(name)
            number.set(value)
            self.has_momentum = bool(value)
            self._changed(self)
        else:
            number.set(value)

    def _refuse_tracing(self, name: str) -> None:
        if mode.trace is not None:
            raise TraceError(f"The optimizer's {name!r} shapes the compiled step, so set it outside the function.")

    def __delitem__(self, name: str) -> None:
        if name in self._numbers:
            raise KeyError(f"The optimizer needs {name!r}")
        del self._settings[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._settings)

    def __len__(self) -> int:
        return len(self._settings)

    def __repr__(self) -> str:
        return repr(dict(self))

    def _guarded(self) -> dict[Any, Any]:
        return self._settings | {"has_momentum": self.has_momentum}
