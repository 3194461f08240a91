"""However a table was saved, it reads as the clean file does or is refused with the cause."""

import io
import re
import zipfile
from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from gmcjax import TableError
from gmcjax.tables.io import formats
from gmcjax.tables.io.formats import text as text_format
from gmcjax.tables.io.options import ReadOptions
from gmcjax.tables.io.reading import read_table, with_numbers

CLEAN = "id,town,pay,share\n007,Zürich,1250,0.5\n008,,,1.25\n009,Oslo,980,\n010,Oslo,7,2.75\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
EXPECTED = pd.read_csv(io.StringIO(CLEAN), dtype="string")


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        notes = []
        table = read_table(tmp_path / name, notes.append, ReadOptions(**options))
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
    "more comments than rows": '#\n# Wages, by "town; and year\n' * 1500 + CLEAN,
    "comments with no space": "#made by,Ann\n#a,b,c,d\n" + CLEAN,
    "other comments": "// Wages, in euros\n% a, b\n" * 20 + CLEAN.replace(",", "\t"),
    "long preamble": "Logger 7\nmode,fast\n" * 150 + CLEAN,
    "comments among the rows": CLEAN.replace("009", "# Later, by post\n009") + "# End, at last\n",
    "comments under tabs": CLEAN.replace(",", "\t") + "# a, b, c, d\n#\n" * 20,
    "comments under commas": CLEAN + "# a, b, c, d\n#\n" * 20,
    "prose above tabs": "It lists, by town, wages\n" * 900 + CLEAN.replace(",", "\t"),
    "unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "big-endian unicode text": ("\ufeff" + CLEAN).encode("utf-16-be"),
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


def test_another_encoding_is_named_not_guessed(read):
    encoding = "cp1252"
    with pytest.raises(TableError, match="--encoding"):
        read(CLEAN.encode(encoding))
    assert_frame_equal(read(CLEAN.encode(encoding), encoding=encoding)[0], EXPECTED)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no table"),
        ("a,b\n", "holds no table"),
        (CLEAN.partition("\n")[2], "line 1: '007' looks like data"),
        (CLEAN.replace("007", ",,EUR,%\n007"), "line 2: 'EUR' stands above"),
        (CLEAN.replace("007", ",,$,-\n007"), "line 2: '.' stands above"),
        ("".join(f"On {c}, b, c, d\n" for c in "abcdef") + CLEAN, "start only under line 7"),
        (CLEAN.replace("007", "Total,,1,2\n007"), "line 2: 'Total' looks like a row of totals"),
        ('a,b\n"4,6",0.5\n7,1.5\n', "'a': 4,6 may be a list"),
        (CLEAN.replace("007", ",,-,-\n007"), "line 2: '-' stands above"),
        ("a,b\nAge?,Pay?\nQID1,QID2\n" + "3,4\n" * 5, "line 2, 3: 'Age.' stands above"),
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


def test_tabs_in_quoted_cells_are_not_the_separator(read):
    for end in range(4):
        text = "n,text\n" + '1,"a\tb\tc"\n' * 2100 + "\n" * 3 * end
        assert read(text)[0].shape == (2100, 2)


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
    assert read('score\n1.5\n2.5\n""\n')[0]["score"].isna().tolist() == [False, False, True]


@pytest.mark.parametrize(
    "names",
    [
        ["", "a"],
        ["0", "1"],
        ["2019", "2020"],
        ["1990", "2005"],
        ["a", "a"],
        ["#id", "a"],
        ["# of cats", "a"],
        ["% male", "a"],
    ],
)
def test_unusual_names_are_still_the_header(read, names):
    table, _ = read(",".join(names) + "\n0,5.5\n1,2.5\n2,3.5\n3,1.5\n")
    assert table.columns.tolist() == [name or "Unnamed: 0" for name in names]
    assert len(table) == 4


