"""docs/pytorch.md: its examples run, and the names in its tables exist."""

import importlib
import operator
import re
from pathlib import Path

import ranvier as rv

PAGE = (Path(__file__).parents[2] / "docs" / "pytorch.md").read_text(encoding="utf-8")


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rv.manual_seed(0)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), names)
    assert names["loss"].item() < 0.5 and names["outputs"].shape == (10, 3, 16)


def test_every_listed_name_exists():
    tables = re.findall(r"\| `(ranvier[\w.]*)` \| Names \|\n(.*?)\n\n", PAGE, re.DOTALL)
    assert len(tables) > 5
    for owner, rows in tables:
        home = rv.Tensor if owner == "ranvier.Tensor" else importlib.import_module(owner)
        for name in re.findall(r"`([\w.]+)`", rows):
            assert operator.attrgetter(name)(home) is not None
