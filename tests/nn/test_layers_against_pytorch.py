"""Every layer against PyTorch's: outputs, gradients and weights over several steps."""

import numpy as np
import pytest

import ranvier as rv
from ranvier import nn
from tests.nn.peers import MODES, compare, torch

pytestmark = [pytest.mark.peer, pytest.mark.filterwarnings("ignore::UserWarning")]

CASES = {}


def case(kind, *args, on, call=None, fixed=(), **kwargs):
    name = f"{kind}-{sum(other.startswith(f'{kind}-') for other in CASES)}"
    CASES[name] = (kind, args, kwargs, on if isinstance(on, list) else [on], call, fixed)


def classes(count, *shape, ignored=None):
    def make(random):
        labels = random.integers(0, count, shape)
        if ignored is not None:
            labels.flat[1::3] = ignored
        return labels

    return make


def wide(*shape):
    return lambda random: np.round(random.standard_normal(shape) * 12) / 2  # large values, zeros and ties


def unit(*shape):
    return lambda random: random.uniform(0.02, 0.98, shape)


def signs(count):
    return lambda random: random.choice([-1.0, 1.0], count)


def lib_of(module):
    return rv if isinstance(module, nn.Module) else torch


case("Linear", 7, 5, on=(3, 7))
case("Linear", 7, 5, bias=False, on=(2, 3, 7))
case("Linear", 7, 5, on=(7,))
case("Embedding", 6, 5, on=classes(6, 4, 3))
case("Embedding", 6, 5, padding_idx=-2, on=classes(6, 4, 5))
case("Flatten", on=(2, 3, 4))
case("Unflatten", 1, (2, 3), on=(2, 6))

for kind in "ReLU ReLU6 LeakyReLU ELU SELU GELU SiLU Mish Sigmoid LogSigmoid Tanh Hardtanh Hardsigmoid".split():
    case(kind, on=wide(5, 14))
for kind in "Hardswish Softplus Softsign GLU PReLU".split():
    case(kind, on=wide(5, 14))
case("GELU", "tanh", on=(5, 14))
case("Softplus", 2, 3, on=wide(5, 14))
case("PReLU", 3, on=(2, 3, 4))
case("Softmax", dim=0, on=(5, 7))
case("LogSoftmax", on=(5, 7))
for kind in ("ReLU", "LeakyReLU", "SiLU"):
    case(kind, inplace=True, on=(5, 7), call=lambda m, x: (y := x * 2, m(y)))

case("LayerNorm", 7, on=(2, 3, 7))
case("LayerNorm", (3, 7), bias=False, on=(2, 3, 7))
case("LayerNorm", 7, elementwise_affine=False, on=(7,))
case("RMSNorm", 7, on=(2, 3, 7))
case("GroupNorm", 2, 6, on=(3, 6, 4, 5))
case("GroupNorm", 2, 8, affine=False, on=(3, 8))
case("BatchNorm1d", 5, on=(9, 5))
case("BatchNorm1d", 5, momentum=None, on=(4, 5, 3))
case("BatchNorm2d", 3, on=(4, 3, 5, 6))
case("BatchNorm2d", 3, affine=False, track_running_stats=False, on=(1, 3, 5, 6))
case("InstanceNorm1d", 3, on=(3, 6))
case("InstanceNorm2d", 3, affine=True, track_running_stats=True, on=(2, 3, 4, 5))

WEIGHTS = np.array([0.5, 2, 1, 0.25], np.float32)
for kind in ("MSELoss", "L1Loss", "HuberLoss", "SmoothL1Loss"):
    case(kind, on=[(6, 3), (6, 3)])
