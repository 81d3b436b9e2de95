"""Optimizers on their own: state, groups, copies, and settings that change under a compiled step."""

import copy
import pickle
from collections import defaultdict

import pytest

import ranvier as rv
from ranvier import nn, optim
from ranvier.optim import lr_scheduler
from tests.nn.modes import BOTH


def descend(optimizer):
    optimizer.zero_grad()
    sum((p * p).sum() for group in optimizer.param_groups for p in group["params"]).backward()
    optimizer.step()


def weight():
    return nn.Parameter(rv.tensor([1.0, -2.0]))


def test_all_state_exists_from_the_start():
    p = weight()
    assert list(optim.AdamW([p]).state[p]) == ["step", "exp_avg", "exp_avg_sq"]
    optimizer = optim.SGD([p], lr=0.1)
    assert optimizer.state_dict()["state"] == {} and optimizer.param_groups[0]["lr"] == 0.1
    optimizer.param_groups[0]["momentum"] = 0.9
    assert list(optimizer.state[p]) == ["momentum_buffer"]


def test_settings_reach_a_compiled_step_without_another_trace():
    def train(run):
        p = weight()
        optimizer = optim.SGD([p], lr=0.1, momentum=0.5)
        scheduler = lr_scheduler.ExponentialLR(optimizer, 0.5)
        step = run(lambda: descend(optimizer))
        for number in range(4):
            optimizer.param_groups[0].update(momentum=0.5 + number / 10, weight_decay=number / 10)
            step()
            scheduler.step()
        return p.tolist(), step

    result, compiled = train(rv.compile)
    assert result == pytest.approx(train(lambda step: step)[0]) and compiled.trace_count == 1


@BOTH
def test_momentum_can_be_switched_on_later(run):
    p = weight()
    optimizer = optim.SGD([p], lr=0.25)
    step = run(lambda: descend(optimizer))
    step()
    optimizer.param_groups[0]["momentum"] = 0.25
    step()
    step()
    assert p.tolist() == [0.0625, -0.125]


@BOTH
def test_loading_state_takes_a_step_back(run):
    p = weight()
    optimizer = optim.Adam([p], lr=0.1)
    step = run(lambda: descend(optimizer))
    step()
    saved, start = copy.deepcopy(optimizer.state_dict()), p.detach().clone()
    step()
    expected = p.tolist()
    optimizer.param_groups[0]["lr"] = 5.0
    step()
    optimizer.load_state_dict(saved)
    p.data.copy_(start)
    step()
    assert p.tolist() == expected and optimizer.state[p]["step"].item() == 2


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_carries_on_alike(duplicate):
    optimizer = optim.Adam([weight(), weight()], lr=0.1)
    descend(optimizer)
    other = duplicate(optimizer)
    for each in (optimizer, other):
        descend(each)
        assert each.state_dict()["state"][1]["step"].item() == 2
    assert other.param_groups[0]["params"][0].tolist() == optimizer.param_groups[0]["params"][0].tolist()
    assert duplicate(optimizer.param_groups[0])["lr"] == 0.1


def test_state_that_does_not_fit_changes_nothing():
    optimizer = optim.Adam([weight()], lr=0.1)
    for other, message in [
        (optim.Adam([weight(), weight()]), "groups of"),
        (optim.Adam([nn.Parameter(rv.ones(3))]), r"\(3,\), expected \(2,\)"),
        (optim.SGD([weight()]), "lacks betas"),
    ]:
        with pytest.raises(ValueError, match=message):
            optimizer.load_state_dict(other.state_dict())
    assert optimizer.param_groups[0]["lr"] == 0.1


def test_bad_arguments_are_refused():
    p = weight()
    for params, settings, message in [
        ([], {}, "empty"),
        ([p, p], {}, "more than once"),
        ([p * 2], {}, "non-leaf"),
        ([p], {"lr": -1}, "lr must be 0 or more"),
        ([p], {"betas": (0.9, 1.0)}, "betas"),
    ]:
        with pytest.raises(ValueError, match=message):
            optim.Adam(params, **settings)
    with pytest.raises(TypeError, match="Put it in a list"):
        optim.SGD(p)


class Signum(optim.Optimizer):
    """Written as PyTorch's own are, with state that appears at the first step."""

    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    @rv.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                if not self.state[p]:
                    self.state[p]["sum"] = rv.zeros_like(p)
                p.add_(self.state[p]["sum"].add_(p.grad).sign(), alpha=-group["lr"])


def test_a_custom_optimizer_is_compiled_once_its_state_exists():
    p = weight()
    optimizer = Signum([p], lr=0.25)
    step = rv.compile(lambda: descend(optimizer))
    with pytest.raises(rv.TraceError, match="Keep all state in tensors"):
        step()
    descend(optimizer)
    step()
    optimizer.param_groups[0]["lr"] = 0.125
    step()
    assert p.tolist() == [0.375, -1.375]


@BOTH
@pytest.mark.parametrize("clear", [lambda o: o.state.clear(), lambda o: setattr(o, "state", defaultdict(dict))])
def test_clearing_the_state_starts_afresh(run, clear):
    p = weight()
    optimizer = optim.Adam([p], lr=0.1)
    step = run(lambda: descend(optimizer))
    step()
    step()
    twin = nn.Parameter(p)
    fresh = optim.Adam([twin], lr=0.1)
    clear(optimizer)
    for _ in range(3):
        step()
        descend(fresh)
    assert p.allclose(twin) and optimizer.state[p]["step"].item() == 3


def test_a_module_in_place_of_its_parameters_is_explained():
    with pytest.raises(TypeError, match=r"\.parameters\(\)"):
        optim.SGD(nn.Sequential(nn.Linear(1, 1)))


def test_a_schedule_of_ones_own_gets_its_dict_back():
    class Table(lr_scheduler.LRScheduler):
        def __init__(self, optimizer, rates):
            self.rates = rates
            super().__init__(optimizer)

        def get_lr(self):
            return [self.rates[self.last_epoch]]

    saved = Table(optim.SGD([weight()]), {0: 0.5, 1: 0.25}).state_dict()
    schedule = Table(optim.SGD([weight()]), {0: 1.0})
    schedule.load_state_dict(saved)
    schedule.step()
    assert schedule.get_last_lr() == [0.25]
