"""The optimizers. `foreach`, `fused` and `capturable` are PyTorch's hints about speed, and change nothing here."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ranvier.core import Tensor
from ranvier.optim.groups import ParamGroup
from ranvier.optim.optimizer import Elementwise, Params, State


def _named(group: ParamGroup, *names: str) -> dict[str, Tensor]:
    return {name: group.tensors(name) for name in names}


class SGD(Elementwise):
    """Gradient descent, with momentum if asked."""

    _live = ("lr", "momentum", "weight_decay")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        settings = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        super().__init__(params, settings | {"nesterov": nesterov, "maximize": maximize})

    def _check(self, settings: Mapping[str, Any]) -> None:
        super()._check(settings)
        if settings["nesterov"] and (not settings["momentum"] or settings["dampening"]):
            raise ValueError("SGD: Nesterov momentum needs a momentum and no dampening")

    def _initial(self, group: ParamGroup) -> dict[str, float]:
        if not group.has_momentum:
            return {}
        return {"momentum_buffer": 0, "step": 0} if group["dampening"] else {"momentum_buffer": 0}

    def _load(self, own: State, saved: State) -> None:
        started = "step" in own and saved.get("momentum_buffer") is not None  # PyTorch keeps no count here
        super()._load(own, {"step": 1} | saved if started else saved)

    def _factors(self, group: ParamGroup) -> dict[str, Tensor]:
        factors = _named(group, *self._live)
        if group.has_momentum and group["dampening"]:  # the first gradient is not dampened
            factors["share"] = 1 - (group.steps > 1).double() * group["dampening"]
        return factors

    def _update(self, group: ParamGroup, p: Tensor, g: Tensor, state: State, **k: Tensor) -> None:
        g = g + p * k["weight_decay"]
        if group.has_momentum:
            velocity = state["momentum_buffer"]
            velocity.copy_(velocity * k["momentum"] + (g * k["share"] if "share" in k else g))
            g = g + velocity * k["momentum"] if group["nesterov"] else velocity
        p.sub_(g * k["lr"])


class Adam(Elementwise):
    """Steps by the running mean of the gradient over its running root mean square."""

    _live = ("lr", "betas", "eps", "weight_decay")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        fused: bool | None = None,
    ) -> None:
        settings = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "amsgrad": amsgrad}
        super().__init__(params, settings | {"maximize": maximize, "decoupled_weight_decay": decoupled_weight_decay})

    def _check(self, settings: Mapping[str, Any]) -> None:
        super()._check(settings)
        if len(settings["betas"]) != 2 or max(settings["betas"]) >= 1:
            raise ValueError(f"{type(self).__name__}: betas must be two numbers under 1, got {settings['betas']}")

    def _initial(self, group: ParamGroup) -> dict[str, float]:
        return {"step": 0, "exp_avg": 0, "exp_avg_sq": 0} | ({"max_exp_avg_sq": 0} if group["amsgrad"] else {})

    def _factors(self, group: ParamGroup) -> dict[str, Tensor]:
        lr, (beta1, beta2), eps, decay = (group.tensors(name) for name in self._live)
        steps = group.steps.double()
        # Both corrections for starting at zero are folded into the rate and eps.
        root = (1 - beta2**steps).sqrt()
        factors = {"rate": lr * root / (1 - beta1**steps), "eps": eps * root}
        factors |= {"new1": 1 - beta1, "old2": beta2, "new2": 1 - beta2}
        decoupled = group["decoupled_weight_decay"] or isinstance(self, AdamW)  # even with Adam's state loaded
        return factors | ({"kept": 1 - lr * decay} if decoupled else {"decay": decay})

    def _update(self, group: ParamGroup, p: Tensor, g: Tensor, state: State, **k: Tensor) -> None:
        if "decay" in k:
            g = g + p * k["decay"]
        mean, square = state["exp_avg"], state["exp_avg_sq"]
        mean.add_((g - mean) * k["new1"])
        square.copy_(square * k["old2"] + g * k["new2"] * g)
        if group["amsgrad"]:
            square = state["max_exp_avg_sq"].copy_(state["max_exp_avg_sq"].maximum(square))
        p.copy_((p * k["kept"] if "kept" in k else p) - mean * k["rate"] / (square.sqrt() + k["eps"]))


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly, rather than through the gradient."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, decoupled_weight_decay=True, **options)


class RMSprop(Elementwise):
    """Steps by the gradient over its running root mean square."""

    _live = ("lr", "alpha", "eps", "weight_decay", "momentum")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        settings = {"lr": lr, "momentum": momentum, "alpha": alpha, "eps": eps, "centered": centered}
        super().__init__(params, settings | {"weight_decay": weight_decay, "maximize": maximize})

    def _initial(self, group: ParamGroup) -> dict[str, float]:
        wanted = {
            "step": True,
            "square_avg": True,
            "momentum_buffer": group.has_momentum,
            "grad_avg": group["centered"],
        }
        return {name: 0 for name in wanted if wanted[name]}

    def _factors(self, group: ParamGroup) -> dict[str, Tensor]:
        return _named(group, *self._live) | {"new": 1 - group.tensors("alpha")}

    def _update(self, group: ParamGroup, p: Tensor, g: Tensor, state: State, **k: Tensor) -> None:
        g = g + p * k["weight_decay"]
        square = state["square_avg"].copy_(state["square_avg"] * k["alpha"] + g * k["new"] * g)
        if group["centered"]:
            mean = state["grad_avg"].add_((g - state["grad_avg"]) * k["new"])
            square = square - mean * mean
        change = g / (square.sqrt() + k["eps"])
        if group.has_momentum:
            change = state["momentum_buffer"].copy_(state["momentum_buffer"] * k["momentum"] + change)
        p.sub_(change * k["lr"])


class Adagrad(Elementwise):
    """Steps by the gradient over the root of the sum of all its squares so far."""

    _live = ("lr", "lr_decay", "weight_decay", "eps")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        fused: bool | None = None,
    ) -> None:
        settings = {"lr": lr, "lr_decay": lr_decay, "eps": eps, "weight_decay": weight_decay, "maximize": maximize}
        super().__init__(params, settings | {"initial_accumulator_value": initial_accumulator_value})

    def _initial(self, group: ParamGroup) -> dict[str, float]:
        return {"step": 0, "sum": group["initial_accumulator_value"]}

    def _factors(self, group: ParamGroup) -> dict[str, Tensor]:
        rate = group.tensors("lr") / (1 + (group.steps.double() - 1) * group.tensors("lr_decay"))
        return _named(group, "weight_decay", "eps") | {"rate": rate}

    def _update(self, group: ParamGroup, p: Tensor, g: Tensor, state: State, **k: Tensor) -> None:
        g = g + p * k["weight_decay"]
        p.sub_(g * k["rate"] / (state["sum"].add_(g * g).sqrt() + k["eps"]))


class Adadelta(Elementwise):
    """Scales the gradient by the running size of earlier steps over the running size of the gradient."""

    _live = ("lr", "rho", "eps", "weight_decay")

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay, "maximize": maximize})

    def _initial(self, group: ParamGroup) -> dict[str, float]:
        return {"step": 0, "square_avg": 0, "acc_delta": 0}

    def _factors(self, group: ParamGroup) -> dict[str, Tensor]:
        return _named(group, *self._live) | {"new": 1 - group.tensors("rho")}

    def _update(self, group: ParamGroup, p: Tensor, g: Tensor, state: State, **k: Tensor) -> None:
        g = g + p * k["weight_decay"]
        square, moved = state["square_avg"], state["acc_delta"]
        square.copy_(square * k["rho"] + g * k["new"] * g)
        change = g * ((moved + k["eps"]) / (square + k["eps"])).sqrt()
        moved.copy_(moved * k["rho"] + change * k["new"] * change)
        p.sub_(change * k["lr"])
