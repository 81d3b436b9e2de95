"""Well-known architectures, each built from plain settings."""

from ranvier.models.gpt import GPT
from ranvier.models.lenet import LeNet5
from ranvier.models.mlp import MLP
from ranvier.models.recurrent import RecurrentLanguageModel
from ranvier.models.resnet import ResNet, resnet18, resnet20, resnet34, resnet50, resnet101, resnet152
