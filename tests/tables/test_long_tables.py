"""The shortcuts for long columns give what a look at every cell gives."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import gmcjax as gx
from gmcjax.tables.infer import kinds as inference
from gmcjax.tables.io import cleaning
from gmcjax.tables.io.options import ReadOptions
from gmcjax.tables.io.reading import read_table
from tests.tables.filling import draws, infer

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
