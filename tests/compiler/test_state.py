"""Compiled means the same as eager: for state, gradients, results and failures."""

import copy

import numpy as np
import pytest

import ranvier as rv
import ranvier.nn.functional as F
from ranvier import nn, optim


def close(a, b):
    np.testing.assert_allclose(a.detach().numpy(), b.detach().numpy(), rtol=2e-5, atol=1e-6)


def trainer(model, **settings):
    optimizer = optim.Adam(model.parameters(), **settings)

    def step(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return step, optimizer


@pytest.fixture
def twins():
    model = nn.Sequential(nn.Linear(5, 9, bias=False), nn.BatchNorm1d(9), nn.Tanh(), nn.Dropout(0.2), nn.Linear(9, 3))
    return model, copy.deepcopy(model), (rv.randn(12, 5), rv.randint(0, 3, (12,)))


def same_state(a, b):
    for x, y in zip(a.state_dict().values(), b.state_dict().values(), strict=True):
        close(x, y)


def test_all_state_is_found_and_each_call_is_one_step(twins):
    a, b, batch = twins
    eager, compiled = trainer(a)[0], rv.compile(trainer(b)[0])
    losses = []
    for step in (eager, compiled):
        rv.manual_seed(1)
        losses.append(rv.stack([step(*batch).detach() for _ in range(4)]))  # earlier results stay valid
    close(*losses)
    same_state(a, b)
    close(a[0].weight.grad, b[0].weight.grad)
    assert compiled.trace_count == 1


def test_repeat_equals_calls_bit_for_bit(twins):
    a, b, batch = twins
    one, many = rv.compile(trainer(a)[0]), rv.compile(trainer(b)[0])
    rv.manual_seed(1)
    last = [one(*batch) for _ in range(5)][-1]
    rv.manual_seed(1)
    assert many.repeat(5, *batch).item() == last.item()
    assert rv.equal(a[0].weight, b[0].weight)


def test_a_new_rate_and_loaded_weights_need_no_new_trace(twins):
    model, saved, batch = twins
    step, optimizer = trainer(model)
    step = rv.compile(step)
    step(*batch)
    model.load_state_dict(saved.state_dict())
    optimizer.param_groups[0]["lr"] = 0.0
    step.repeat(2, *batch)
    assert rv.equal(model[0].weight, saved[0].weight) and step.trace_count == 1


def test_inference_follows_weights_however_they_change(twins):
    model, other, (x, y) = twins
    train, predict = rv.compile(trainer(model, lr=0.1)[0]), rv.compile(model)
    changes = [
        lambda: train(x, y),
        lambda: model[0].weight.data.mul_(2),
        lambda: model.load_state_dict(other.state_dict()),
        lambda: model[1].running_var.numpy().fill(3),
        lambda: model[1].running_var.numpy().fill(5),
    ]
    for change in changes:
        model.train()
        change()
        model.eval()
        with rv.no_grad():
            close(predict(x), model(x))
    assert predict.trace_count == 1


def test_tied_weights_stay_one_tensor():
    def make():
        rv.manual_seed(0)
        model = nn.Sequential(nn.Embedding(7, 4), nn.Linear(4, 7, bias=False))
        model[1].weight = model[0].weight
        return model

    a, b, tokens = make(), make(), rv.tensor([1, 2, 2, 6])
    for step in (trainer(a, lr=0.1)[0], rv.compile(trainer(b, lr=0.1)[0])):
        for _ in range(3):
            step(tokens, tokens.flip(0))
    assert b[1].weight is b[0].weight
    same_state(a, b)


def test_gradients_accumulate_until_cleared():
    w = rv.ones(2, requires_grad=True)
    step = rv.compile(lambda x: (w * x).sum().backward())
    x = rv.tensor([1.0, 2.0])
    step.repeat(3, x)
    assert w.grad.tolist() == [3, 6]
    w.grad = None
    step(x)
    assert w.grad.tolist() == [1, 2]
    w.grad = rv.full((2,), 10.0)
    step(x)
    assert w.grad.tolist() == [11, 12] and step.trace_count == 2


def test_a_gradient_that_is_held_stays_valid():
    w = rv.ones(2, requires_grad=True)

    @rv.compile
    def step(x):
        w.grad = None
        (w * x).sum().backward()

    held = []
    for value in (1.0, 2.0, 3.0):
        step(rv.full((2,), value))
        held.append(w.grad)
    assert [g[0].item() for g in held] == [1, 2, 3]


def test_an_argument_gets_its_gradient():
    step = rv.compile(lambda x: (x * x).sum().backward())
    for value in (1.0, 2.0, 3.0):
        x = rv.full((2,), value, requires_grad=True)
        step(x)
        step(x)
        assert x.grad.tolist() == [4 * value] * 2


def test_arguments_and_their_views_are_written_in_place():
    double, base = rv.compile(lambda x: x.mul_(2).sum()), rv.ones(3, 4)
    for part in (base, base[1], base[:, 2], base.T):
        double(part)
    assert base.tolist() == [[4, 4, 8, 4], [8, 8, 16, 8], [4, 4, 8, 4]]


def test_an_argument_that_is_also_state_or_another_argument():
    def run(wrap):
        state, other = rv.ones(3), rv.ones(3)
        reads_after = wrap(lambda x: (state.add_(1), x * 1)[1])
        writes_first = wrap(lambda a, b: (a.add_(1), b * 1)[1])
        calls = [lambda: reads_after(other), lambda: reads_after(state), lambda: writes_first(other, other[1:])]
        return [call().tolist() for call in calls * 3]

    assert run(rv.compile) == run(lambda function: function)


def test_state_can_be_swapped_and_shifted():
    a, b = rv.arange(40.0), rv.zeros(40)

    @rv.compile
    def step():
        old = a.clone()
        a.copy_(b)
        b.copy_(old.roll(1))

    step.repeat(3)
    assert a.sum().item() == 0 and rv.equal(b, rv.arange(40.0).roll(2))


def test_a_failed_trace_changes_nothing(twins):
    model, saved, batch = twins
    step, _ = trainer(model)
    before = rv.get_rng_state()
    with pytest.raises(rv.TraceError, match=r"\.item\(\)"):
        rv.compile(lambda x, y: step(x, y).item())(*batch)
    same_state(model, saved)
    assert model[0].weight.grad is None and rv.equal(rv.get_rng_state(), before)


@pytest.mark.parametrize("threads", ["1", "3"])
@pytest.mark.parametrize("bad", [3, -1, 2**40])
def test_a_bad_index_is_an_error_that_changes_nothing(twins, monkeypatch, threads, bad):
    monkeypatch.setenv("RANVIER_THREADS", threads)
    monkeypatch.setenv("RANVIER_SPLIT", "always")
    model, _, (x, y) = twins
    step = rv.compile(trainer(model)[0])
    step(x, y)
    before = [tensor.clone() for tensor in step.state(x, y)]
    wrong = y.clone()
    wrong[-1] = bad
    with pytest.raises(IndexError, match=f"index {bad} is out of range for size 3"):
        step(x, wrong)
    assert all(map(rv.equal, step.state(x, y), before))
    assert step(x, y).isfinite()


def test_branching_on_a_tensor_is_refused():
    with pytest.raises(rv.TraceError, match=r"rv\.where"):
        rv.compile(lambda x: x if x.sum() > 0 else -x)(rv.ones(2))


def test_rebinding_state_is_refused_and_undone():
    average = first = rv.zeros(())

    @rv.compile
    def step(x):
        nonlocal average
        average = 0.9 * average + 0.1 * x.mean()

    with pytest.raises(rv.TraceError, match=r"`average`.*copy_"):
        step(rv.ones(2))
    assert average is first


def test_a_tensor_that_escaped_cannot_be_used():
    class Box:
        __slots__ = ("value",)

        def __init__(self, value):
            self.value = value

    box = rv.compile(lambda x: Box(x + 1))(rv.ones(2))
    for use in (lambda: box.value + 1, box.value.tolist, lambda: rv.compile(lambda x: x)(box.value)):
        with pytest.raises(rv.TraceError, match="has no values"):
            use()


def test_backward_across_the_boundary_raises():
    model = nn.Linear(2, 2)
    with pytest.raises(RuntimeError, match="Compile the whole step"):
        (rv.compile(model)(rv.ones(1, 2)).sum() + model.bias.sum()).backward()
    with pytest.raises(RuntimeError, match="computed outside"):
        rv.compile(lambda h: h.sum().backward())(model(rv.ones(1, 2)))


def test_results_keep_their_structure_and_own_their_memory():
    state = rv.zeros(2)
    step = rv.compile(lambda: {"now": state.add_(1), "pair": (state * 2, None, 3)})
    first, second = step(), step()
    assert first["now"].tolist() == [1, 1] and second["pair"][0].tolist() == [4, 4] and second["pair"][1:] == (None, 3)


def test_profiling_leaves_the_model_as_it_was(twins):
    model, saved, batch = twins
    profile = rv.profile(trainer(model)[0], *batch)
    same_state(model, saved)
    assert model[0].weight.grad is None
    assert sum(k.flops for k in profile.kernels) == 2 * 12 * (2 * 5 * 9 + 3 * 9 * 3)
    assert "product" in str(profile) and any(k.layer.startswith("Sequential.4") for k in profile.kernels)
