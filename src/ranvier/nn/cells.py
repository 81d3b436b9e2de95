"""One step of a recurrent network: the equations, and the layers that apply them once."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ranvier.core import Tensor
from ranvier.core.dispatch import is_tensor
from ranvier.core.dtypes import DType
from ranvier.core.errors import ShapeError
from ranvier.core.shapes import Shape
from ranvier.nn import functional as F
from ranvier.nn import init
from ranvier.nn.functional.helpers import check_choice, check_floating
from ranvier.nn.module import Module
from ranvier.nn.parameter import blank

State = tuple[Tensor, ...]  # (h,), or for an LSTM (h, c)


class Weights(NamedTuple):
    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None
    bias_hh: Tensor | None
    weight_hr: Tensor | None


class Recurrence(Module):
    """What cells and whole recurrent layers share. A subclass gives the number of gates and the step."""

    _gates: int
    _states = 1

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        if hidden_size < 1:
            raise ValueError(f"{type(self).__name__}: hidden_size must be positive, got {hidden_size}")
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias

    def _add_weights(self, suffix: str, inputs: int, projected: int, device: Any, dtype: DType | None) -> None:
        rows = self._gates * self.hidden_size
        shapes: dict[str, Shape] = {"weight_ih": (rows, inputs), "weight_hh": (rows, projected or self.hidden_size)}
        shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)} if self.bias else {}
        shapes |= {"weight_hr": (projected, self.hidden_size)} if projected else {}
        for name, shape in shapes.items():
            self.register_parameter(name + suffix, blank(shape, dtype, device))

    def _weights(self, suffix: str) -> Weights:
        return Weights._make(getattr(self, name + suffix, None) for name in Weights._fields)

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size)
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def _drive(self, x: Tensor, w: Weights) -> Tensor:
        """The part of the gates that does not depend on the state, for any number of steps at once."""
        return F.linear(x, w.weight_ih, None if w.bias_ih is None else w.bias_ih + w.bias_hh)

    def _advance(self, drive: Tensor, state: State, w: Weights) -> State:
        raise NotImplementedError

    def _check_input(self, x: Tensor, rank: int, layout: str) -> None:
        check_floating(type(self).__name__, x)
        if x.ndim not in (rank - 1, rank) or x.shape[-1] != self.input_size:
            raise ShapeError(f"{type(self).__name__}: expected ({layout}, {self.input_size}), got shape {x.shape}")

    def _first_state(self, x: Tensor, given: Any, shapes: list[Shape]) -> State:
        """The state that the caller gave, or zeros."""
        if given is None:
            return tuple(x.new_zeros(shape) for shape in shapes)
        state = (given,) if is_tensor(given) else tuple(given)
        if [part.shape for part in state] != shapes:
            raise ShapeError(
                f"{type(self).__name__}: for an input of shape {x.shape}, expected a hidden state of shape "
                f"{' and '.join(map(str, shapes))}, got {' and '.join(str(part.shape) for part in state)}"
            )
        return state


class Elman(Recurrence):
    _gates = 1
    nonlinearity: str

    def _set_nonlinearity(self, nonlinearity: str) -> None:
        check_choice(type(self).__name__, "nonlinearity", nonlinearity, ("tanh", "relu"))
        self.nonlinearity = nonlinearity

    def _advance(self, drive: Tensor, state: State, w: Weights) -> State:
        total = drive + F.linear(state[0], w.weight_hh)
        return (total.tanh() if self.nonlinearity == "tanh" else total.relu(),)


class LongShortTerm(Recurrence):
    _gates, _states = 4, 2

    def _advance(self, drive: Tensor, state: State, w: Weights) -> State:
        h, c = state
        write, keep, candidate, read = (drive + F.linear(h, w.weight_hh)).chunk(4, -1)
        c = keep.sigmoid() * c + write.sigmoid() * candidate.tanh()
        h = read.sigmoid() * c.tanh()
        return h if w.weight_hr is None else F.linear(h, w.weight_hr), c


class Gated(Recurrence):
    _gates = 3

    def _drive(self, x: Tensor, w: Weights) -> Tensor:
        return F.linear(x, w.weight_ih, w.bias_ih)  # the other bias lies inside the reset gate

    def _advance(self, drive: Tensor, state: State, w: Weights) -> State:
        (h,) = state
        reset_x, keep_x, candidate_x = drive.chunk(3, -1)
        reset_h, keep_h, candidate_h = F.linear(h, w.weight_hh, w.bias_hh).chunk(3, -1)
        candidate = (candidate_x + (reset_x + reset_h).sigmoid() * candidate_h).tanh()
        return (candidate + (keep_x + keep_h).sigmoid() * (h - candidate),)


class _Cell(Recurrence):
    _shown = ("input_size", "hidden_size", "bias")

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Any = None, dtype: DType | None = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._add_weights("", input_size, 0, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        self._check_input(input, 2, "batch")
        state = self._first_state(input, hx, [(*input.shape[:-1], self.hidden_size)] * self._states)
        weights = self._weights("")
        state = self._advance(self._drive(input, weights), state, weights)
        return state if self._states > 1 else state[0]


class RNNCell(Elman, _Cell):
    """The next hidden state from an input (batch, input_size) and the last one (batch, hidden_size)."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, nonlinearity: str = "tanh", **placement: Any
    ) -> None:
        super().__init__(input_size, hidden_size, bias, **placement)
        self._set_nonlinearity(nonlinearity)


class LSTMCell(LongShortTerm, _Cell):
    """The next (h, c) from an input (batch, input_size) and the last pair, each (batch, hidden_size)."""


class GRUCell(Gated, _Cell):
    """The next hidden state from an input (batch, input_size) and the last one (batch, hidden_size)."""
