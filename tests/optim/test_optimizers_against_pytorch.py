"""Optimizers, clipping and schedules against PyTorch's."""

import copy

import numpy as np
import pytest

import ranvier as rv
from tests.nn.peers import MODES, assert_close, torch

pytestmark = [pytest.mark.peer, pytest.mark.filterwarnings("ignore::UserWarning")]

OPTIMIZERS = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1, "nesterov": True}),
    ("SGD", {"lr": 0.1, "momentum": 0.8, "dampening": 0.3, "maximize": True}),
    ("Adam", {"lr": 0.1, "weight_decay": 0.1}),
    ("Adam", {"lr": 0.1, "betas": (0.5, 0.6), "eps": 0.1, "amsgrad": True}),
    ("AdamW", {"lr": 0.1, "weight_decay": 0.2}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.9, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.2, "initial_accumulator_value": 0.5, "weight_decay": 0.1}),
    ("Adadelta", {"weight_decay": 0.1}),
]


class Problem:
    """Three parameters in two groups. The second gets a gradient only when asked."""

    def __init__(self, lib, kind, settings, compiled=False, clip=None):
        random = np.random.default_rng(0)
        shapes = [(5, 3), (3,), ()]
        a, b, c = self.parameters = [lib.nn.Parameter(lib.tensor(random.normal(size=s)).float()) for s in shapes]
        self.optimizer = optimizer = getattr(lib.optim, kind)(
            [{"params": [a, b]}, {"params": c, "lr": 0.03}], **settings
        )

        def step(with_second):
            optimizer.zero_grad()
            ((a + b if with_second else a).sin() * c).square().sum().backward()
            result = clip and clip(lib.nn.utils, [a, b, c])
            optimizer.step()
            return result

        self.step = rv.compile(step) if compiled else step

    def assert_like(self, other):
        for ours, theirs in zip(self.parameters, other.parameters):
            assert_close(ours, theirs)


def converted(state, lib):
    tensors = {n: {k: lib.tensor(v.numpy()) for k, v in part.items()} for n, part in state["state"].items()}
    return {"state": tensors, "param_groups": state["param_groups"]}


@MODES
@pytest.mark.parametrize(("kind", "settings"), OPTIMIZERS)
def test_steps(kind, settings, compiled):
    ours, theirs = Problem(rv, kind, settings, compiled), Problem(torch, kind, settings)
    for with_second in (False, False, True, True, False, True):
        ours.step(with_second)
        theirs.step(with_second)
        ours.assert_like(theirs)
    for number, state in theirs.optimizer.state_dict()["state"].items():
        for name, expected in state.items():
            assert_close(ours.optimizer.state_dict()["state"][number][name], expected, what=name)


@pytest.mark.parametrize(("kind", "settings"), OPTIMIZERS)
@pytest.mark.parametrize(("source", "target"), [(rv, torch), (torch, rv)], ids=["to pytorch", "from pytorch"])
def test_state_moves_between_the_two(kind, settings, source, target):
    first, second = Problem(source, kind, settings), Problem(target, kind, {})
    first.step(True)
    first.step(True)
    second.optimizer.load_state_dict(converted(first.optimizer.state_dict(), target))
    for p, value in zip(second.parameters, first.parameters):
        p.data.copy_(target.tensor(value.detach().numpy()))
    for _ in range(2):
        first.step(True)
        second.step(True)
    second.assert_like(first)


@MODES
@pytest.mark.parametrize(
    "clip",
    [
        lambda utils, params: utils.clip_grad_norm_(params, 0.5),
        lambda utils, params: utils.clip_grad_norm_(params, 100.0, 1),
        lambda utils, params: utils.clip_grad_norm_(params, 0.1, float("inf")),
        lambda utils, params: utils.clip_grad_value_(params, 0.1),
    ],
)
def test_clipping(clip, compiled):
    ours, theirs = Problem(rv, "SGD", {"lr": 0.1}, compiled, clip), Problem(torch, "SGD", {"lr": 0.1}, False, clip)
    for _ in range(3):
        norm, expected = ours.step(True), theirs.step(True)
        assert norm is None if expected is None else norm.item() == pytest.approx(expected.item(), rel=1e-5)
    ours.assert_like(theirs)


