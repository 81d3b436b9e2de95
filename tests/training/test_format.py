"""A checkpoint of each released format still resumes. The files beside this one are never written again."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import ranvier as rv
import ranvier.nn.functional as F
from ranvier import optim
from tests.training.problems import assert_same_weights, network

X = (np.arange(200).reshape(40, 5) * 37 % 101 / 64).astype(np.float32)
Y = X[:, :3].argmax(1)


def run(**options):
    model = network()
    optimizer = optim.AdamW(model.parameters(), 0.02, eps=1e-3)  # a large eps keeps rounding from growing
    schedule = optim.lr_scheduler.StepLR(optimizer, 3, 0.8)
    recipe = {"epochs": 4, "batch_size": 8, "shuffle": False, "average": 0.9, "valid": (X, Y), "seed": 0}
    return model, rv.fit(model, (X, Y), loss=F.cross_entropy, schedule=schedule, **recipe | options)


def test_format_1(tmp_path):
    path, steps = shutil.copy(Path(__file__).with_name("format-1.checkpoint"), tmp_path), []
    model, history = run(checkpoint=path, resume=True, progress=lambda history: steps.append(history.steps))
    unbroken, expected = run()
    assert steps[0] == 8 and history["valid_loss"] == pytest.approx(expected["valid_loss"], rel=1e-4)
    assert_same_weights(model, unbroken, 1e-4)
