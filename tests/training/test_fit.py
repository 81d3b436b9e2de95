import copy
import itertools
import types

import numpy as np
import pytest

import ranvier as rv
import ranvier.nn.functional as F
from ranvier import nn, optim
from ranvier.training import accuracy, api, loop, schedules
from ranvier.utils.data import DataLoader, TensorDataset, WeightedRandomSampler
from tests.training.problems import Items, assert_same_weights, blobs, linear, network, weights

X, Y = blobs()


def by_hand(model, optimizer, batches, after=lambda: None, clip=None):
    losses = []
    for x, y in batches:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(rv.tensor(x)), rv.tensor(y))
        loss.backward()
        if clip:
            nn.utils.clip_grad_norm_(model.parameters(), clip)
        optimizer.step()
        losses.append(loss.item())
        after()
    return losses


def in_order(epochs, size=50):
    return [(X[i : i + size], Y[i : i + size]) for i in range(0, len(X), size)] * epochs


def fit_in_order(model, optimizer, **options):
    options = {"loss": F.cross_entropy, "epochs": 2, "batch_size": 50, "shuffle": False} | options
    return rv.fit(model, (X, Y), optimizer=optimizer, **options)


def test_defaults_learn():
    model = network()
    history = rv.fit(model, blobs(2000), loss=F.cross_entropy, epochs=5)
    x, y = blobs(1000, seed=1)
    assert (rv.predict(model, x).argmax(1) == y).mean() > 0.82
    assert (history["epoch"], history.stopped, history.fraction) == ([1, 2, 3, 4, 5], "finished", 1)
    assert model.training


@pytest.mark.parametrize("compile", [True, False])
def test_equals_a_loop_written_by_hand(compile):
    model, twin = linear(), linear()
    history = fit_in_order(model, optim.Adam(model.parameters(), 0.05), clip=0.3, compile=compile)
    losses = by_hand(twin, optim.Adam(twin.parameters(), 0.05), in_order(2), clip=0.3)
    assert_same_weights(model, twin, 1e-5)
    assert history["loss"] == pytest.approx([np.mean(losses[:4]), np.mean(losses[4:])], rel=1e-5)


@pytest.mark.peer
def test_equals_a_pytorch_loop_with_a_scheduler():
    torch = pytest.importorskip("torch")
    model, peer = linear(), torch.nn.Linear(5, 3)
    peer.load_state_dict({name: torch.tensor(value) for name, value in weights(model).items()})
    optimizer = optim.AdamW(model.parameters())
    fit_in_order(model, optimizer, schedule=optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=8))
    optimizer = torch.optim.AdamW(peer.parameters())
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=8)
    for x, y in in_order(2):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(peer(torch.tensor(x)), torch.tensor(y)).backward()
        optimizer.step()
        scheduler.step()
    assert_same_weights(model, weights(peer), 1e-5)


def test_a_schedule_scales_every_group_and_leaves_its_rate_alone():
    def groups(model):
        return optim.SGD([{"params": [model.weight]}, {"params": [model.bias], "lr": 0.5}], lr=0.1)

    model, twin = linear(), linear()
    optimizer, own = groups(model), groups(twin)
    history = fit_in_order(model, optimizer, schedule=lambda done: 1 - done)
    by_hand(twin, own, in_order(2), optim.lr_scheduler.LambdaLR(own, lambda step: 1 - (step + 0.5) / 8).step)
    assert_same_weights(model, twin, 1e-5)
    assert [group["lr"] for group in optimizer.param_groups] == [0.1, 0.5]
    assert history["lr"] == pytest.approx([0.1 * 4.5 / 8, 0.1 * 0.5 / 8])


@pytest.mark.parametrize("name", ["cosine", "linear", "one-cycle"])
def test_named_schedules_rise_and_fall_smoothly(name):
    factors = np.array([schedules.SCHEDULES[name](done) for done in np.linspace(0, 1, 1001)])
    assert factors[0] < 0.05 and 0 <= factors[-1] < 1e-5 and factors.max() == pytest.approx(1)
    assert np.abs(np.diff(factors)).max() < 0.021


def test_a_plateau_scheduler_follows_the_validation_loss():
    model = linear()
    plateau = optim.lr_scheduler.ReduceLROnPlateau(optim.SGD(model.parameters(), 0.1), patience=0)
    history = fit_in_order(model, None, epochs=4, schedule=plateau, valid=(X, (Y + 1) % 3))
    assert history["lr"] == pytest.approx([0.1, 0.1, 0.01, 0.001])


