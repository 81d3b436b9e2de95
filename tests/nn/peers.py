"""Runs the same module in PyTorch and in Ranvier, from the same weights, and compares all that it leaves behind."""

import numpy as np
import pytest

import ranvier as rv
from ranvier import nn

torch = pytest.importorskip("torch")

from safetensors.torch import load_file, save_file

torch.set_num_threads(1)

MODES = pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])


def array(x):
    return np.asarray(x.detach().numpy() if hasattr(x, "detach") else x)


def assert_close(ours, theirs, tolerance=2e-5, what=""):
    """Equal shapes, types and values, within `tolerance` of the largest value."""
    ours, theirs = array(ours), array(theirs)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), what
    size = np.abs(theirs[np.isfinite(theirs)]).max(initial=0.1)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * size, err_msg=what)


def tensors_in(result):
    if isinstance(result, tuple | list):
        return [x for part in result for x in tensors_in(part)]
    return [] if result is None else [result]


def draw(random, spec):
    """An input: normal numbers for a shape, what a function of the generator gives, or the array itself."""
    value = random.standard_normal(spec) if isinstance(spec, tuple) else spec(random) if callable(spec) else spec
    return value.astype(np.float32) if value.dtype == np.float64 else value


def make_step(lib, module, call, fixed, compiled):
    optimizer = lib.optim.SGD([*module.parameters(), lib.zeros(1, requires_grad=True)], lr=0.05, momentum=0.9)

    def step(inputs):
        optimizer.zero_grad()
        inputs = [x.detach().requires_grad_(x.is_floating_point() and i not in fixed) for i, x in enumerate(inputs)]
        outputs = tensors_in(call(module, *inputs) if call else module(*inputs))
        # An uneven upstream gradient, because all ones would hide mistakes.
        upstream = [np.random.default_rng(0).standard_normal(y.shape or 1) / y.numel() ** 0.5 for y in outputs]
        loss = sum((y * lib.tensor(g, dtype=lib.float32)).sum() for y, g in zip(outputs, upstream) if y.requires_grad)
        loss.backward()
        gradients = {f"input {i}": x.grad for i, x in enumerate(inputs)}
        gradients |= {name: p.grad for name, p in module.named_parameters()}
        optimizer.step()
        return outputs, {name: g for name, g in gradients.items() if g is not None}

    return rv.compile(step) if compiled else step


def compare(ours, theirs, specs, folder, compiled, call=None, fixed=(), tolerance=2e-5):
    """Three training steps and an evaluation must agree. The weights travel both ways as safetensors."""
    save_file({name: x.clone() for name, x in theirs.state_dict().items()}, folder / "theirs.safetensors")
    ours.load_state_dict(nn.load_weights(folder / "theirs.safetensors"))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert list(dict(ours.named_parameters())) == list(dict(theirs.named_parameters()))
    random = np.random.default_rng(1)
    our_step, their_step = make_step(rv, ours, call, fixed, compiled), make_step(torch, theirs, call, fixed, False)
    for number in range(3):
        inputs = [draw(random, spec) for spec in specs]
        outputs, gradients = our_step([rv.tensor(x) for x in inputs])
        expected_outputs, expected_gradients = their_step([torch.tensor(x) for x in inputs])
        for output, expected in zip(outputs, expected_outputs, strict=True):
            assert_close(output, expected, tolerance, f"output at step {number}")
        assert gradients.keys() == expected_gradients.keys()
        for name, expected in expected_gradients.items():
            assert_close(gradients[name], expected, tolerance, f"gradient of {name} at step {number}")
    assert not compiled or our_step.trace_count == 1

    nn.save_weights(ours, folder / "ours.safetensors")
    saved = load_file(folder / "ours.safetensors")
    for name, expected in theirs.state_dict().items():
        assert_close(saved[name], expected, tolerance, name)
    theirs.load_state_dict(saved)

    def evaluate(module, inputs):
        return tensors_in(call(module, *inputs) if call else module(*inputs))

    with rv.no_grad():
        outputs = (rv.compile(evaluate) if compiled else evaluate)(ours.eval(), [rv.tensor(x) for x in inputs])
    for output, expected in zip(outputs, evaluate(theirs.eval(), [torch.tensor(x) for x in inputs]), strict=True):
        assert_close(output, expected, tolerance, "output in evaluation")
