import csv
import datetime
import io
from decimal import Decimal

import numpy as np
import openpyxl.utils.escape
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from gmcjax import TableError
from gmcjax.tables.io.formats import text as text_format
from gmcjax.tables.io.formats.text import write_text
from gmcjax.tables.io.formulas import unescape
from gmcjax.tables.io.options import ReadOptions
from gmcjax.tables.io.reading import read_table, with_numbers
from gmcjax.tables.io.writing import check_writable, write_table

TABLE = pd.DataFrame(
    {
        "=name": ["=1+1", "007", None, 'a,"b"\tc'],
        "whole": [1, None, -3, 4],
        "part": [0.1, 2.5e-7, 3.0, None],
    }
).convert_dtypes()


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.tsv.GZ", "t.csv.zst", "t.xlsx", "t.parquet"])
def test_every_format_reads_back(tmp_path, name):
    write_table([TABLE[:1], TABLE[1:3], TABLE[3:]], tmp_path / name)
    table = read_table(tmp_path / name, print, ReadOptions()).reset_index(drop=True)
    assert_frame_equal(with_numbers(table) if "sv" in name else table, TABLE)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize("separator", ",\t")
def test_no_cell_of_a_text_file_is_a_formula(dtype, separator):
    table = pd.DataFrame({"=a": ["=1+1", "-5%", "-", "a\r=1"], "-b": ["@x", "'=1", "-1.5e3", "b"]})
    table, file = table.astype(dtype), io.StringIO(newline="")
    before = table.copy()
    write_text([table[:3], table[3:]], file, separator)
    rows = list(csv.reader(io.StringIO(file.getvalue(), newline=""), delimiter=separator))
    assert rows == [
        ["'=a", "'-b"],
        ["'=1+1", "'@x"],
        ["-5%", "''=1"],
        ["-", "-1.5e3"],
        ["a\r=1", "b"],
    ]
    assert pd.DataFrame(rows[1:]).apply(unescape).to_numpy().tolist() == table.to_numpy().tolist()
    assert_frame_equal(table, before)


def stored(values, path):
    """Return the cells in which a workbook holds `values`."""
    write_table([pd.DataFrame({"=a": pd.Series(values, dtype=object)})], path)
    header, *cells = next(openpyxl.load_workbook(path).active.columns)
    assert (header.value, header.data_type) == ("=a", "s")
    return cells


def test_a_workbook_holds_as_text_what_it_would_otherwise_change(tmp_path):
    values = ["=1+1", "#N/A", 2**62 + 1, np.int64(10**15 + 1), np.inf, -np.inf, 5e-324]
    values += [Decimal("0.12345678901234567890"), Decimal("1e400"), Decimal("Infinity")]
    values += [pd.Timestamp("2024-06-01 12:00", tz="Europe/Oslo"), datetime.date(1900, 2, 1)]
    values += [pd.Timestamp(f"2024-06-01 12:00:00.{part}") for part in ("000001", "000000001")]
    values += [datetime.time(1, 2, 3, 4), pd.Timedelta(1, "ns"), pd.Timedelta(-1, "h")]
    cells = stored(values, tmp_path / "t.xlsx")
    assert [(cell.value, cell.data_type) for cell in cells] == [(str(v), "s") for v in values]


def test_a_workbook_keeps_numbers_and_times_exactly(tmp_path):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=300) * 10.0 ** rng.integers(-300, 300, 300)).tolist()
    values += [0.1 + 0.2, 2.0**62, 10**15 - 1, np.int64(3), np.float32(0.5), np.True_]
    values += [Decimal("2.5"), datetime.time(1, 2, 3, 4000), datetime.timedelta(3, 1, 1000)]
    values += rng.integers(-2e12, 2e13, 100).astype("M8[ms]").tolist()
    assert [cell.value for cell in stored(values, tmp_path / "t.xlsx")] == values


def test_a_workbook_keeps_text_that_looks_like_its_own_escapes(tmp_path):
    texts = ["a\r\nb", "Age_x0020_group", "_x005F_x0041_", "_x0041\rb", "a_x_b"]
    cells = stored(texts, tmp_path / "t.xlsx")
    assert [openpyxl.utils.escape.unescape(cell.value) for cell in cells] == texts


