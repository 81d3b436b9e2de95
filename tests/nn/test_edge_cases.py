"""Masks, padding, randomness and bad input."""

import math

import numpy as np
import pytest

import ranvier as rv
import ranvier.nn.functional as F
from ranvier import nn
from ranvier.nn.utils import rnn
from tests.nn.modes import BOTH


@pytest.fixture(autouse=True)
def seeded():
    rv.manual_seed(0)


def close(a, b, tolerance=1e-5):
    np.testing.assert_allclose(*(x.detach().numpy() if rv.is_tensor(x) else x for x in (a, b)), atol=tolerance)


@BOTH
@pytest.mark.parametrize("need_weights", [False, True])
def test_a_query_with_every_key_masked_gives_zeros_and_finite_gradients(run, need_weights):
    layer, x = nn.MultiheadAttention(8, 2, batch_first=True), rv.randn(2, 3, 8, requires_grad=True)

    def step(x, padding):
        y, weights = layer(x, x, x, padding, need_weights)
        (y.square().sum() + y.sum() + (weights.square().sum() if need_weights else 0)).backward()
        return y

    y = run(step)(x, rv.tensor([[False, False, True], [True, True, True]]))
    assert y[0].any() and not y[1].any()
    assert all(p.grad.isfinite().all() and p.grad.any() for p in (x, *layer.parameters()))


@BOTH
@pytest.mark.parametrize("options", [{}, {"label_smoothing": 0.1, "weight": rv.tensor([1.0, 2, 3])}])
def test_a_batch_whose_targets_are_all_ignored_has_no_loss_and_no_gradient(run, options):
    logits, criterion = rv.randn(4, 3, requires_grad=True), nn.CrossEntropyLoss(**options)

    def step(logits, target):
        loss = criterion(logits, target)
        loss.backward()
        return loss

    assert run(step)(logits, rv.full((4,), -100)).item() == 0
    assert logits.grad.tolist() == [[0, 0, 0]] * 4


@BOTH
def test_a_class_ruled_out_by_minus_infinity_costs_nothing(run):
    logits = rv.tensor([[0.0, -math.inf, 0.0]], requires_grad=True)
    run(lambda logits, target: F.cross_entropy(logits, target).backward())(logits, rv.tensor([0]))
    close(logits.grad, [[-0.5, 0, 0.5]])


@BOTH
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_one_sequence_padded_to_two_lengths_gives_one_answer(run, kind):
    layer, x = kind(3, 5, bidirectional=True), rv.randn(4, 2, 3)

    def step(x, lengths):
        layer.zero_grad()
        output, state = layer(x, lengths=lengths)
        h = state[0] if kind is nn.LSTM else state
        (output.sum() + h.square().sum()).backward()
        return output, h, layer.weight_ih_l0_reverse.grad

    step, lengths = run(step), rv.tensor([4, 2])
    short, long = step(x, lengths), step(F.pad(x, (0, 0, 0, 0, 0, 3), value=math.nan), lengths)
    close(short[0], long[0][:4])
    close(short[1], long[1])
    close(short[2], long[2])
    close(short[0][:2, 1], layer(x[:2, 1])[0])
    assert not long[0][4:].any() and not long[0][2:, 1].any()
    with pytest.raises(IndexError, match="a length must lie between 0 and 4"):
        step(x, rv.tensor([5, 2]))


@BOTH
def test_padding_does_not_change_an_encoder(run):
    layer, x = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0), rv.randn(3, 1, 8)
    encode = run(lambda x: layer(x, src_key_padding_mask=rv.arange(len(x))[None] >= 3))
    with rv.no_grad():
        close(encode(x), encode(rv.cat([x, rv.randn(4, 1, 8)]))[:3])


@BOTH
def test_packing_takes_lengths_that_change_between_calls(run):
    layer, x = nn.GRU(3, 4, batch_first=True), rv.randn(2, 5, 3)

    @run
    def encode(x, lengths):
        packed = rnn.pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False)
        return rnn.pad_packed_sequence(layer(packed)[0], batch_first=True)[0]

    with rv.no_grad():
        for lengths in ([5, 2], [1, 5]):
            close(encode(x, rv.tensor(lengths)), layer(x, lengths=lengths)[0])


def test_compiled_unpacking_refuses_a_shape_that_depends_on_the_lengths():
    unpack = lambda x, lengths: rnn.pad_packed_sequence(rnn.pack_padded_sequence(x, lengths))[0]
    assert unpack(rv.ones(5, 2), rv.tensor([3, 2])).shape == (3, 2)
    with pytest.raises(IndexError, match="pass total_length"):
        rv.compile(unpack)(rv.ones(5, 2), rv.tensor([3, 2]))


