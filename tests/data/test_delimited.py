import bz2
import csv
import gzip
import io
import lzma

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ranvier import InputError
from ranvier.data import delimited
from ranvier.data.delimited import write_csv
from ranvier.data.sources import read_table

NAMES = ["town", "size", "price"]
ROWS = [("Liège", "12.5", "100"), ("Bath, UK", "7", "250"), ("Århus", None, "75"), ("NA", "3", "40")]
CLEAN = 'town,size,price\nLiège,12.5,100\n"Bath, UK",7,250\nÅrhus,,75\nNA,3,40\n'
SEMICOLONS = "town;size;price\nLiège;12.5;100\nBath, UK;7;250\nÅrhus;;75\nNA;3;40\n"

SAME = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "bars": SEMICOLONS.replace(";", "|"),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN[:-1],
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "spaces after separators": CLEAN.replace(",", ", ").replace(",  ", ", "),
    "padding": SEMICOLONS.replace(";", " \u00a0; "),
    "title": "Sales, by town\n\n" + CLEAN,
    "title that is a column's name": "Price,,\n" + CLEAN,
    "title with a stray quote": '"Sales\n' + CLEAN,
    "export details": "Exported;2024-01-31\nBy;admin\n\n" + SEMICOLONS,
    "group names": "Place,Figures,\n" + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "blank rows": CLEAN.replace("\nÅ", "\n\n  \n,,\nÅ") + ",,\n\n",
    "empty last column": CLEAN.replace("\n", ",\n"),
    "index without a name": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "totals": CLEAN + "Total,22.5,465\n",
    "totals with a gap": CLEAN + "\nGrand total,,465\n",
    "footnote": CLEAN + "\nSource: the ledger\n",
    "code fence": f"```csv\n{CLEAN}```\n",
    "repeated header": CLEAN.replace("\nÅ", "\ntown,size,price\nÅ"),
}


def saved(tmp_path, content, name="table.csv"):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize("form", SAME)
def test_each_way_of_saving_gives_the_clean_table(tmp_path, form):
    table = read_table(saved(tmp_path, SAME[form]), ["price"])
    assert (table.names, table.cells.rows()) == (NAMES, ROWS)


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("BZ2", bz2), ("xz", lzma)])
def test_compressed_files_are_read_and_cut_ones_refused(tmp_path, suffix, module):
    packed = module.compress(CLEAN.encode())
    assert read_table(saved(tmp_path, packed, f"t.csv.{suffix}")).cells.rows() == ROWS
    with pytest.raises(InputError, match="cannot be read to its end"):
        read_table(saved(tmp_path, packed[:-12], f"t.csv.{suffix}"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("a,b\n", "no rows"),
        ("a,b,a\n1,2,3\n", "more than one column named 'a'"),
        ("a,b,c\n1,2,3\n4,5,6,7\n8,9,0\n", "line 3: 4 values under 3 column names"),
        ("a,b,c\n1,2,3\n4,5\n8,9,0\n", "line 3: 2 values"),
        ("a,b,c\n1,2,3\nstray\n8,9,0\n", "line 3: 1 value "),
        ('a,b\n1,2\n"x,3\n4,5\n6,7\n', "line 3: the quotes do not match"),
        (b"PK\x03\x04rest", "workbook"),
        ("a,b\n1,2\n".encode("utf-16-le") * 9, "not text"),
        (bytes(range(256)), "not text"),
    ],
)
def test_a_file_that_cannot_be_read_for_certain_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(tmp_path, content), ["a"])


def test_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_BYTES", 1000)
    monkeypatch.setattr(delimited, "MAX_COLUMNS", 2)
    assert len(read_table(saved(tmp_path, "a,b\n" + "1,2\n" * 249))) == 249
    with pytest.raises(InputError, match="the limit"):
        read_table(saved(tmp_path, gzip.compress(b"a,b\n" + b"1,2\n" * 250), "t.gz"))
    with pytest.raises(InputError, match="3 columns, and the limit is 2"):
        read_table(saved(tmp_path, CLEAN))


@pytest.mark.parametrize(
    "content",
    [
        "brand,litres\nShell,10\nEsso,20\nTotal,45\n",  # a brand
        "a,b\n1,1\n2,2\n3,3\n",  # a sum by chance
        "kind,cost\ntotal,5\npartial,6\ntotal,11\n",
    ],
)
def test_a_last_row_that_only_resembles_totals_stays(tmp_path, content):
    assert len(read_table(saved(tmp_path, content))) == 3


