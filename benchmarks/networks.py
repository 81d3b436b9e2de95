"""The workloads' networks, written once for both libraries that have PyTorch's names."""

from __future__ import annotations

from itertools import pairwise
from types import ModuleType
from typing import Any

from benchmarks.workloads import Workload


def build(library: ModuleType, workload: Workload) -> Any:
    """The workload's network as a module of `library`, which is `torch` or `ranvier`."""
    return _FAMILIES[workload.family](library.nn, workload, **workload.sizes)


def _dense_layers(nn: Any, widths: list[int]) -> list[Any]:
    return [layer for a, b in pairwise(widths) for layer in (nn.Linear(a, b), nn.ReLU())][:-1]


def _mlp(nn: Any, workload: Workload, widths: list[int]) -> Any:
    return nn.Sequential(*_dense_layers(nn, widths))


def _lenet(nn: Any, workload: Workload) -> Any:
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        nn.Flatten(),
        *_dense_layers(nn, [400, 120, 84, 10]),
    )


def _resnet(nn: Any, workload: Workload, widths: list[int], blocks: int) -> Any:
    def normed(before: int, after: int, size: int, stride: int = 1) -> Any:
        return nn.Sequential(nn.Conv2d(before, after, size, stride, size // 2, bias=False), nn.BatchNorm2d(after))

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
            self.stem = normed(workload.example[0], widths[0], 3)
            self.blocks = nn.Sequential(*(Block(a, b) for a, b in pairwise([widths[0], *each])))
            self.head = nn.Linear(widths[-1], workload.classes)

        def forward(self, x: Any) -> Any:
            return self.head(self.blocks(self.stem(x).relu()).mean((2, 3)))

    return ResNet()


def _recurrent(nn: Any, workload: Workload, cell: str, embedding: int, hidden: int) -> Any:
    class Recurrent(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.embed = nn.Embedding(workload.classes, embedding)
            self.rnn = {"lstm": nn.LSTM, "gru": nn.GRU}[cell](embedding, hidden, batch_first=True)
            self.head = nn.Linear(hidden, workload.classes)

        def forward(self, tokens: Any) -> Any:
            return self.head(self.rnn(self.embed(tokens))[0])

    return Recurrent()


def _gpt(nn: Any, workload: Workload, layers: int, heads: int, width: int) -> Any:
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


_FAMILIES: dict[str, Any] = {"mlp": _mlp, "lenet": _lenet, "resnet": _resnet, "recurrent": _recurrent, "gpt": _gpt}