SCHEDULES = {
    "step": lambda s, o: s.StepLR(o, 3, 0.5),
    "milestones": lambda s, o: s.MultiStepLR(o, [2, 7, 7]),
    "exponential": lambda s, o: s.ExponentialLR(o, 0.9),
    "constant": lambda s, o: s.ConstantLR(o, 0.25, 4),
    "linear": lambda s, o: s.LinearLR(o, 0.1, 0.9, 6),
    "polynomial": lambda s, o: s.PolynomialLR(o, 9, 2),
    "cosine": lambda s, o: s.CosineAnnealingLR(o, 8, 0.001),
    "restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 4),
    "growing restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 2, 2, 0.001),
    "lambda": lambda s, o: s.LambdaLR(o, [lambda n: 0.9**n, lambda n: 1 / (n + 1)]),
    "one cycle": lambda s, o: s.OneCycleLR(o, [0.3, 0.1], 20),
    "three phases": lambda s, o: s.OneCycleLR(o, 0.3, None, 4, 5, 0.25, "linear", three_phase=True),
    "warm-up": lambda s, o: s.SequentialLR(o, [s.LinearLR(o, 0.1, 1, 4), s.CosineAnnealingLR(o, 14)], [4]),
    "chained": lambda s, o: s.ChainedScheduler([s.ConstantLR(o, 0.1, 3), s.ExponentialLR(o, 0.9)]),
}


def scheduled(lib, name, kind):
    optimizer = Problem(lib, kind, {"lr": 0.1}).optimizer
    return optimizer, SCHEDULES[name](lib.optim.lr_scheduler, optimizer)


def settings_of(optimizer):
    return [x for g in optimizer.param_groups for x in (g["lr"], g.get("momentum", 0), *g.get("betas", ()))]


@MODES
@pytest.mark.parametrize(("name", "kind"), [(name, "SGD") for name in SCHEDULES] + [("one cycle", "Adam")])
def test_schedule(name, kind, compiled):
    (ours, our_schedule), (theirs, their_schedule) = scheduled(rv, name, kind), scheduled(torch, name, kind)
    step = rv.compile(lambda: our_schedule.step()) if compiled else our_schedule.step
    for number in range(19):
        assert settings_of(ours) == pytest.approx(settings_of(theirs), rel=1e-6, abs=1e-10), number
        assert our_schedule.last_epoch == number
        if number == 5:  # a rate set by hand carries on in some schedules and not in others
            ours.param_groups[0]["lr"] = theirs.param_groups[0]["lr"] = 0.02
        step()
        their_schedule.step()


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_schedule_resumes(name):
    (optimizer, schedule), (later, resumed) = scheduled(rv, name, "Adam"), scheduled(rv, name, "Adam")
    for _ in range(6):
        schedule.step()
    later.load_state_dict(optimizer.state_dict())
    resumed.load_state_dict(copy.deepcopy(schedule.state_dict()))
    for _ in range(6):
        schedule.step()
        resumed.step()
        assert settings_of(later) == settings_of(optimizer)


@pytest.mark.parametrize("settings", [{"patience": 1, "cooldown": 2}, {"mode": "max", "patience": 0, "min_lr": 1e-4}])
def test_plateau(settings):
    ours, theirs = (
        lib.optim.lr_scheduler.ReduceLROnPlateau(Problem(lib, "SGD", {}).optimizer, **settings) for lib in (rv, torch)
    )
    for score in np.random.default_rng(0).uniform(size=30):
        ours.step(score)
        theirs.step(score)
        assert ours.get_last_lr() == theirs.get_last_lr()
