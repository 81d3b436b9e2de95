"""`rv.save` and `rv.load` of tensors and the containers around them."""

from pathlib import Path

import numpy as np
import pytest

import ranvier as rv
from ranvier import container, nn, optim, saving


def everything():
    tensors = {"a.b": rv.arange(6).reshape(2, 3).t(), "a": {"b": rv.tensor(0.5, dtype=rv.bfloat16)}, 3: rv.zeros(0) > 0}
    return tensors | {(1, "x"): [None, True, float("inf"), "naïve", (2, 3.5)], "array": np.ones(2, np.float16)}


def test_what_was_saved_comes_back(tmp_path):
    for saved in (everything(), rv.ones(2), []):
        rv.save(saved, tmp_path / "f")
        assert repr(rv.load(tmp_path / "f", map_location="cpu", weights_only=True)) == repr(saved)


def test_format_1_still_opens():
    loaded = rv.load(Path(__file__).with_name("saved-state-1.safetensors"))
    assert repr(loaded) == repr(everything()) and loaded["a.b"].add_(1)[0, 1] == 4


@pytest.mark.parametrize("schedule", ["CosineAnnealingLR", "StepLR"])
def test_a_script_resumes_from_its_own_checkpoint(tmp_path, schedule):
    def build():
        model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
        optimizer = optim.AdamW(model.parameters(), lr=0.1)
        return model, optimizer, getattr(optim.lr_scheduler, schedule)(optimizer, 3)

    def train(model, optimizer, scheduler):
        for _ in range(2):
            optimizer.zero_grad()
            model(rv.eye(2)).exp().sum().backward()
            optimizer.step()
            scheduler.step()
        return nn.utils.parameters_to_vector(model.parameters())

    first, second = build(), build()
    train(*first)
    rv.save([part.state_dict() for part in first], tmp_path / "f")
    for part, state in zip(second, rv.load(tmp_path / "f")):
        part.load_state_dict(state)
    assert train(*second).equal(train(*first))


def test_a_saved_state_dict_is_plain_safetensors(tmp_path):
    model = nn.Sequential(nn.Linear(2, 2))
    rv.save(model.state_dict(), tmp_path / "f")
    assert nn.load_weights(tmp_path / "f")["0.weight"].equal(model[0].weight)


def test_code_is_refused_and_the_earlier_file_stays(tmp_path):
    rv.save(1, tmp_path / "f")
    with pytest.raises(TypeError, match=r"model is a Linear.*state_dict"):
        rv.save({"model": nn.Linear(1, 1)}, tmp_path / "f")
    assert rv.load(tmp_path / "f") == 1


def test_a_damaged_file_is_named(tmp_path):
    path = tmp_path / "f"
    rv.save(rv.ones(4), path)
    whole = path.read_bytes()
    for content in (whole[:-1], whole[:-1] + b"\0"):
        path.write_bytes(content)
        with pytest.raises(rv.InputError, match="damaged"):
            rv.load(path)
    container.write(path, saving.KIND, 1, {"content": {"tensor": "absent"}}, {})
    with pytest.raises(rv.InputError, match="not valid"):
        rv.load(path)
