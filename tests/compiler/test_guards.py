"""A Python value that a trace baked in causes a new trace or an error when it changes, never a stale result."""

import collections
import dataclasses
import os
import random
import types

import numpy as np
import pytest

import ranvier as rv
from ranvier import nn
from ranvier.compiler import RetraceWarning

SCALE = 1.0


def times_scale(x):
    return x * SCALE


def follows(function, change):
    """Checks three calls, with `change(step)` before each, against the uncompiled function."""
    compiled, x, seen = rv.compile(function), rv.ones(3), set()
    for step in range(3):
        change(step + 2)
        assert compiled(x).tolist() == function(x).tolist()
        seen.add(compiled(x).sum().item())
    assert len(seen) == 3
    return compiled


def test_closure_value():
    factor = 1

    def change(value):
        nonlocal factor
        factor = value

    assert follows(lambda x: x * factor, change).trace_count == 3


def test_global_named_by_a_helper(monkeypatch):
    follows(lambda x: times_scale(x) + 1, lambda value: monkeypatch.setitem(globals(), "SCALE", value))


@dataclasses.dataclass
class Settings:
    factor: float = 1.0


@dataclasses.dataclass(slots=True)
class SlottedSettings:
    factor: float = 1.0


class ClassSettings:
    factor = 1.0


@pytest.mark.parametrize("make", [Settings, SlottedSettings, ClassSettings, lambda: types.SimpleNamespace(factor=1)])
def test_attribute_of_a_plain_object(make):
    settings = make()
    follows(lambda x: x * settings.factor, lambda value: setattr(settings, "factor", value))


def test_class_attribute(monkeypatch):
    settings = ClassSettings()
    follows(lambda x: x * settings.factor, lambda value: monkeypatch.setattr(ClassSettings, "factor", value))


@pytest.mark.parametrize("container", [[1.0], {0: 1.0}, np.ones(1, np.float32)], ids=["list", "dict", "array"])
def test_item_of_a_container(container):
    follows(lambda x: x * float(container[0]), lambda value: container.__setitem__(0, value))


class Scaler(nn.Module):
    def __init__(self, factor=1.0):
        super().__init__()
        self.factor, self.extra, self.calls_seen = factor, [0.0], 0

    def forward(self, x):
        return x * self.factor + self.extra[0]

    @rv.compile
    def twice(self, x):
        return self(self(x))


def test_attribute_of_a_nested_module():
    model = nn.Sequential(Scaler(), nn.ReLU())
    follows(model, lambda value: setattr(model[0], "factor", value))
    follows(model, lambda value: model[0].extra.__setitem__(0, value))
    follows(model, lambda value: model.__setitem__(0, Scaler(value)))


def test_an_attribute_that_no_code_names_causes_no_trace():
    model = Scaler()
    compiled = rv.compile(model)
    for step in range(3):
        model.calls_seen = step
        compiled(rv.ones(2))
    assert compiled.trace_count == 1


def test_training_mode_picks_one_of_two_programs():
    model = nn.Dropout(0.5)
    compiled = rv.compile(model)
    for training in (True, False, True, False):
        model.train(training)
        assert bool((compiled(rv.ones(200)) == 0).any()) == training
    assert compiled.trace_count == 2


def test_a_hook_added_later_runs():
    model = Scaler()
    compiled = rv.compile(model)
    assert compiled(rv.ones(1)).item() == 1
    with model.register_forward_hook(lambda module, inputs, output: output * 5):
        assert compiled(rv.ones(1)).item() == 5
    assert compiled(rv.ones(1)).item() == 1


def test_each_instance_has_its_own_trace():
    a, b = Scaler(2.0), Scaler(3.0)
    assert [model.twice(rv.ones(1)).item() for model in (a, b, a, b)] == [4, 9, 4, 9]


def test_plain_arguments_shapes_and_types_pick_the_program():
    compiled = rv.compile(lambda x, n=1, options=None: x * n + (options or {}).get("shift", 0))
    assert compiled(rv.ones(2), 2).tolist() == [2, 2]
    assert compiled(rv.ones(2), n=3).tolist() == [3, 3]
    assert compiled(rv.ones(3), 2, {"shift": 1}).tolist() == [3, 3, 3]
    assert compiled(rv.ones(2, dtype=rv.int64), 2).dtype is rv.int64
    assert compiled(rv.ones(2, dtype=rv.int64), 2.0).dtype is rv.float32
    assert compiled(np.ones(2, np.float32), 2).tolist() == [2, 2]
    assert compiled.trace_count == 5


def test_a_closed_over_array_is_read_on_each_call():
    large = np.zeros(400_000, np.float32)
    assert follows(lambda x: x * rv.tensor(large)[7], lambda value: large.fill(value)).trace_count == 1


def test_a_closed_over_tensor_is_read_on_each_call():
    weight = rv.ones(3)
    assert follows(lambda x: x * weight.square(), weight.fill_).trace_count == 1
    follows(lambda x: x * weight.square(), lambda value: weight.numpy().fill(value))


