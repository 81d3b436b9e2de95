import numpy as np
import pytest

import ranvier as rv
import ranvier.nn.functional as F
from ranvier import nn
from ranvier.training import Predictor, accuracy
from ranvier.utils.data import DataLoader
from tests.training.problems import Items, blobs, linear, network

X, Y = blobs(101)


def eagerly(model, x):
    with rv.no_grad():
        return model.eval()(rv.tensor(x))


def test_any_number_of_rows_takes_few_shapes():
    model, shapes = network(), set()
    expected = eagerly(model, X).numpy()
    model.train().register_forward_pre_hook(lambda _, inputs: shapes.add(inputs[0].shape[0]))
    predictor = Predictor(model, 32)
    for rows in (1, 2, 7, 8, 9, 32, 33, 101):
        np.testing.assert_allclose(predictor(X[:rows]), expected[:rows], atol=1e-5)
    assert shapes == {1, 8, 32} and model.training


def test_a_predictor_sees_new_weights():
    model = linear()
    predictor = Predictor(model)
    before = predictor(X)
    model.bias.data += 1
    np.testing.assert_allclose(predictor(X), before + 1, atol=1e-5)


def test_datasets_and_nested_outputs():
    class Both(nn.Module):
        def forward(self, x, y):
            return {"sum": x.sum(1), "next": (y + 1,)}

    result = rv.predict(Both(), Items(X, Y), batch_size=16)
    np.testing.assert_allclose(result["sum"], X.sum(1), atol=1e-5)
    np.testing.assert_array_equal(result["next"][0], Y + 1)


def test_an_output_without_rows_is_refused():
    with pytest.raises(rv.ShapeError, match="one row for each"):
        Predictor(linear(), function=lambda x: x.mean())(X)


@pytest.mark.parametrize("rows", [1, 100, 101])
def test_scores_are_those_of_all_rows_at_once(rows):
    model, x, y = network(), X[:rows], Y[:rows]
    scores = rv.evaluate(model, (x, y), loss=F.cross_entropy, metrics={"accuracy": accuracy}, batch_size=32)
    output = eagerly(model, x)
    loss, right = F.cross_entropy(output, rv.tensor(y)).item(), (output.numpy().argmax(1) == y).mean()
    assert scores == pytest.approx({"loss": loss, "accuracy": right}, rel=1e-5)


def test_accuracy_never_broadcasts():
    with pytest.raises(rv.ShapeError, match="accuracy"):
        accuracy(rv.zeros(4, 3), rv.zeros(4, 1, dtype=rv.int64))


@pytest.mark.parametrize("weight", [None, [1.0, 9.0, 0.5]])
def test_scores_weigh_each_batch_by_the_targets_that_count(weight):
    model, y = linear(), np.where(np.arange(101) < 45, -100, np.sort(Y))
    loss = nn.CrossEntropyLoss(weight and rv.tensor(weight))
    scores = rv.evaluate(model, (X, y), loss=loss, metrics={"accuracy": accuracy}, batch_size=32)
    output, truth = eagerly(model, X[45:]), y[45:]
    right = (output.numpy().argmax(1) == truth).mean()
    assert scores == pytest.approx({"loss": loss(output, rv.tensor(truth)).item(), "accuracy": right}, rel=1e-5)


def test_rows_as_lists_and_rows_that_a_sampler_picks():
    model = linear()
    expected = eagerly(model, X).numpy()
    np.testing.assert_allclose(rv.predict(model, X[:3].tolist()), expected[:3], atol=1e-5)
    loader = DataLoader(Items(X), 2, sampler=[9, 4, 5])
    np.testing.assert_allclose(rv.predict(model, loader), expected[[9, 4, 5]], atol=1e-5)