def test_accumulation_equals_a_larger_batch_and_spares_unused_weights():
    model, twin = linear(), linear()
    for each in (model, twin):
        each.unused = nn.Parameter(rv.ones(2))
    small = fit_in_order(model, optim.AdamW(model.parameters(), 0.05), batch_size=25, accumulate=4, clip=0.3)
    large = fit_in_order(twin, optim.AdamW(twin.parameters(), 0.05), batch_size=100, clip=0.3)
    assert_same_weights(model, twin, 1e-5)
    assert small.steps == large.steps == 4 and small["loss"] == pytest.approx(large["loss"], rel=1e-5)
    assert model.unused.tolist() == [1, 1]


def test_the_average_is_validated_and_kept():
    model, twin = linear(), linear()
    model.register_buffer("mask", rv.tensor([-np.inf, 0]), persistent=False)
    history = fit_in_order(model, optim.SGD(model.parameters(), 0.2), epochs=5, average=0.6, valid=(X, Y))
    path = []
    by_hand(twin, optim.SGD(twin.parameters(), 0.2), in_order(5), lambda: path.append(weights(twin)))
    average = path[0]
    for step, new in enumerate(path):
        average = {name: old + max(0.4, 9 / (9 + step)) * (new[name] - old) for name, old in average.items()}
    assert_same_weights(model, average, 1e-5)
    assert history.best["valid_loss"] == pytest.approx(rv.evaluate(model, (X, Y), loss=F.cross_entropy)["loss"])
    assert model.mask.tolist() == [-np.inf, 0]


def test_patience_stops_the_run_and_the_best_weights_are_kept():
    model, seen = network(), []
    history = rv.fit(
        model,
        blobs(40, spread=3),
        loss=F.cross_entropy,
        optimizer=optim.Adam(model.parameters(), 0.05),
        epochs=500,
        valid=blobs(seed=1, spread=3),
        patience=4,
        callbacks=[lambda history: seen.append(weights(model))],
    )
    best = int(np.argmin(history["valid_loss"]))
    assert (history.stopped, history.best["epoch"], len(history)) == ("patience", best + 1, best + 5)
    assert_same_weights(model, seen[best])


def test_a_metric_can_pick_the_best_epoch():
    model, metrics = linear(), {"accuracy": accuracy}
    history = fit_in_order(model, None, epochs=8, valid=(X, Y), metrics=metrics, maximize="accuracy")
    assert history.best["valid_accuracy"] == max(history["valid_accuracy"]) > history["valid_accuracy"][0]
    assert rv.evaluate(model, (X, Y), metrics=metrics)["accuracy"] == pytest.approx(history.best["valid_accuracy"])


def test_65_rows_at_batch_64_with_batch_norm():
    model, data = network(), Items(*blobs(65))
    history = rv.fit(model, blobs(65), loss=F.cross_entropy, epochs=3, batch_size=64)
    assert history.steps == model[1].num_batches_tracked.item() == 6 and not history.notes
    rv.fit(model, DataLoader(data, 64, shuffle=True), loss=F.cross_entropy, epochs=1)
    assert set(data.asked[64 : 64 + 65]) == set(range(65))  # after the batch that it compiles for


def test_every_form_of_data_gives_the_same_weights(tmp_path):
    np.save(tmp_path / "x.npy", X)
    tensors = rv.tensor(X), rv.tensor(Y)
    forms = [
        (X, Y),
        [X, Y],
        (X.astype(np.float64), Y.astype(np.uint8)),
        (np.load(tmp_path / "x.npy", mmap_mode="r"), Y.tolist()),
        (X[::-1].copy()[::-1], Y),
        tensors,
        TensorDataset(*tensors),
        Items(X, Y),
        list(zip(X, Y)),
        DataLoader(Items(X, Y), 64, shuffle=True, num_workers=3),
    ]
    models = [linear() for _ in forms]
    for model, data in zip(models, forms):
        rv.fit(model, data, loss=F.cross_entropy, epochs=2, seed=3)
        assert_same_weights(model, models[0], 1e-6)


