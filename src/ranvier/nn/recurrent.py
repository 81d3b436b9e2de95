"""Recurrent layers: a cell, scanned over a sequence."""

from __future__ import annotations

from typing import Any

from ranvier.core import Tensor
from ranvier.core.dtypes import DType
from ranvier.core.errors import ShapeError
from ranvier.core.ops import joining
from ranvier.core.scan import scan
from ranvier.nn import functional as F
from ranvier.nn.cells import Elman, Gated, LongShortTerm, Recurrence, State, Weights
from ranvier.nn.functional.dropping import check_probability
from ranvier.nn.functional.helpers import choose
from ranvier.nn.utils.rnn import Lengths, PackedSequence, checked_lengths, real_steps


class RNNBase(Recurrence):
    """Stacked, perhaps bidirectional, layers of one kind of cell."""

    _shown = ("input_size", "hidden_size", "num_layers", "batch_first", "dropout", "bidirectional")

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        check_probability(dropout)
        if num_layers < 1:
            raise ValueError(f"{type(self).__name__}: num_layers must be positive, got {num_layers}")
        if proj_size and (self._states == 1 or not 0 < proj_size < hidden_size):
            raise ValueError(f"{type(self).__name__}: proj_size is for an LSTM, and under hidden_size; got {proj_size}")
        self.num_layers, self.batch_first, self.dropout = num_layers, batch_first, dropout
        self.bidirectional, self.proj_size = bidirectional, proj_size
        for layer in range(num_layers):
            suffixes = self._suffixes(layer)
            inputs = len(suffixes) * (proj_size or hidden_size) if layer else input_size
            for suffix in suffixes:
                self._add_weights(suffix, inputs, proj_size, device, dtype)
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 2 if self.bidirectional else 1]

    def flatten_parameters(self) -> None:
        """Nothing to do: the compiler lays the weights out itself."""

    def forward(self, input: Tensor | PackedSequence, hx: Any = None, *, lengths: Lengths | None = None) -> Any:
        """The last layer's output at every step, and each layer's final state (layers * directions, batch, size).

        With `lengths`, each sequence ends at its own length: later outputs are zero and the padding has no effect.
        """
        if isinstance(input, PackedSequence):
            padded = input.padded.transpose(0, 1) if self.batch_first else input.padded
            output, final = RNNBase.forward(self, padded, hx, lengths=input.lengths)
            output = output.transpose(0, 1) if self.batch_first else output
            return PackedSequence.of(output, input.lengths, input.sorted_indices), final
        self._check_input(input, 3, "batch, steps" if self.batch_first else "steps, batch")
        batched = input.ndim == 3
        x = input.transpose(0, 1) if batched and self.batch_first else input
        if not len(x):
            raise ShapeError(f"{type(self).__name__}: expected at least one step, got shape {input.shape}")
        lead = (self.num_layers * len(self._suffixes(0)), *x.shape[1:-1])
        sizes = (self.proj_size or self.hidden_size, self.hidden_size)[: self._states]
        state = self._first_state(input, hx, [(*lead, size) for size in sizes])
        if not batched:
            x, state = x.unsqueeze(1), tuple(part.unsqueeze(1) for part in state)
        real = None
        if lengths is not None:
            real = real_steps(checked_lengths(type(self).__name__, lengths, *x.shape[:2]), len(x), 3)
            x = choose(real, x, 0)  # a NaN in the padding would reach the weights' gradient
        x, state = self._layers(x, state, real)
        if not batched:
            x, state = x.squeeze(1), tuple(part.squeeze(1) for part in state)
        return x.transpose(0, 1) if batched and self.batch_first else x, state if self._states > 1 else state[0]

    def _layers(self, x: Tensor, first: State, real: Tensor | None) -> tuple[Tensor, State]:
        finals: list[State] = []
        for layer in range(self.num_layers):
            x = F.dropout(x, self.dropout, self.training and layer > 0)
            outputs = []
            for reverse, suffix in enumerate(self._suffixes(layer)):
                state = tuple(part[len(finals)] for part in first)
                final, output = self._sweep(x, state, self._weights(suffix), real, bool(reverse))
                finals.append(final)
                outputs.append(output)
            x = joining.cat(outputs, -1) if self.bidirectional else outputs[0]
        return x, tuple(joining.stack(parts) for parts in zip(*finals))

    def _sweep(self, x: Tensor, state: State, w: Weights, real: Tensor | None, reverse: bool) -> tuple[State, Tensor]:
        def step(state: State, item: tuple[Tensor, Tensor | None]) -> tuple[State, Tensor]:
            drive, running = item
            new = self._advance(drive, state, w)
            if running is None:
                return new, new[0]
            return tuple(choose(running, *pair) for pair in zip(new, state)), choose(running, new[0], 0)

        return scan(step, state, (self._drive(x, w), real), reverse=reverse)


class RNN(Elman, RNNBase):
    """h = tanh(W_ih x + b_ih + W_hh h + b_hh) at each step of (steps, batch, input_size), or with ReLU."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(input_size, hidden_size, num_layers, *args, **kwargs)
        self._set_nonlinearity(nonlinearity)


class LSTM(LongShortTerm, RNNBase):
    """Long short-term memory over (steps, batch, input_size). Its state is a pair (h, c)."""


class GRU(Gated, RNNBase):
    """Gated recurrent units over (steps, batch, input_size)."""
