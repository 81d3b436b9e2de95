"""Eager results and gradients are PyTorch's."""

import pytest

torch = pytest.importorskip("torch")

from ranvier.core import trees
from tests.core.cases import CASES, assert_same, gradients

pytestmark = pytest.mark.peer


class Peer:
    """PyTorch, with the Python loop that `scan` stands for."""

    def __getattr__(self, name):
        return getattr(torch, name)

    def scan(self, body, carry, xs, reverse=False):
        sequences, structure = trees.flatten(xs)
        outputs = {}
        for step in range(len(sequences[0]))[:: -1 if reverse else 1]:
            carry, outputs[step] = body(carry, trees.unflatten(structure, [x[step] for x in sequences]))
        return carry, torch.stack([outputs[step] for step in sorted(outputs)])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("case", [case for case in CASES if "ours" not in case.marks], ids=repr)
def test_results_and_gradients(case):
    for n in (1, 7, 17):
        arrays = case.arrays(n)
        ours, theirs = case.tensors(arrays), case.tensors(arrays, torch)
        results, expected = case.results(n, ours), case.results(n, theirs, Peer())
        assert_same(results, expected, f"n={n}")
        assert [x.requires_grad for x in results] == [x.requires_grad for x in expected]
        assert_same(gradients(results, ours), gradients(expected, theirs, torch), f"gradients, n={n}")
