import numpy as np
import pytest

import ranvier as rv
import ranvier.nn.functional as F
from ranvier import nn, optim
from ranvier.training import NonFiniteError, loop
from tests.training.problems import assert_same_weights, blobs, interrupt_at, linear, weights

X, Y = blobs()
TARGETS = X[:, :3].copy()


def diverging(rate=6.0, **options):
    """Least squares, at a rate several times that at which gradient descent is stable."""
    model = linear()
    optimizer = optim.SGD(model.parameters(), rate)
    defaults = {"loss": F.mse_loss, "optimizer": optimizer, "epochs": 150, "batch_size": 50, "seed": 0}
    return model, rv.fit(model, (X, TARGETS), **defaults | options)


def test_too_high_a_rate_is_lowered_until_training_succeeds(caplog):
    model, history = diverging()
    assert history.stopped == "finished" and history["epoch"] == list(range(1, 151))
    assert history["loss"][-1] < 1e-6 and history["lr"][-1] == 6 / 8
    assert caplog.messages == history.notes and "1/8 of the learning rate" in history.notes[-1]
    assert_same_weights(model, diverging(6 / 8)[0])


def test_a_state_on_its_way_to_overflow_is_not_gone_back_to(monkeypatch):
    monkeypatch.setattr(loop, "GOOD_STATE_STEPS", 5)
    history = diverging()[1]
    assert history["loss"][-1] < 1e-6 and all("back to step 0" in note for note in history.notes)


def test_a_late_failure_costs_only_the_last_stretch(monkeypatch, tmp_path):
    monkeypatch.setattr(loop, "GOOD_STATE_STEPS", 20)
    options = {"rate": 3.0, "schedule": lambda done: 0.01 if done < 0.5 else 1}
    model, history = diverging(**options)
    assert "back to step 300" in history.notes[0] and history["loss"][-1] < 1e-6
    monkeypatch.setattr(loop, "CALL_SECONDS", 0)
    options |= {"checkpoint": tmp_path / "run", "resume": True}
    assert diverging(progress=interrupt_at(310), **options)[1].notes == [
        "Interrupted after 310 steps. Keeping the latest weights."
    ]
    assert_same_weights(diverging(**options)[0], model)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def spoiled(array, row):
    array = array.copy()
    array[row, 1] = np.nan
    return array


@pytest.mark.parametrize(
    ("first", "middle", "options", "words"),
    [
        (nn.Identity(), rv.log, {}, r"step 1: the first non-finite value is the output of layer '2.0' \(Apply\)"),
        (nn.Identity(), lambda x: (x * 0).sqrt(), {}, r"first non-finite gradient comes from layer '2.0'"),
        (Apply(rv.nan_to_num), rv.log, {"data": (spoiled(X, 3), TARGETS)}, r"the output of layer '2.0'"),
        (nn.Identity(), rv.tanh, {"data": (spoiled(X, 77), TARGETS)}, r"step 2: layer '0'.*row 77 of data\[0\]"),
        (nn.Identity(), rv.tanh, {"data": (X, spoiled(TARGETS, 199))}, r"the loss is not; row 199 of data\[1\]"),
        (nn.Identity(), rv.tanh, {"loss": lambda a, b: (a * 0).sum().sqrt(), "steps": 1}, "its gradient is not"),
    ],
)
def test_a_failure_that_stays_is_traced_and_never_reaches_the_weights(first, middle, options, words):
    model = nn.Sequential(first, nn.Linear(5, 4), nn.Sequential(Apply(middle)), nn.Linear(4, 3))
    before = weights(model)
    with pytest.raises(NonFiniteError, match=words):
        rv.fit(model, **{"data": (X, TARGETS), "loss": F.mse_loss, "shuffle": False} | options)
    assert_same_weights(model, before)


def test_giving_up_keeps_the_best_weights():
    model, seen = linear(), []
    optimizer = optim.SGD(model.parameters(), 0.1)

    def callback(history):
        seen.append((history["valid_loss"][-1], weights(model)))
        optimizer.param_groups[0]["lr"] = 0.1 if len(history) < 3 else 1e60

    with pytest.raises(NonFiniteError):
        rv.fit(model, (X, Y), loss=F.cross_entropy, optimizer=optimizer, valid=(X, Y), callbacks=[callback])
    assert_same_weights(model, min(seen, key=lambda pair: pair[0])[1])


def test_a_validation_loss_that_is_not_finite_is_said():
    history = diverging(0.1, epochs=2, valid=(X, spoiled(TARGETS, 0)))[1]
    assert history.best is None and "valid_loss is not finite" in history.notes[0]


def test_a_side_figure_that_is_not_a_number_is_no_failure():
    model = linear()
    optimizer = optim.SGD(model.parameters(), 0.1)

    def step(x, y):
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return {"loss": loss, "recall": (y == 7).sum() / (y == 7).sum()}

    history = rv.fit(model, (X, Y), step=step, optimizer=optimizer, epochs=2)
    assert not history.notes and history["loss"][1] < history["loss"][0] and np.isnan(history["recall"]).all()
