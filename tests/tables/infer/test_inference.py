"""Kinds, identifiers and awkward tables."""

import json

import numpy as np
import pandas as pd
import pytest

import gmcjax as gx
from gmcjax import GmcjaxWarning, SpecError, TableError
from gmcjax.tables.infer.kinds import MOST_LEVELS
from tests.tables.filling import completed, draws, infer, kinds

ROWS = 200
RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=ROWS)


def with_gaps(values):
    return pd.Series(values).where(np.arange(ROWS) % 9 > 0)


def test_the_penguins_need_no_spec():
    table = gx.datasets.penguins()
    assert (table.shape, table.isna().sum().sum()) == ((344, 8), 19)
    described = infer(table, {"year": "count"}).describe()
    assert described["kind"].tolist() == [
        *("nominal", "nominal", "continuous", "continuous", "count", "count", "binary", "count")
    ]
    assert described["inferred"].tolist() == [True] * 7 + [False]
    assert described.loc["sex", ["gaps", "levels"]].tolist() == [11, "female, male"]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (NOISE, "continuous"),
        (np.round(NOISE * 30), "continuous"),
        (RNG.poisson(30, ROWS), "count"),
        (np.append(RNG.poisson(0.5, ROWS - 1), 6), "count"),
        (RNG.integers(1, 6, ROWS), "ordinal"),
        (RNG.choice([0.5, 1, 2], ROWS), "ordinal"),
        (RNG.integers(0, 2, ROWS), "binary"),
        (NOISE > 0, "binary"),
        (NOISE.round(3).astype(str), "continuous"),
        (RNG.choice(["1", "2", "3", ">3"], ROWS), "ordinal"),
        (RNG.choice(["0", "1-2", "3-5", "6+"], ROWS), "nominal"),
        (RNG.choice(["007", "010", "011"], ROWS), "nominal"),
        (pd.Categorical(RNG.choice(list("bac"), ROWS), list("cab"), ordered=True), "ordinal"),
        (pd.Categorical(RNG.integers(1, 6, ROWS)), "nominal"),
        (pd.date_range("2020-01-01", periods=ROWS), "datetime"),
        (pd.date_range("2020-01-01", periods=ROWS).strftime("%m/%d/%y"), "datetime"),
        ([7] * ROWS, "constant"),
        (RNG.choice(["<5", ">=5"], ROWS), "binary"),
        (RNG.choice(["1", "2", "3", "#NULL!", ".a", "Missing"], ROWS), "ordinal"),
        (RNG.choice([*"1234", "1,2", "1,3", "2,3", "2,4", "1,2,3"], ROWS), "nominal"),
        (pd.date_range("1990-01-13", periods=ROWS, freq="45D").strftime("%d/%m/%y"), "datetime"),
    ],
)
def test_kinds_are_inferred_through_gaps(values, kind):
    assert kinds(pd.DataFrame({"x": with_gaps(values)})) == {"x": kind}


def test_marks_among_numbers_are_gaps_but_among_categories_are_levels():
    table = pd.DataFrame({"x": ["1.5", "NA", " n/a", ".", "2.5", ""], "y": ["NA", "None"] * 3})
    filled = infer(table).complete(table, np.full((6, 2), 1.0))
    assert filled["x"].tolist() == ["1.5", "1.0", "1.0", "1.0", "2.5", "1.0"]
    assert filled["y"].equals(table["y"])


IDENTIFIERS = {
    "who": [f"secret{i}" for i in range(ROWS)],
    "as category": pd.Categorical([f"secret{i}" for i in range(ROWS)]),
    "patient_id": np.repeat(np.arange(70_001, 70_021), 10),
    "subjectID": [f"secret{i % 20}" for i in range(ROWS)],
    "Subject": np.repeat(np.arange(70_001, 70_021), 10),
    "record_no": np.repeat(np.arange(70_001, 70_021), 10),
    "Patient name": [f"secret{i % 20}" for i in range(ROWS)],
    "n": np.arange(1, ROWS + 1),
    "shuffled": RNG.permutation(ROWS) + 70_001,
    "filtered": np.sort(RNG.choice(300, ROWS, replace=False)),
    "ref": RNG.integers(10**8, 10**9, ROWS),
    "padded": [f"{i:05}" for i in range(ROWS)],
    "contact": [f"secret{i % 3}@example.org" for i in range(ROWS)],
    "phone number": RNG.integers(10**8, 10**9, 20).repeat(10),
    "reply": ["ok"] * 170 + [f"secret remark {i}" for i in range(30)],
    "why": ["ok"] * 197 + [f"a secret that only person {i} would write" for i in range(3)],
    "nested": [["secret"]] * ROWS,
    "patient_name": [f"secret{i % 3}" for i in range(ROWS)],
    "MRN": np.repeat([70_001, 70_002], 100),
    "last name": ["secret"] * ROWS,
    "idno": np.argsort(np.argsort(NOISE)) * 7 + 70_001,
    "obs": np.argsort(np.argsort(NOISE)) + 70_001,
    "ordered": pd.Categorical([f"secret{i}" for i in range(ROWS)], ordered=True),
    "plot_id": pd.Categorical(np.repeat(np.arange(70_001, 70_021), 10), ordered=True),
}


