"""A recurrent language model."""

from __future__ import annotations

from typing import Any

from ranvier import nn
from ranvier.core import Tensor
from ranvier.models.sampling import continue_text
from ranvier.nn.functional.helpers import check_choice

_CELLS: dict[str, Any] = {"lstm": nn.LSTM, "gru": nn.GRU, "rnn": nn.RNN}


class RecurrentLanguageModel(nn.Module):
    """Tokens (batch, length) -> logits (batch, length, vocab_size) of the token after each.

    `cell` is "lstm", "gru" or "rnn".
    """

    def __init__(
        self,
        vocab_size: int,
        embedding_dim: int = 64,
        hidden_size: int = 256,
        num_layers: int = 1,
        cell: str = "lstm",
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        check_choice("RecurrentLanguageModel", "cell", cell, _CELLS)
        self.embedding = nn.Embedding(vocab_size, embedding_dim)
        self.rnn = _CELLS[cell](embedding_dim, hidden_size, num_layers, batch_first=True, dropout=dropout)
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(hidden_size, vocab_size)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.step(tokens)[0]

    def step(self, tokens: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        """The logits, and the state from which the next call carries on. Detach it between training steps."""
        hidden, state = self.rnn(self.dropout(self.embedding(tokens)), state)
        return self.head(self.dropout(hidden)), state

    def generate(
        self, tokens: Tensor, max_new_tokens: int, temperature: float = 1.0, top_k: int | None = None
    ) -> Tensor:
        """`tokens` (batch, length) with more drawn after them. At temperature 0, each is the likeliest."""
        state = None

        def predict(text: Tensor) -> Tensor:
            nonlocal state
            logits, state = self.step(text if state is None else text[:, -1:], state)
            return logits[:, -1]

        return continue_text(self, predict, tokens, max_new_tokens, temperature, top_k)
