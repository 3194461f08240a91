"""Codes for no answer and tick boxes stop a fit, and each remedy in the message works."""

import datetime as dt
import json
import re

import numpy as np
import pandas as pd
import pytest

from gmcjax import GmcjaxWarning, TableError, datasets
from gmcjax.tables.codec.column import Column
from gmcjax.tables.infer.schema import check_new_rows
from tests.tables.filling import completed, draws, infer, kinds, reloaded

ROWS, CODED = 300, 24
RNG = np.random.default_rng(0)
SCALE, CHILDREN = RNG.integers(1, 6, ROWS), RNG.poisson(1.5, ROWS)
ADULTS, WEIGHT = RNG.integers(18, 65, ROWS), RNG.normal(75, 7, ROWS).round(1).clip(50, 86)
DAYS = pd.Series(pd.Timestamp("2015-01-13") + pd.to_timedelta(RNG.integers(0, 3000, ROWS), "D"))


def coded(values, codes, dtype=None):
    cells = [*(codes * CODED)[:CODED], *pd.Series(values).tolist()[CODED:]]
    return pd.DataFrame({"x": pd.Series(cells, dtype=dtype)})


def remedies(table, spec=None):
    """Return the specs that the refusal offers."""
    with pytest.raises(TableError) as refusal:
        infer(table, spec)
    return [json.loads(text) for text in re.findall(r'\{".*?\}\}', str(refusal.value))]


CODES = [
    (SCALE, [9], None),
    (SCALE, [8], "Int8"),
    (SCALE, [7, 8, 9], None),
    (SCALE, [-9, -8, -7], float),
    (SCALE, [-1, 99], None),
    (SCALE, [9], pd.CategoricalDtype([1, 2, 3, 4, 5, 9], ordered=True)),
    (SCALE % 2, [9], None),
    (RNG.integers(1, 8, ROWS), [9], None),
    (RNG.integers(0, 11, ROWS), [77, 88, 99], None),
    (CHILDREN, [-1], None),
    (CHILDREN, [-2, -1], None),
    (CHILDREN, [-9, -8, -1], None),
    (ADULTS, [98], None),
    (ADULTS, [97, 98, 99], "string"),
    (WEIGHT, [888], None),
    (WEIGHT - 40, [99.9], "float32"),
    (WEIGHT.astype(str), ["999.0"], None),
    (RNG.lognormal(10, 1, ROWS).round(2), [-9], None),
    (RNG.normal(0, 9, ROWS), [-999], None),
    (DAYS, [pd.Timestamp("1900-01-01")], None),
    (DAYS.dt.date, [dt.date(9999, 12, 31)], object),
    (DAYS.dt.strftime("%Y-%m-%d"), ["9999-12-31"], None),
    (DAYS.dt.strftime("%d/%m/%Y"), ["01/01/1900", "31/12/9999"], None),
    (SCALE.astype(str), ["Don't know", "refused"], None),
    (SCALE.astype(str), ["Prefer not to say"], "category"),
    (SCALE, ["refused"], object),
]


@pytest.mark.parametrize(("values", "codes", "dtype"), CODES, ids=[str(c[1]) for c in CODES])
def test_a_code_is_refused_and_can_be_a_gap_or_a_value(values, codes, dtype):
    table = coded(values, codes, dtype)
    gap, value = remedies(table)
    assert len(gap["x"]["missing"]) == len(codes)
    assert gap["x"]["missing"] == value["x"]["valid"]

    schema = reloaded(infer(table, gap))
    assert schema.encode(table).wanted[:, 0].tolist() == [i < CODED for i in range(ROWS)]
    assert schema.columns[0].gaps == CODED
    filled = schema.complete(table, draws(schema, table))["x"]
    assert filled[CODED:].tolist() == table["x"][CODED:].tolist()
    assert filled.notna().all()
    assert not schema.columns[0].coded(filled).any()
    assert not infer(table, value).encode(table).wanted.any()


