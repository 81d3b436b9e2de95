"""Multi-head attention."""

from __future__ import annotations

import math
from typing import Any

from ranvier.core import Tensor
from ranvier.core.dtypes import DType
from ranvier.core.errors import ShapeError
from ranvier.core.modes import is_tracing
from ranvier.core.ops import joining
from ranvier.nn import functional as F
from ranvier.nn import init
from ranvier.nn.dense import Linear
from ranvier.nn.functional.attention import additive, attention_weights
from ranvier.nn.functional.dropping import check_probability
from ranvier.nn.module import Module
from ranvier.nn.parameter import blank


class MultiheadAttention(Module):
    """Attention in `num_heads` heads over (length, batch, embed_dim), or with `batch_first` (batch, length, ...)."""

    _shown = ("embed_dim", "num_heads", "dropout", "batch_first")

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if num_heads < 1 or embed_dim % num_heads:
            raise ValueError(f"MultiheadAttention: embed_dim {embed_dim} does not divide into {num_heads} heads")
        check_probability(dropout)
        self.embed_dim, self.kdim, self.vdim = embed_dim, kdim or embed_dim, vdim or embed_dim
        self.num_heads, self.head_dim = num_heads, embed_dim // num_heads
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first
        joint = self.kdim == self.vdim == embed_dim
        for name, shape, present in (
            ("in_proj_weight", (3 * embed_dim, embed_dim), joint),
            ("q_proj_weight", (embed_dim, embed_dim), not joint),
            ("k_proj_weight", (embed_dim, self.kdim), not joint),
            ("v_proj_weight", (embed_dim, self.vdim), not joint),
            ("in_proj_bias", (3 * embed_dim,), bias),
            ("bias_k", (1, 1, embed_dim), add_bias_kv),
            ("bias_v", (1, 1, embed_dim), add_bias_kv),
        ):
            self.register_parameter(name, blank(shape, dtype, device) if present else None)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for name, parameter in self.named_parameters():
            if name.endswith("bias"):
                init.zeros_(parameter)
            elif name != "out_proj.weight":
                (init.xavier_uniform_ if name.endswith("weight") else init.xavier_normal_)(parameter)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Any]:
        """The attended values, shaped like `query`, and the weights (batch, queries, keys) or None.

        In both masks, True hides a key. `key_padding_mask` is (batch, keys); `attn_mask` is (queries, keys) or
        (batch * heads, queries, keys). With `is_causal`, `attn_mask` may be left out.
        """
        self._check(query, key, value)
        batched = query.ndim == 3
        q, k, v = (self._split(x) for x in self._project(query, key, value))
        extra_keys = (self.bias_k is not None) + self.add_zero_attn
        if is_causal and (extra_keys or attn_mask is not None):
            if attn_mask is None:
                attn_mask = q.new_ones(q.shape[2], k.shape[2]).bool().triu(1)
            # PyTorch trusts the hint only in this case, and otherwise reads the mask.
            is_causal = not (need_weights or extra_keys or key_padding_mask is not None)
        bias = self._bias(q, k.shape[2], None if is_causal else attn_mask, key_padding_mask, batched)
        if extra_keys:
            k, v = self._lengthen(k, self.bias_k), self._lengthen(v, self.bias_v)
            bias = None if bias is None else F.pad(bias, (0, extra_keys))

        dropout, weights = self.dropout if self.training else 0.0, None
        if need_weights:
            weights = F.dropout(attention_weights(q, k, bias, 1 / math.sqrt(self.head_dim), is_causal), dropout)
        # A trace takes the fused route even so: most callers drop the weights, and then so does the compiler.
        if weights is None or (is_tracing() and not dropout):
            heads = F.scaled_dot_product_attention(q, k, v, bias, dropout, is_causal)
        else:
            heads = weights @ v
        if weights is not None:
            weights = weights.mean(1) if average_attn_weights else weights
            weights = weights if batched else weights[0]
        merged = heads.permute(0, 2, 1, 3) if self.batch_first else heads.permute(2, 0, 1, 3)
        return F.linear(merged.reshape(query.shape), self.out_proj.weight, self.out_proj.bias), weights

    def _check(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        widths, batch = (self.embed_dim, self.kdim, self.vdim), 0 if self.batch_first else 1
        if (
            not query.ndim == key.ndim in (2, 3)
            or key.shape[:-1] != value.shape[:-1]
            or (query.shape[-1], key.shape[-1], value.shape[-1]) != widths
            or (query.ndim == 3 and query.shape[batch] != key.shape[batch])
        ):
            raise ShapeError(
                f"MultiheadAttention: expected ({'batch, length' if self.batch_first else 'length, batch'}, width) "
                f"with widths {widths}, got query {query.shape}, key {key.shape} and value {value.shape}"
            )

    def _project(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        joint = self.in_proj_weight
        if joint is not None and query is key is value:
            return list(F.linear(query, joint, self.in_proj_bias).chunk(3, -1))
        weights = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight) if joint is None else joint.chunk(3)
        biases = [None] * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        return list(map(F.linear, (query, key, value), weights, biases))

    def _split(self, x: Tensor) -> Tensor:
        """The caller's layout -> (batch, heads, length, head_dim)."""
        x = x.unsqueeze(0) if x.ndim == 2 else x if self.batch_first else x.transpose(0, 1)
        return x.unflatten(-1, (self.num_heads, self.head_dim)).transpose(1, 2)

    def _lengthen(self, x: Tensor, learned: Tensor | None) -> Tensor:
        if learned is not None:
            x = joining.cat([x, self._split(learned).expand(len(x), -1, -1, -1)], 2)
        return F.pad(x, (0, 0, 0, 1)) if self.add_zero_attn else x

    def _bias(self, q: Tensor, keys: int, mask: Tensor | None, padding: Tensor | None, batched: bool) -> Tensor | None:
        """What the two masks add to the scores."""
        batch, heads, queries, _ = q.shape
        bias = None
        if mask is not None:
            if mask.shape not in (shapes := [(queries, keys), (batch * heads, queries, keys)]):
                raise ShapeError(f"MultiheadAttention: attn_mask must be {shapes[0]} or {shapes[1]}, got {mask.shape}")
            bias = additive(mask if mask.ndim == 2 else mask.unflatten(0, (batch, heads)), q.dtype, true_hides=True)
        if padding is not None:
            if padding.shape != (expected := (batch, keys) if batched else (keys,)):
                raise ShapeError(f"MultiheadAttention: key_padding_mask must be {expected}, got {padding.shape}")
            hidden = additive(padding.reshape(batch, 1, 1, keys), q.dtype, true_hides=True)
            bias = hidden if bias is None else bias + hidden
        return bias