def test_a_packed_sequence_shows_its_elements_step_by_step():
    rows = [rv.tensor([4.0, 5]), rv.tensor([1.0, 2, 3]), rv.tensor([6.0])]
    data, sizes, order, back = packed = rnn.pack_sequence(rows, enforce_sorted=False)
    assert (data.tolist(), sizes.tolist(), order.tolist()) == ([1, 4, 6, 2, 5, 3], [3, 2, 1], [1, 0, 2])
    doubled = rnn.PackedSequence(packed.data * 2, sizes, order, back)
    assert [x.tolist() for x in rnn.unpack_sequence(doubled)] == [[8, 10], [2, 4, 6], [12]]
    assert rnn.pad_sequence(rows, True, -1, "left").tolist() == [[-1, 4, 5], [1, 2, 3], [-1, -1, 6]]


def test_dropout_keeps_the_mean_and_drops_whole_channels():
    x = rv.ones(100, 50, 2, 2, requires_grad=True)
    y = nn.Dropout(0.3)(x)
    y.sum().backward()
    assert (y == 0).float().mean().item() == pytest.approx(0.3, abs=0.01)
    close(y[y != 0], 1 / 0.7)
    close(x.grad, y)
    for y in (nn.Dropout2d(0.5)(x), F.dropout2d(x, 0.5)):
        assert rv.equal(y.amin((2, 3)), y.amax((2, 3))) and y.mean().item() == pytest.approx(1, abs=0.05)
    assert nn.Dropout(0.3).eval()(x) is x and not F.dropout(x, 1.0).any()


def test_compiled_dropout_draws_what_eager_draws_as_p_changes():
    layer = nn.Dropout(0.5)

    def draws(function):
        rv.manual_seed(1)
        results = []
        for layer.p in (0.5, 0.5, 0.2, 1.0):
            results.append(function(rv.ones(40)).tolist())
        return results

    expected, compiled = draws(layer), rv.compile(layer)
    assert draws(compiled) == expected and expected[0] != expected[1]
    assert compiled.trace_count == 1
    layer.p = 0
    assert compiled(rv.ones(40)).all()


@pytest.mark.parametrize(
    ("layer", "setting", "value"),
    [
        (nn.LeakyReLU(), "negative_slope", 0.5),
        (nn.Softmax(0), "dim", 1),
        (nn.Upsample(scale_factor=2), "scale_factor", 3),
        (nn.LayerNorm(4), "eps", 1.0),
        (nn.Conv1d(3, 2, 2), "stride", (2,)),
    ],
)
def test_compiled_code_follows_a_changed_setting(layer, setting, value):
    compiled, x = rv.compile(layer), rv.randn(2, 3, 4)
    with rv.no_grad():
        compiled(x)
        setattr(layer, setting, value)
        close(compiled(x), layer(x))


def test_compiled_code_that_reads_p_itself_is_traced_again():
    layer = nn.Dropout(0.5)
    scale = rv.compile(lambda x: x * layer.p)
    for layer.p in (0.5, 0.25):
        assert scale(rv.ones(())).item() == layer.p


def test_sinusoids_and_rotations_follow_their_formulas():
    angles = np.arange(5)[:, None] / 10000 ** (np.arange(0, 8, 2) / 8)
    waves = nn.SinusoidalPositions(8)(rv.zeros(2, 5, 8))[1]
    close(waves[:, 0::2], np.sin(angles))
    close(waves[:, 1::2], np.cos(angles))
    x = rv.randn(5, 8)
    for interleaved, real, imaginary in [(False, np.s_[:, :4], np.s_[:, 4:]), (True, np.s_[:, ::2], np.s_[:, 1::2])]:
        turned = nn.RotaryPositions(8, interleaved=interleaved)(x).numpy()
        close(
            turned[real] + 1j * turned[imaginary], (x[real].numpy() + 1j * x[imaginary].numpy()) * np.exp(1j * angles)
        )


@BOTH
@pytest.mark.parametrize("make", [nn.SinusoidalPositions, nn.RotaryPositions, lambda n: nn.LearnedPositions(9, n)])
def test_positions_can_start_at_an_offset(run, make):
    layer, x = make(8), rv.randn(2, 7, 8)
    with rv.no_grad():
        close(layer(x[:, 4:], 4), layer(x)[:, 4:])
        close(run(layer)(x[:, 4:], rv.tensor(4)), layer(x)[:, 4:])


@BOTH
def test_an_index_out_of_range_is_an_error(run):
    table = nn.Embedding(5, 2)
    for function, what in [
        (table, "Embedding"),
        (lambda i: F.cross_entropy(rv.zeros(2, 5), i), "cross_entropy"),
        (lambda i: F.one_hot(i, 5), "one_hot"),
    ]:
        for bad in (5, -1):
            with pytest.raises(IndexError, match=f"{what}: index {bad} is out of range for size 5"):
                run(function)(rv.tensor([0, bad]))
    assert F.one_hot(rv.tensor([2, 0])).tolist() == [[0, 0, 1], [1, 0, 0]]


