"""Modules, layers and losses, under PyTorch's names."""

from ranvier.nn import functional, init, utils
from ranvier.nn.activations import (
    ELU,
    GELU,
    GLU,
    SELU,
    Hardsigmoid,
    Hardswish,
    Hardtanh,
    LeakyReLU,
    LogSigmoid,
    LogSoftmax,
    Mish,
    PReLU,
    ReLU,
    ReLU6,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Softsign,
    Tanh,
)
from ranvier.nn.containers import ModuleDict, ModuleList, ParameterDict, ParameterList, Sequential
from ranvier.nn.dense import Embedding, Flatten, Identity, Linear, Unflatten
from ranvier.nn.dropout import Dropout, Dropout1d, Dropout2d
from ranvier.nn.losses import (
    BCELoss,
    BCEWithLogitsLoss,
    CosineEmbeddingLoss,
    CosineSimilarity,
    CrossEntropyLoss,
    HuberLoss,
    KLDivLoss,
    L1Loss,
    MarginRankingLoss,
    MSELoss,
    NLLLoss,
    PairwiseDistance,
    SmoothL1Loss,
    TripletMarginLoss,
)
from ranvier.nn.module import Module
from ranvier.nn.norms import BatchNorm1d, BatchNorm2d, GroupNorm, InstanceNorm1d, InstanceNorm2d, LayerNorm, RMSNorm
from ranvier.nn.parameter import Parameter
