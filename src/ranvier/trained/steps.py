"""Numeric preprocessing. It is part of the graph, so training, prediction and exports cannot disagree on it."""

from typing import Self

import numpy as np

import ranvier as rv
from ranvier.trained.parts import Part


class RobustScale(Part):
    """Centre each column on its median, scale it by its quartiles and compress its tails: (rows, size), NaN kept."""

    kind = "robust-scale"
    center: rv.Tensor
    spread: rv.Tensor

    def __init__(self, size: int) -> None:
        super().__init__(size=size)
        self.register_buffer("center", rv.zeros(size))
        self.register_buffer("spread", rv.ones(size))

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        """The step for training values of shape (rows, size), in which every column has a number."""
        center, spread = np.zeros((2, values.shape[1]), np.float32)
        for index, column in enumerate(values.T):
            known = column[~np.isnan(column)].astype(np.float64)
            low, center[index], high = np.quantile(known, [0.25, 0.5, 0.75])
            # The quartiles of a column that is mostly one value coincide; the other values then set the scale.
            others = np.abs(known[known != center[index]] - center[index])
            spread[index] = max(high - low or (np.median(others) if len(others) else 1), 1e-30)
        step = cls(len(center))
        step.load_state_dict({"center": rv.from_numpy(center), "spread": rv.from_numpy(spread)})
        return step

    def forward(self, x: rv.Tensor) -> rv.Tensor:
        x = ((x - self.center) / self.spread).clamp(-100, 100)
        return 3 * x.sign() * (x.abs() / 3).log1p()


STEPS: dict[str, type[Part]] = {step.kind: step for step in [RobustScale]}