case("MSELoss", reduction="none", on=[(6,), (6,)])
case("HuberLoss", "sum", 0.3, on=[(6, 3), (6, 3)])
case("SmoothL1Loss", beta=0.4, on=[(6, 3), (6, 3)])
case("BCELoss", WEIGHTS, on=[unit(6, 4), unit(6, 4)])
case("BCELoss", reduction="none", on=[np.array([0.0, 1, 0, 1]), np.array([0.0, 0, 1, 1])], fixed=[1])
case("BCEWithLogitsLoss", on=[lambda random: wide(6, 4)(random) * 20, unit(6, 4)])
case("BCEWithLogitsLoss", WEIGHTS, pos_weight=WEIGHTS[::-1].copy(), on=[(6, 4), unit(6, 4)])
case("NLLLoss", WEIGHTS, ignore_index=2, on=[(9, 4), classes(4, 9)])
case("CrossEntropyLoss", on=[lambda random: wide(9, 4)(random) * 20, classes(4, 9)])
case("CrossEntropyLoss", on=[(4,), classes(4)])
case("CrossEntropyLoss", WEIGHTS, on=[(9, 4), classes(4, 9, ignored=-100)])
case("CrossEntropyLoss", reduction="none", ignore_index=255, on=[(2, 4, 3, 5), classes(4, 2, 3, 5, ignored=255)])
case("CrossEntropyLoss", label_smoothing=0.1, on=[(9, 4), classes(4, 9, ignored=-100)])
case("CrossEntropyLoss", WEIGHTS, label_smoothing=0.2, on=[(3, 4, 5), classes(4, 3, 5, ignored=-100)])
case("CrossEntropyLoss", WEIGHTS, label_smoothing=0.2, on=[(9, 4), unit(9, 4)])
case("KLDivLoss", reduction="batchmean", on=[(6, 4), unit(6, 4)])
case("KLDivLoss", reduction="sum", log_target=True, on=[(6, 4), (6, 4)])
case("MarginRankingLoss", 0.2, on=[(7,), (7,), signs(7)], fixed=[2])
case("CosineEmbeddingLoss", 0.1, on=[(7, 3), (7, 3), signs(7)], fixed=[2])
case("TripletMarginLoss", swap=True, on=[(7, 3)] * 3)
case("CosineSimilarity", on=[(4, 5), (1, 5)])
case("PairwiseDistance", 1, on=[(4, 5), (4, 5)])

case("Conv1d", 4, 6, 3, stride=2, padding=2, dilation=2, groups=2, on=(2, 4, 11))
case("Conv1d", 3, 5, 4, padding="same", on=(3, 9))
case("Conv2d", 3, 5, 3, padding=1, on=(2, 3, 7, 6))
case("Conv2d", 4, 6, (3, 2), (2, 1), (0, 1), (1, 2), groups=2, bias=False, on=(2, 4, 8, 7))
case("Conv2d", 5, 5, 3, groups=5, padding="same", on=(5, 6, 7))
case("Conv2d", 3, 4, 1, stride=2, on=(2, 3, 6, 7))
for mode in ("reflect", "replicate", "circular"):
    case("Conv2d", 2, 3, 3, padding=(1, 2), padding_mode=mode, on=(2, 2, 5, 6))
case("ConvTranspose1d", 4, 6, 3, 2, 1, 1, groups=2, on=(2, 4, 7))
case("ConvTranspose1d", 2, 3, 3, output_padding=2, dilation=3, on=(2, 5))
case("ConvTranspose2d", 3, 5, 4, 2, 1, on=(2, 3, 4, 5))
case("ConvTranspose2d", 3, 2, 3, 3, on=(2, 3, 4, 3), call=lambda m, x: m(x, output_size=(2, 2, 14, 10)))
case("Unfold", (2, 3), padding=1, stride=2, on=(2, 3, 5, 6))

case("MaxPool1d", 3, 2, 1, on=wide(2, 3, 11))
case("MaxPool2d", 2, on=lambda random: random.integers(0, 2, (2, 3, 7, 8)) * 1.0)
case("MaxPool2d", 3, 2, 1, ceil_mode=True, on=wide(2, 3, 8, 7))
case("MaxPool2d", (2, 3), 1, 1, dilation=2, return_indices=True, on=wide(3, 8, 7))
case("AvgPool1d", 3, 2, 1, ceil_mode=True, on=(2, 3, 10))
case("AvgPool2d", 2, on=(2, 3, 7, 8))
case("AvgPool2d", 3, 2, 1, ceil_mode=True, count_include_pad=False, on=(2, 3, 8, 7))
case("AvgPool2d", 2, divisor_override=3, on=(3, 4, 4))
case("AdaptiveAvgPool1d", 47, on=(3, 200))
case("AdaptiveAvgPool2d", 1, on=(2, 3, 5, 6))
case("AdaptiveAvgPool2d", (3, 2), on=(2, 3, 7, 6))
case("AdaptiveAvgPool2d", (None, 7), on=(3, 4, 5))
case("AdaptiveMaxPool1d", 1, on=wide(2, 3, 9))
case("AdaptiveMaxPool2d", (3, 4), on=wide(2, 3, 7, 6))

