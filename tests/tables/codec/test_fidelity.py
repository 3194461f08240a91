"""A table comes back with only its gaps changed, whatever holds its values."""

import datetime as dt
import importlib.util
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal, assert_series_equal

from gmcjax import TableError
from tests.tables.filling import completed, draws, infer, reloaded

# Empty text is among the levels here on purpose, and some rows are empty.
pytestmark = pytest.mark.filterwarnings(
    "ignore:Empty text counts as a level", "ignore:Nothing is observed in"
)

START = dt.datetime(2021, 3, 1)


def day(i):
    return START + dt.timedelta(days=7 * i)


def moment(i):
    return START + dt.timedelta(seconds=611_953 * i)


def word(i):
    return ["NA", "None", "", "=1+1", "é"][i % 5]


# A column's dtype, and its value for each whole number from 0 to 39.
HOLDERS = {
    "float64": ("float64", lambda i: np.sqrt(i) - 2),
    "float32": ("float32", lambda i: i / 10),
    "float16": ("float16", lambda i: i / 7),
    "tiny": ("float64", lambda i: (i + 1) * 1.234e-30),
    "huge": ("float64", lambda i: (i + 1) * 1.234e30),
    "Float32": ("Float32", lambda i: i / 3),
    "Int8": ("Int8", lambda i: 6 * i - 110),
    "UInt8": ("UInt8", lambda i: 6 * i + 20),
    "Int64": ("Int64", lambda i: (2**63 - 1) >> i),
    "UInt64": ("UInt64", lambda i: (2**64 - 1) >> i),
    "close Int64": ("Int64", lambda i: 2**62 + 1 + i % 4),
    "boolean": ("boolean", lambda i: i % 2 == 0),
    "object bool": (object, lambda i: i % 2 == 0),
    "object int": (object, lambda i: 10**30 * i + 1),
    "object float": (object, lambda i: i / 4),
    "object mixed": (object, lambda i: [1, "a", 2.5][i % 3]),
    "object tuple": (object, lambda i: (i % 3, "a")),
    "bytes": (object, lambda i: bytes([i % 3])),
    "decimal": (object, lambda i: Decimal(i) / 4),
    "date": (object, lambda i: day(i).date()),
    "time": (object, lambda i: moment(i).time()),
    "object datetime": (object, moment),
    "object text": (object, word),
    "string": ("string[python]", word),
    "number text": ("string[python]", lambda i: f"{i / 4:.2f}"),
    "grade text": (object, lambda i: str(i % 5)),
    "money text": (object, lambda i: f"${i * 123.45:,.2f}"),
    "code text": (object, lambda i: f"00{i % 4}"),
    "date text": (object, lambda i: f"{day(i):%d %b %Y}"),
    "zoned text": (object, lambda i: f"{moment(i).isoformat()}+02:00"),
    "category": (pd.CategoricalDtype(["z", "unused", "a", "m"]), lambda i: "zam"[i % 3]),
    "number category": (pd.CategoricalDtype([30, 10, 20]), lambda i: 10 + 10 * (i % 3)),
    "ordered": (pd.CategoricalDtype(["lo", "mid", "hi"], True), lambda i: ["lo", "hi"][i % 2]),
    "bins": (
        pd.CategoricalDtype(pd.interval_range(0, 3), True),
        lambda i: pd.Interval(i % 3, i % 3 + 1),
    ),
    "datetime ns": ("datetime64[ns]", lambda i: pd.Timestamp(moment(i)) + pd.Timedelta(i, "ns")),
    "datetime s": ("datetime64[s]", moment),
    "zoned": ("datetime64[us, Europe/London]", lambda i: pd.Timestamp(moment(i), tz="UTC")),
    "zoned days": ("datetime64[ns, America/New_York]", day),
    "duration": ("timedelta64[ns]", lambda i: dt.timedelta(minutes=7 * i)),
    "period": ("period[M]", lambda i: pd.Period("2020-01") + i),
    "sparse": (pd.SparseDtype(float), lambda i: i / 4),
    "constant": (object, lambda i: "same"),
    "constant int": ("Int64", lambda i: 2**62 + 1),
}
if importlib.util.find_spec("pyarrow"):
    import pyarrow as pa

    HOLDERS |= {
        "arrow string": ("string[pyarrow]", word),
        **{
            f"arrow {arrow}": (pd.ArrowDtype(arrow), make)
            for arrow, make in [
                (pa.int16(), lambda i: 800 * i),
                (pa.float32(), lambda i: i / 10),
                (pa.bool_(), lambda i: i % 2 == 0),
                (pa.string(), word),
                (pa.large_string(), lambda i: f"{i / 4}"),
                (pa.dictionary(pa.int8(), pa.string()), word),
                (pa.decimal128(3, 2), lambda i: Decimal(i) / 4),
                (pa.date32(), lambda i: day(i).date()),
                (pa.time64("us"), lambda i: moment(i).time()),
                (pa.timestamp("ms"), moment),
                (pa.timestamp("s", "Asia/Tokyo"), lambda i: pd.Timestamp(moment(i), tz="UTC")),
                (pa.duration("s"), lambda i: dt.timedelta(seconds=7 * i)),
            ]
        },
    }