def test_a_python_counter_counts_and_is_named_in_a_warning():
    count = 0

    @rv.compile
    def counting(x):
        nonlocal count
        count += 1
        return x * count

    with pytest.warns(RetraceWarning, match="count changed"):
        assert [counting(rv.ones(1)).item() for _ in range(6)] == [1, 2, 3, 4, 5, 6]
    assert counting.repeat(2, rv.ones(1)).item() == 8


@pytest.mark.parametrize("draw", [lambda: random.random(), lambda: np.random.rand()])
def test_outside_randomness_is_refused(draw):
    with pytest.raises(rv.TraceError, match="random"):
        rv.compile(lambda x: x * draw())(rv.ones(1))


def test_freezing_a_parameter_is_noticed():
    model = nn.Linear(2, 1)

    @rv.compile
    def step():
        model.zero_grad()
        model(rv.ones(1, 2)).sum().backward()

    step()
    model.bias.requires_grad = False
    step()
    assert model.bias.grad is None and model.weight.grad.tolist() == [[1, 1]]


def test_what_the_function_rebinds_is_rebound_on_every_call():
    model, phase = nn.Dropout(0.5), 0

    @rv.compile
    def alternate(x):
        nonlocal phase
        phase = (phase + 1) % 2
        model.train(phase == 1)
        return x * phase

    for expected in (1, 0, 1, 0, 1):
        assert alternate(rv.ones(1)).item() == phase == model.training == expected
    assert alternate.repeat(3, rv.ones(1)).item() == 0 and alternate.trace_count == 3


def test_a_function_that_changes_a_container_runs_each_time():
    log = []
    compiled = rv.compile(lambda x: (log.append(1), x * len(log))[1])
    for _ in range(2):
        assert [compiled(rv.ones(1)).item() for _ in range(2)] == [1, 2]
        log.clear()


def test_a_global_that_only_shares_an_attributes_name_causes_no_trace(monkeypatch):
    compiled = rv.compile(lambda x: x.data.sum())
    for step in range(3):
        monkeypatch.setitem(globals(), "data", step)
        compiled(rv.ones(2))
    assert compiled.trace_count == 1


def test_a_large_array_is_checked_unless_only_its_size_is_used():
    large = np.zeros(400_000, np.float32)
    follows(lambda x: x * float(large[7]), large.fill)
    measuring = rv.compile(lambda x: x * len(large) * large.shape[0])
    for value in range(3):
        large.fill(value)
        measuring(rv.ones(1))
    assert measuring.trace_count == 1


def test_attributes_added_later_and_hidden_in_a_mapping(monkeypatch):
    settings, table, weight = types.SimpleNamespace(), collections.UserDict(factor=1), nn.Parameter(rv.ones(3))
    weight.factor = 1
    follows(lambda x: x * getattr(settings, "factor", 1), lambda v: v > 2 and setattr(settings, "factor", v))
    follows(lambda x: x * table["factor"], lambda value: table.update(factor=value))
    follows(lambda x: x * weight.factor, lambda value: setattr(weight, "factor", value))
    follows(lambda x: x * int(os.environ["FACTOR"]), lambda value: monkeypatch.setenv("FACTOR", str(value)))


def test_an_iterator_and_a_changed_argument_list_are_refused():
    batches = iter([rv.ones(1), rv.zeros(1)])
    with pytest.raises(rv.TraceError, match="iterator `batches`"):
        rv.compile(lambda: next(batches) + 1)()
    with pytest.raises(rv.TraceError, match="iterator `batches`"):
        rv.compile(lambda: [x + 1 for x in batches])()
    with pytest.raises(rv.TraceError, match="list or dict"):
        rv.compile(lambda cache: cache.append(cache[0] + 1))([rv.ones(1)])


def test_requires_grad_may_be_set_inside():
    saliency = rv.compile(lambda x: (x.requires_grad_() ** 2).sum().backward())
    for value in (1.0, 2.0, 3.0):
        x = rv.full((1,), value)
        saliency(x)
        assert x.requires_grad and x.grad.item() == 2 * value


class Table(dict):
    def scale(self):
        return SCALE


@dataclasses.dataclass
class Batch:
    x: rv.Tensor

    def scaled(self):
        return self.x * SCALE


class ScaledGradient(rv.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, g: g * SCALE)


def test_globals_behind_methods_and_custom_gradients(monkeypatch):
    def change(value):
        monkeypatch.setitem(globals(), "SCALE", value)

    def gradient(x):
        x = x.detach().requires_grad_()
        return rv.autograd.grad(ScaledGradient.apply(x).sum(), x)[0]

    table, compiled = Table(), rv.compile(lambda batch: batch.scaled())
    follows(lambda x: x * table.scale(), change)
    follows(gradient, change)
    for value in (2, 3, 4):
        change(value)
        assert compiled(Batch(rv.ones(1))).item() == value
