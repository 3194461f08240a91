"""However a table was saved, it reads as the clean file does or is refused with the cause."""

import io
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from gmcjax import TableError
from gmcjax.files.reading import read_table, with_numbers

CLEAN = "id,town,pay,share\n007,Zürich,1250,0.5\n008,,,1.25\n009,Oslo,980,\n010,Oslo,7,2.75\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
EXPECTED = pd.read_csv(io.StringIO(CLEAN), dtype="string")


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        notes = []
        table = read_table(tmp_path / name, notes.append, **options)
        return table.reset_index(drop=True), " ".join(notes)

    return read


SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "decimal commas": EUROPEAN,
    "thousands": EUROPEAN.replace("1250", "1.250"),
    "quoted thousands": CLEAN.replace("1250", '"1,250"'),
    "separator hint": "sep=;\n" + EUROPEAN,
    "title": "Wages, wave 2\n\n" + CLEAN,
    "padded title": "Wages;;;\nSaved:;today;;\n;;;\n" + EUROPEAN,
    "comment": "# a, b, c, d\n" + CLEAN,
    "blank rows": CLEAN.replace("009", "\n,,,\n009") + "\n,,,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "margin": "".join(f",{line}\n" for line in CLEAN.split()),
    "short row": CLEAN.replace("980,", "980"),
    "repeated header": CLEAN.replace("009", "id,town,pay,share\n009"),
    "footnote": CLEAN + "\nSource: the tax office\n",
    "saved by R": CLEAN.replace(",,,", ",NA,NA,").replace("980,", "980,NA"),
    "other marks": CLEAN.replace(",,,", ",,.,").replace("980,", "980,N/A"),
}


@pytest.mark.parametrize("way", SAME)
def test_a_file_reads_as_the_clean_one(read, way):
    assert_frame_equal(read(SAME[way])[0], EXPECTED)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_not_guessed(read, encoding):
    with pytest.raises(TableError, match="--encoding"):
        read(CLEAN.encode(encoding))
    assert_frame_equal(read(CLEAN.encode(encoding), encoding=encoding)[0], EXPECTED)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no table"),
        ("a,b\n", "holds no table"),
        (CLEAN.partition("\n")[2], "line 1: '007' looks like data"),
        (CLEAN.replace("007", ",,EUR,%\n007"), "line 2: 'EUR' stands above numbers"),
        (CLEAN.replace("007", ",,-,-\n007"), "line 2: '-' stands above numbers"),
        ("a,b\nAge?,Pay?\nQID1,QID2\n" + "3,4\n" * 5, "line 2: 'Age.' stands above numbers"),
        ('"a" "b"\n1 "x"\n2 "y"\n', "--separator"),
        (CLEAN.replace("Zürich", "Zürich, CH"), "line 2: '0.5' is in column 5, which has no name"),
        (CLEAN.replace("Zürich", '"Zürich'), "line 2: .* quotation mark"),
        (CLEAN + "Total,,2237,4.5\n", "line 6: 'Total' looks like a row of totals"),
        ("a;b\n1.250;x\n980;y\n", "'a': 1.250 may be 1.250 or 1250. .*--decimal"),
        ("score\n1,5\n2,5\n3\n", "--separator"),
        ("a," * 20_000 + "\n1\n", "limits are 16,384 columns"),
    ],
    ids=lambda text: text[:20],
)
def test_a_file_that_would_mislead_is_refused(read, text, message):
    with pytest.raises(TableError, match=message):
        read(text)


def test_commas_in_the_names_and_the_numbers_are_not_the_separator(read):
    table, _ = read("weight, kg;height, m\n70,5;1,80\n80,5;1,75\n66,1;1,60\n")
    assert table.iloc[0].to_dict() == {"weight, kg": "70.5", "height, m": "1.80"}


def test_doubtful_splitting_is_reported(read):
    assert "fewer cells than there are columns: line 4." in read(SAME["short row"])[1]
    assert "--separator ' '" in read("a b\n1.5 x\n2.5 y\n")[1]
    assert not read(CLEAN)[1]


def test_commas_and_points_in_labels_stay(read):
    table, _ = read("ticked;code\n1,2;1.100\n2,3;2.100\n1,2,3;NA\n", labels=["code"])
    assert table["ticked"].tolist() == ["1,2", "2,3", "1,2,3"]
    assert table["code"].dropna().tolist() == ["1.100", "2.100"]


def test_options_settle_what_is_ambiguous(read):
    assert read("a;b\n1.250;x\n980;y\n", decimal=",")[0]["a"].tolist() == ["1250", "980"]
    assert read("score\n1,5\n2,5\n", separator=";")[0]["score"].tolist() == ["1.5", "2.5"]
    assert_frame_equal(read("a,b,c,d\n" + CLEAN, header_row=2)[0], EXPECTED)
    assert_frame_equal(read(CLEAN.replace(",,,", ",-99,-99,"), missing=["-99"])[0], EXPECTED)


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx", "t.parquet"])
def test_a_code_for_a_gap_is_found_in_every_format(read, name):
    table = pd.DataFrame({"n": [-99, 5, 99, -990], "x": [0.5, -99, -99.5, 9.5], "k": list("abcd")})
    rows = [table.columns.tolist(), *table.to_numpy().tolist()]
    content = {"t.csv": table.to_csv(index=False), "t.xlsx": workbook(rows)}
    got, _ = read(content.get(name) or table.to_parquet(), name, missing=["-99", "9.50", "c"])
    assert np.argwhere(got.isna()).tolist() == [[0, 0], [1, 1], [2, 2], [3, 1]]


