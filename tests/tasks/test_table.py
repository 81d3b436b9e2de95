import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

import ranvier as rv
from ranvier import container
from ranvier.tasks.table.recipe import has_stalled
from ranvier.training import History
from tests.tasks.tables import houses, save

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(scope="module")
def regressor():
    return rv.train(houses(300), target="price", ignore=["band"])


@pytest.fixture(scope="module")
def classifier():
    return rv.train(houses(300), target="band", ignore="price")


def test_regression_learns_the_rule(regressor):
    new = houses(200, seed=1)
    rmse = np.sqrt(np.mean((regressor.predict(new) - new["price"]) ** 2))
    assert rmse < 10 < 60 < np.std(new["price"])
    assert regressor.evaluate(new)["rmse"] == pytest.approx(rmse)
    assert list(regressor.left_out) == ["band", "id"]
    assert (regressor.training["rows"], regressor.scores["rows"]) == (240, 60)


def test_classification_gives_labels_as_spelled(classifier):
    new = houses(200, seed=1)
    predicted, probabilities = classifier.predict(new), classifier.predict_proba(new)
    assert np.mean(predicted == new["band"]) > 0.93
    assert predicted.tolist() == [classifier.labels[index] for index in probabilities.argmax(1)]
    np.testing.assert_allclose(probabilities.sum(1), 1, rtol=1e-5)


def test_a_saved_model_is_the_same_model(classifier, tmp_path):
    classifier.save(tmp_path / "m")
    state = rv.get_rng_state()
    loaded = rv.load(tmp_path / "m")
    assert rv.get_rng_state().tolist() == state.tolist()
    assert (str(loaded), loaded.describe()) == (str(classifier), classifier.describe())
    np.testing.assert_array_equal(loaded.predict_proba(houses(300, 1)), classifier.predict_proba(houses(300, 1)))


def test_a_row_has_one_answer_whatever_surrounds_it(regressor):
    new = houses(300, seed=1)
    together = regressor.predict(new)
    backwards = {f" {name.upper()}": values[::-1] for name, values in reversed(new.items())}
    np.testing.assert_allclose(regressor.predict(backwards)[::-1], together, rtol=1e-5)
    alone = [{name: new[name][299] for name in ("size", "rooms", "town")}]
    np.testing.assert_allclose(regressor.predict(alone), together[299:], rtol=1e-5)


def test_blanks_new_categories_and_outliers_get_sane_answers(regressor, caplog):
    answers = regressor.predict({"size": [None, 80, 1e30], "rooms": ["n/a", 2, 2], "town": [None, "Oslo", "bath"]})
    assert np.all((150 < answers[:2]) & (answers[:2] < 250))
    assert 250 < answers[2] <= max(houses(300)["price"]) + 0.01
    assert "1 row with a category that was rare or absent in training ('Oslo')" in caplog.text
    with pytest.raises(rv.InputError, match="has no column 'rooms', 'town'"):
        regressor.predict({"size": [1]})


def test_evaluation_leaves_out_blank_targets_and_counts_new_classes_as_wrong(classifier):
    rows = {"size": [30] * 3, "rooms": [1] * 3, "town": ["Bath"] * 3, "band": ["<=200", None, "free"]}
    scores = classifier.evaluate(rows)
    assert (scores["rows"], scores["accuracy"]) == (2, 0.5)
    with pytest.raises(rv.InputError, match="every row has a class that the model does not know"):
        classifier.evaluate(rows | {"band": ["x"] * 3})


def test_the_model_depends_on_the_seed_and_not_on_how_the_file_was_saved(regressor, tmp_path):
    european = {
        name: [str(value).replace(".", ",").replace("None", "?") for value in values]
        for name, values in reversed(houses(300).items())
    }
    path = save(european, tmp_path / "t.csv", delimiter=";")
    path.write_bytes(("Houses\n\n" + path.read_text("utf-8")).encode("cp1252"))
    models = [regressor, *(rv.train(path, target="Price", ignore=["band"], seed=seed) for seed in (0, 1))]
    for index, model in enumerate(models):
        model.save(tmp_path / str(index))
    assert (tmp_path / "0").read_bytes() == (tmp_path / "1").read_bytes() != (tmp_path / "2").read_bytes()