def test_a_category_called_na_is_not_lost_without_a_word(read):
    text = "region,pet,x\nNA,None,1.5\nEU,cat,{}\nEU,cat,2.5\n"
    table, notes = read(text.format(""))
    assert table.iloc[0].tolist() == ["NA", "None", "1.5"]
    assert "'region': kept 'NA' as a category" in notes

    for other in ("EU", "ZA", "APAC"):
        with pytest.raises(TableError, match=r"'region': 'NA' may be a gap.*--missing NA"):
            read(text.format("NA").replace("EU", other))
    assert read(text.format("NA"), missing=["NA"])[0].isna().sum().tolist() == [1, 0, 1]

    table, notes = read(text.format("NA").replace("EU", "north"))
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
    assert_frame_equal(read_table(path, print, ReadOptions()).reset_index(drop=True), table)


def workbook(rows, edit=lambda sheet: None):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    edit(book.active)
    book.save(file)
    return file.getvalue()


def test_a_workbook_with_units_above_its_numbers_is_refused(read):
    rows = [["weight", "height"], ["kg", "cm"], [70, 181], [64, 165], [81, 177]]
    with pytest.raises(TableError, match="line 2: 'kg' stands above unlike cells"):
        read(workbook(rows), "t.xlsx")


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
        (lambda sheet: sheet.cell(3_000, 7_000, "x"), "over 20,000,000 cells"),
        (lambda sheet: sheet.cell(1_000_000, 16_000, "x"), "over 20,000,000 cells"),
    ],
)
def test_a_workbook_that_would_mislead_is_refused(read, edit, message):
    with pytest.raises(TableError, match=message):
        read(workbook(ROWS, edit), "t.xlsx")


def test_a_formula_gives_its_saved_value(read):
    plain = workbook(ROWS, lambda s: s.cell(5, 3, "=C4+1"))
    saved = rewritten(plain, {rb"</f><v ?(/>|></v>)": b"</f><v>0.30000000000000004</v>"})
    assert read(saved, "t.xlsx")[0]["pay"].tolist() == [5, 0.1 + 0.2, 7]


def test_a_formula_on_another_sheet_needs_no_value(read):
    content = workbook(ROWS, lambda sheet: sheet.parent.create_sheet("Sum", 0).cell(1, 1, "=1+1"))
    assert read(content, "t.xlsm")[0].shape == (3, 3)


def test_a_strict_workbook_reads_as_the_usual_one(read):
    days = [datetime(2024, 1, 31), datetime(2024, 2, 1, 9, 30), None]
    rows = [["day", "pay", "note"], *zip(days, [5, 6, 7], ["a", "#DIV/0!", "b"], strict=True)]
    usual, strict = b"schemas.openxmlformats.org/", b"purl.oclc.org/ooxml/"
    names = {
        usual + b"spreadsheetml/2006/main": strict + b"spreadsheetml/main",
        usual + b"officeDocument/2006/relationships": strict + b"officeDocument/relationships",
    }
    content = workbook(rows, lambda sheet: setattr(sheet.parent, "iso_dates", True))
    table, _ = read(rewritten(content, names), "t.xlsx")
    assert_frame_equal(table, read(workbook(rows), "t.xlsx")[0])
    assert table["day"].tolist()[:2] == days[:2]
    assert table["note"][1] == "#DIV/0!"


def rewritten(content, changes):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(file, "w") as target:
        for name in source.namelist():
            part = source.read(name)
            for old, new in changes.items():
                part = re.sub(old, new, part)
            target.writestr(name, part)
    return file.getvalue()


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


@pytest.mark.parametrize(
    "name", ["t.xlsx", "t.parquet", "t.rds", "t.sav", "t.dta", "t.xpt", "t.csv.gz", "t.xlsx.gz"]
)
def test_a_file_of_another_format_is_refused(read, name):
    with pytest.raises(TableError, match=name):
        read(CLEAN, name)


@pytest.mark.parametrize("suffix", text_format.CODECS)
def test_a_compressed_file_is_read_within_a_limit(read, suffix, monkeypatch):
    packed = pa.BufferOutputStream()
    with pa.CompressedOutputStream(packed, text_format.CODECS[suffix]) as file:
        file.write(CLEAN.encode())
    content, name = packed.getvalue().to_pybytes(), f"t.csv{suffix.upper()}"
    assert_frame_equal(read(content, name)[0], EXPECTED)
    with pytest.raises(TableError, match="cannot be unpacked"):
        read(content[:-12], name)
    monkeypatch.setattr(text_format, "MOST_UNPACKED_BYTES", 50)
    with pytest.raises(TableError, match="unpacks to over 50 bytes"):
        read(content, name)


