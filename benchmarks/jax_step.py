"""The workloads in JAX: the networks of `networks.py` and AdamW, as one jitted function with donated state."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.workloads import BETAS, DECAY, EPSILON, RATE, Array, Workload

Weights = dict[str, Any]


def prepare(workload: Workload, weights: Mapping[str, Array]) -> tuple[Callable[..., Any], list[Any]]:
    """A function that takes one step on a batch and returns the loss, and the batches to call it with."""
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # handing a step to another thread only costs time
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    network = partial(_FAMILIES[workload.family], **workload.sizes)
    start = {name: _in_own_layout(name, array) for name, array in weights.items() if array.dtype.kind == "f"}
    statistics = {name: start.pop(name) for name in list(start) if ".running_" in name}

    def objective(p: Weights, statistics: Weights, x: Any, y: Any) -> tuple[Any, Weights]:
        both = p | statistics
        scores = jax.nn.log_softmax(network(both, x).reshape(-1, workload.classes))
        return -jnp.take_along_axis(scores, y.reshape(-1, 1), 1).mean(), {name: both[name] for name in statistics}

    def update(flat: list[Any], x: Any, y: Any) -> tuple[list[Any], Any]:
        p, mean, square, statistics, count = jax.tree.unflatten(structure, flat)
        (loss, statistics), g = jax.value_and_grad(objective, has_aux=True)(p, statistics, x, y)
        count += 1
        mean = {k: BETAS[0] * mean[k] + (1 - BETAS[0]) * g[k] for k in p}
        square = {k: BETAS[1] * square[k] + (1 - BETAS[1]) * g[k] * g[k] for k in p}
        rate, unbias = RATE / (1 - BETAS[0] ** count), 1 / (1 - BETAS[1] ** count)
        p = {k: p[k] * (1 - RATE * DECAY) - rate * mean[k] / (jnp.sqrt(square[k] * unbias) + EPSILON) for k in p}
        return jax.tree.leaves((p, mean, square, statistics, count)), loss

    zeros = {name: 0 * array for name, array in start.items()}
    # A flat list is the cheapest argument to dispatch on.
    leaves, structure = jax.tree.flatten((start, zeros, zeros, statistics, jnp.float32(0)))
    state = [jax.device_put(leaf, may_alias=False) for leaf in leaves]
    compiled = jax.jit(update, donate_argnums=0)

    def step(x: Any, y: Any) -> Any:
        nonlocal state
        state, loss = compiled(state, x, y)
        return loss.block_until_ready()

    batches = [(x.transpose(0, 2, 3, 1) if x.ndim == 4 else x, y) for x, y in workload.batches()]
    return step, jax.device_put(batches)


def _in_own_layout(name: str, array: Array) -> Array:
    """PyTorch's weight as (height, width, in, out) or (in, out)."""
    if array.ndim == 4:
        return array.transpose(2, 3, 1, 0).copy()
    return array if name in ("embed.weight", "positions.weight") else array.T.copy()


def _linear(p: Weights, name: str, x: Any) -> Any:
    return x @ p[f"{name}.weight"] + p[f"{name}.bias"]


def _conv(x: Any, weight: Any, stride: int, padding: int) -> Any:
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, weight, (stride, stride), [(padding, padding)] * 2, dimension_numbers=layout)


def _depthwise(x: Any, weight: Any, stride: int, padding: int) -> Any:
    """A sum of shifted images, which XLA runs faster than its own grouped convolution."""
    x = jnp.pad(x, ((0, 0), (padding, padding), (padding, padding), (0, 0)))
    reach = x.shape[1] - len(weight) + 1
    taps = product(range(len(weight)), repeat=2)
    return sum(x[:, i : i + reach : stride, j : j + reach : stride] * weight[i, j, 0] for i, j in taps)


def _dense_layers(p: Weights, x: Any, first: int, count: int) -> Any:
    for layer in range(count):
        x = _linear(p, str(first + 2 * layer), jax.nn.relu(x) if layer else x)
    return x


def _mlp(p: Weights, x: Any, widths: list[int]) -> Any:
    return _dense_layers(p, x, 0, len(widths) - 1)


def _convnet(p: Weights, x: Any, convolutions: list[list[int]], hidden: list[int]) -> Any:
    for index, (_, _, stride, padding, pool) in enumerate(convolutions):
        x = jax.nn.relu(_conv(x, p[f"{3 * index}.weight"], stride, padding) + p[f"{3 * index}.bias"])
        if pool > 1:  # faster than reduce_window
            side = x.shape[1] // pool
            x = x[:, : side * pool, : side * pool].reshape(len(x), side, pool, side, pool, -1).max((2, 4))
    return _dense_layers(p, x.transpose(0, 3, 1, 2).reshape(len(x), -1), 3 * len(convolutions) + 1, len(hidden) + 1)


