"""The examples of the page on tensors run."""

import re
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs" / "tensors.md").read_text(encoding="utf-8")


def test_examples_run():
    scope = {}
    for example in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        exec(example, scope)
    assert scope["partial"].tolist() == [1, 3, 6]
    assert scope["x"].grad.mean().round() == 1
