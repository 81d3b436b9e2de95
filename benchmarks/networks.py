"""The workloads' networks, written once for both libraries that have PyTorch's names."""

from __future__ import annotations

from functools import partial
from itertools import pairwise
from types import ModuleType
from typing import Any

from benchmarks.workloads import Workload, convnet_sides


def build(library: ModuleType, workload: Workload) -> Any:
    """The workload's network as a module of `library`, which is `torch` or `ranvier`."""
    return _FAMILIES[workload.family](library, workload, **workload.sizes)


def _dense_layers(nn: Any, widths: list[int]) -> list[Any]:
    return [layer for a, b in pairwise(widths) for layer in (nn.Linear(a, b), nn.ReLU())][:-1]


def _normed(nn: Any, before: int, after: int, kernel: int, stride: int = 1, groups: int = 1) -> Any:
    convolution = nn.Conv2d(before, after, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after))


def _mlp(library: Any, workload: Workload, widths: list[int]) -> Any:
    return library.nn.Sequential(*_dense_layers(library.nn, widths))


def _convnet(library: Any, workload: Workload, convolutions: list[list[int]], hidden: list[int]) -> Any:
    nn, channels, layers = library.nn, workload.example[0], []
    for after, kernel, stride, padding, pool in convolutions:
        pooling = nn.MaxPool2d(pool) if pool > 1 else nn.Identity()
        layers += [nn.Conv2d(channels, after, kernel, stride, padding), nn.ReLU(), pooling]
        channels = after
    features = channels * convnet_sides(workload.example[1], convolutions)[-1] ** 2
    return nn.Sequential(*layers, nn.Flatten(), *_dense_layers(nn, [features, *hidden, workload.classes]))


def _separable(library: Any, workload: Workload, widths: list[int], strides: list[int], kernel: int) -> Any:
    """As MobileNet: a stem, then pairs of a depthwise and a 1x1 convolution."""
    nn = library.nn
    layers = [_normed(nn, workload.example[0], widths[0], 3, strides[0]), nn.ReLU()]
    for (before, after), stride in zip(pairwise(widths), strides[1:]):
        layers += [_normed(nn, before, before, kernel, stride, groups=before), nn.ReLU()]
        layers += [_normed(nn, before, after, 1), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], workload.classes))


def _resnet(library: Any, workload: Workload, widths: list[int], blocks: int, stem: list[int]) -> Any:
    nn, normed = library.nn, partial(_normed, library.nn)

    class Block(nn.Module):
        def __init__(self, before: int, after: int) -> None:
            super().__init__()
            self.first = normed(before, after, 3, 1 if before == after else 2)
            self.second = normed(after, after, 3)
            self.shortcut = nn.Identity() if before == after else normed(before, after, 1, 2)

        def forward(self, x: Any) -> Any:
            return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()

    class ResNet(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            each = [width for width in widths for _ in range(blocks)]
            self.stem = normed(workload.example[0], widths[0], *stem)
            self.blocks = nn.Sequential(*(Block(a, b) for a, b in pairwise([widths[0], *each])))
            self.head = nn.Linear(widths[-1], workload.classes)

        def forward(self, x: Any) -> Any:
            return self.head(self.blocks(self.stem(x).relu()).mean((2, 3)))

    return ResNet()


def _custom_layer(library: Any, inputs: int, hidden: int) -> Any:
    """A recurrent layer that neither library has: one gate, and a candidate state that is normalised."""
    nn = library.nn

    class Custom(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.input, self.state = nn.Linear(inputs, 2 * hidden), nn.Linear(hidden, 2 * hidden)
            self.norm = nn.LayerNorm(hidden)

        def cell(self, h: Any, projected: Any) -> tuple[Any, Any]:
            gate, candidate = (projected + self.state(h)).chunk(2, 1)
            h = h + gate.sigmoid() * (self.norm(candidate).tanh() - h)
            return h, h

        def forward(self, x: Any) -> Any:
            h, steps = library.zeros(len(x), hidden), self.input(x).transpose(0, 1)
            if library.__name__ == "ranvier":
                return library.scan(self.cell, h, steps)[1].transpose(0, 1)
            outputs = []
            for projected in steps.unbind():
                h, output = self.cell(h, projected)
                outputs.append(output)
            return library.stack(outputs, 1)

    return Custom()


def _recurrent(library: Any, workload: Workload, cell: str, embedding: int, hidden: int, layers: int) -> Any:
    nn = library.nn

    class Recurrent(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.embed = nn.Embedding(workload.classes, embedding)
            if cell == "custom":
                inputs = [embedding] + [hidden] * (layers - 1)
                self.rnn = nn.Sequential(*(_custom_layer(library, size, hidden) for size in inputs))
            else:
                self.rnn = getattr(nn, cell.upper())(embedding, hidden, layers, batch_first=True)
            self.head = nn.Linear(hidden, workload.classes)

        def forward(self, tokens: Any) -> Any:
            outputs = self.rnn(self.embed(tokens))
            return self.head(outputs if cell == "custom" else outputs[0])

    return Recurrent()


def _gpt(library: Any, workload: Workload, layers: int, heads: int, width: int) -> Any:
    nn = library.nn

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
            self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

        def forward(self, x: Any) -> Any:
            batch, length, _ = x.shape
            parts = self.qkv(self.norm1(x)).split(width, dim=2)
            q, k, v = (part.view(batch, length, heads, -1).transpose(1, 2) for part in parts)
            mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.out(mixed.transpose(1, 2).reshape(batch, length, width))
            return x + self.down(nn.functional.gelu(self.up(self.norm2(x))))

    class GPT(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.embed = nn.Embedding(workload.classes, width)
            self.positions = nn.Embedding(workload.example[0], width)
            self.blocks = nn.Sequential(*(Block() for _ in range(layers)))
            self.norm = nn.LayerNorm(width)
            self.head = nn.Linear(width, workload.classes)

        def forward(self, tokens: Any) -> Any:
            return self.head(self.norm(self.blocks(self.embed(tokens) + self.positions.weight)))

    return GPT()


_FAMILIES: dict[str, Any] = {
    "mlp": _mlp,
    "convnet": _convnet,
    "separable": _separable,
    "resnet": _resnet,
    "recurrent": _recurrent,
    "gpt": _gpt,
}