@pytest.mark.parametrize("name", IDENTIFIERS)
def test_identifiers_are_carried_through_but_never_modelled_saved_or_synthesised(name):
    table = pd.DataFrame({name: IDENTIFIERS[name], "x": with_gaps(NOISE)})
    schema = infer(table)
    numbers = draws(schema, table)
    assert [column.name for column in schema.modelled] == ["x"]
    assert schema.complete(table, numbers)[name].equals(table[name])
    assert schema.build(numbers).columns.tolist() == ["x"]
    assert not any(clue in json.dumps(schema.to_json()) for clue in ("secret", "7000"))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("year", np.arange(1820, 1820 + ROWS)),
        ("x", np.argsort(np.argsort(NOISE))),
        ("price", RNG.choice(10**6, ROWS, replace=False)),
        ("population", with_gaps(RNG.integers(10**6, 10**7, ROWS))),
        ("place", with_gaps(np.arange(ROWS))),
        ("id", RNG.uniform(1, 2, ROWS)),
        ("minutes_on_phone", RNG.poisson(40, ROWS)),
        ("household", RNG.poisson(6, ROWS)),
        ("humid", RNG.poisson(40, ROWS)),
        ("treatment_id", RNG.integers(1, 4, ROWS)),
    ],
)
def test_measurements_are_not_mistaken_for_identifiers(name, values):
    assert kinds(pd.DataFrame({name: values, "other": NOISE}))[name] != "ignore"


LONG = np.random.default_rng(1).integers(4 * 10**9, 5 * 10**9, ROWS)


@pytest.mark.parametrize("dtype", ["Int64", float, "string"])
@pytest.mark.parametrize("gaps", [1, 5])
@pytest.mark.parametrize(
    "numbers",
    [
        LONG,
        np.r_[LONG[:-8], LONG[:8]],
        LONG * 7919 % 10**10,
        LONG // 1000,
        4 * 10**9 + 37 * np.argsort(np.argsort(NOISE)),
        np.arange(ROWS),
    ],
    ids=["ten digits", "repeats", "lost zeros", "seven digits", "trending", "row numbers"],
)
def test_an_identifier_with_gaps_is_still_one(numbers, gaps, dtype):
    cells = pd.Series(numbers, dtype="Int64").mask(np.arange(ROWS) < gaps).astype(dtype)
    with pytest.warns(GmcjaxWarning, match="Gaps stay unfilled.*'nhs'.*serial numbers"):
        assert kinds(pd.DataFrame({"nhs": cells, "x": NOISE}))["nhs"] == "ignore"


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("revenue", LONG),
        ("a", LONG.round(-3)),
        ("a", np.exp(21 + 2 * NOISE[::-1]).round()),
        ("a", (5e9 + 1e9 * NOISE).round()),
        ("a", 1_600_000_000 + LONG // 100),
        ("a", 1_600_000_000_000 + LONG),
    ],
    ids=["named", "rounded", "spread", "predictive", "seconds", "milliseconds"],
)
def test_large_quantities_with_a_gap_are_modelled(name, numbers):
    cells = pd.Series(numbers).mask(np.arange(ROWS) == 7)
    assert kinds(pd.DataFrame({name: cells, "x": NOISE}))[name] == "count"


