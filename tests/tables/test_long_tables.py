"""The shortcuts for long columns give what a look at every cell gives."""

import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

import gmcjax as gx
from gmcjax.tables.infer import kinds as inference
from gmcjax.tables.io import cleaning, totals
from gmcjax.tables.io.options import ReadOptions
from gmcjax.tables.io.reading import read_table
from tests.tables.filling import completed, draws, infer

ROWS = 1500
RNG = np.random.default_rng(0)
WHOLE, REAL = RNG.integers(100, 9000, ROWS), RNG.normal(size=ROWS)
TEXTS = {
    "whole": WHOLE.astype(str),
    "decimals": REAL.round(2).astype(str),
    "three decimals": [f"{x / 1000:.3f}" for x in WHOLE],
    "tiny": (REAL * 1e-7).astype(str),
}
LAST_CELLS = ["12", "0.5", "1.250", "007", "NA", "<5", "1,5", "1,250", "$3", "word", "1,2,3"]


def outcome(call):
    try:
        return call()
    except (gx.GmcjaxError, gx.GmcjaxWarning) as error:
        return str(error)


def both_ways(module, call, monkeypatch):
    quick = outcome(call)
    with monkeypatch.context() as patch:
        patch.setattr(module, "HEAD_ROWS", ROWS)
        return quick, outcome(call)


@pytest.mark.parametrize("name", TEXTS)
def test_a_late_cell_of_text_counts(name, monkeypatch, tmp_path):
    def read():
        notes = []
        return read_table(tmp_path / "t.csv", notes.append, ReadOptions()).to_csv(), notes

    for last in LAST_CELLS:
        table = pd.DataFrame({"x": [*TEXTS[name][1:], last], "y": ["a", "NA", "b"] * 500})
        table.to_csv(tmp_path / "t.csv", sep=";", index=False)
        quick, full = both_ways(cleaning, read, monkeypatch)
        assert quick == full
        quick, full = both_ways(inference, lambda t=table: infer(t.astype("string")), monkeypatch)
        assert quick == full


@pytest.mark.parametrize("cuts", [[700], [0, ROWS], [1, 2, 1200]])
@pytest.mark.parametrize("name", TEXTS)
def test_text_held_in_chunks_reads_as_text_in_one(name, cuts):
    whole = pd.DataFrame({"x": TEXTS[name], "y": [None, *TEXTS[name][:0:-1]]}, dtype="string")
    chunked = whole.copy()
    for label, cells in whole.items():
        parts = np.split(cells.to_numpy(object, na_value=None), cuts)
        chunked[label] = pd.arrays.ArrowStringArray(pa.chunked_array(parts, pa.large_string()))
    assert_frame_equal(completed(chunked), completed(whole))


SPELLINGS = {
    "decimal commas": [str(x).replace(".", ",") for x in REAL],
    "thousands": [f"{x * 1e6:_.1f}".replace(".", ",").replace("_", ".") for x in REAL],
    "amounts": [f"(${-x:.4f})" if x < 0 else f"${x:.4f}" for x in REAL],
    "moments": (WHOLE * 10**5).astype("M8[s]").astype(str),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_cells_that_seldom_repeat_read_as_their_distinct_values_do(name, monkeypatch, tmp_path):
    def read():
        notes, options = [], ReadOptions(missing=["-99"], as_text=())
        table = read_table(tmp_path / "t.csv", notes.append, options)
        return table.to_csv(), table.dtypes.tolist(), notes

    for late in (["NA", "-99"], ["1,2,3"], ["word"] * 600):
        cells = [*SPELLINGS[name][len(late) :], *late]
        table = pd.DataFrame({"x": cells, "y": ["a", "NA", "b"] * 500})
        table.to_csv(tmp_path / "t.csv", sep=";", index=False)
        quick, full = both_ways(cleaning, read, monkeypatch)
        assert quick == full


@pytest.mark.parametrize("parts", [WHOLE, WHOLE - 4500])
def test_a_subtotal_is_found_in_a_later_block(parts, monkeypatch, tmp_path):
    monkeypatch.setattr(totals, "ROWS_AT_ONCE", 100)
    table = pd.DataFrame({"x": parts, "y": parts[::-1], "z": np.roll(parts, 7)})
    table.iloc[1200] = table.iloc[:1200].sum()
    table.to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(gx.TableError, match="line 1202: its numbers are totals"):
        gx.read_table(tmp_path / "t.csv")


@pytest.mark.parametrize("spec", [None, "ordinal", "datetime", {"censored": {"below": 10**9}}])
@pytest.mark.parametrize("name", ["x", "zip"])
def test_typed_columns(spec, name, monkeypatch):
    late = np.r_[np.arange(ROWS - 100) % 2, WHOLE[:100]]
    for cells in (WHOLE, REAL, late, WHOLE.astype("M8[D]"), 2**62 + WHOLE % 200):
        table, entries = pd.DataFrame({name: cells}), spec and {name: spec}
        quick, full = both_ways(inference, lambda t=table, e=entries: infer(t, e), monkeypatch)
        assert quick == full


def test_completed_tables_are_apart_and_take_little_memory_beyond_their_own():
    table = pd.DataFrame(RNG.normal(size=(20_000, 20))).mask(lambda t: t > 1)
    table[0] = 1.5 * np.arange(len(table))
    before, schema = table.copy(), infer(table)
    numbers, complete = draws(schema, table), schema.completer(table)
    tracemalloc.start()
    first = schema.complete(table, numbers)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * 8 * table.size
    assert_frame_equal(complete(numbers), first)
    first.iloc[:] = 0.0
    assert_frame_equal(table, before)
    assert_frame_equal(complete(numbers).where(table.notna()), before)