HONEST = {
    "changes": lambda rng: rng.integers(-3, 4, ROWS),
    "signs": lambda rng: rng.choice([-1, 0, 1], ROWS, p=[0.1, 0.3, 0.6]),
    "years since school": lambda rng: np.maximum(rng.gamma(1.6, 11, ROWS).round() - 2, -1),
    "no midpoint": lambda rng: rng.choice([-2, -1, 1, 2], ROWS),
    "degrees": lambda rng: rng.normal(8, 6, ROWS).round(),
    "percentages": lambda rng: (100 * rng.beta(8, 1, ROWS)).round().clip(0, 99),
    "very old": lambda rng: rng.normal(80, 8, ROWS).round().clip(0, 99),
    "long tail": lambda rng: rng.negative_binomial(0.5, 0.05, ROWS),
    "top-coded": lambda rng: rng.lognormal(3.5, 1, ROWS).round().clip(0, 99),
    "zero-inflated": lambda rng: (rng.random(ROWS) < 0.3) * rng.lognormal(5, 1, ROWS).round(),
    "cylinders": lambda rng: rng.choice([3, 4, 5, 6, 8], ROWS),
    "doses": lambda rng: rng.choice([0, 1, 2, 4, 8], ROWS),
    "prices": lambda rng: rng.choice([199, 299, 399, 999], ROWS),
    "years": lambda rng: pd.to_datetime(rng.choice(["1900", "1990", "2000", "2010"], ROWS)),
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_numbers_pass(name):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({f"x{i}": HONEST[name](rng) for i in range(20)})
    assert len(infer(table).modelled) == 20


def test_a_name_can_vouch_for_a_negative_number():
    assert kinds(coded(CHILDREN, [-1]).set_axis(["change"], axis=1)) == {"change": "ordinal"}


def test_all_problems_are_named_at_once_and_a_code_is_a_gap_in_its_own_column_only():
    table = coded(SCALE, [9]).assign(
        visits=RNG.integers(0, 20, ROWS),
        age=coded(ADULTS.astype(str), ["refused", "999"])["x"],
        ticked=np.where(SCALE > 3, "x", None),
    )
    with pytest.raises(TableError, match=r"(?s)3 problems.*'x': 9 .*'refused'.*'ticked'"):
        infer(table)
    spec = {"x": {"missing": 9}, "age": {"missing": "refused"}, "ticked": "ignore"}
    assert remedies(table, spec)[0] == {"age": {"missing": ["refused", 999]}}
    schema = infer(table, spec | {"age": {"missing": ["refused", 999]}})
    assert schema.describe()["gaps"].tolist()[:3] == [CODED, 0, CODED]


def test_levels_and_bounds_vouch_for_a_code_and_a_kind_leaves_a_warning():
    table = coded(SCALE, [9])
    infer(table, {"x": {"levels": [1, 2, 3, 4, 5, 9]}})
    infer(table, {"x": {"bounds": [0, 10]}})
    with pytest.warns(GmcjaxWarning, match="9 looks like a code"):
        infer(table, {"x": "ordinal"})
    assert remedies(table, {"x": {"bounds": [0, None]}})


def test_codes_in_new_rows_are_gaps_if_listed_and_refused_if_not():
    table = pd.DataFrame({"x": SCALE, "children": 3 * ADULTS // 9, "weight": WEIGHT})
    schema, row = infer(table), table.iloc[:1]
    spans = dict(enumerate(zip(table.min(), table.max(), strict=True)))
    check_new_rows(schema, row.assign(x=6, weight=99.0), spans)
    # Among a few rows a value may stand apart that the fitted ones had shown to be honest.
    check_new_rows(
        schema, table.head(60).assign(children=[9, 0, 1, 1, 2, 2, 3, 1, 0, 2] * 6), spans
    )
    for new in (
        row.assign(x=9),
        row.assign(children=-1),
        table.assign(weight=coded(WEIGHT, [888])),
    ):
        with pytest.raises(TableError, match="in the new rows looks like a code"):
            check_new_rows(schema, new, spans)
    check_new_rows(infer(table, {"x": {"valid": [9]}}), row.assign(x=9), spans)
    schema = reloaded(infer(table, {"x": {"missing": [9]}}))
    check_new_rows(schema, row.assign(x="9.0"), spans)
    assert schema.encode(row.assign(x="9.0")).wanted.tolist() == [[True, False, False]]


@pytest.mark.parametrize("top", ["4 or more", "4+", "More than 3"])
def test_an_open_end_in_words_is_the_top_of_a_scale(top):
    [column] = infer(pd.DataFrame({"x": [top, "2", "1", "3"] * 5})).columns
    assert (column.kind, column.levels) == ("ordinal", ("1", "2", "3", top))


def test_births_in_the_future_are_refused_however_they_were_read():
    texts = (DAYS - pd.DateOffset(years=60)).dt.strftime("%d/%m/%y")
    typed = pd.DataFrame({"dob": pd.to_datetime(texts, format="%d/%m/%y")})
    assert kinds(typed, remedies(typed)[0]) == {"dob": "datetime"}
    with pytest.raises(TableError, match="births in the future, up to 2063"):
        infer(pd.DataFrame({"dob": texts}), {"dob": {"format": "%d/%m/%y"}})


@pytest.mark.parametrize(
    ("tick", "no", "dtype", "share"),
    [
        ("Yes", "No", object, 0.2),
        ("Yes", "No", "category", 0.95),
        ("x", "No", "string", 0.9),
        (1, 0, float, 0.9),
        ("1", "0", object, 0.2),
        (3, 0, "Int64", 0.4),
        (True, False, "boolean", 0.9),
        (True, False, object, 0.2),
        ("Cycling", "No", object, 0.6),
    ],
)
def test_a_tick_box_is_refused_and_can_be_a_choice_or_a_constant(tick, no, dtype, share):
    ticked = np.arange(ROWS) < share * ROWS
    table = pd.DataFrame({"x": pd.Series([tick if t else None for t in ticked], dtype=dtype)})
    choice, constant = remedies(table)
    schema = reloaded(infer(table, choice))
    assert schema.columns[0].kind == "binary"
    filled = schema.complete(table, np.full((ROWS, 1), np.nan))["x"]
    assert filled.tolist() == [tick if t else no for t in ticked]
    assert filled.dtype == dtype
    assert set(schema.build(np.array([[0.0], [1.0]]))["x"]) == {tick, no}
    assert schema.without_blanks().encode(table).wanted[:, 0].tolist() == (~ticked).tolist()
    assert (completed(table, constant)["x"] == tick).all()
    assert remedies(table, {"x": {"levels": [no, tick]}})


def test_a_blank_can_mean_zero_in_a_column_of_amounts():
    table = pd.DataFrame({"x": [2.5, None, 7.25, -9, 1.5]})
    filled = infer(table, {"x": {"blank": 0, "missing": -9}}).complete(table, np.ones((5, 1)))
    assert filled["x"].tolist() == [2.5, 0, 7.25, 1, 1.5]


def test_only_blanks_where_a_question_applies_make_a_tick_box():
    table = pd.DataFrame({"smoker": ["yes", "no"] * 10, "x": ["Yes", None] * 10})
    spec = {"x": {"applies": {"smoker": ["yes"]}}}
    assert kinds(table, spec)["x"] == "constant"
    with pytest.raises(TableError, match="all 10 blanks"):
        infer(table.assign(smoker="yes"), spec)


@pytest.mark.parametrize("value", ["Norway", 2024, "kg", 0])
def test_a_constant_with_a_few_gaps_is_filled(value):
    assert (completed(pd.DataFrame({"x": [value] * 17 + [None] * 3}))["x"] == value).all()


def test_one_measurement_does_not_fill_a_column():
    table = pd.DataFrame({"x": [72.5] + [None] * 19})
    with pytest.warns(GmcjaxWarning, match="mostly empty, with one value"):
        assert kinds(table) == {"x": "ignore"}


def test_a_blank_must_be_of_its_column_s_sort():
    days = pd.Series(pd.date_range("2024-01-01", periods=30)).mask(lambda d: d.index % 3 == 0)
    with pytest.raises(TableError, match="is not a date"):
        infer(days.to_frame("day"), {"day": {"blank": 0}})


def test_inference_parses_a_column_once(monkeypatch):
    table, parsed, read = datasets.smokers(), [], Column.read

    def counted(column, cells):
        parsed.append(column.name)
        return read(column, cells)

    monkeypatch.setattr(Column, "read", counted)
    infer(table[["age", "weight", "cholesterol", "systolic"]])
    assert parsed == ["age", "weight", "cholesterol", "systolic"]
