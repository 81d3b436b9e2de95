from collections import namedtuple

import numpy as np
import pytest

import ranvier as rv
from ranvier.core import trees
from ranvier.utils import data
from tests.training.problems import Items

Pair = namedtuple("Pair", "first second")
EXAMPLES = [
    {"pixels": np.full((2, 3), i, np.uint8), "name": f"n{i}", "pair": Pair(i, i / 2), "list": [i > 2, np.float32(i)]}
    for i in range(7)
]


@pytest.mark.peer
@pytest.mark.parametrize("options", [{}, {"batch_size": 3}, {"batch_size": 3, "drop_last": True}, {"sampler": [4, 1]}])
def test_batches_equal_pytorchs(options):
    torch = pytest.importorskip("torch")

    def described(loader):
        leaves, structure = trees.flatten(list(loader))
        return len(loader), structure, [x if isinstance(x, str) else (x.tolist(), x.numpy().dtype) for x in leaves]

    assert described(data.DataLoader(EXAMPLES, **options)) == described(
        torch.utils.data.DataLoader(EXAMPLES, **options)
    )


@pytest.mark.parametrize("workers", [0, 3])
def test_shuffling_follows_the_seed_and_differs_by_epoch(workers):
    loader = data.DataLoader(data.TensorDataset(rv.arange(50)), 8, shuffle=True, num_workers=workers)

    def epoch():
        return rv.cat([x for (x,) in loader]).tolist()

    rv.manual_seed(4)
    first, second = epoch(), epoch()
    rv.manual_seed(4)
    assert epoch() == first != second and sorted(first) == list(range(50))


def test_splits_share_nothing_and_join_again():
    parts = data.random_split(data.TensorDataset(rv.arange(11)), [0.5, 0.3, 0.2])
    assert [len(part) for part in parts] == [6, 3, 2]
    joined = [x.item() for (x,) in data.DataLoader(parts[0] + parts[1] + parts[2])]
    assert sorted(joined) == list(range(11)) and next(iter(data.DataLoader(parts[0], 6)))[0].tolist() == joined[:6]
    with pytest.raises(ValueError, match="add up"):
        data.random_split(range(11), [5, 5])


def test_an_error_in_a_worker_reaches_the_caller():
    with pytest.raises(IndexError):
        list(data.DataLoader(Items(np.arange(9), np.arange(5)), 2, num_workers=2))


def test_ragged_examples_name_the_way_out():
    with pytest.raises(rv.ShapeError, match="collate_fn"):
        list(data.DataLoader([np.zeros(2), np.zeros(3)], 2))