@pytest.mark.parametrize("cells", [NOISE, np.where(NOISE > 0, "up", "down")])
def test_identical_columns_are_pointed_out(cells):
    table = pd.DataFrame({"a": cells, "x": NOISE[::-1], "copy": with_gaps(cells)})
    with pytest.warns(GmcjaxWarning, match="identical wherever both are observed: 'a' and 'copy'"):
        infer(table)
    infer(table, {"copy": "ignore"})
    long = pd.concat([table] * 10, ignore_index=True)
    long.loc[1, "copy"] = cells[NOISE.argmax()]  # A row that the sample of rows passes over.
    infer(long)


def test_rows_with_nothing_observed_are_pointed_out():
    table = pd.DataFrame({"n": range(ROWS), "a": NOISE, "b": NOISE[::-1].astype(str)})
    table.loc[[3, 8, 9], "a"], table.loc[[3, 5, 9], "b"] = np.nan, "NA"
    with pytest.warns(GmcjaxWarning, match=r"observed in 2 of 200 rows.*\(row 3, 9\)"):
        infer(table)
    infer(table.drop(index=[3, 9]))


def test_gaps_that_stay_unfilled_are_reported_unless_the_spec_accepts_them():
    table = pd.DataFrame({"who": with_gaps(IDENTIFIERS["who"]), "empty": np.nan, "x": NOISE})
    with pytest.warns(
        GmcjaxWarning, match=r"'who' \(23; every.*'empty' \(200; nothing is observed"
    ):
        assert completed(table).equals(table)
    schema = infer(table, {"who": "ignore", "empty": "ignore"})
    with pytest.warns(GmcjaxWarning, match="did not model: extra"):
        schema.encode(table.assign(extra=np.nan))


def test_a_stated_kind_overrules_the_guess_of_an_identifier():
    table = pd.DataFrame({"patient_id": IDENTIFIERS["patient_id"], "n": IDENTIFIERS["n"]})
    spec = {"patient_id": "nominal", "n": "count"}
    assert kinds(table, spec) == spec


def test_a_constant_column_is_filled_without_being_modelled():
    table = pd.DataFrame({"k": with_gaps([2.5] * ROWS), "x": NOISE})
    assert [column.name for column in infer(table).modelled] == ["x"]
    assert (completed(table)["k"] == 2.5).all()


@pytest.mark.filterwarnings("ignore:Nothing is observed in", "ignore:Some columns are identical")
@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"a": with_gaps(NOISE), "copy": with_gaps(NOISE), "sum": 2 * NOISE}),
        pd.DataFrame({"a": with_gaps(["x", "y"] * 99 + ["x", "once"])}),
        pd.DataFrame({"a": NOISE, "b": NOISE > 0}),
        pd.DataFrame({"a": [1.5, None, 3.5], "b": ["x", None, "y"]}),
        pd.DataFrame({"a": [1.5]}),
        pd.DataFrame(NOISE.reshape(4, 50)).mask(np.eye(4, 50, dtype=bool)),
    ],
    ids=["collinear", "level seen once", "no gaps", "empty row", "one row", "wide"],
)
def test_awkward_tables_are_completed(table):
    filled = completed(table)
    assert filled.notna().all().all()
    assert filled.where(table.notna()).equals(table)


def test_declared_levels_stay_even_if_never_observed():
    table = pd.DataFrame({"x": [2.0, 3.0, None, 2.0]})
    schema = infer(table, {"x": {"kind": "ordinal", "levels": [1, 2, 3]}})
    assert schema.modelled[0].levels == (1, 2, 3)
    assert schema.encode(table).high[:, 0].tolist() == [1, 2, np.inf, 1]


def test_a_spec_file_can_name_columns_that_are_not_text():
    assert kinds(pd.DataFrame({0: [1, 2, 3], 1: [4, 5, 7]}), {"0": "nominal"})[0] == "nominal"


def test_vars_chooses_the_columns_to_model():
    table = pd.DataFrame({"a": NOISE, "b": with_gaps(NOISE)})
    assert kinds(table, {"copula": {"vars": ["a"]}}) == {"a": "continuous", "b": "ignore"}


def test_levels_have_a_limit():
    table = pd.DataFrame({"x": [f"level {i}" for i in range(MOST_LEVELS + 1)] * 3})
    assert "the limit is 500" in infer(table).columns[0].reason
    assert kinds(table.replace("level 0", "level 1")) == {"x": "nominal"}
    with pytest.raises(TableError, match="'x': it has 501 levels"):
        infer(table, {"x": "nominal"})


