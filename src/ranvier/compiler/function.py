"""The compiled function: picks, or makes, the program that fits each call."""

from __future__ import annotations

import functools
import os
import threading
import time
import types
import warnings
from collections.abc import Callable
from typing import Any, overload

import numpy as np

from ranvier.compiler import debug
from ranvier.compiler.call import Call
from ranvier.compiler.program import Program, Shared
from ranvier.core import Tensor
from ranvier.core.modes import mode
from ranvier.core.watched import Watched

# Traces of one signature, and signatures of one function: after how many to warn, and how many to keep.
_WARN_TRACES, _MOST_TRACES = 6, 8
_WARN_SIGNATURES, _MOST_SIGNATURES = 48, 64

_compiling = threading.RLock()


def _new_lock_after_fork() -> None:
    global _compiling
    _compiling = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock_after_fork)


class RetraceWarning(UserWarning):
    """A compiled function keeps being traced again, which is much slower than running it eagerly."""


class CompiledFunction:
    """What `rv.compile` returns."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__wrapped__ = function
        self._programs: dict[Any, list[Program]] = {}
        self._shortcuts: dict[Any, list[Program]] = {}  # the same lists, under a key that is quicker to make
        self._traces: dict[Any, int] = {}
        self._shared = Shared()
        self._eager = os.environ.get("RANVIER_COMPILE") == "0"
        self._debug = debug.level()
        self.trace_count = 0
        self._name = getattr(function, "__name__", type(function).__name__)
        if isinstance(function, types.FunctionType):
            functools.update_wrapper(self, function, updated=())

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        is_method = instance is not None and isinstance(self.__wrapped__, types.FunctionType)
        return _BoundMethod(self, instance) if is_method else self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.__wrapped__,)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # The usual call, with plain tensors or arrays alone, is worth a path that skips every other question.
        key: list[Any] = [mode.grad]
        arrays, roots = [], []
        for x in args:
            if type(x) is Tensor:
                root = x._root
                if x._edge is not None or (root is not None and root._version != x._version):
                    break
                roots.append(id(x if root is None else root))
                x = x._data
            if type(x) is not np.ndarray:
                break
            key += x.shape, x.dtype, x.strides
            arrays.append(x)
        else:
            if not kwargs and mode.trace is None:
                shortcut = tuple(key)
                for program in self._shortcuts.get(shortcut, ()):
                    if (
                        not program.changed_arguments
                        and program.applies(args)
                        and program.changed_roots.isdisjoint(roots)
                    ):
                        return program.launch(args, arrays, 1)
                if not self._debug and not self._eager and all(x.flags.c_contiguous for x in arrays):
                    self._shortcuts[shortcut] = self._programs.setdefault(Call(args, kwargs).key, [])
        return self.repeat(1, *args, **kwargs)

    def repeat(self, count: int, /, *args: Any, **kwargs: Any) -> Any:
        """The last result of calling the function `count` times, without returning to Python in between."""
        if count < 1:
            raise ValueError(f"repeat: the count must be at least 1, not {count}")
        while count:
            steps = 1
            if mode.trace is not None or self._eager:
                result = self.__wrapped__(*args, **kwargs)
            else:
                program, tensors = self.program(*args, **kwargs)
                steps = int(count) if program.repeats else 1
                result = debug.run(self._name, program, tensors, steps) if self._debug else program.run(tensors, steps)
            count -= steps
        return result

    def state(self, /, *args: Any, **kwargs: Any) -> list[Tensor]:
        """The outside tensors that such a call writes, apart from gradients, in a fixed order. It is not run."""
        program, tensors = self.program(*args, **kwargs)
        return program.state(tensors)

    def program(self, /, *args: Any, **kwargs: Any) -> tuple[Program, list[Tensor]]:
        """The program for such a call, compiled now if need be, and the tensors to run it on."""
        call = Call(args, kwargs)
        program = self._find(call)
        if aliased := program.aliased(call.tensors):
            call = Call(args, kwargs, aliased)
            program = self._find(call)
        return program, call.tensors

    def _find(self, call: Call) -> Program:
        def known() -> Program | None:
            return next((p for p in self._programs.get(call.key, ()) if p.applies(call.tensors)), None)

        program = known()
        if program is None:
            with _compiling:
                program = known() or self._compile(call)
        return program

    def _compile(self, call: Call) -> Program:
        started = time.perf_counter()
        captured, guards, rebindings, reusable = call.trace(self._name, self.__wrapped__)
        program = Program(captured, guards, rebindings, len(call.tensors), self._shared)
        programs = self._programs.setdefault(call.key, [])
        changed = programs[0].changes() if programs else guards.changes()
        reason = f"{', '.join(changed[:3])} changed" if changed else "the arguments are new"
        self._count_trace(call.key, reason)
        if reusable:
            programs[:] = [program, *programs[: _MOST_TRACES - 1]]
        if len(self._programs) > _MOST_SIGNATURES:
            oldest = next(iter(self._programs))
            del self._programs[oldest]
            self._traces.pop(oldest, None)
            self._shortcuts.clear()
        if self._debug:
            debug.compiled(self._name, program, reason, time.perf_counter() - started)
        return program

    def _count_trace(self, key: Any, reason: str) -> None:
        self.trace_count += 1
        count = self._traces[key] = self._traces.get(key, 0) + 1
        if count == _WARN_TRACES:
            message = f"has been traced {count} times, last because {reason}. Keep a changing value in a tensor."
        elif count == 1 and len(self._traces) == _WARN_SIGNATURES:
            shown = [part for part in key[2:] if isinstance(part, tuple)]
            message = (
                f"has been traced for {_WARN_SIGNATURES} kinds of argument, last for {shown}. "
                "Pad shapes to a few sizes, and pass changing numbers as tensors."
            )
        else:
            return
        warnings.warn(f"The compiled function `{self._name}` {message}", RetraceWarning, stacklevel=7)


class CompiledModule(CompiledFunction):
    """Attributes that it lacks, such as `eval` and `parameters`, are those of the module."""

    def __init__(self, module: Callable[..., Any]) -> None:
        super().__init__(module)
        self._delegating = True

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        own = name in vars(self) or "_delegating" not in vars(self)
        super().__setattr__(name, value) if own else setattr(self.__wrapped__, name, value)


class _BoundMethod:
    """A compiled method of one instance. Each instance gets programs of its own."""

    def __init__(self, function: CompiledFunction, instance: Any) -> None:
        self.__wrapped__ = types.MethodType(function.__wrapped__, instance)
        self._function, self._instance = function, instance

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(self._instance, *args, **kwargs)

    def repeat(self, count: int, /, *args: Any, **kwargs: Any) -> Any:
        return self._function.repeat(count, self._instance, *args, **kwargs)

    def state(self, /, *args: Any, **kwargs: Any) -> list[Tensor]:
        return self._function.state(self._instance, *args, **kwargs)

    def program(self, /, *args: Any, **kwargs: Any) -> tuple[Program, list[Tensor]]:
        return self._function.program(self._instance, *args, **kwargs)


@overload
def compile(function: Callable[..., Any], precision: str = ..., device: Any = ...) -> CompiledFunction: ...
@overload
def compile(*, precision: str = ..., device: Any = ...) -> Callable[[Callable[..., Any]], CompiledFunction]: ...
def compile(function: Callable[..., Any] | None = None, precision: str = "float32", device: Any = None) -> Any:
    """`function`, or a module, as native code: everything that it does to tensors, `backward` and optimizers included.

    It is traced and compiled on the first call, and again for new shapes or when a Python value that it names changes.

    >>> import ranvier as rv
    >>> total = rv.zeros(())
    >>> @rv.compile
    ... def add_up(x):
    ...     total.add_(x.sum())
    >>> add_up.repeat(2, rv.ones(3))
    >>> total.item()
    6.0
    """
    if precision != "float32":
        raise ValueError(f"compile: precision must be 'float32', not {precision!r}")
    if device is not None and str(device) != "cpu":
        raise ValueError(f"compile: the only device is 'cpu', not {device!r}")
    if function is None:
        return functools.partial(compile, precision=precision, device=device)
    if not callable(function):
        raise TypeError(f"compile: expected a function or a module, got {type(function).__name__}")
    inner = function.__wrapped__ if isinstance(function, CompiledFunction) else function
    return CompiledModule(inner) if isinstance(inner, Watched) else CompiledFunction(inner)