def test_a_dataset_is_read_only_a_little_ahead():
    data = Items(*blobs(10_000))
    rv.fit(linear(), data, loss=F.cross_entropy, steps=3, batch_size=10)
    assert len(data.asked) <= 10 * (1 + 3 + 2)


def test_a_sampler_chooses_the_rows():
    data = Items(X, Y)
    rv.fit(linear(), DataLoader(data, 20, sampler=WeightedRandomSampler(Y == 1, 60)), loss=F.cross_entropy, epochs=2)
    assert set(Y[data.asked]) == {1} and data.asked[20:80] != data.asked[80:140]


def test_several_inputs_and_targets_and_augmentation():
    class Sum(nn.Linear):
        def forward(self, a, b):
            return super().forward(a + b)

    def weighted(scores, targets):
        return (F.cross_entropy(scores, targets[0], reduction="none") * targets[1]).sum() / targets[1].sum()

    model, twin = Sum(5, 3), linear()
    model.load_state_dict(twin.state_dict())
    data = (X / 4, X / 2, (Y, (np.arange(200) < 100).astype(np.float32)))
    rv.fit(model, data, loss=weighted, epochs=3, batch_size=200, augment=lambda a, b, y: (2 * a, b, y))
    rv.fit(twin, (X[:100], Y[:100]), loss=F.cross_entropy, epochs=3, batch_size=200)
    assert_same_weights(model, twin, 1e-5)


def test_the_seed_alone_decides_and_the_callers_stream_is_left_alone(monkeypatch):
    def run(seed):
        model = network()
        rv.seed()
        before = rv.get_rng_state().tolist()
        rv.fit(model, (X, Y), loss=F.cross_entropy, epochs=2, batch_size=8, seed=seed)
        assert rv.get_rng_state().tolist() == before
        return weights(model)

    first = run(5)
    monkeypatch.setattr(loop, "CALL_SECONDS", 0)  # nor does it matter how many steps share a call
    assert_same_weights(first, run(5))
    assert not np.array_equal(first["0.weight"], run(6)["0.weight"])


def test_layers_frozen_on_purpose_stay_frozen():
    model = network()
    model[1].eval().requires_grad_(False)
    before = copy.deepcopy(model[1])
    rv.fit(model, (X, Y), loss=F.cross_entropy, epochs=1, valid=(X, Y))
    assert_same_weights(model[1], before)
    assert model[3].training and not model[1].training


def test_a_callback_may_look_at_the_model_in_evaluation_mode():
    looked_at, left_alone = network(), network()
    rv.fit(looked_at, blobs(), loss=F.cross_entropy, epochs=3, seed=0, callbacks=[lambda _: looked_at.eval()])
    rv.fit(left_alone, blobs(), loss=F.cross_entropy, epochs=3, seed=0)
    assert_same_weights(looked_at, left_alone)


def test_a_layer_that_a_callback_unfreezes_is_trained():
    model, seen = network(), []
    model[0].requires_grad_(False)

    def unfreeze(history):
        seen.append(weights(model)["0.weight"])
        model[0].requires_grad_(True)

    rv.fit(model, blobs(), loss=F.cross_entropy, epochs=2, callbacks=[unfreeze])
    assert np.array_equal(seen[0], weights(network())["0.weight"]) and not np.array_equal(*seen)


def test_a_callback_sets_the_rate_and_stops_the_run():
    model, seen = linear(), []
    optimizer = optim.SGD(model.parameters(), 0.1)

    def callback(history):
        seen.append(weights(model))
        optimizer.param_groups[0]["lr"] = 0
        return len(history) == 3

    history = fit_in_order(model, optimizer, epochs=9, callbacks=[callback])
    assert (history.stopped, history["lr"]) == ("callback", [0.1, 0, 0])
    assert_same_weights(model, seen[0])


def test_the_schedule_fits_itself_to_a_time_limit(monkeypatch):
    ticks = itertools.count()
    clock = types.SimpleNamespace(monotonic=lambda: next(ticks) / 100)
    monkeypatch.setattr(loop, "time", clock)
    monkeypatch.setattr(api, "time", clock)
    history = rv.fit(linear(), (X, Y), loss=F.cross_entropy, time_limit=10, epochs=10**6, valid=(X, Y))
    assert history.stopped == "time limit" and history.seconds == pytest.approx(10, abs=0.3)
    assert max(history["lr"]) > 0.0028 and history["lr"][-1] < 1e-5


