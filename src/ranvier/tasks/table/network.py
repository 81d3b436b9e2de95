"""The network for tables: embeddings of numbers and categories, a learned gain on each, then dense layers."""

import itertools
import math

import ranvier as rv
from ranvier import nn
from ranvier.models import MLP
from ranvier.trained.parts import Part


class TableMLP(Part):
    """Scaled numbers (rows, numbers) and category codes (rows, len(categories)) -> raw values (rows, outputs).

    Args:
        numbers: How many numeric columns there are.
        waves: How many cosines of each number go in beside it. They let the layers draw steps and narrow peaks.
        blanks: Whether a flag goes in for each number that is NaN.
        categories: How many codes each categorical column has.
        embedding: How many values stand for a category.
    """

    kind = "table-mlp"
    blank_seen: rv.Tensor
    first_code: rv.Tensor

    def __init__(
        self,
        *,
        numbers: int,
        waves: int,
        blanks: bool,
        categories: list[int],
        embedding: int,
        hidden: list[int],
        outputs: int,
        dropout: float,
    ) -> None:
        inputs = {"numbers": numbers, "waves": waves, "blanks": blanks, "categories": categories}
        super().__init__(**inputs, embedding=embedding, hidden=hidden, outputs=outputs, dropout=dropout)
        self.waves, self.blanks = waves if numbers else 0, blanks
        if self.waves:
            self.frequency = nn.Parameter(rv.ones(numbers, waves))
            self.phase = nn.Parameter(rv.rand(numbers, waves))
        if blanks:
            # The flag of a column that was never blank has untrained weights, so it stays off.
            self.register_buffer("blank_seen", rv.ones(numbers))
        if categories:
            # From zero, so that a code that training never meets has no effect.
            self.embedding = nn.Embedding(sum(categories), embedding)
            nn.init.zeros_(self.embedding.weight)
            self.register_buffer("first_code", rv.tensor([0, *itertools.accumulate(categories[:-1])]))
        # The waves start faint, and grow for the columns that need them.
        faint, plain = numbers * waves, numbers * (1 + blanks) + len(categories) * embedding
        self.gain = nn.Parameter(rv.tensor([0.1] * faint + [1.0] * plain))
        self.layers = MLP(faint + plain, hidden, outputs, "silu", dropout)

    def forward(self, numbers: rv.Tensor | None = None, categories: rv.Tensor | None = None) -> rv.Tensor:
        parts = []
        if numbers is not None:
            blank = numbers.isnan()
            x = numbers.masked_fill(blank, 0.0)
            if self.waves:
                parts.append(rv.cos(2 * math.pi * (x[:, :, None] * self.frequency + self.phase)).flatten(1))
            parts.append(x)
            if self.blanks:
                parts.append(blank.float() * self.blank_seen)
        if categories is not None:
            parts.append(self.embedding(categories + self.first_code).flatten(1))
        return self.layers(rv.cat(parts, dim=1) * self.gain)