def test_a_code_for_a_gap_adds_to_the_usual_marks(read):
    text = SAME["saved by R"].replace("980,NA", "980,-99")
    assert_frame_equal(read(text, missing=["-99"])[0], EXPECTED)


def test_an_option_for_another_format_is_refused(read):
    with pytest.raises(TableError, match=r"--sheet is not for \.csv"):
        read(CLEAN, sheet="Wages")


def test_a_blank_line_in_a_file_of_one_column_is_a_gap(read):
    assert read("score\n1.5\n\n2.5\n\n")[0]["score"].isna().tolist() == [False, True, False]


@pytest.mark.parametrize("names", [["", "a"], ["0", "1"], ["2019", "2020"], ["a", "a"]])
def test_unusual_names_are_still_the_header(read, names):
    table, _ = read(",".join(names) + "\n0,5.5\n1,2.5\n2,3.5\n3,1.5\n")
    assert table.columns.tolist() == [name or "Unnamed: 0" for name in names]
    assert len(table) == 4


def test_a_category_called_na_is_not_lost_without_a_word(read):
    text = "region,pet,x\nNA,None,1.5\nEU,cat,{}\nEU,cat,2.5\n"
    table, notes = read(text.format(""))
    assert table.iloc[0].tolist() == ["NA", "None", "1.5"]
    assert "'region': kept 'NA' as a category" in notes

    table, notes = read(text.format("NA"))
    assert table.isna().sum().tolist() == [1, 0, 1]
    assert "'region': took 'NA' for a gap" in notes
    for options in ({"missing": [""]}, {"levels": {"region": ["NA", "EU"]}}):
        assert read(text.format("NA"), **options)[0].isna().sum().tolist() == [0, 0, 1]


def test_only_plain_numbers_become_numbers(read):
    typed = with_numbers(read(CLEAN.replace("980", "1234567890123456789"))[0])
    assert typed.dtypes.tolist() == ["string", "string", "string", "Float64"]
    assert with_numbers(EXPECTED)["pay"].dtype == "Int64"


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.text(" ,;\t\"'\n=é|a", max_size=6), min_size=4, max_size=4),
    st.sampled_from(",;\t|"),
)
def test_any_text_survives_any_separator(tmp_path_factory, texts, separator):
    path = tmp_path_factory.mktemp("text") / "t.csv"
    table = EXPECTED.assign(town=pd.array([f"x{text}y" for text in texts], "string"))
    table.to_csv(path, sep=separator, index=False)
    assert_frame_equal(read_table(path, print).reset_index(drop=True), table)


def workbook(rows, edit=lambda sheet: None):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    edit(book.active)
    book.save(file)
    return file.getvalue()


ROWS = [
    ["Wages"],
    [],
    ["id", "town", "pay"],
    ["007", "Oslo", 5],
    ["008", None, "NA"],
    ["009", "Rome", 7],
]


def test_a_worksheet_keeps_its_types_and_its_merged_cells(read):
    table, _ = read(workbook(ROWS, lambda sheet: sheet.merge_cells("B4:B5")), "t.XLSX")
    assert table["id"].tolist() == ["007", "008", "009"]
    assert table["town"].tolist() == ["Oslo", "Oslo", "Rome"]
    assert table["pay"].array.equals(pd.array([5, None, 7], "Int64"))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda sheet: sheet.cell(5, 3, "=C4+1"), "formula in C5 has no saved value"),
        (lambda sheet: sheet.parent.copy_worksheet(sheet), "several sheets.*--sheet"),
        (lambda sheet: sheet.cell(1_000_000, 16_000, "x"), "over 20,000,000 cells"),
    ],
)
def test_a_workbook_that_would_mislead_is_refused(read, edit, message):
    with pytest.raises(TableError, match=message):
        read(workbook(ROWS, edit), "t.xlsx")


def test_a_formula_gives_its_saved_value(read):
    plain, saved = io.BytesIO(workbook(ROWS, lambda s: s.cell(5, 3, "=C4+1"))), io.BytesIO()
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(saved, "w") as target:
        for name in source.namelist():
            target.writestr(
                name, re.sub(rb"</f><v ?(/>|></v>)", b"</f><v>6</v>", source.read(name))
            )
    assert read(saved.getvalue(), "t.xlsx")[0]["pay"].tolist() == [5, 6, 7]


def test_a_cover_sheet_is_passed_over(read):
    content = workbook(ROWS, lambda sheet: sheet.parent.create_sheet("Read me", 0).cell(3, 1, "Hi"))
    table, notes = read(content, "t.xlsx")
    assert table.shape == (3, 3)
    assert "Read the sheet 'Sheet'" in notes


def test_a_sheet_is_chosen_by_name(read):
    content = workbook(ROWS, lambda sheet: sheet.parent.copy_worksheet(sheet).cell(4, 3, 6))
    assert read(content, "t.xlsx", sheet="Sheet Copy")[0]["pay"][0] == 6


def test_parquet_keeps_long_integers_and_its_index(read):
    table = pd.DataFrame({"n": pd.array([2**62 + 1, None]), "x": [np.nan, 0.5]}, ["a", "b"])
    got, _ = read(table.rename_axis("key").to_parquet(), "t.parquet")
    assert got.iloc[0, :2].tolist() == ["a", 2**62 + 1]
    assert got["x"].isna().tolist() == [True, False]
    assert read(table.to_parquet(), "t.parquet")[0].columns[0] == "Unnamed: 0"


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.sav"])
def test_a_file_of_another_format_is_refused(read, name):
    with pytest.raises(TableError, match=name):
        read(CLEAN, name)
