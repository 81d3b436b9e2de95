"""The models' sizes, `rv.summary` and generation."""

import pytest

import ranvier as rv
from ranvier import models, nn


@pytest.mark.parametrize(
    ("depth", "parameters", "multiply_adds"),
    [(18, 11_689_512, 1.814e9), (34, 21_797_672, 3.664e9), (50, 25_557_032, 4.089e9), (152, 60_192_808, 11.514e9)],
)
def test_resnets_have_torchvisions_published_sizes(depth, parameters, multiply_adds, monkeypatch):
    monkeypatch.setattr(nn.init, "uniform_", lambda *args: None)  # the values do not matter, and take seconds to draw
    monkeypatch.setattr(nn.init, "normal_", lambda *args: None)
    model = getattr(models, f"resnet{depth}")()
    found = rv.summary(model, (1, 3, 224, 224), show=False)
    assert found.parameters == parameters and found.flops == pytest.approx(2 * multiply_adds, rel=1e-3)
    assert {"conv1.weight", "layer2.0.downsample.1.running_var", "layer4.1.bn2.bias", "fc.bias"} < set(
        model.state_dict()
    )


def test_summary_prints_each_layer_and_changes_nothing(capsys):
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Sequential(nn.ReLU(), nn.Linear(8, 2)))
    model[0].requires_grad_(False)
    rv.summary(model, (1, 4), depth=1)
    assert capsys.readouterr().out.splitlines() == [
        "Layer    Type         Output shape  Parameters  FLOPs",
        "(model)  Sequential   (1, 2)                74     96",
        "  0      Linear       (1, 8)                40     64",
        "  1      BatchNorm1d  (1, 8)                16      0",
        "  2      Sequential   (1, 2)                18     32",
        "74 parameters (34 trainable), 96 FLOPs per forward pass",
    ]
    assert model[1].training and model[1].num_batches_tracked.item() == 0


def test_summary_counts_every_step_of_a_loop_and_attention():
    tokens = rv.zeros(2, 10, dtype=rv.int64)
    lstm = rv.summary(models.RecurrentLanguageModel(7, 3, 5), tokens, show=False)
    assert lstm.flops == 2 * 20 * (4 * 5 * (3 + 5) + 5 * 7)
    gpt = rv.summary(models.GPT(7, 10, layers=1, heads=2, width=8), tokens.numpy(), show=False)
    assert gpt.flops == 2 * 20 * (12 * 8 * 8 + 2 * 10 * 8 + 8 * 7)


@pytest.mark.parametrize(
    "make",
    [
        lambda: models.RecurrentLanguageModel(5, 8, 16, dropout=0.05),
        lambda: models.GPT(5, 6, 1, 2, 16, dropout=0.05),
        lambda: models.GPT(5, 6, 1, 2, 16, positions="rotary"),
        lambda: models.GPT(5, 6, 1, 2, 16, positions="sinusoidal"),
    ],
)
def test_a_language_model_learns_and_continues_a_pattern(make):
    rv.manual_seed(0)
    model, text = make(), rv.tensor([0, 1, 0, 2, 3, 3, 4] * 4)
    windows, optimizer = text.unfold(0, 7, 1)[:7], rv.optim.AdamW(model.parameters(), lr=0.01)
    for _ in range(80):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(windows[:, :-1]).transpose(1, 2), windows[:, 1:]).backward()
        optimizer.step()
    assert model.generate(text[None, :3], 9, temperature=0).tolist() == [text[:12].tolist()]
    assert model.generate(text[None, :3], 9, top_k=1).tolist() == [text[:12].tolist()]
    assert model.training
