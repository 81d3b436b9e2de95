"""Each model against the same architecture, written separately in PyTorch."""

from collections import OrderedDict

import pytest

from ranvier import models
from tests.nn.peers import MODES, compare, torch

pytestmark = pytest.mark.peer
nn = torch.nn


def chain(**layers):
    return nn.Sequential(OrderedDict(layers))


def lenet():
    return chain(
        conv1=nn.Conv2d(1, 6, 5, padding=2), relu1=nn.ReLU(), pool1=nn.MaxPool2d(2),
        conv2=nn.Conv2d(6, 16, 5), relu2=nn.ReLU(), pool2=nn.MaxPool2d(2), flatten=nn.Flatten(),
        fc1=nn.Linear(400, 120), relu3=nn.ReLU(), fc2=nn.Linear(120, 84), relu4=nn.ReLU(), fc3=nn.Linear(84, 10),
    )  # fmt: skip


class Residual(nn.Module):
    def __init__(self, *convolutions):
        super().__init__()
        self.count = len(convolutions)
        for number, (inputs, outputs, size, stride) in enumerate(convolutions, 1):
            self.add_module(f"conv{number}", nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False))
            self.add_module(f"bn{number}", nn.BatchNorm2d(outputs))
        inputs, stride = convolutions[0][0], max(stride for *_, stride in convolutions)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*shortcut if stride > 1 or inputs != outputs else [])
        nn.init.constant_(getattr(self, f"bn{self.count}").weight, 0.1)  # keeps rounding from growing with depth

    def forward(self, x):
        y = self.bn1(self.conv1(x))
        for number in range(2, self.count + 1):
            y = getattr(self, f"bn{number}")(getattr(self, f"conv{number}")(y.relu()))
        return (y + self.downsample(x)).relu()


def resnet(stages, width, bottleneck=False):
    large = len(stages) == 4
    stem = nn.Conv2d(3, width, *(7, 2, 3) if large else (3, 1, 1), bias=False)
    net = chain(conv1=stem, bn1=nn.BatchNorm2d(width), relu=nn.ReLU(), pool=nn.MaxPool2d(*(3, 2, 1) if large else [1]))
    channels = width
    for stage, count in enumerate(stages):
        blocks, w = [], width * 2**stage
        for stride in [2 if stage else 1] + [1] * (count - 1):
            narrow = [(channels, w, 1, 1), (w, w, 3, stride), (w, 4 * w, 1, 1)]
            blocks.append(Residual(*narrow if bottleneck else [(channels, w, 3, stride), (w, w, 3, 1)]))
            channels = 4 * w if bottleneck else w
        net.add_module(f"layer{stage + 1}", nn.Sequential(*blocks))
    return nn.Sequential(
        OrderedDict(net.named_children(), mean=nn.AdaptiveAvgPool2d(1), flat=nn.Flatten(), fc=nn.Linear(channels, 5))
    )


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.embedding, self.rnn, self.head = nn.Embedding(11, 6), kind(6, 9, 2, batch_first=True), nn.Linear(9, 11)

    def forward(self, tokens):
        return self.head(self.rnn(self.embedding(tokens))[0])


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.ln_1, self.attn = nn.LayerNorm(16), chain(c_attn=nn.Linear(16, 48), c_proj=nn.Linear(16, 16))
        self.ln_2, self.mlp = nn.LayerNorm(16), chain(c_fc=nn.Linear(16, 64), act=nn.GELU(), c_proj=nn.Linear(64, 16))

    def forward(self, x):
        q, k, v = self.attn.c_attn(self.ln_1(x)).view(*x.shape[:2], 3, 2, 8).permute(2, 0, 3, 1, 4)
        scores = q @ k.mT / 8**0.5 + nn.Transformer.generate_square_subsequent_mask(x.shape[1])
        x = x + self.attn.c_proj((scores.softmax(-1) @ v).transpose(1, 2).flatten(2))
        return x + self.mlp(self.ln_2(x))


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.wte, self.wpe, self.h = nn.Embedding(11, 16), nn.Embedding(8, 16), nn.Sequential(Block(), Block())
        self.ln_f, self.lm_head = nn.LayerNorm(16), nn.Linear(16, 11, bias=False)
        self.lm_head.weight = self.wte.weight

    def forward(self, tokens):
        return self.lm_head(self.ln_f(self.h(self.wte(tokens) + self.wpe.weight[: tokens.shape[1]])))


def tokens(random):
    return random.integers(0, 11, (3, 7))


CASES = {
    "mlp": (
        lambda: models.MLP(7, [9, 5], 3),
        lambda: nn.Sequential(nn.Linear(7, 9), nn.ReLU(), nn.Linear(9, 5), nn.ReLU(), nn.Linear(5, 3)),
        (4, 7),
    ),
    "lenet5": (models.LeNet5, lenet, (3, 1, 28, 28)),
    "resnet20": (lambda: models.ResNet(20, 5, width=4), lambda: resnet([3, 3, 3], 4), (3, 3, 12, 12)),
    "resnet18": (lambda: models.ResNet(18, 5, width=2), lambda: resnet([2, 2, 2, 2], 2), (4, 3, 40, 40)),
    "resnet50": (lambda: models.ResNet(50, 5, width=2), lambda: resnet([3, 4, 6, 3], 2, True), (4, 3, 40, 40)),
    "rnn": (lambda: models.RecurrentLanguageModel(11, 6, 9, 2, "rnn"), lambda: Recurrent(nn.RNN), tokens),
    "lstm": (lambda: models.RecurrentLanguageModel(11, 6, 9, 2, "lstm"), lambda: Recurrent(nn.LSTM), tokens),
    "gru": (lambda: models.RecurrentLanguageModel(11, 6, 9, 2, "gru"), lambda: Recurrent(nn.GRU), tokens),
    "gpt": (lambda: models.GPT(11, 8, 2, 2, 16), GPT, tokens),
}


@MODES
@pytest.mark.parametrize("name", CASES)
def test_model(name, compiled, tmp_path):
    ours, theirs, inputs = CASES[name]
    torch.manual_seed(0)
    compare(ours(), theirs(), [inputs], tmp_path, compiled, tolerance=2e-4)