@pytest.mark.parametrize("loss", [F.mse_loss, F.l1_loss, F.huber_loss, F.smooth_l1_loss, nn.BCEWithLogitsLoss()])
def test_a_column_never_broadcasts_against_a_row(loss):
    with pytest.raises(rv.ShapeError, match=r"\(4, 1\).*\(4,\)"):
        loss(rv.zeros(4, 1), rv.zeros(4))


@pytest.mark.parametrize(
    ("layer", "shapes", "message"),
    [
        (nn.Sequential(nn.ReLU(), nn.Linear(64, 2)), [(32, 48)], r"(?s)Linear: expected 64 .*\(32, 48\).*layer '1'"),
        (nn.Conv2d(3, 4, 3), [(2, 1, 8, 8)], r"Conv2d: .*\(4, 3, 3, 3\).*\(2, 1, 8, 8\)"),
        (nn.Conv2d(3, 4, 5), [(2, 3, 4, 4)], r"Conv2d: .*\(5, 5\).*\(4, 4\)"),
        (nn.ConvTranspose1d(3, 4, 3), [(2, 4, 8)], r"ConvTranspose1d: .*\(3, 4, 3\).*\(2, 4, 8\)"),
        (nn.MaxPool2d(3), [(1, 1, 2, 2)], r"MaxPool2d: .*\(3, 3\).*\(2, 2\)"),
        (nn.BatchNorm2d(3), [(2, 4, 5, 5)], r"BatchNorm2d: .*3 channels.*\(2, 4, 5, 5\)"),
        (nn.BatchNorm1d(3), [(1, 3)], r"more than 1 value per channel.*\(1, 3\)"),
        (nn.LayerNorm(3), [(2, 4)], r"LayerNorm: .*\(3,\).*\(2, 4\)"),
        (nn.GroupNorm(2, 4), [(2, 6)], r"GroupNorm: .*\(4,\).*\(2, 6\)"),
        (nn.LSTM(3, 4), [(5, 2, 6)], r"LSTM: .*batch, 3\).*\(5, 2, 6\)"),
        (nn.GRU(3, 4), [(5, 2, 3), (2, 4)], r"GRU: .*\(1, 2, 4\).*\(2, 4\)"),
        (nn.MultiheadAttention(4, 2), [(5, 2, 4), (5, 3, 4), (5, 3, 4)], r"Attention: .*\(5, 2, 4\).*\(5, 3, 4\)"),
        (nn.CrossEntropyLoss(), [(4, 3), (4, 1)], r"cross_entropy: .*\(4, 3\).*\(4, 1\)"),
    ],
)
def test_a_shape_mismatch_names_the_layer_and_both_shapes(layer, shapes, message):
    with pytest.raises(rv.ShapeError, match=message):
        layer(*map(rv.zeros, shapes))


def test_wrong_types_and_settings_are_explained():
    with pytest.raises(rv.DTypeError, match=r"float64.*\.to\(rv.float32\)"):
        nn.Linear(2, 2)(rv.tensor(np.zeros((1, 2))))
    with pytest.raises(rv.DTypeError, match=r"\.long\(\)"):
        F.cross_entropy(rv.zeros(2, 3), rv.zeros(2))
    with pytest.raises(TypeError, match=r"rv\.tensor"):
        nn.Linear(2, 2)(np.zeros((1, 2)))
    with pytest.raises(TypeError, match=r"MSELoss.*size_average"):
        nn.MSELoss(size_average=False)
    with pytest.raises(ValueError, match="between 0 and 1"):
        nn.Dropout(1.5)


def test_norms_stay_accurate_far_from_zero():
    x = rv.randn(64, 32)
    close(F.layer_norm(x + 1000, 32), F.layer_norm(x, 32), 1e-3)
    close(nn.BatchNorm1d(32)(x + 1000), nn.BatchNorm1d(32)(x), 2e-3)


def test_a_compiled_function_may_set_p():
    layer = nn.Dropout()

    @rv.compile
    def largest(p):
        layer.p = p
        return layer(rv.ones(200)).max()

    for p in (0.5, 0.75) * 3:
        assert (largest(p).item(), layer.p) == (1 / (1 - p), p)


@BOTH
def test_a_gradient_of_attentions_gradient_is_refused(run):
    @run
    def penalty(x):
        (gradient,) = rv.autograd.grad(F.scaled_dot_product_attention(x, x, x).sum(), x, create_graph=True)
        gradient.square().sum().backward()

    with pytest.raises(RuntimeError, match=r"not supported through .*attention"):
        penalty(rv.randn(1, 1, 3, 2, requires_grad=True))


def test_a_gradient_of_a_compiled_recurrences_gradient_is_refused():
    layer = nn.GRU(2, 2)

    @rv.compile
    def penalty(x):
        (gradient,) = rv.autograd.grad(layer(x)[0].sum(), x, create_graph=True)
        gradient.square().sum().backward()

    with pytest.raises(RuntimeError, match="not supported through a compiled scan"):
        penalty(rv.randn(3, 1, 2, requires_grad=True))
