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
from ranvier.nn.attention import MultiheadAttention
from ranvier.nn.cells import GRUCell, LSTMCell, RNNCell
from ranvier.nn.containers import ModuleDict, ModuleList, ParameterDict, ParameterList, Sequential
from ranvier.nn.convolution import Conv1d, Conv2d, ConvTranspose1d, ConvTranspose2d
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
from ranvier.nn.positions import LearnedPositions, RotaryPositions, SinusoidalPositions
from ranvier.nn.recurrent import GRU, LSTM, RNN, RNNBase
from ranvier.nn.spatial import (
    AdaptiveAvgPool1d,
    AdaptiveAvgPool2d,
    AdaptiveMaxPool1d,
    AdaptiveMaxPool2d,
    AvgPool1d,
    AvgPool2d,
    ConstantPad1d,
    ConstantPad2d,
    MaxPool1d,
    MaxPool2d,
    PixelShuffle,
    PixelUnshuffle,
    ReflectionPad1d,
    ReflectionPad2d,
    ReplicationPad1d,
    ReplicationPad2d,
    Unfold,
    Upsample,
    UpsamplingBilinear2d,
    UpsamplingNearest2d,
    ZeroPad1d,
    ZeroPad2d,
)
from ranvier.nn.transformer import (
    Transformer,
    TransformerDecoder,
    TransformerDecoderLayer,
    TransformerEncoder,
    TransformerEncoderLayer,
)
from ranvier.nn.weights import load_weights, save_weights