def test_a_workbook_reads_back_with_its_infinities_and_last_digits(tmp_path):
    values = [0.1 + 0.2, np.inf, -np.inf, 1.5]
    texts = ["a\r\nb", "Age_x0020_group", "'=1", "=1"]
    write_table([pd.DataFrame({"x": values, "y": texts})], tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx", print, ReadOptions())
    assert (list(map(float, table["x"])), table["y"].tolist()) == (values, texts)


def test_parquet_takes_a_column_of_numbers_and_words(tmp_path):
    write_table([pd.DataFrame({"x": [1, "<2", None]})], tmp_path / "t.parquet")
    assert pd.read_parquet(tmp_path / "t.parquet")["x"].dropna().tolist() == ["1", "<2"]


@pytest.mark.parametrize(
    ("name", "rows", "table", "message"),
    [
        ("t.xlsx", 2_000_000, TABLE, "holds 1,048,575 rows"),
        ("t.xlsx", 1, pd.DataFrame({"x": ["a\x1bb"]}), "column 'x' has control characters"),
        ("t.xlsx", 1, pd.DataFrame(np.ones((1, 16_385))), "holds 16,384 columns"),
        ("t.parquet", 1, pd.DataFrame([[1, 2]], columns=["x", "x"]), "two columns called 'x'"),
        ("t.csv", 10**16, TABLE, "the disk has"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(tmp_path, name, rows, table, message):
    with pytest.raises(TableError, match=message):
        check_writable(tmp_path / name, rows, table)


def test_parquet_widens_a_column_when_a_later_chunk_needs_it(tmp_path):
    rows = [[1, None, 1], [2.5, "a", 2], [3, None, "x"], [4, "b", 4]]
    write_table((pd.DataFrame([row], columns=list("abc")) for row in rows), tmp_path / "t.parquet")
    table = pd.read_parquet(tmp_path / "t.parquet").fillna({"b": ""})
    assert table.to_dict("list") == {"a": [1, 2.5, 3, 4], "b": ["", "a", "", "b"], "c": [*"12x4"]}
    assert [path.name for path in tmp_path.iterdir()] == ["t.parquet"]


@pytest.mark.parametrize("width", [1, 3])
def test_text_is_written_as_pandas_writes_it_however_it_is_cut(tmp_path, width):
    cells = ["a", "é ü", " b ", "", None, "007", "a,b", 'say "x"', "two\nlines", "\t"]
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.choice(np.array(cells, object), (200, width)), dtype="string")
    write_table((table[k : k + 1] for k in range(200)), tmp_path / "t.csv")
    expected = table.to_csv(index=False, lineterminator="\n")
    assert (tmp_path / "t.csv").read_bytes().decode() == expected


@pytest.mark.parametrize("separator", ",\t")
def test_every_dtype_is_spelled_as_pandas_spells_it(separator, monkeypatch):
    monkeypatch.setattr(text_format, "LINES_AT_ONCE", 150)
    rng, rows = np.random.default_rng(0), 400
    whole = pd.Series(rng.integers(-50, 50, rows))
    floats = pd.Series(rng.normal(size=rows) * 10.0 ** rng.integers(-8, 19, rows))
    floats[:12] = [0, -0.0, 3, 1e-4, 9.9e-5, 1e10, 1e10 - 1, 1e16, np.inf, -np.inf, 5e-324, 0.1]
    days, words = pd.to_datetime(whole, unit="D"), rng.choice(["a,b", 'é"', "c\td", ""], rows)
    things = [1, 2.5, "x,y", True, Decimal("1.50"), datetime.date(2024, 1, 2), (1, 2)]
    columns = [whole.astype(dtype) for dtype in ("Int8", "int64[pyarrow]", "Sparse[int]", float)]
    columns += [floats.astype(d) for d in (float, "f4", "Float64", "Float32", "double[pyarrow]")]
    columns += [(whole > 0).astype(dtype) for dtype in ("boolean", "bool[pyarrow]")]
    columns += [days, pd.to_datetime(whole, unit="s"), days.dt.tz_localize("Europe/Oslo")]
    columns += [days.dt.to_period("M"), days - days[0], days.astype("timestamp[us][pyarrow]")]
    columns += [pd.Series(cells).astype("category") for cells in (words, whole, floats, days)]
    columns += [pd.cut(whole, 3), pd.Series([things[i % len(things)] for i in whole])]
    table = pd.concat(columns, axis=1, ignore_index=True)
    table = table.mask(np.outer(np.arange(rows) % 17 == 16, np.arange(len(columns)) != 2))
    table = table.assign(
        whole=whole, flags=whole > 0, empty=None, none=pd.Categorical([None] * rows)
    )
    write_text([table], file := io.StringIO(), separator)
    expected = table.to_csv(sep=separator, index=False, lineterminator="\n")
    assert file.getvalue().splitlines() == expected.splitlines()


def test_floats_keep_every_bit(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=500) * 10.0 ** rng.integers(-300, 300, 500)})
    table["b"] = table["a"].where(table["a"] > 0)
    write_table([table], tmp_path / "t.csv")
    assert pd.read_csv(tmp_path / "t.csv", dtype=object).astype(float).equals(table)


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx", "t.parquet"])
def test_a_fault_in_a_later_chunk_leaves_no_file(tmp_path, name):
    def chunks():
        yield TABLE
        raise TableError("late")

    with pytest.raises(TableError, match="late"):
        write_table(chunks(), tmp_path / name)
    assert not list(tmp_path.iterdir())
