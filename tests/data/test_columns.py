from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ranvier import InputError
from ranvier.data.columns import CategoryColumn, NumberColumn
from ranvier.data.meaning import decide, is_id
from ranvier.data.sources import read_table

NAN = float("nan")


def table_of(cells, separator=",", **others):
    return replace(read_table({"x": cells, **others}), separator=separator)


def numbers(cells, separator=",", **others):
    return NumberColumn("x", False, 3).read(table_of(cells, separator, **others), "x")


def meaning(cells, kind=None):
    return decide(table_of(cells), "x", np.arange(len(cells)), kind)


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["1", "-2.5", "1e3", ".5", "+3"], ",", [1, -2.5, 1000, 0.5, 3]),
        (["1,5", "1.234,5", "1.000", "-2,5E+1"], ";", [1.5, 1234.5, 1000, -25]),
        (["1,234", "5"], ",", [1234, 5]),
        (["1,234.5", "2,000", "12,34,567"], ";", [1234.5, 2000, 1234567]),
        (["0,125", "1,250"], ",", [0.125, 1.25]),
        (["1.234", "5"], "\t", [1.234, 5]),
        (["1 234,5", "1\u00a0000", "1'000"], ";", [1234.5, 1000, 1000]),
        (["$1,200.50", "-$3", "($4.00)", "5 €", "USD 6", "R$ 7"], ",", [1200.5, -3, -4, 5, 6, 7]),
        (["12%", "7.5 %"], ",", [12, 7.5]),
        (["\u22123", "１２"], ",", [-3, 12]),
        (["?", "n/a", "NA", "#N/A", "#DIV/0!", "-", "null", "NaN", "inf", None, "1"], ",", [NAN] * 10 + [1]),
        ([None, None], ";", [NAN, NAN]),
    ],
)
def test_numbers_as_people_write_them(cells, separator, expected):
    np.testing.assert_array_equal(numbers(cells, separator), expected)


def test_other_columns_settle_a_doubtful_mark_or_it_is_refused():
    assert numbers(["1,234"], ";", other=["0,5"]) == [1.234]
    assert numbers(["1.234"], ";", other=["0,5"]) == [1234]
    assert numbers(["1,234"], ";", other=["0.5"]) == [1234]
    for cells in (["7", "1,234"], ["7", "1.234"], ["1.5", "2,5", "3.5"]):
        with pytest.raises(InputError, match=r"line 2, column 'x': .* decimal mark"):
            numbers(cells, ";")


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(-(10**11), 10**11), min_size=1), st.sampled_from([",.", ".,", " ,", "'."]))
def test_formatted_numbers_come_back(cents, marks):
    cells = [f"{value / 100:,.2f}".translate(str.maketrans(",.", marks)) for value in cents]
    assert numbers(cells, ";").tolist() == [value / 100 for value in cents]


def test_percentages_agree_with_how_training_wrote_them():
    def read(training, cells):
        return meaning(training).read(table_of(cells), "x").tolist()

    assert read(["10%", "50%"], ["25%", "30"]) == [25, 30]
    assert read(["10", "50"], ["25%"]) == [25]
    assert read(["0.1", "0.5"], ["25%"]) == [0.25]
    for training, cells in [(["10%", "50%"], ["0.25"]), (["0.1", "0.5"], ["1%"])]:
        with pytest.raises(InputError, match="percent sign"):
            read(training, cells)


def test_a_spoiled_number_is_named_and_never_makes_a_category():
    cells = [str(i) for i in range(30)]
    with pytest.raises(InputError, match=r"line 31, column 'x': 'about 5' is not a number.*--categorical"):
        meaning([*cells, "about 5"])
    with pytest.raises(InputError, match="If this row holds units"):
        meaning(["kg", *"1212"])
    with pytest.raises(InputError, match="is beyond"):
        numbers(["1e300"])
    assert isinstance(meaning([*cells, "about 5"], "category"), CategoryColumn)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "2", "?"] * 9, "number"),
        (["0", "1", "2", "3+"] * 9, "category: '0', '1', '2', '3+'"),
        (["NA", "DE", "?"] * 9, "category: '?', 'DE', 'NA'"),
        ([*map(str, range(100, 120)), "V57"] * 9, "category"),
        ([None] * 9, "empty"),
        (["1", "1.0"] * 9, "always the same"),
        (["x"] * 9, "always the same"),
        ([f"person {i}" for i in range(50)], "names, ids or free text"),
        ([f"C{i}" for i in range(50)] + [None] * 50, "category: only whether it is blank"),
        *(
            ([day, None] * 9, "dates")
            for day in ["2024-01-31", "31/01/2024", "1/31/24", "31.01.2024", "31 Jan 2024", "2024-01-31T10:00:00Z"]
        ),
    ],
)
def test_what_a_column_means(cells, expected):
    assert str(meaning(cells)).startswith(expected)


def test_categories_match_however_they_are_typed():
    column = meaning(["Café"] * 5 + ["CAFÉ", "tea", "tea", "2"] * 2)
    assert column.values == ["2", "Café", "tea"]
    cells = ["cafe\u0301", "ＴＥＡ", "tea.", "2.0", "juice", None]
    assert column.read(table_of(cells), "x").tolist() == [3, 4, 4, 2, 0, 1]
    assert column.read(table_of([None]), "x").tolist() == [1]


def test_short_codes_in_common_use_keep_their_case():
    assert sorted(meaning(["a", "A", "b"] * 9 + ["B"]).values) == ["A", "a", "b"]


def test_only_training_rows_give_categories():
    assert decide(table_of(["a", "b"] * 9 + ["c"] * 9), "x", np.arange(18)).values == ["a", "b"]


def test_ids():
    shuffled = np.random.default_rng(0).permutation(50)
    ids = {"instant": np.arange(1, 51), "CustomerId": shuffled, "order no": 7 * shuffled}
    others = {"paid": shuffled, "year": np.arange(1950, 2000), "shop_id": shuffled % 5, "t": np.arange(50) / 2}
    table = read_table(ids | others)
    assert [name for name in table.names if is_id(table, name)] == list(ids)
    assert not is_id(read_table({"day": np.arange(1, 51), "height": shuffled}), "day")