@pytest.mark.parametrize(
    ("cells", "entry", "message"),
    [
        ([1.0, np.inf, 2.0], {}, r"inf \(row 1\) is infinite"),
        (["1.5", "-Inf", "2.5"], {}, "'-Inf' .* is infinite"),
        ([*map(str, NOISE), "refused"], {}, r"'refused' \(row 200\) is not a number"),
        ([*[f"{i}%" for i in range(20)], "0.5"], {}, "'0.5' .* is not a number"),
        ([f"2024-01-{i}" for i in range(10, 33)], {}, "'2024-01-32' .* is not a date"),
        (["01/02/2024", "03/04/2024"], {}, "the day or the month first"),
        (["13/02/55", "13/02/65", "13/02/75"], {}, "read as 1975 to 2065"),
        (["13/02/40", "13/02/52", "13/02/64"], {}, "read as 2040 to 2064"),
        (["01/02/60", "03/02/62", "05/02/64"], {}, "read as 2060 to 2064"),
        ([20240131, 20240215], {"format": "%Y%m%d"}, "it holds numbers"),
        ([None, None], {"kind": "count"}, "nothing is observed"),
        ([1, 2.5], {"kind": "count"}, r"2.5 \(row 1\) is not a whole number"),
        (["a", "b"], {"kind": "continuous"}, "the spec makes it numeric"),
        ([1, 2], {"kind": "datetime"}, "it holds numbers"),
        (list("abc"), {"kind": "binary"}, "it has 3 values"),
        (list("abc"), {"kind": "ordinal"}, "the order of"),
        (["low", "High"], {"levels": ["low", "high"]}, "'High' .* Did you mean 'high'"),
    ],
)
def test_a_column_that_cannot_be_used_is_refused_by_name(cells, entry, message):
    with pytest.raises(gx.GmcjaxError, match=f"Column 'x'.*{message}"):
        infer(pd.DataFrame({"x": cells}), {"x": entry})


def test_a_format_settles_ambiguous_dates():
    table = pd.DataFrame({"x": ["01/02/1970", "03/01/1970"]})
    encoded = infer(table, {"x": {"format": "%d/%m/%Y"}}).encode(table)
    assert (encoded.low[:, 0] / 86400).tolist() == [31, 2]


def test_what_is_no_table_or_no_column_is_refused():
    with pytest.raises(TableError, match="must be a pandas DataFrame, not ndarray"):
        infer(np.eye(2))
    with pytest.raises(TableError, match="0 rows"):
        infer(pd.DataFrame({"x": []}))
    with pytest.raises(SpecError, match="Did you mean 'Age'"):
        infer(pd.DataFrame({"Age": [1, 2]}), {"age": "count"})


@pytest.mark.parametrize(
    ("cells", "kind", "message"),
    [
        (["a", "b", ""] * 5, "nominal", "Empty text counts as a level.*'x'"),
        (["4", "6", "8", "rotary"] * 5, "nominal", "'x': its numbers .* because of 'rotary'"),
        ([*NOISE[:4], *[None] * 50], "continuous", r"a handful .* in 'x' \(4 of 54\)"),
        ([20240131, 20240215, 20231201], "count", "'x'.* look like dates"),
    ],
)
def test_cells_that_may_not_mean_what_they_say_are_pointed_out(cells, kind, message):
    with pytest.warns(GmcjaxWarning, match=message):
        infer(pd.DataFrame({"x": cells}))
    infer(pd.DataFrame({"x": cells}), {"x": kind})


def test_a_99_among_its_neighbours_is_no_code():
    assert kinds(pd.DataFrame({"age": [*range(18, 90), 99, 99]})) == {"age": "count"}


@pytest.mark.parametrize("cells", [[1.5, 999.0, 2.5], ["1.5", "999.0", "2.5"]])
def test_a_mark_of_censoring_can_be_a_number(cells):
    table = pd.DataFrame({"x": cells})
    schema = infer(table, {"x": {"censored": {"below": 0.5, "marks": [999]}}})
    assert schema.encode(table).high[:, 0].tolist() == [1.5, 0.5, 2.5]


@pytest.mark.parametrize("twin", ["MÜNCHEN", "München ", "München.", "Mu\u0308nchen"])
def test_levels_that_look_alike_are_pointed_out(twin):
    table = pd.DataFrame({"town": ["München", "Ulm", twin] * 5})
    with pytest.warns(GmcjaxWarning, match="'town'.*look alike"):
        infer(table)
    assert len(infer(table, {"town": "nominal"}).columns[0].levels) == 3
