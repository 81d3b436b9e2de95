"""Residual networks (He et al., 2015), with torchvision's parameter names."""

from __future__ import annotations

from functools import partial

from ranvier import nn
from ranvier.core import Tensor
from ranvier.nn import functional as F

# For large images: the blocks in each of the four stages.
_STAGES = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}
# For 32x32 images: three stages of (depth - 2) / 6 blocks.
_SMALL = (8, 14, 20, 32, 44, 56, 110)


def _conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer


def _shortcut(inputs: int, outputs: int, stride: int) -> nn.Module | None:
    if inputs == outputs and stride == 1:
        return None
    return nn.Sequential(_conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))


class BasicBlock(nn.Module):
    """Two 3x3 convolutions beside a shortcut."""

    expansion = 1

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv(inputs, width, 3, stride), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = _conv(width, width, 3), nn.BatchNorm2d(width)
        self.downsample = _shortcut(inputs, width, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = F.relu(self.bn1(self.conv1(x)))
        y = self.bn2(self.conv2(y))
        return F.relu(y + (x if self.downsample is None else self.downsample(x)))


class Bottleneck(nn.Module):
    """A 3x3 convolution between a narrowing and a widening one, beside a shortcut."""

    expansion = 4

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        outputs = width * self.expansion
        self.conv1, self.bn1 = _conv(inputs, width, 1), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = _conv(width, width, 3, stride), nn.BatchNorm2d(width)
        self.conv3, self.bn3 = _conv(width, outputs, 1), nn.BatchNorm2d(outputs)
        self.downsample = _shortcut(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = F.relu(self.bn1(self.conv1(x)))
        y = F.relu(self.bn2(self.conv2(y)))
        y = self.bn3(self.conv3(y))
        return F.relu(y + (x if self.downsample is None else self.downsample(x)))


class ResNet(nn.Module):
    """Images (batch, in_channels, height, width) -> logits (batch, num_classes).

    Depths 18, 34, 50, 101 and 152 are for large images, which they first shrink fourfold; `width` is then 64.
    Depths 8, 14, 20, 32, 44, 56 and 110 are for images of about 32x32; `width` is then 16.
    """

    def __init__(self, depth: int, num_classes: int, in_channels: int = 3, width: int | None = None) -> None:
        super().__init__()
        if depth not in (*_STAGES, *_SMALL):
            raise ValueError(f"ResNet: depth must be one of {sorted((*_STAGES, *_SMALL))}, not {depth}")
        small = depth in _SMALL
        stages = ((depth - 2) // 6,) * 3 if small else _STAGES[depth]
        block = BasicBlock if small or depth < 50 else Bottleneck
        channels = width = width or (16 if small else 64)
        self.conv1 = _conv(in_channels, width, 3) if small else _conv(in_channels, width, 7, stride=2)
        self.bn1 = nn.BatchNorm2d(width)
        self.maxpool = nn.Identity() if small else nn.MaxPool2d(3, stride=2, padding=1)
        self.stage_count = len(stages)
        for stage, count in enumerate(stages):
            blocks = nn.Sequential()
            for position in range(count):
                blocks.append(block(channels, width << stage, stride=2 if stage and not position else 1))
                channels = (width << stage) * block.expansion
            self.add_module(f"layer{stage + 1}", blocks)
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(channels, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        x = self.maxpool(F.relu(self.bn1(self.conv1(images))))
        for stage in range(self.stage_count):
            x = getattr(self, f"layer{stage + 1}")(x)
        return self.fc(self.avgpool(x).flatten(1))


def _build(depth: int, classes: int, num_classes: int | None = None, in_channels: int = 3) -> ResNet:
    return ResNet(depth, classes if num_classes is None else num_classes, in_channels)


# Each takes (num_classes, in_channels), and by default has the classes of CIFAR-10 or of ImageNet.
resnet20 = partial(_build, 20, 10)
resnet18, resnet34, resnet50, resnet101, resnet152 = (partial(_build, depth, 1000) for depth in _STAGES)