def column_of(holder, numbers):
    dtype, make = HOLDERS[holder]
    return pd.Series([None if i is None else make(i) for i in numbers], dtype=dtype)


def check_round_trip(table):
    before = table.copy()
    schema = infer(table)
    numbers = draws(schema, table)
    filled = schema.complete(table, numbers)
    assert_frame_equal(table, before, check_exact=True)
    assert filled.index.identical(table.index)
    assert filled.columns.identical(table.columns)
    assert filled.dtypes.tolist() == table.dtypes.tolist()
    for j in range(table.shape[1]):
        old, new = table.iloc[:, j], filled.iloc[:, j]
        seen = np.flatnonzero(old.notna())
        assert_series_equal(new.iloc[seen], old.iloc[seen], check_exact=True)
        assert np.all(new.notna())
        if old.dtype == object:
            assert {type(v).__mro__[-2] for v in new} == {type(v).__mro__[-2] for v in old.dropna()}

    # Decoding, then encoding again, finds the numbers that were written.
    again = schema.encode(filled)
    np.testing.assert_array_equal(again.low, again.high)
    synthetic = schema.build(again.low)
    assert synthetic.dtypes.tolist() == table.dtypes.tolist()
    assert synthetic.columns.identical(table.columns)
    np.testing.assert_allclose(schema.encode(synthetic).low, again.low, rtol=1e-14)
    assert_frame_equal(reloaded(schema).complete(table, numbers), filled, check_exact=True)
    assert_frame_equal(reloaded(schema).build(again.low), synthetic, check_exact=True)


@pytest.mark.parametrize("holder", HOLDERS)
def test_every_dtype_comes_back_with_only_its_gaps_changed(holder):
    numbers = [None if i % 7 == 0 else i for i in range(40)]
    check_round_trip(pd.DataFrame({"x": column_of(holder, numbers)}))


@st.composite
def tables(draw):
    holders = draw(st.lists(st.sampled_from(sorted(HOLDERS)), min_size=1, max_size=4))
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    rows = draw(st.integers(45, 60))
    # One word with many gaps would be a tick box.
    gaps = {holder: 0.05 if holder == "constant" else 0.2 for holder in holders}
    columns = [
        column_of(
            h, [None if rng.random() < gaps[h] else int(i) for i in rng.integers(40, size=rows)]
        )
        for h in holders
    ]
    labels = st.sampled_from(["a", "b", "1", 1, 2.5, ("a", 1), pd.Timestamp(START)])
    names = draw(st.lists(labels, min_size=len(holders), max_size=len(holders)))
    table = pd.concat(columns, axis=1).set_axis(pd.Index(names, tupleize_cols=False), axis=1)
    indexes = [table.index, pd.Index(["same"] * rows, name="k"), pd.Index(rng.permutation(rows))]
    return table.set_axis(draw(st.sampled_from(indexes)))


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(tables())
def test_random_tables_round_trip(table):
    check_round_trip(table)


def test_nested_labels_come_back():
    table = pd.DataFrame(
        [[1.5, 2.5], [None, 3.5], [2.25, None], [0.5, 1.0]],
        pd.MultiIndex.from_product([["x", "y"], [1, 2]], names=["site", "visit"]),
        pd.MultiIndex.from_product([["bp"], ["high", "low"]], names=["what", "which"]),
    )
    check_round_trip(table)
    assert [column.label for column in infer(table).columns] == ["bp high", "bp low"]


def test_labels_are_unique_even_where_names_are_not():
    table = pd.DataFrame(np.eye(4), columns=[1, "1", "1 (2)", 1])
    assert len({column.label for column in infer(table).columns}) == 4