@pytest.mark.parametrize("name", ["t.xlsb", "t.xls"])
def test_a_format_that_is_only_read_is_no_name_for_an_output(tmp_path, name):
    with pytest.raises(TableError, match="to write must end in"):
        formats.output_format_of(tmp_path / name)


def test_quotation_marks_tell_r_s_gaps_from_namibia(read):
    text = '"land","state","x"\n"NA","TX",1.5\n"ZA",NA,{}\nNA,NA,2\n"BW","NY",7\n'
    for number in ("3", "NA"):
        table, _ = read(text.format(number))
        assert table["land"].fillna("gap").tolist() == ["NA", "ZA", "gap", "BW"]
        assert table["state"].isna().tolist() == [False, True, True, False]
    assert read('"land","x"\nNA,1\nZA,2\nBW,7\n')[0]["land"][0] == "NA"
    assert read('"ward"\n"a"\nNA\n"b"\n')[0]["ward"].isna().tolist() == [False, True, False]
    assert read("ion,x\nNa,1\nK,NA\nCl,7\n")[0]["ion"][0] == "Na"


def test_escaped_formulas_are_text_again(read):
    table, _ = read("'=a,b\n'=1+1,'tis\n'@x,-1\n")
    assert table.to_dict("list") == {"=a": ["=1+1", "@x"], "b": ["'tis", "-1"]}


def numbers(read, cells, separator=",", **options):
    text = "".join(f"{cell}{separator}k{i}\n" for i, cell in enumerate(["x", *cells]))
    return with_numbers(read(text, **options)[0])["x"].fillna(-7).tolist()


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("cells", ["950 2.050 870 15.300", "950 2.051 870 15.317", "12 40 1.200"])
def test_points_between_thousands_are_no_decimals(read, cells, separator):
    with pytest.raises(TableError, match=r"'x': .* may be .*--decimal"):
        numbers(read, cells.split(), separator)
    whole = [int(cell) for cell in cells.replace(".", "").split()]
    assert numbers(read, cells.split(), separator, decimal=",") == whole


@pytest.mark.parametrize(
    "cells", ["2.050 15.300 0", "1.125 2 3.375 5", "950 2.05 1.125", "1.250 999"]
)
def test_three_decimals_are_decimals(read, cells):
    assert numbers(read, cells.split()) == list(map(float, cells.split()))


@pytest.mark.parametrize(
    "cells",
    [
        ['"1,200.00"', "-", "(35.50)"],
        ['" $1,200.00 "', " $-   ", " $(35.50)"],
        ['"$ 1,200.00"', "$ -", "($35.50)"],
        ['" 1,200.00 "', " -   ", "-35.50"],
        ['"1.200,00 €"', "-   €", '"-35,50 €"'],
    ],
)
def test_accounting_format_gives_numbers(read, cells):
    assert numbers(read, cells) == [1200, 0, -35.5]


def test_a_dash_is_a_gap_unless_it_may_be_zero(read):
    assert numbers(read, ["12.5", "-", "3"]) == [12.5, -7, 3]
    assert numbers(read, ["12.5", "-", "(3.5)"], missing=["-"]) == [12.5, -7, -3.5]
    for cells in (["$12.50", "-", "$3.00"], ["0.00", "-", "(3.50)"]):
        with pytest.raises(TableError, match=r"'-' may be zero.*--missing=-"):
            numbers(read, cells)


def sites(seed, rows=40):
    rng = np.random.default_rng(seed)
    columns = {
        "site": rng.choice(["north", "south"], rows),
        "staff": rng.integers(5, 90, rows),
        "cost": rng.lognormal(8, 1, rows).round(2),
        "trust": rng.integers(1, 6, rows),
    }
    return pd.DataFrame(columns)


