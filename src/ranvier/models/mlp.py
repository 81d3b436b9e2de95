"""The multilayer perceptron."""

from __future__ import annotations

from collections.abc import Sequence

from ranvier import nn
from ranvier.nn.functional.helpers import check_choice

_ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU, "silu": nn.SiLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid}


class MLP(nn.Sequential):
    """Dense layers of the `hidden` widths: (..., in_features) -> (..., out_features).

    Without dropout, its parameters are named like those of `Sequential(Linear, ReLU, Linear, ...)`.
    """

    def __init__(
        self, in_features: int, hidden: Sequence[int], out_features: int, activation: str = "relu", dropout: float = 0.0
    ) -> None:
        check_choice("MLP", "activation", activation, _ACTIVATIONS)
        layers: dict[str, nn.Module] = {}
        for depth, (inputs, outputs) in enumerate(zip((in_features, *hidden), (*hidden, out_features))):
            layers[str(2 * depth)] = nn.Linear(inputs, outputs)
            if depth < len(hidden):
                layers[str(2 * depth + 1)] = _ACTIVATIONS[activation]()
                if dropout:  # outside the numbering, so that the same weights load whatever the dropout
                    layers[f"dropout{depth}"] = nn.Dropout(dropout)
        super().__init__(layers)