def _normed(p: Weights, name: str, x: Any, stride: int = 1) -> Any:
    """Convolution and batch normalisation. The new running statistics replace the old ones in `p`."""
    weight = p[f"{name}.0.weight"]
    x = (_conv if weight.shape[2] == x.shape[3] else _depthwise)(x, weight, stride, len(weight) // 2)
    mean, variance, count = x.mean((0, 1, 2)), x.var((0, 1, 2)), x.size // x.shape[-1]
    for key, value in (("mean", mean), ("var", variance * count / (count - 1))):
        p[f"{name}.1.running_{key}"] = 0.9 * p[f"{name}.1.running_{key}"] + 0.1 * value
    return (x - mean) * (jax.lax.rsqrt(variance + 1e-5) * p[f"{name}.1.weight"]) + p[f"{name}.1.bias"]


def _separable(p: Weights, x: Any, widths: list[int], strides: list[int], kernel: int) -> Any:
    each = [strides[0], *(stride for depthwise in strides[1:] for stride in (depthwise, 1))]
    for index, stride in enumerate(each):
        x = jax.nn.relu(_normed(p, str(2 * index), x, stride))
    return _linear(p, str(2 * len(each) + 2), x.mean((1, 2)))


def _resnet(p: Weights, x: Any, widths: list[int], blocks: int, stem: list[int]) -> Any:
    x = jax.nn.relu(_normed(p, "stem", x, stem[1]))
    for name in (f"blocks.{index}" for index in range(len(widths) * blocks)):
        shrinks = f"{name}.shortcut.0.weight" in p
        inner = jax.nn.relu(_normed(p, f"{name}.first", x, 2 if shrinks else 1))
        x = jax.nn.relu(_normed(p, f"{name}.second", inner) + (_normed(p, f"{name}.shortcut", x, 2) if shrinks else x))
    return _linear(p, "head", x.mean((1, 2)))


def _recurrent(p: Weights, tokens: Any, cell: str, embedding: int, hidden: int, layers: int) -> Any:
    def affine(x: Any, side: str, layer: int) -> Any:
        if cell == "custom":
            return _linear(p, f"rnn.{layer}.{'input' if side == 'ih' else 'state'}", x)
        return x @ p[f"rnn.weight_{side}_l{layer}"] + p[f"rnn.bias_{side}_l{layer}"]

    def lstm(layer: int, carry: Any, projected: Any) -> tuple[Any, Any]:
        h, c = carry
        i, f, g, o = jnp.split(projected + affine(h, "hh", layer), 4, 1)
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    def gru(layer: int, h: Any, projected: Any) -> tuple[Any, Any]:
        xr, xz, xn = jnp.split(projected, 3, 1)
        hr, hz, hn = jnp.split(affine(h, "hh", layer), 3, 1)
        n = jnp.tanh(xn + jax.nn.sigmoid(xr + hr) * hn)
        h = n + jax.nn.sigmoid(xz + hz) * (h - n)
        return h, h

    def rnn(layer: int, h: Any, projected: Any) -> tuple[Any, Any]:
        h = jnp.tanh(projected + affine(h, "hh", layer))
        return h, h

    def custom(layer: int, h: Any, projected: Any) -> tuple[Any, Any]:
        gate, candidate = jnp.split(projected + affine(h, "hh", layer), 2, 1)
        h += jax.nn.sigmoid(gate) * (jnp.tanh(_layer_norm(p, f"rnn.{layer}.norm", candidate)) - h)
        return h, h

    batch, length = tokens.shape
    x, zeros = p["embed.weight"][tokens.T.reshape(-1)], jnp.zeros((batch, hidden))
    body = {"lstm": lstm, "gru": gru, "rnn": rnn, "custom": custom}[cell]
    for layer in range(layers):
        steps = affine(x, "ih", layer).reshape(length, batch, -1)
        x = jax.lax.scan(partial(body, layer), (zeros, zeros) if cell == "lstm" else zeros, steps)[1].reshape(
            -1, hidden
        )
    return _linear(p, "head", x.reshape(length, batch, -1).transpose(1, 0, 2).reshape(-1, hidden))


def _layer_norm(p: Weights, name: str, x: Any) -> Any:
    scale = jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)
    return (x - x.mean(-1, keepdims=True)) * scale * p[f"{name}.weight"] + p[f"{name}.bias"]


def _gpt(p: Weights, tokens: Any, layers: int, heads: int, width: int) -> Any:
    batch, length = tokens.shape
    x = (p["embed.weight"][tokens] + p["positions.weight"]).reshape(-1, width)
    for name in (f"blocks.{index}" for index in range(layers)):
        qkv = _linear(p, f"{name}.qkv", _layer_norm(p, f"{name}.norm1", x))
        q, k, v = qkv.reshape(batch, length, 3, heads, -1).transpose(2, 0, 3, 1, 4)
        scores = jnp.where(jnp.tri(length, dtype=bool), q @ k.swapaxes(2, 3) * q.shape[-1] ** -0.5, -jnp.inf)
        x += _linear(p, f"{name}.out", (jax.nn.softmax(scores) @ v).swapaxes(1, 2).reshape(-1, width))
        inner = jax.nn.gelu(_linear(p, f"{name}.up", _layer_norm(p, f"{name}.norm2", x)), approximate=False)
        x += _linear(p, f"{name}.down", inner)
    return _linear(p, "head", _layer_norm(p, "norm", x))


_FAMILIES: dict[str, Any] = {
    "mlp": _mlp,
    "convnet": _convnet,
    "separable": _separable,
    "resnet": _resnet,
    "recurrent": _recurrent,
    "gpt": _gpt,
}