SUMMARIES = {
    "sums": ",{s.staff:.0f},{s.cost:.2f},{s.trust:.0f}\n",
    "one sum": ",,{s.cost:.2f},\n",
    "rounded sum": ",,{s.cost:.0f},\n",
    "another label": "Gesamt,{s.staff:.0f},{s.cost:.2f},\n",
    "means": ",{m.staff},{m.cost},{m.trust}\n",
    "rounded means": ",{m.staff:.0f},{m.cost:.0f},{m.trust:.1f}\n",
    "sums and a ratio": ",{s.staff:.0f},{s.cost:.2f},0.7\n",
    "under a blank row": ",,,\n,{m.staff:.1f},,\n",
    "several": ",40,40,40\n,{m.staff:.2f},{m.cost:.2f},{m.trust:.2f}\n,{s.staff},{s.cost:.2f},\n",
}


@pytest.mark.parametrize("way", SUMMARIES)
@pytest.mark.parametrize("place", ["end", "top"])
def test_totals_need_no_label(read, way, place):
    for seed in range(3):
        table = sites(seed)
        head, rows = table.to_csv(index=False).split("\n", 1)
        summary = SUMMARIES[way].format(s=table.iloc[:, 1:].sum(), m=table.iloc[:, 1:].mean())
        upturned = "".join(summary.splitlines(True)[::-1])
        with pytest.raises(TableError, match="totals or means"):
            read(f"{head}\n{rows + summary if place == 'end' else upturned + rows}")


def test_a_subtotal_and_a_sheet_s_total_are_found(read):
    table = sites(0)
    rows = [table.columns.tolist(), *table.to_numpy().tolist()]
    for at in (15, 40):
        total = [None, *table.iloc[:at, 1:].sum()]
        with pytest.raises(TableError, match=f"line {at + 2}: its numbers are totals"):
            read(workbook([*rows[: at + 1], total, *rows[at + 1 :]]), "t.xlsx")


def test_ordinary_rows_are_neither_totals_nor_names(read):
    centred = "a,b,y\n-1,-1,3.1\n-1,1,4.5\n1,-1,2.2\n1,1,6.8\n0,0,4.4\n"
    doubling = "dose,y\n" + "".join(f"{2**k},{k % 7}\n" for k in range(21))
    rare_first = "arm,sex\n,unknown\n" + "a,m\nb,f\n" * 400
    refused_first = "site,age\nnorth,refused\n" + "north,31\nsouth,45\n" * 9
    tables = [sites(seed, 5 + seed).iloc[:, : 2 + seed % 3] for seed in range(30)]
    for text in [centred, doubling, rare_first, refused_first, *(t.to_csv() for t in tables)]:
        assert len(read(text)[0]) == text.count("\n") - 1


@pytest.mark.parametrize(
    "rows",
    [
        "Response,Response,Open-Ended Response",
        ",Response,",
        "Cycles to work,Drives to work,Remarks",
        'Do you cycle?,Do you drive?,Why?\n{"ImportId":"1"},{"ImportId":"2"},{"ImportId":"3"}',
    ],
)
def test_a_second_header_above_text_is_refused(read, rows):
    answers = "".join(
        f"{'Yes' if i % 3 else 'No'},{'Yes' if i % 2 else 'No'},w{i}\n" for i in range(40)
    )
    with pytest.raises(TableError, match=r"line 2(, 3)?: .* second header row"):
        read(f"Q1,Q2,Q3\n{rows}\n{answers}")
    with pytest.raises(TableError, match="second header row"):
        read(f"A survey\nQ1,Q2,Q3\n,Response,\n{answers}", header_row=2)


def test_every_problem_is_named_at_once(read):
    text = "land,pay,fee\n,EUR,EUR\nNA,950,1\nZA,2.050,NA\nBW,870,4\nZM,15.300,2\nTotal,,7\n"
    with pytest.raises(TableError, match=r"(?s)4 problems.*totals.*header.*Namibia.*--decimal"):
        read(text)


def test_a_blank_line_is_no_row_in_a_file_quoted_as_by_r(read):
    table, notes = read('"a","b"\n1,"x"\n\nNA,"y"\n3,"NA"\n4,"x"\n\n')
    assert len(table) == 4
    assert table.isna().sum().tolist() == [1, 0]
    assert "Skipped blank rows: line 3." in notes
