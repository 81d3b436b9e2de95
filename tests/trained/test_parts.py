import numpy as np
import pytest
from sklearn import metrics, preprocessing

import ranvier as rv
from ranvier.trained.outputs import Classes, Quantity
from ranvier.trained.steps import RobustScale


def test_scaling_matches_scikit_learn_and_bounds_outliers():
    values = np.random.default_rng(0).lognormal(size=(101, 3)).astype(np.float32)
    values[0] = np.nan, 1e37, -1e37
    scaled = preprocessing.robust_scale(values.astype(np.float64))
    expected = np.copysign(3 * np.log(1 + np.minimum(abs(scaled), 100) / 3), scaled)
    np.testing.assert_allclose(RobustScale.fit(values)(rv.from_numpy(values)).numpy(), expected, atol=1e-5)


def test_a_column_that_is_mostly_zero_is_scaled_by_its_other_values():
    values = np.array([[0] * 20 + [4000, 5000, 9e9], [1] * 23], np.float32).T
    assert RobustScale.fit(values).spread.tolist() == [5000, 1]


def test_scores_match_scikit_learn():
    random = np.random.default_rng(0)
    given, truth = random.dirichlet(np.ones(3), 200), random.choice(3, 200, p=[0.7, 0.2, 0.1])
    assert Classes(list("abc")).scores(given, truth) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(truth, given.argmax(1)),
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, given.argmax(1)),
            "log_loss": metrics.log_loss(truth, given),
        }
    )
    given, truth = random.normal(size=(2, 200))
    assert Quantity().scores(given, truth) == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(truth, given),
            "mae": metrics.mean_absolute_error(truth, given),
            "r2": metrics.r2_score(truth, given),
        }
    )


def test_an_unknown_class_counts_as_a_mistake():
    assert Classes(["a", "b"]).scores(np.array([[0.1, 0.9], [0.1, 0.9]]), np.array([1, -1]))["accuracy"] == 0.5


def test_calibration_undoes_overconfidence():
    random = np.random.default_rng(0)
    logits = rv.tensor(random.normal(size=(5000, 3)).astype(np.float32))
    truth = (logits.numpy() + random.gumbel(size=(5000, 3))).argmax(1)
    output = Classes(list("abc"))
    output.calibrate(output(2 * logits).numpy(), truth)
    assert output.sharpness.item() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(("labels", "expected"), [(["-1", "4"], 4), (["01", "02"], "02"), (["1.0", "2.0"], "2.0")])
def test_labels_come_back_as_spelled(labels, expected):
    assert Classes(labels).answers(np.array([[0.2, 0.8]]))["prediction"].tolist() == [expected]
