"""gx.read_table: a file as people type it becomes a table that a regression can use."""

import openpyxl
import pandas as pd
import pytest

import gmcjax as gx
from gmcjax.tables.infer.schema import infer_schema


@pytest.fixture
def messy(tmp_path):
    book = openpyxl.Workbook()
    rows = [
        [20 + i, i + 0.5, ["Yes", "No"][i % 2], f"{i % 3:03}", str(i % 4 + 0.25)] for i in range(12)
    ]
    rows[1][1], rows[2][1], rows[3][1] = "1.5", "refused", "lost"
    rows[0][2], rows[1][2] = "YES", "no "
    for row in [["A study"], [], ["age", "bmi", "smoker", "ward", "dose"], *rows]:
        book.active.append(row)
    book.save(path := tmp_path / "messy.xlsx")
    return path


def test_a_messy_sheet_comes_back_typed(messy):
    with pytest.warns(gx.GmcjaxWarning, match="(?s)on line 3.*'YES' as 'Yes'"):
        table = gx.read_table(str(messy), missing=["refused", "lost"])
    assert [dtype.kind for dtype in table.dtypes] == list("ifOOf")
    assert table["bmi"].dropna().tolist() == [i + 0.5 for i in range(12) if i not in (2, 3)]
    assert table["smoker"].tolist() == ["Yes", "No"] * 6
    assert table["ward"].tolist() == ["000", "001", "002"] * 4


def test_every_stray_word_is_named_at_once(messy):
    with pytest.warns(gx.GmcjaxWarning):
        table = gx.read_table(messy)
    with pytest.raises(gx.TableError, match=r"row 2 .*'refused', 'lost'.*--missing"):
        infer_schema(table)


def test_a_title_that_pandas_took_for_the_header_is_refused(messy):
    with pytest.raises(gx.TableError, match=r"no name.*gx\.read_table"):
        gx.impute(pd.read_excel(messy))


def test_empty_columns_with_no_name_are_no_title():
    table = pd.DataFrame({"a": [1.5, 2.5, 4], "Unnamed: 1": None, "Unnamed: 2": None})
    with pytest.warns(gx.GmcjaxWarning, match="unfilled"):
        assert len(infer_schema(table).modelled) == 1


def column(tmp_path, cells, spec=None, name="x"):
    (path := tmp_path / "t.csv").write_text("\n".join([name, *cells]), encoding="utf-8")
    return gx.read_table(path, spec)[name].tolist()


@pytest.mark.parametrize(
    ("cells", "spec", "expected"),
    [
        (["male", "Male", "Male", "Female"], None, ["Male", "Male", "Male", "Female"]),
        (["m", "M", "M", "F"], None, ["M", "M", "M", "F"]),
        (["LOW", "High"], {"x": {"levels": ["low", "high"]}}, ["low", "high"]),
    ],
)
def test_words_take_one_case(tmp_path, cells, spec, expected):
    with pytest.warns(gx.GmcjaxWarning, match="If case matters"):
        assert column(tmp_path, cells * 3, spec) == expected * 3


@pytest.mark.parametrize(
    ("cells", "spec", "name"),
    [
        (["AA", "Aa", "aa"], None, "x"),
        (["AABB", "AaBb", "aabb"], None, "x"),
        (["mM", "MM"], None, "x"),
        (["abcd", "ABCD"], None, "patient_id"),
        (["Polish", "polish"], {"x": "nominal"}, "x"),
        (["Polish", "polish"], {"x": {"levels": ["Polish", "polish"]}}, "x"),
    ],
)
def test_case_is_kept_where_it_may_mean_something(tmp_path, cells, spec, name):
    assert column(tmp_path, cells * 3, spec, name) == cells * 3


@pytest.mark.parametrize("options", [{"decimal": ";"}, {"separator": "tab"}, {"header_row": 0}])
def test_bad_options_are_named(messy, options):
    with pytest.raises(gx.GmcjaxError, match=next(iter(options))):
        gx.read_table(messy, **options)
