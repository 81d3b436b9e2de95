"""The base of layers that only remember the settings of a function."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from ranvier.core.dispatch import is_tensor
from ranvier.nn.module import Module


class Stateless(Module):
    """Calls `function` on its `inputs` tensors. The constructor takes the function's other arguments.

    They become attributes of the same names; tensors among them (a loss's class weights) become buffers.
    """

    _function: ClassVar[Callable[..., Any]]
    _inputs: ClassVar[int]

    def __init_subclass__(cls, function: Callable[..., Any] | None = None, inputs: int = 1) -> None:
        if function is not None:
            cls._function, cls._inputs = staticmethod(function), inputs
            cls.__doc__ = cls.__doc__ or f"`nn.functional.{function.__name__}` as a layer."

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        try:
            settings = _settings(type(self)._function, self._inputs).bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}: {error}") from None
        settings.apply_defaults()
        self._shown = tuple(settings.arguments)
        for name, value in settings.arguments.items():
            if is_tensor(value):
                self.register_buffer(name, value)
            else:
                setattr(self, name, tuple(value) if isinstance(value, list) else value)

    def forward(self, *inputs: Any, **named: Any) -> Any:
        return type(self)._function(*inputs, **named, **{name: getattr(self, name) for name in self._shown})


@functools.cache
def _settings(function: Callable[..., Any], inputs: int) -> inspect.Signature:
    return inspect.Signature(list(inspect.signature(function).parameters.values())[inputs:])