def test_a_generous_time_limit_changes_nothing_and_a_tiny_one_takes_a_step():
    models = [linear() for _ in range(3)]
    histories = [fit_in_order(model, None, time_limit=limit) for model, limit in zip(models, (None, 1e6, 1e-9))]
    assert_same_weights(models[0], models[1])
    assert (histories[2].steps, len(histories[2]), histories[2].stopped) == (1, 1, "time limit")


def test_a_custom_step_with_two_optimizers_and_its_own_scheduler():
    def adversaries():
        rv.manual_seed(2)
        maker, judge = nn.Linear(5, 5), nn.Linear(5, 1)
        optimizers = optim.Adam(maker.parameters(), 0.01), optim.Adam(judge.parameters(), 0.02)
        scheduler = optim.lr_scheduler.ExponentialLR(optimizers[0], 0.9)

        def step(x, y):
            figures = {}
            for name, optimizer, sign in zip(("maker", "judge"), optimizers, (1, -1)):
                optimizer.zero_grad()
                figures[name] = F.softplus(sign * (judge(x) - judge(maker(x.flip(0))))).mean()
                figures[name].backward()
                optimizer.step()
            scheduler.step()
            return figures

        return nn.ModuleList([maker, judge]), optimizers, step

    model, optimizers, step = adversaries()
    history = fit_in_order(model, optimizers, loss=None, step=step, schedule=lambda done: 0.5)
    twin, optimizers, step = adversaries()
    for optimizer in optimizers:
        optimizer.param_groups[0]["lr"] /= 2
    figures = [step(rv.tensor(x), y)["judge"].item() for x, y in in_order(2)]
    twin[1].bias.data = model[1].bias.data  # its gradient is rounding alone
    assert_same_weights(model, twin, 1e-5)
    assert history["judge"][1] == pytest.approx(np.mean(figures[4:]), rel=1e-5)


def test_the_history_as_a_table(tmp_path):
    history = rv.fit(linear(), (X, Y), loss=F.cross_entropy, steps=6)
    history.to_csv(tmp_path / "history.csv")
    table = np.genfromtxt(tmp_path / "history.csv", delimiter=",", names=True)
    assert table["step"].tolist() == [4, 6] and table["loss"].tolist() == history["loss"]
    with pytest.raises(KeyError, match="It has: epoch"):
        history["accuracy"]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"data": (X, Y[:-1])}, rv.InputError, r"\(200, 5\), \(199,\)"),
        ({"data": (X[:0], Y[:0])}, rv.InputError, "no rows"),
        ({"data": X}, rv.InputError, "inputs and targets"),
        ({"data": (X, Y.astype(str))}, TypeError, "cannot hold"),
        ({"data": iter([])}, TypeError, "tuple of arrays"),
        ({"data": (X, Y + 1)}, IndexError, "index 3"),
        ({"loss": None}, rv.InputError, "needs a `loss`"),
        ({"loss": nn.CrossEntropyLoss(reduction="none")}, rv.ShapeError, "one number"),
        ({"epochs": 0}, rv.InputError, "epochs must be"),
        ({"time_limit": float("nan")}, rv.InputError, "time_limit"),
        ({"patience": 3}, rv.InputError, "needs `valid`"),
        ({"resume": True}, rv.InputError, "needs `checkpoint`"),
        ({"valid": (X, Y), "maximize": "accuracy"}, rv.InputError, "no metric 'accuracy'"),
        ({"valid": (X[:, :4], Y)}, rv.ShapeError, "4"),
        ({"schedule": "cosin"}, rv.InputError, "cosine"),
        ({"schedule": lambda done: -1}, rv.InputError, "0 or more"),
        ({"optimizer": optim.SGD(nn.Linear(5, 3).parameters())}, rv.InputError, "none of this model's"),
        ({"optimizer": "adam"}, TypeError, "expected an optimizer"),
        ({"checkpoint": "no/such/folder/run"}, FileNotFoundError, "no/such/folder/run"),
    ],
)
def test_mistakes_are_named_before_any_weight_changes(options, error, words):
    model = linear()
    with pytest.raises(error, match=words):
        rv.fit(model, **{"data": (X, Y), "loss": F.cross_entropy} | options)
    assert_same_weights(model, linear())