@pytest.mark.parametrize(
    ("cells", "drawn", "expected"),
    [
        ([1.5, 2.3], 1.8499, 1.8),
        ([10.0, 25.0], 11.6, 12.0),
        ([1.5, 2.3], -4.0, 0.1),
        ([0.0, 2.3], -4.0, 0.0),
        ([-1.5, 2.3], -4.04, -4.0),
        (["1.25", "3.50"], 2.0, "2.00"),
        (["1,5", "3,25"], 2.0, "2,00"),
        (["$1,200", "$950"], 12345.4, "$12,345"),
        (["1.5-", "(2.5)"], -2.0, "-2.0"),
        (["12.25", "(35.50)"], -2.0, "(2.00)"),
        (["$950.25", "($1,200.00)"], -2000.0, "($2,000.00)"),
        (["$ 12.25", "$ (35.50)"], -2.0, "$ (2.00)"),
        (["$ 12.25", "$ (35.50)"], 2.0, "$ 2.00"),
        (["12,25 €", "(35,50) €"], -2.0, "(2,00) €"),
        (["12%", "(7%)"], -9.2, "(9%)"),
        (["12%", "7%"], 9.2, "9%"),
        (["1970-01-01", "1970-03-01"], 2.6 * 86400, "1970-01-04"),
        (["13/01/1970", "01/02/1970"], 86400, "02/01/1970"),
        (["08:15", "17:40"], -2208988800 + 3600 * 9.5, "09:30"),
    ],
)
def test_fills_are_written_like_their_neighbours(cells, drawn, expected):
    table = pd.DataFrame({"x": [*cells, None]})
    assert infer(table).complete(table, np.full((3, 1), drawn))["x"].tolist() == [*cells, expected]


def test_pure_dates_are_filled_at_local_midnight_in_every_season():
    filled = completed(pd.DataFrame({"x": column_of("zoned days", [*range(40), *[None] * 40])}))
    assert (filled["x"].dt.hour == 0).all()


def test_draws_that_are_not_finite_never_reach_a_table():
    table = pd.DataFrame({"x": [1.5, 2.5, None]})
    with pytest.raises(RuntimeError, match="not all finite"):
        infer(table).complete(table, np.full((3, 1), np.nan))


TRAINING = pd.DataFrame(
    {
        "grade": [1.0, 2, 3, None] * 5,
        "town": ["a", "b", "c", None] * 5,
        "size": [1.5, 2.5, 7.25, None, 0.5, 3, 4, 8, 9, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21],
        "flag": [True, False, None, True] * 5,
    }
)


def test_new_rows_match_by_value_in_any_order_and_dtype():
    schema = infer(TRAINING)
    new = pd.DataFrame(
        {
            "flag": ["TRUE", None],
            "size": pd.array([-3, None], "Int64"),
            "town": pd.Categorical(["c", None]),
            "grade": ["3", "NA"],
        }
    )
    encoded = schema.encode(new)
    assert encoded.low.tolist() == [[2, 2, -3, 1], [-np.inf] * 4]
    filled = schema.complete(new, np.array([[0, 0, 0, 0], [1, 0, 2.25, 0]]))
    assert filled.to_numpy().tolist() == [["TRUE", -3, "c", "3"], ["False", 2.25, "a", "2"]]


def test_new_rows_with_an_empty_column_take_the_fitted_values():
    new = pd.DataFrame({name: [np.nan] for name in TRAINING})
    filled = infer(TRAINING).complete(new, np.array([[1, 1, 2.25, 1]]))
    assert filled.iloc[0].tolist() == [2, "b", 2.25, True]


def test_an_unseen_level_is_refused_by_name_or_passes_unchanged():
    schema, new = infer(TRAINING), TRAINING.iloc[:2].assign(town=["zz", None])
    with pytest.raises(TableError, match=r"'town': 'zz' \(row 0\) is not one of its levels"):
        schema.encode(new)
    assert schema.encode(new, unseen="gap").low[0, 1] == -np.inf
    assert schema.complete(new, np.ones((2, 4)))["town"].tolist() == ["zz", "b"]


def test_a_new_number_on_an_inferred_scale_predicts_as_its_nearest_grade():
    assert infer(TRAINING).encode(TRAINING.iloc[:1].assign(grade=7)).low[0, 0] == 2
    with pytest.raises(TableError, match="'grade': 7"):
        infer(TRAINING, {"grade": "ordinal"}).encode(TRAINING.iloc[:1].assign(grade=7))


def test_new_rows_must_have_the_fitted_columns():
    with pytest.raises(TableError, match="lack columns that were fitted: 'town'"):
        infer(TRAINING).encode(TRAINING.drop(columns="town"))


def test_dates_in_new_rows_are_matched_across_zones_and_spellings():
    table = pd.DataFrame({"x": column_of("zoned", range(40))})
    schema = infer(table)
    for new in (table["x"].dt.tz_convert("Asia/Tokyo"), table["x"].map(pd.Timestamp.isoformat)):
        np.testing.assert_array_equal(schema.encode(new.to_frame()).low, schema.encode(table).low)


def test_accents_match_however_they_are_encoded():
    table = pd.DataFrame({"x": ["Zu\u0308rich", "Oslo"]})
    assert infer(table, {"x": {"levels": ["Oslo", "Zürich"]}}).encode(table).low[0, 0] == 1
