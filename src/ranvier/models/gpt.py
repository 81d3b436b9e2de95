"""A decoder-only Transformer (Radford et al., 2019), with GPT-2's parameter names."""

from __future__ import annotations

import math

from ranvier import nn
from ranvier.core import Tensor
from ranvier.core.errors import ShapeError
from ranvier.models.sampling import continue_text
from ranvier.nn import functional as F
from ranvier.nn.functional.helpers import check_choice


class CausalSelfAttention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float, bias: bool, rotary: bool) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.c_attn = nn.Linear(width, 3 * width, bias)
        self.c_proj = nn.Linear(width, width, bias)
        self.rotary = nn.RotaryPositions(width // heads) if rotary else None

    def forward(self, x: Tensor) -> Tensor:
        # Each is (batch, heads, length, width / heads).
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in self.c_attn(x).chunk(3, -1))
        if self.rotary is not None:
            q, k = self.rotary(q), self.rotary(k)
        y = F.scaled_dot_product_attention(q, k, v, dropout_p=self.dropout if self.training else 0.0, is_causal=True)
        return self.c_proj(y.transpose(1, 2).flatten(2))


class Block(nn.Module):
    """Attention, then a feed-forward layer. Each reads a normalised copy of the stream and adds to it."""

    def __init__(self, width: int, heads: int, dropout: float, bias: bool, rotary: bool) -> None:
        super().__init__()
        self.ln_1 = nn.LayerNorm(width, bias=bias)
        self.attn = CausalSelfAttention(width, heads, dropout, bias, rotary)
        self.ln_2 = nn.LayerNorm(width, bias=bias)
        self.mlp = nn.Sequential(
            {"c_fc": nn.Linear(width, 4 * width, bias), "gelu": nn.GELU(), "c_proj": nn.Linear(4 * width, width, bias)}
        )
        self.drop = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.drop(self.attn(self.ln_1(x)))
        return x + self.drop(self.mlp(self.ln_2(x)))


class GPT(nn.Module):
    """Tokens (batch, length) -> logits (batch, length, vocab_size) of the token after each.

    The length is at most `context`. `positions` is "learned", "sinusoidal" or "rotary".
    """

    def __init__(
        self,
        vocab_size: int,
        context: int = 64,
        layers: int = 4,
        heads: int = 4,
        width: int = 128,
        dropout: float = 0.0,
        bias: bool = True,
        positions: str = "learned",
        tie_weights: bool = True,
    ) -> None:
        super().__init__()
        check_choice("GPT", "positions", positions, ("learned", "sinusoidal", "rotary"))
        if heads < 1 or width % heads:
            raise ValueError(f"GPT: a width of {width} does not divide into {heads} heads")
        self.context = context
        self.wte = nn.Embedding(vocab_size, width)
        self.wpe: nn.Module = nn.Identity()
        if positions != "rotary":
            self.wpe = nn.LearnedPositions(context, width) if positions == "learned" else nn.SinusoidalPositions(width)
        self.token_scale = math.sqrt(width) if positions == "sinusoidal" else None  # or the waves drown the tokens
        self.drop = nn.Dropout(dropout)
        self.h = nn.Sequential(*(Block(width, heads, dropout, bias, positions == "rotary") for _ in range(layers)))
        self.ln_f = nn.LayerNorm(width, bias=bias)
        self.lm_head = nn.Linear(width, vocab_size, bias=False)
        if tie_weights:
            self.lm_head.weight = self.wte.weight
        for name, parameter in self.named_parameters():
            if parameter.ndim > 1:  # what is added to the stream starts smaller, the more additions there are
                nn.init.normal_(parameter, std=0.02 / math.sqrt(2 * layers if "c_proj" in name else 1))
            elif name.endswith("bias"):
                nn.init.zeros_(parameter)

    def forward(self, tokens: Tensor) -> Tensor:
        if tokens.ndim != 2 or tokens.shape[1] > self.context:
            raise ShapeError(f"GPT: expected tokens (batch, at most {self.context}), got shape {tokens.shape}")
        x = self.wte(tokens) if self.token_scale is None else self.wte(tokens) * self.token_scale
        return self.lm_head(self.ln_f(self.h(self.drop(self.wpe(x)))))

    def generate(
        self, tokens: Tensor, max_new_tokens: int, temperature: float = 1.0, top_k: int | None = None
    ) -> Tensor:
        """`tokens` (batch, length) with more drawn after them. At temperature 0, each is the likeliest."""

        def predict(text: Tensor) -> Tensor:
            return self(text[:, -self.context :])[:, -1]

        return continue_text(self, predict, tokens, max_new_tokens, temperature, top_k)