def test_totals_are_known_by_their_sums_in_any_language(tmp_path):
    rows = "".join(f"x{i},{i},{2 * i}\n" for i in range(1, 7))
    assert len(read_table(saved(tmp_path, f"n,a,b\n{rows}合計,21,42\n"))) == 6


def test_a_single_column_keeps_its_decimal_commas_and_quoted_blanks(tmp_path):
    assert read_table(saved(tmp_path, "x\n1,5\n2,5\n3\n"), ["x"]).cells["x"].to_list() == ["1,5", "2,5", "3"]
    assert read_table(saved(tmp_path, 'x\n1\n""\n3\n\n'), ["x"]).cells["x"].to_list() == ["1", None, "3"]


def test_places_are_lines_of_the_file(tmp_path):
    table = read_table(saved(tmp_path, 'Title\n\na,b\n"two\nlines",1\n\nx,2\n'), ["b"])
    assert table.places.tolist() == [4, 7]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.lists(st.text('ab1é½",;\t|\n ', min_size=1).filter(str.strip), min_size=3, max_size=3), min_size=1),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_what_the_csv_module_writes_comes_back(tmp_path_factory, rows, separator, encoding):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([NAMES, *rows])
    table = read_table(saved(tmp_path_factory.mktemp("csv"), text.getvalue().encode(encoding)), ["price"])
    assert table.cells.rows() == [tuple(cell.strip() for cell in row) for row in rows]


def test_written_text_never_runs_as_a_formula():
    labels = ["=1+1", "@x", "+cmd", "-2+3", "-1", "-1.5", "-", "<=50K", 'a,"b"']
    file = io.BytesIO()
    write_csv({"prediction": np.array(labels, dtype=object), "n": np.arange(9)}, file)
    rows = list(csv.reader(io.StringIO(file.getvalue().decode())))
    assert [row[0] for row in rows] == ["prediction", "'=1+1", "'@x", "'+cmd", "'-2+3", *labels[4:]]


def test_tables_in_memory():
    columns = {"a": np.array([1.5, np.nan]), "b": [" x", None]}
    rows = [{"a": 1.5, "b": "x"}, {"a": float("nan")}]
    assert read_table(columns).cells.rows() == read_table(rows).cells.rows() == [("1.5", "x"), (None, None)]
    with pytest.raises(InputError, match="equally long"):
        read_table({"a": [1], "b": [1, 2]})
    with pytest.raises(InputError, match="list of one dict"):
        read_table({"a": 1, "b": "x"})
    with pytest.raises(TypeError, match="not this ndarray"):
        read_table(np.zeros((2, 2)))


def test_names_match_loosely_but_exact_ones_first():
    table = read_table({"Sale Price": [1], "x": [1], "X": [2], "ab": [1], "a_b": [1]})
    assert table.find(["sale_price", "X", "x"]) == ["Sale Price", "X", "x"]
    with pytest.raises(InputError, match=r"no column 'sale prize'. Did you mean 'Sale Price'\?"):
        table.find(["sale prize"])
    with pytest.raises(InputError, match="could be any of"):
        table.find(["AB"])
    with pytest.raises(InputError, match="add a row of column names"):
        read_table({"5.1": [1], "3.5": [2], "setosa": [3]}).find(["class"])


@pytest.mark.parametrize("separator", ",;")
@pytest.mark.parametrize("wanted", [[], ["price"], ["town"]])
def test_a_column_name_may_be_wrapped_over_lines(separator, wanted, tmp_path):
    text = 'Sales\ntown,"size\n(m2)",rooms,floor,price\n' + "Bath,7,2,1,250\nÅrhus,9,3,0,75\n"
    (tmp_path / "t.csv").write_text(text.replace(",", separator), encoding="utf-8")
    table = read_table(tmp_path / "t.csv", wanted)
    assert table.names == ["town", "size\n(m2)", "rooms", "floor", "price"] and table.places.tolist() == [4, 5]


def test_a_row_cut_off_after_its_first_number_is_no_footnote(tmp_path):
    (tmp_path / "t.csv").write_text("size,price\n7,250\n9,75\n12")
    with pytest.raises(InputError, match="line 4: 1 value under 2"):
        read_table(tmp_path / "t.csv")
