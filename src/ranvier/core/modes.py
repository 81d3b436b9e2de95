"""Per-thread switches: whether gradients are recorded, and whether a trace is under way."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

if TYPE_CHECKING:
    from ranvier.core.trace import Trace

F = TypeVar("F", bound=Callable[..., Any])


class _Mode(threading.local):
    grad: bool = True
    trace: Trace | None = None


mode = _Mode()


def is_grad_enabled() -> bool:
    return mode.grad


def is_tracing() -> bool:
    """Whether `rv.compile` is recording the running code rather than executing it."""
    return mode.trace is not None


class grad_mode:
    """Switch gradient recording on or off for a block or, as a decorator, for a function."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._before: list[bool] = []

    def __enter__(self) -> None:
        self._before.append(mode.grad)
        mode.grad = self._enabled

    def __exit__(self, *exception: object) -> None:
        mode.grad = self._before.pop()

    def __call__(self, function: F) -> F:
        enabled = self._enabled

        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            with grad_mode(enabled):
                return function(*args, **kwargs)

        return cast(F, wrapper)


class no_grad(grad_mode):
    """Record no gradients in a block or a decorated function."""

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        return super().__new__(cls) if function is None else grad_mode(False)(function)

    def __init__(self, function: Callable[..., Any] | None = None) -> None:
        super().__init__(False)


class inference_mode(grad_mode):
    """`no_grad` under PyTorch's other name for it."""

    def __new__(cls, mode: Any = True) -> Any:
        return grad_mode(False)(mode) if callable(mode) else super().__new__(cls)

    def __init__(self, mode: Any = True) -> None:
        super().__init__(not mode)


class enable_grad(grad_mode):
    """Record gradients again inside a `no_grad` block."""

    def __init__(self) -> None:
        super().__init__(True)


class set_grad_enabled(grad_mode):
    """Switch gradient recording now; as a context manager, switch it back afterwards."""

    def __init__(self, enabled: bool) -> None:
        super().__init__(enabled)
        super().__enter__()

    def __enter__(self) -> None:
        pass

    def __call__(self, function: F) -> F:
        self.__exit__()
        return super().__call__(function)