def test_preprocessing_is_fitted_on_the_training_rows_alone():
    training, valid = houses(240), houses(60, seed=1)
    valid |= {"size": [1000] * 60, "town": ["Oslo"] * 60, "price": [5000] * 60}
    model = rv.train(training, target="price", ignore=["band"], valid=valid, epochs=1)
    weights = model.pipeline.state_dict()
    assert weights["inputs.numbers.0.center"][1].item() == pytest.approx(np.median(training["size"]))
    assert weights["output.mean"].item() == pytest.approx(np.mean(training["price"]))
    assert "Oslo" not in json.dumps(model.describe())


def test_training_on_noise_stops_early_and_keeps_the_best_epoch():
    noise = houses(300) | {"price": np.random.default_rng(5).normal(size=300)}
    seen = []
    model = rv.train(noise, target="price", ignore=["band"], epochs=100, progress=seen.append)
    assert model.training["ended"] == "patience"
    std = model.pipeline.output.std.item()
    assert model.scores["rmse"] == pytest.approx(std * min(seen[-1]["valid_error"]) ** 0.5, rel=1e-4)


def test_a_table_of_categories_alone_under_odd_names():
    a, b = np.random.default_rng(0).choice(["p", "q"], (2, 100))
    model = rv.train({"*": a, "^b$": b, "y": [*(a == b).astype(int)[:-1], "?"]}, target="y")
    assert model.predict({"*": list("ppqq"), "^b$": list("pqpq")}).tolist() == [1, 0, 0, 1]


def test_a_wide_table_finds_the_column_that_matters():
    x = np.random.default_rng(0).normal(size=(300, 300)).round(2)
    training, test = ({"y": (part[:, 7] > 0) * 1, **dict(enumerate(part.T))} for part in (x[:100], x[100:]))
    assert rv.train(training, "y").evaluate(test)["accuracy"] > 0.8


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"target": "prize"}, "no target column 'prize'. Did you mean 'price'"),
        ({}, {"target": None}, "--target"),
        ({"band": ["yes", "Yes ", None] * 10}, {"target": "band"}, "only one value"),
        ({"price": ["1.5", "1.50", "?"] * 10}, {}, "only one value"),
        ({"price": [None] * 30}, {}, "has no values"),
        ({"price": [f"x{i}" for i in range(30)]}, {}, "too many to be classes"),
        ({"price": [*range(29), "ask"]}, {}, "row 30, column 'price': 'ask' is not a number"),
        ({"price": [1.5, 2.5, 3.5] + [None] * 27}, {}, "3 rows, and training needs at least 4"),
        ({}, {"target": "band", "task": "regression"}, "is not a number"),
        ({}, {"task": "forecast"}, "classification or regression"),
        ({}, {"ignore": ["twon"]}, "Did you mean 'town'"),
        ({}, {"ignore": ["price"]}, "is the target"),
        ({}, {"ignore": ["id"], "numeric": ["id"]}, "named in two"),
        ({}, {"numeric": ["town"]}, "is not a number"),
        ({}, {"ignore": ["size", "rooms", "town", "band"]}, "no column to learn from"),
        ({}, {"valid": {"price": [1]}}, "has no column"),
        ({}, {"epochs": 0}, "epochs"),
        ({}, {"time_limit": float("nan")}, "time limit"),
        ({}, {"seed": -1}, "seed"),
    ],
)
def test_bad_input_is_named(changes, options, message):
    with pytest.raises(rv.InputError, match=message):
        rv.train(houses(30) | changes, **{"target": "price"} | options)