case("Upsample", scale_factor=2, on=(2, 3, 4, 5))
case("Upsample", (7, 3), on=(2, 3, 4, 5))
case("Upsample", scale_factor=1.7, mode="nearest-exact", on=(2, 3, 9))
case("Upsample", scale_factor=2, mode="bilinear", on=(2, 3, 4, 5))
case("Upsample", scale_factor=(1.3, 0.6), mode="bilinear", on=(2, 3, 6, 70))
case("Upsample", scale_factor=1.3, mode="linear", recompute_scale_factor=True, on=(2, 3, 9))
case("Upsample", (7, 9), mode="bicubic", on=(2, 3, 4, 5))
case("Upsample", (3, 2), mode="area", on=(2, 3, 7, 6))
case("Upsample", (3, 5, 4), mode="trilinear", on=(1, 2, 2, 3, 5))
case("UpsamplingBilinear2d", (7, 1), on=(2, 3, 4, 5))
case("PixelShuffle", 2, on=(2, 8, 3, 5))
case("PixelUnshuffle", 2, on=(2, 3, 4, 6))
case("ConstantPad1d", (2, -1), 1.5, on=(2, 5))
case("ZeroPad2d", (1, 0, 2, 3), on=(2, 3, 4, 5))
case("ReflectionPad2d", (3, 0, 1, 2), on=(2, 3, 4, 5))
case("ReplicationPad1d", (0, 7), on=(2, 3, 4))


def packed(lengths, **options):
    def call(layer, x):
        rnn = lib_of(layer).nn.utils.rnn
        output, state = layer(rnn.pack_padded_sequence(x, lengths, layer.batch_first, enforce_sorted=False))
        return rnn.pad_packed_sequence(output, layer.batch_first, **options), state

    return call


for kind in ("RNN", "LSTM", "GRU"):
    case(kind, 4, 6, on=(5, 3, 4))
    case(kind, 4, 6, 2, batch_first=True, bidirectional=True, on=(3, 5, 4), call=packed([2, 5, 3]))
case("RNN", 4, 6, 2, "relu", False, on=[(5, 4), (2, 6)])
case("GRU", 4, 6, bidirectional=True, on=[(5, 3, 4), (2, 3, 6)])
case("GRU", 4, 6, on=(5, 3, 4), call=packed([1, 4, 3], total_length=6, padding_value=-1))
case("LSTM", 4, 6, 2, proj_size=3, on=[(5, 2, 4), (2, 2, 3), (2, 2, 6)], call=lambda m, x, h, c: m(x, (h, c)))
case("RNNCell", 4, 6, on=(4,))
case("GRUCell", 4, 6, on=[(3, 4), (3, 6)])
case("LSTMCell", 4, 6, on=[(3, 4), (3, 6), (3, 6)], call=lambda m, x, h, c: m(x, (h, c)))

CAUSAL = np.triu(np.ones((5, 5), bool), 1)
PADDING = np.arange(5) >= np.array([[5], [2], [3]])
case("MultiheadAttention", 8, 2, on=(5, 3, 8), call=lambda m, x: m(x, x, x))
case("MultiheadAttention", 8, 2, on=(5, 8), call=lambda m, x: m(x, x, x, average_attn_weights=False))
case(
    "MultiheadAttention", 8, 4, batch_first=True, on=[(3, 5, 8), CAUSAL],
    call=lambda m, x, mask: m(x, x, x, need_weights=False, attn_mask=mask, is_causal=True),
)  # fmt: skip
case(
    "MultiheadAttention", 8, 2, kdim=3, vdim=6, bias=False, on=[(4, 3, 8), (5, 3, 3), (5, 3, 6), PADDING],
    call=lambda m, *inputs: m(*inputs, need_weights=False),
)  # fmt: skip
case(
    "MultiheadAttention", 8, 2, add_bias_kv=True, add_zero_attn=True, on=[(4, 3, 8), (5, 3, 8), (6, 4, 5)],
    call=lambda m, q, k, mask: m(q, k, k, attn_mask=mask),
)  # fmt: skip
case("TransformerEncoderLayer", 8, 2, 12, 0.0, batch_first=True, on=[(3, 5, 8), CAUSAL, PADDING])
case("TransformerEncoderLayer", 8, 2, 12, 0.0, "gelu", norm_first=True, bias=False, on=(5, 3, 8))
case("TransformerDecoderLayer", 8, 2, 12, 0.0, on=[(5, 3, 8), (4, 3, 8), CAUSAL])
case(
    "Transformer", 8, 2, 2, 1, 12, 0.0, on=[(5, 3, 8), (4, 3, 8), PADDING],
    call=lambda m, src, tgt, padding: m(
        src, tgt, None, m.generate_square_subsequent_mask(4), None, padding, memory_key_padding_mask=padding
    ),
)  # fmt: skip


