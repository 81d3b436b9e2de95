"""The base of all optimizers: groups, state, and saving both."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ranvier.core import Tensor
from ranvier.core.dispatch import constant, is_tensor
from ranvier.core.errors import TraceError
from ranvier.core.modes import enable_grad, mode, no_grad
from ranvier.core.trace import named_scope, untraced
from ranvier.core.watched import Watched, WatchedDict, WatchedList
from ranvier.nn.module import Module, clear_gradients
from ranvier.nn.parameter import zeros
from ranvier.optim.groups import ParamGroup

Params = Iterable[Any]  # tensors, (name, tensor) pairs, or dicts of settings with a "params" entry
State = dict[str, Any]


class _ParameterState(WatchedDict[str, Any]):
    def __setitem__(self, name: str, value: Any) -> None:
        if mode.trace is not None and value is not self.get(name):
            raise TraceError(
                f"The optimizer binds its state {name!r} to a new value, which a compiled step would do only once. "
                "Keep all state in tensors, and update them in place, as with `.copy_()`. Make them in the "
                "optimizer's __init__, or take the first step without rv.compile."
            )
        super().__setitem__(name, value)


class _States(WatchedDict[Tensor, State]):
    def __missing__(self, parameter: Tensor) -> State:
        return self.setdefault(parameter, _ParameterState())


class Optimizer(Watched):
    """Changes parameters by their gradients. A subclass passes its settings as `defaults` and writes `step`."""

    _live: tuple[str, ...] = ("lr",)  # the settings that a compiled step reads from tensors

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        if is_tensor(params):
            raise TypeError(
                f"{type(self).__name__}: expected an iterable of tensors, got one tensor. Put it in a list."
            )
        if isinstance(params, Module):
            raise TypeError(f"{type(self).__name__}: expected parameters, got a module. Pass its .parameters().")
        self.defaults: dict[str, Any] = WatchedDict(defaults)
        self.state: dict[Tensor, State] = _States()
        self.param_groups: list[ParamGroup] = WatchedList()
        groups = _in_order(params)
        if not groups:
            raise ValueError(f"{type(self).__name__}: got an empty parameter list")
        for group in groups if isinstance(groups[0], Mapping) else [{"params": groups}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Optimize more parameters. Settings that the group leaves out are the optimizer's defaults."""
        name = type(self).__name__
        if mode.trace is not None:
            raise TraceError(
                f"{name} is made inside a compiled function, so it would forget its state. Make it outside."
            )
        settings = {"params": None, **self.defaults, **param_group}
        params = [settings["params"]] if is_tensor(settings["params"]) else _in_order(settings["params"])
        if params and all(isinstance(p, tuple) for p in params):
            settings["param_names"], params = tuple(p[0] for p in params), [p[1] for p in params]
        for p in params:
            if not is_tensor(p):
                raise TypeError(f"{name}: can optimize tensors only, not {type(p).__name__}")
            if not p.is_leaf:
                raise ValueError(f"{name}: can't optimize a non-leaf tensor. Pass the parameter that it was made from.")
        everything = [*self._parameters(), *params]
        if len(set(map(id, everything))) != len(everything):
            raise ValueError(f"{name}: a parameter appears more than once in the groups, and would be updated twice")
        self._check(settings)
        group = ParamGroup(settings | {"params": params}, self._live, self._make_state)
        self._make_state(group)
        self.param_groups.append(group)

    def _check(self, settings: Mapping[str, Any]) -> None:
        """Raise for settings that make no sense."""
        for name in self._live:
            if name in settings:
                values = settings[name] if isinstance(settings[name], tuple | list) else [settings[name]]
                if not all(float(value) >= 0 for value in values):
                    raise ValueError(f"{type(self).__name__}: {name} must be 0 or more, got {settings[name]}")

    def _make_state(self, group: ParamGroup) -> None:
        """Add whatever state the group's settings call for and that is not there yet."""

    def _parameters(self) -> list[Tensor]:
        return [p for group in self.param_groups for p in group["params"]]

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients(iter(self._parameters()), set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no `step` method")

    def state_dict(self) -> dict[str, Any]:
        """The state and the settings in PyTorch's layout. The tensors are the optimizer's own, not copies."""
        numbers = {p: number for number, p in enumerate(self._parameters())}
        return {
            "state": {number: dict(self.state[p]) for p, number in numbers.items() if self.state.get(p)},
            "param_groups": [{**group, "params": [numbers[p] for p in group["params"]]} for group in self.param_groups],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take over the state and settings that `state_dict` gave. If they do not fit, nothing changes."""
        name, groups = type(self).__name__, state_dict["param_groups"]
        sizes = [[len(group["params"]) for group in side] for side in (groups, self.param_groups)]
        if sizes[0] != sizes[1]:
            raise ValueError(f"{name}: the state has groups of {sizes[0]} parameters, the optimizer of {sizes[1]}")
        saved = {int(number): state for number, state in state_dict["state"].items()}
        states = {p: saved.get(n, {}) for p, n in zip(self._parameters(), (n for g in groups for n in g["params"]))}
        for group in groups:
            if lacking := [key for key in self._live if key in self.defaults and key not in group]:
                raise ValueError(f"{name}: the state is another optimizer's; it lacks {', '.join(lacking)}")
        for p, state in states.items():
            for key, value in state.items():
                own = self.state[p].get(key)
                if is_tensor(own) and value is not None and tuple(getattr(value, "shape", ())) != own.shape:
                    raise ValueError(f"{name}: the state {key!r} has shape {np.shape(value)}, expected {own.shape}")
        for own_group, group in zip(self.param_groups, groups):
            own_group.update({key: value for key, value in group.items() if key != "params"})
        for p, state in states.items():
            self._load(self.state[p], state)

    def _load(self, own: State, saved: State) -> None:
        # Tensors are written in place, because a compiled step holds on to them.
        for key in [key for key in own if saved.get(key) is None]:
            del own[key]
        for key, value in saved.items():
            if is_tensor(own.get(key)):
                own[key].copy_(value) if is_tensor(value) else own[key].fill_(value)
            elif value is not None:
                own[key] = value.clone() if is_tensor(value) else value

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines += [f"Parameter Group {number}", *(f"    {k}: {group[k]}" for k in sorted(group) if k != "params")]
        return "\n".join([*lines, ")"])


def _in_order(params: Any) -> list[Any]:
    if isinstance(params, set):
        raise TypeError("Parameters must come in an order that is the same in every run. Use a list, not a set.")
    return list(params)


class Elementwise(Optimizer):
    """An optimizer that treats each element on its own, so that the compiler can fuse it into the gradients.

    A subclass says what state it keeps, computes its scalar factors once per group, and updates one parameter.
    """

    def _initial(self, group: ParamGroup) -> dict[str, float]:
        """The name and first value of each tensor of state. All but "step" have the parameter's shape."""
        raise NotImplementedError

    def _factors(self, group: ParamGroup) -> dict[str, Tensor]:
        """The float64 keyword arguments of `_update`: scalars, or vectors with one element per parameter."""
        raise NotImplementedError

    _update: Callable[..., None]  # (group, parameter, gradient, state, **factors)

    def _make_state(self, group: ParamGroup) -> None:
        for position, p in enumerate(group["params"]):
            state = self.state.setdefault(p, _ParameterState())
            for name, value in self._initial(group).items():
                if name not in state:
                    state[name] = group.steps[position].zero_() if name == "step" else zeros(p.shape, p.dtype)
                    if value:  # untouched zeros take no memory, which matters for frozen parameters
                        state[name].fill_(value)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        # Copying or pickling turns each count, a view of its group's vector, into a tensor of its own.
        vars(self).update(attributes)
        for group in self.param_groups:
            for position, p in enumerate(group["params"] if vars(group) else ()):  # the copy may have begun at a group
                if "step" in self.state[p]:
                    self.state[p]["step"] = group.steps[position]

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        saved = {int(number) for number, state in state_dict["state"].items() if state}
        for own, group in zip(self.param_groups, state_dict["param_groups"]):
            for p, number in zip(own["params"], group["params"]):
                for name, value in self._initial(own).items() if number not in saved else ():
                    self.state[p][name].fill_(value)  # PyTorch has no state for a parameter before its first step

    def _load(self, own: State, saved: State) -> None:
        super()._load(own, own | {name: value for name, value in saved.items() if value is not None})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. Returns what `closure`, which is called first, returns."""
        with enable_grad():
            loss = None if closure is None else closure()
        with no_grad(), named_scope(type(self).__name__):
            for group in self.param_groups:
                self._step(group)
        return loss

    def _step(self, group: ParamGroup) -> None:
        gradients = [p.grad for p in group["params"]]
        stepping = [gradient is not None for gradient in gradients]
        if not any(stepping):
            return
        names = self._initial(group).keys()
        if not all(names <= self.state.get(p, {}).keys() for p in group["params"]):  # the user cleared it, to restart
            with untraced():
                self._make_state(group)
        if "step" in names:
            group.steps.add_(1 if all(stepping) else constant(np.array(stepping, np.float32)))
        exact = self._factors(group)
        rounded: dict[Any, dict[str, Tensor]] = {}
        for position, (p, gradient) in enumerate(zip(group["params"], gradients)):
            if gradient is not None:
                if p.dtype not in rounded:
                    rounded[p.dtype] = {name: factor.to(p.dtype) for name, factor in exact.items()}
                factors = {name: x[position] if x.ndim else x for name, x in rounded[p.dtype].items()}
                self._update(group, p, -gradient if group["maximize"] else gradient, self.state[p], **factors)
