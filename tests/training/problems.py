"""Small problems, and comparisons, that the tests of training share."""

import numpy as np

import ranvier as rv
from ranvier import nn


def blobs(rows=200, seed=0, spread=1.0):
    """Three classes of points around fixed centres."""
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=rows)
    return (2 * np.eye(3, 5)[y] + spread * rng.standard_normal((rows, 5))).astype(np.float32), y


def linear():
    rv.manual_seed(1)
    return nn.Linear(5, 3)


def network():
    """A model with every kind of state: weights, running statistics and dropout."""
    rv.manual_seed(1)
    return nn.Sequential(nn.Linear(5, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 3))


class Items:
    """Arrays as a dataset that is read row by row, and that remembers what was asked for."""

    def __init__(self, *arrays):
        self.arrays, self.asked = arrays, []

    def __len__(self):
        return len(self.arrays[0])

    def __getitem__(self, row):
        self.asked.append(row)
        return tuple(array[row] for array in self.arrays)


def weights(model):
    return {name: value.numpy().copy() for name, value in model.state_dict().items()}


def assert_same_weights(a, b, tolerance=0.0):
    a, b = (x if isinstance(x, dict) else weights(x) for x in (a, b))
    assert a.keys() == b.keys()
    for name in a:
        np.testing.assert_allclose(a[name], b[name], tolerance, tolerance, equal_nan=False, err_msg=name)


def without_times(history):
    return [{name: value for name, value in record.items() if name != "seconds"} for record in history.records]


def interrupt_at(step):
    """A `progress` function that presses Ctrl-C when the run has taken `step` steps."""

    def progress(history):
        if history.steps >= step and history.stopped is None:
            raise KeyboardInterrupt

    return progress