def build(lib, kind, args, kwargs):
    convert = lambda value: lib.tensor(value) if isinstance(value, np.ndarray) else value
    return getattr(lib.nn, kind)(*map(convert, args), **{name: convert(value) for name, value in kwargs.items()})


@MODES
@pytest.mark.parametrize("name", CASES)
def test_layer(name, compiled, tmp_path):
    kind, args, kwargs, inputs, call, fixed = CASES[name]
    torch.manual_seed(0)
    theirs = build(torch, kind, args, kwargs)
    with torch.no_grad():
        for parameter in theirs.parameters():  # ones and zeros would hide mistakes
            parameter += 0.1 * torch.randn_like(parameter)
    compare(build(rv, kind, args, kwargs), theirs, inputs, tmp_path, compiled, call, fixed)


def sdpa(**options):
    return lambda m, *inputs: lib_of(m).nn.functional.scaled_dot_product_attention(*inputs, **options)


ATTENTION = {
    "causal": ([(2, 3, 5, 4), (2, 3, 7, 4), (2, 3, 7, 6)], sdpa(is_causal=True), []),
    "blind query": ([(3, 5, 4)] * 3 + [CAUSAL], sdpa(scale=0.3), []),
    "fixed bias": ([(5, 4), (6, 4), (6, 2), (5, 6)], sdpa(), [3]),
    "learned bias": ([(2, 3, 5, 4)] * 3 + [(3, 5, 5)], sdpa(), []),
    "five dimensions": ([(2, 3, 2, 5, 4), (3, 1, 5, 4), (3, 1, 5, 4), ~PADDING[:, None, None]], sdpa(), []),
    "shared heads": ([(2, 6, 5, 4), (2, 2, 5, 4), (2, 2, 5, 4)], sdpa(enable_gqa=True), []),
}


@MODES
@pytest.mark.parametrize("name", ATTENTION)
def test_attention(name, compiled, tmp_path):
    inputs, call, fixed = ATTENTION[name]
    compare(nn.Module(), torch.nn.Module(), inputs, tmp_path, compiled, call, fixed)


def test_every_layer_that_pytorch_has_is_compared():
    ours = {name for name in dir(nn) if isinstance(getattr(nn, name), type) and hasattr(torch.nn, name)}
    elsewhere = """Module Parameter Sequential ModuleList ModuleDict ParameterList ParameterDict Identity Dropout
        Dropout1d Dropout2d RNNBase TransformerEncoder TransformerDecoder UpsamplingNearest2d ConstantPad2d ZeroPad1d
        ReflectionPad1d ReplicationPad2d""".split()
    assert ours - {kind for kind, *_ in CASES.values()} == set(elsewhere)


@pytest.mark.parametrize("name", [name for name in CASES if name.endswith("-0")])
def test_starts_from_the_same_distribution(name):
    kind, args, kwargs, *_ = CASES[name]
    rv.manual_seed(0)
    torch.manual_seed(0)
    ours, theirs = ([build(lib, kind, args, kwargs).state_dict() for _ in range(10)] for lib in (rv, torch))
    for key in theirs[0]:
        a, b = (np.stack([np.asarray(state[key]) for state in side]) for side in (ours, theirs))
        np.testing.assert_allclose(
            [a.mean(), a.std()], [b.mean(), b.std()], atol=6 * b.std() / b.size**0.5, err_msg=key
        )


@pytest.mark.parametrize("kind", ["GELU", "SiLU", "LogSigmoid", "LayerNorm", "BatchNorm2d", "Conv2d", "MaxPool2d"])
def test_gradients_of_gradients(kind, tmp_path):
    _, args, kwargs, *_ = CASES[f"{kind}-0"]

    def penalty(layer, x):
        with lib_of(layer).enable_grad():
            x = x.requires_grad_()
            return lib_of(layer).autograd.grad((layer(x) ** 3).sum(), x, create_graph=True)[0] * 0.01

    compare(build(rv, kind, args, kwargs), build(torch, kind, args, kwargs), [(2, 3, 4, 7)], tmp_path, False, penalty)