@pytest.mark.parametrize("name", ["classes", "quantity"])
def test_files_of_format_1_give_the_answers_that_they_always_gave(name):
    """Never write these fixtures again: they stand for the models that users have saved."""
    record = json.loads((FIXTURES / "format-1.json").read_text("utf-8"))
    answers = rv.load(FIXTURES / f"format-1-{name}.model").answers(record["rows"])
    for column, expected in record[name].items():
        assert answers[column].tolist() == (expected if isinstance(expected[0], str) else pytest.approx(expected, 1e-4))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda info: info.update(task="os.system"), "uses 'os.system', which this version lacks"),
        (lambda info: info["network"].update(kind="other"), "uses 'other'"),
        (lambda info: info["inputs"][0]["steps"][0].update(kind="other"), "uses 'other'"),
        (lambda info: info["network"].update(hidden=[3]), "not a valid model"),
        (lambda info: info["network"].update(hidden=[10**6, 10**6]), "not a valid model"),
        (lambda info: info.pop("host"), "not a valid model"),
    ],
)
def test_a_file_can_name_only_what_is_on_the_lists(tmp_path, change, message):
    info, weights = container.read(FIXTURES / "format-1-classes.model", "model", 1)
    change(info)
    container.write(tmp_path / "m", "model", 1, info, weights)
    with pytest.raises(rv.InputError, match=message):
        rv.load(tmp_path / "m")


@pytest.mark.slow
def test_handwritten_digits():
    x, y = load_digits(return_X_y=True)
    is_test = np.arange(len(y)) % 5 == 4
    training, test = ({"digit": y[rows], **dict(enumerate(x[rows].T))} for rows in (~is_test, is_test))
    assert np.mean([rv.train(training, "digit", seed=seed).evaluate(test)["accuracy"] for seed in range(3)]) > 0.965


def test_copies_of_a_row_do_not_flatter_the_scores(caplog):
    random = np.random.default_rng(0)
    noise = {name: np.tile(random.normal(size=300), 4) for name in "abcdefgh"}
    noise |= {"id": np.arange(1200), "y": np.tile(random.integers(2, size=300), 4)}
    scores = rv.train(noise, "y").scores
    assert scores["rows"] == 240 and scores["accuracy"] < 0.7
    rv.train(noise, "y", valid=noise, epochs=1)
    assert "1,200 rows are also in the training table" in caplog.text


def test_copies_are_split_where_each_class_has_no_other_row():
    table = {name: np.tile(np.arange(25) * factor, 4) for name, factor in zip("abcy", (1.5, 2.5, 3.5, 1))}
    assert rv.train(table, "y", task="classification", epochs=1).scores["rows"] == 20


def test_small_differences_between_large_numbers_are_kept(tmp_path):
    start = np.random.default_rng(0).uniform(0, 100, 300)
    table = {"start": 1.7e12 + start, "end": 1.8e12 + 2 * start}
    trained = rv.train(table, "end")
    trained.save(tmp_path / "m")
    errors = rv.load(tmp_path / "m").predict(table) - table["end"]
    assert np.abs(errors).mean() < 5 and trained.evaluate(table)["mae"] == pytest.approx(np.abs(errors).mean(), 1e-3)


def test_codes_with_leading_zeros_are_classes():
    x = np.arange(300) % 30
    assert rv.train({"x": x, "code": [f"{7 * i:03d}" for i in x]}, "code", epochs=1).labels[:2] == ["000", "007"]


def test_a_target_value_that_outweighs_all_others_is_named(caplog):
    table = houses(300)
    table["price"][5] = 999999
    rv.train(table, "price", ignore="band", epochs=1)
    assert "row 6, column 'price': '999999' lies far" in caplog.text


def test_blank_rows_that_shift_the_answers_are_named(regressor, tmp_path, caplog):
    (tmp_path / "new.csv").write_text("size,rooms,town\n50,1,Bath\n,,\n60,2,Bath\n,,\n\n")
    assert len(regressor.predict(tmp_path / "new.csv")) == 2 and "1 blank row (the first on line 3)" in caplog.text


@pytest.mark.parametrize(("slope", "stalled"), [(-0.01, False), (0, True), (0.01, True)])
def test_a_run_stops_early_only_if_its_error_has_stopped_falling(slope, stalled):
    errors = [0.1, *(1 + slope * np.arange(60))]
    records = [{"epoch": epoch, "valid_error": error} for epoch, error in enumerate(errors, 1)]
    assert has_stalled(100, History(records, records[0])) is stalled
    assert not has_stalled(100, History(records[:-1], records[0]))
