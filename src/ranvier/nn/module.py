"""The base of every layer and model: a tree of parameters, buffers and other modules."""

from __future__ import annotations

import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np

from ranvier.core import Tensor, dtypes
from ranvier.core.dispatch import is_tensor
from ranvier.core.errors import DTypeError, ShapeError, TraceError
from ranvier.core.modes import mode, no_grad
from ranvier.core.tensor import RemovableHandle
from ranvier.core.trace import named_scope
from ranvier.core.watched import Watched, WatchedDict, WatchedList
from ranvier.nn.parameter import Parameter, zeros

_REGISTRIES = ("_parameters", "_buffers", "_modules")


class _Calls(threading.local):
    def __init__(self) -> None:
        self.stack: list[Module] = []  # the modules whose `forward` is running, outermost first


_calls = _Calls()


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


class Module(Watched):
    """A layer or a model. Assign its parameters and sublayers in `__init__`, and compute its result in `forward`."""

    training: bool
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Any]
    _unsaved: list[str]  # the buffers that are left out of `state_dict`
    _forward_pre_hooks: dict[object, tuple[Callable[..., Any], bool]]
    _forward_hooks: dict[object, tuple[Callable[..., Any], bool]]
    _shown: tuple[str, ...] = ()  # the attributes that `repr` lists

    def __init__(self) -> None:
        vars(self).update({name: WatchedDict() for name in (*_REGISTRIES, "_forward_pre_hooks", "_forward_hooks")})
        vars(self).update(training=True, _unsaved=WatchedList())

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no `forward` method")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        stack = _calls.stack
        stack.append(self)
        try:
            if mode.trace is None:
                return self._run(args, kwargs)
            with named_scope((len(stack) > 1 and _path(stack[-2], self)) or type(self).__name__):
                return self._run(args, kwargs)
        except (ShapeError, DTypeError) as error:
            if not hasattr(error, "__notes__") and (path := _path(stack[0], self)):
                error.add_note(f"In layer '{path}' of {type(stack[0]).__name__}.")
            raise
        finally:
            stack.pop()

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for hook, with_kwargs in list(self._forward_pre_hooks.values()):
            if with_kwargs:
                args, kwargs = hook(self, args, kwargs) or (args, kwargs)
            elif (changed := hook(self, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        result = self.forward(*args, **kwargs)
        for hook, with_kwargs in list(self._forward_hooks.values()):
            changed = hook(self, args, kwargs, result) if with_kwargs else hook(self, args, result)
            result = result if changed is None else changed
        return result

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before each `forward`. What it returns, unless None, replaces the arguments."""
        return _add_hook(self._forward_pre_hooks, (hook, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, result)` after each `forward`. What it returns, unless None, replaces the result."""
        return _add_hook(self._forward_hooks, (hook, with_kwargs), prepend)

    def __getattr__(self, name: str) -> Any:
        registry = self._registry_of(name)
        if registry is None:
            hint = "" if "_modules" in vars(self) else ". Call super().__init__() first in its __init__."
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'{hint}")
        return registry[name]

    def __setattr__(self, name: str, value: Any) -> None:
        registry = self._registry_of(name)
        if mode.trace is not None:
            self._refuse_rebinding(name, (vars(self) if registry is None else registry).get(name), value)
        if isinstance(_unwrapped(value), Parameter | Module):
            home: dict[str, Any] = self._parameters if isinstance(value, Parameter) else self._modules
            if registry is not None and registry is not home:
                del registry[name]
            vars(self).pop(name, None)
            home[name] = value
        elif registry is None:
            super().__setattr__(name, value)
        elif value is None or (registry is self._buffers and is_tensor(value)):
            registry[name] = value
        else:
            kind = "Module" if registry is self._modules else "tensor" if registry is self._buffers else "Parameter"
            raise TypeError(f"{type(self).__name__}.{name} takes a {kind} or None, not {type(value).__name__}")

    def __delattr__(self, name: str) -> None:
        registry = self._registry_of(name)
        if registry is None:
            return super().__delattr__(name)
        del registry[name]

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._parameters, *self._buffers, *self._modules})

    def _registry_of(self, name: str) -> dict[str, Any] | None:
        attributes = vars(self)
        for registry in _REGISTRIES:
            if name in attributes.get(registry, ()):
                return attributes[registry]
        return None

    def _refuse_rebinding(self, name: str, old: Any, new: Any) -> None:
        if is_tensor(old) and new is not old and type(old._data) is np.ndarray:
            raise TraceError(
                f"{type(self).__name__}.{name} is bound to a new value, which a compiled function would do only once. "
                f"Write into the tensor instead: self.{name}.copy_(...)."
            )

    def _register(self, registry: dict[str, Any], name: str, value: Any, kind: type) -> None:
        if not name or "." in name or (name not in registry and hasattr(self, name)):
            raise KeyError(f"{type(self).__name__}: the name {name!r} is empty, has a dot or is taken")
        if value is not None and not isinstance(_unwrapped(value), kind):
            raise TypeError(f"{type(self).__name__}.{name} takes a {kind.__name__} or None, not {type(value).__name__}")
        if mode.trace is not None:
            self._refuse_rebinding(name, registry.get(name), value)
        registry[name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._register(self._parameters, name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add state that is not trained, such as a running mean. If `persistent`, it is part of `state_dict`."""
        self._register(self._buffers, name, tensor, Tensor)
        self._unsaved[:] = [other for other in self._unsaved if other != name] + ([] if persistent else [name])

    def add_module(self, name: str, module: Module | None) -> None:
        self._register(self._modules, name, module, Module)

    register_module = add_module

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _distinct(_children(self))

    def named_modules(self, *, prefix: str = "", remove_duplicate: bool = True) -> Iterator[tuple[str, Module]]:
        """This module and all below it, each with its dotted path."""
        return _distinct(_walk(self, prefix)) if remove_duplicate else _walk(self, prefix)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._members("_parameters", prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._members("_buffers", prefix, recurse, remove_duplicate)

    def _members(self, registry: str, prefix: str, recurse: bool, distinct: bool) -> Iterator[tuple[str, Any]]:
        members = (
            (_dotted(path, name), tensor)
            for path, module in (_walk(self, prefix) if recurse else [(prefix, self)])
            for name, tensor in getattr(module, registry).items()
            if tensor is not None
        )
        return _distinct(members) if distinct else members

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Each parameter once, even if several layers share it."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        return self._find(target, self.named_modules(remove_duplicate=False), "submodule")

    def get_parameter(self, target: str) -> Parameter:
        return self._find(target, self.named_parameters(remove_duplicate=False), "parameter")

    def get_buffer(self, target: str) -> Tensor:
        return self._find(target, self.named_buffers(remove_duplicate=False), "buffer")

    def _find(self, target: str, members: Iterator[tuple[str, Any]], kind: str) -> Any:
        for name, member in members:
            if name == target:
                return member
        raise AttributeError(f"{type(self).__name__} has no {kind} '{target}'")

    def apply(self, fn: Callable[[Module], Any]) -> Self:
        """Call `fn` on every submodule, children first, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise ValueError(f"train: expected True or False, got {type(mode).__name__}")
        if self.training is not mode:  # a loop that calls this at every step then costs a compiled call nothing
            self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients(self.parameters(), set_to_none)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Convert the floating-point parameters and buffers in place. Takes what `Tensor.to` takes."""
        if not zeros(()).to(*args, **kwargs).dtype.is_floating_point:
            raise DTypeError(f"{type(self).__name__}.to: parameters must stay floating-point")
        for tensor in (*self.parameters(), *self.buffers()):
            converted = tensor.detach().to(*args, **kwargs)
            if tensor.dtype.is_floating_point and converted.dtype is not tensor.dtype:
                gradient, tensor.data = tensor.grad, converted
                tensor.grad = None if gradient is None else gradient.to(tensor.dtype)
        return self

    def cpu(self) -> Self:
        return self

    def cuda(self, device: Any = None) -> Self:
        return self.to("cuda")

    def half(self) -> Self:
        return self.to(dtypes.float16)

    def bfloat16(self) -> Self:
        return self.to(dtypes.bfloat16)

    def float(self) -> Self:
        return self.to(dtypes.float32)

    def double(self) -> Self:
        return self.to(dtypes.float64)

    def state_dict(self, *, prefix: str = "", keep_vars: bool = False) -> dict[str, Tensor]:
        """The parameters and persistent buffers by name. They share the module's memory; clone them to keep them."""
        state: dict[str, Tensor] = OrderedDict()
        for path, module in _walk(self, ""):
            saved = {name: buffer for name, buffer in module._buffers.items() if name not in module._unsaved}
            for name, tensor in (*module._parameters.items(), *saved.items()):
                if tensor is not None:
                    state[prefix + _dotted(path, name)] = tensor if keep_vars else tensor.detach()
        return state

    def load_state_dict(self, state_dict: Mapping[str, Tensor], strict: bool = True) -> IncompatibleKeys:
        """Copy `state_dict` into the module's tensors. If it does not fit, nothing changes."""
        own = self.state_dict(keep_vars=True)
        # Published files often hold a tied weight under one of its names, and leave out BatchNorm's counter.
        found = {id(tensor) for name, tensor in own.items() if name in state_dict or name.endswith("_batches_tracked")}
        missing = [name for name, tensor in own.items() if id(tensor) not in found]
        unexpected = [name for name in state_dict if name not in own]
        listed = {"Missing": missing, "Unexpected": unexpected} if strict else {}
        faults = [f"{what} key(s): {', '.join(names)}" for what, names in listed.items() if names]
        given = {name: state_dict[name] for name in own if name in state_dict}
        for name, value in given.items():
            if not is_tensor(value):
                faults.append(f"{name} is a {type(value).__name__}, not a Ranvier tensor; convert it with rv.tensor()")
            elif value.shape != own[name].shape:
                faults.append(f"size mismatch for {name}: got shape {value.shape}, the module has {own[name].shape}")
        if faults:
            raise RuntimeError("\n  ".join([f"The state_dict does not fit {type(self).__name__}:", *faults]))
        with no_grad():
            for name, value in given.items():
                own[name].copy_(value)
        return IncompatibleKeys(missing, unexpected)

    def extra_repr(self) -> str:
        """What `repr` shows between the brackets."""
        values = {name: getattr(self, name) for name in self._shown}
        if "bias" in values:
            values["bias"] = values["bias"] is not None and values["bias"] is not False
        return ", ".join(f"{name}={value!r}" for name, value in values.items())

    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines() + [f"({name}): {child!r}" for name, child in self._modules.items()]
        inside = "\n".join(lines)
        if self._modules or len(lines) > 1:
            inside = "\n  " + inside.replace("\n", "\n  ") + "\n"
        return f"{type(self).__name__}({inside})"


@contextmanager
def evaluating(model: Module) -> Iterator[None]:
    """Put `model` in evaluation mode for a block, and then each of its modules back in the mode that it had."""
    before = [(module, module.training) for module in model.modules()]
    try:
        model.eval()
        yield
    finally:
        for module, training in before:
            module.training = training


def clear_gradients(tensors: Iterator[Tensor], set_to_none: bool) -> None:
    for tensor in tensors:
        if set_to_none:
            tensor.grad = None
        elif tensor.grad is not None:
            tensor.grad.detach().zero_()


def _add_hook(hooks: dict[object, Any], entry: Any, prepend: bool) -> RemovableHandle:
    earlier = list(hooks)
    handle = RemovableHandle(hooks, entry)
    for key in earlier if prepend else ():
        hooks[key] = hooks.pop(key)
    return handle


def _dotted(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _unwrapped(value: Any) -> Any:
    """The module inside `rv.compile(module)`, whose parameters count like any submodule's, or else `value`."""
    inner = getattr(value, "__dict__", {}).get("__wrapped__")
    return inner if isinstance(inner, Module) else value


def _children(module: Module) -> Iterator[tuple[str, Module]]:
    return ((name, _unwrapped(child)) for name, child in module._modules.items() if child is not None)


def _walk(module: Module, path: str) -> Iterator[tuple[str, Module]]:
    yield path, module
    for name, child in _children(module):
        yield from _walk(child, _dotted(path, name))


def _distinct(named: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, member in named:
        if id(member) not in seen:
            seen.add(id(member))
            yield name, member


def _path(ancestor: Module, module: Module) -> str:
    """The shortest dotted path from `ancestor` down to `module`, or "" if there is none."""
    pending = deque([("", ancestor)])
    while pending:
        path, candidate = pending.popleft()
        if candidate is module:
            return path
        pending.extend((_dotted(path, name), child) for name, child in candidate.named_children())
    return ""
