"""Activation layers. Each takes the settings of the function that it names."""

from __future__ import annotations

from typing import Any

from ranvier.core import Tensor
from ranvier.core.dtypes import DType
from ranvier.nn import functional as F
from ranvier.nn.init import constant_
from ranvier.nn.module import Module
from ranvier.nn.parameter import blank
from ranvier.nn.stateless import Stateless


class ReLU(Stateless, function=F.relu): ...


class ReLU6(Stateless, function=F.relu6): ...


class LeakyReLU(Stateless, function=F.leaky_relu): ...


class ELU(Stateless, function=F.elu): ...


class SELU(Stateless, function=F.selu): ...


class GELU(Stateless, function=F.gelu): ...


class SiLU(Stateless, function=F.silu): ...


class Mish(Stateless, function=F.mish): ...


class GLU(Stateless, function=F.glu): ...


class Sigmoid(Stateless, function=F.sigmoid): ...


class LogSigmoid(Stateless, function=F.logsigmoid): ...


class Tanh(Stateless, function=F.tanh): ...


class Hardtanh(Stateless, function=F.hardtanh): ...


class Hardsigmoid(Stateless, function=F.hardsigmoid): ...


class Hardswish(Stateless, function=F.hardswish): ...


class Softplus(Stateless, function=F.softplus): ...


class Softsign(Stateless, function=F.softsign): ...


class Softmax(Stateless, function=F.softmax): ...


class LogSoftmax(Stateless, function=F.log_softmax): ...


class PReLU(Module):
    """A leaky ReLU whose slope is learned, for all channels together or for each."""

    _shown = ("num_parameters",)

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: Any = None, dtype: DType | None = None
    ) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self.weight = blank((num_parameters,), dtype, device)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)
