"""What users know: bounds, censoring, skip patterns, and columns that only predict."""

import numpy as np
import pandas as pd
import pytest

from gmcjax import GmcjaxError, TableError
from tests.tables.filling import completed, draws, infer, reloaded

pytestmark = pytest.mark.filterwarnings("ignore:Nothing is observed in")

INF = np.inf


def intervals(table, spec, column=0):
    encoded = infer(table, spec).encode(table)
    return list(zip(encoded.low[:, column], encoded.high[:, column], strict=True))


def filled_with(cells, entry, numbers):
    table = pd.DataFrame({"x": cells})
    schema = reloaded(infer(table, {"x": entry}))
    return schema.complete(table, np.array(numbers, float)[:, None])["x"].tolist()


def test_rounding_stays_inside_the_bounds():
    entry = {"bounds": [0.94, 3.06]}
    assert filled_with([1.5, 2.1, None, None], entry, [0, 0, -9, 9]) == [1.5, 2.1, 1.0, 3.0]


def test_an_open_bound_allows_negative_fills():
    assert filled_with([1.5, 2.1, None], {"bounds": [None, 5]}, [0, 0, -9])[2] == -9


def test_dates_take_bounds():
    cells = pd.to_datetime(["2020-03-01", "2020-05-01", None])
    filled = filled_with(cells, {"bounds": ["2020-01-01", None]}, [0, 0, 0])
    assert filled[2] == pd.Timestamp("2020-01-01")


def test_a_column_can_predict_without_being_filled():
    table = pd.DataFrame({"x": [1.5, None, 2.5], "y": [None, 1.5, 3.5]})
    spec = {"x": {"fill": False}}
    assert infer(table, spec).encode(table).wanted.tolist() == [[0, 1], [0, 0], [0, 0]]
    assert completed(table, spec).isna().sum().tolist() == [1, 0]


def test_values_at_or_past_a_limit_become_intervals():
    table = pd.DataFrame({"x": [0.25, 0.5, 0.7, 3.5, 10, None]})
    assert intervals(table, {"x": {"censored": {"below": 0.5, "above": 10}}}) == [
        *[(-INF, 0.5), (-INF, 0.5), (0.7, 0.7), (3.5, 3.5), (10, INF), (-INF, INF)]
    ]


def test_censored_cells_are_filled_inside_their_interval_and_above_zero():
    entry = {"censored": {"below": 0.5, "above": 10}}
    filled = filled_with([0.5, 0.5, 0.5, 0.7, 3.5, 10, 10], entry, [0.1234, 7, 0, 0, 0, 2, 12])
    assert filled == [0.123, 0.5, 0.001, 0.7, 3.5, 10, 12]


def test_a_completed_table_is_read_past_its_limits():
    table = pd.DataFrame({"x": ["ND", "0.2", "0.7", "3.5", "12"]})
    schema = infer(table, {"x": {"censored": {"below": 0.5, "above": 10, "marks": ["ND"]}}})
    np.testing.assert_array_equal(schema.numbers(table)[:, 0], [np.nan, 0.2, 0.7, 3.5, 12])


def test_text_states_each_cells_own_limit():
    cells = ["<0.5", "<= 2", ">9", "ND", "1.5", "2.5"]
    entry = {"censored": {"below": 0.1, "marks": ["ND"]}}
    filled = filled_with(cells, entry, [5, 5, 5, 5, 5, 5])
    assert filled == ["0.499", "2.000", "9.001", "0.100", "1.5", "2.5"]


def test_censored_text_informs_the_fit_but_is_replaced_only_on_request():
    cells = ["<5", "7", "12", None]
    assert intervals(pd.DataFrame({"x": cells}), {"x": "count"})[0] == (-INF, 4)
    assert filled_with(cells, {"kind": "count"}, [9] * 4) == ["<5", "7", "12", "9"]
    assert filled_with(cells, {"kind": "count", "censored": True}, [9] * 4)[0] == "4"


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"bounds": [0, 2]}, r"2.5 \(row 1\) is outside the bounds"),
        ({"bounds": ["soon", None]}, "'soon' in 'bounds'"),
        ({"censored": {"below": 2}}, "fewer than two different values"),
    ],
)
def test_knowledge_that_the_table_contradicts_is_refused(entry, message):
    with pytest.raises(GmcjaxError, match=f"Column 'x'.*{message}"):
        infer(pd.DataFrame({"x": [1.5, 2.5]}), {"x": entry})


SURVEY = pd.DataFrame(
    [
        ("yes", "yes", 3.5),
        ("yes", "yes", 1.5),
        ("yes", "no", None),
        ("no", None, None),
        ("yes", None, None),
        (None, None, None),
        (None, None, 2.5),
    ],
    columns=["smoker", "quit", "years"],
)
CHAIN = {"quit": {"applies": {"smoker": ["yes"]}}, "years": {"applies": {"quit": "yes"}}}


def test_an_answer_implies_its_missing_parents_along_a_chain():
    encoded = infer(SURVEY, CHAIN).encode(SURVEY)
    assert encoded.low[6].tolist() == encoded.high[6].tolist() == [1, 1, 2.5]
    assert encoded.wanted[2:].tolist() == [[0, 0, 0], [0, 0, 0], [0, 1, 1], [1, 1, 1], [0, 0, 0]]


@pytest.mark.parametrize(
    ("drawn", "expected"),
    [([1, 1, 2], ["yes", "yes", 2]), ([1, 0, 2], ["yes", "no", ""]), ([0, 1, 2], ["no", "", ""])],
)
def test_each_imputation_decides_what_applies(drawn, expected):
    schema, numbers = reloaded(infer(SURVEY, CHAIN)), np.tile(drawn, (7, 1))
    rows = schema.complete(SURVEY, numbers).to_numpy(object, na_value="").tolist()
    assert rows[5] == expected
    assert [rows[2], rows[3], rows[6]] == [["yes", "no", ""], ["no", "", ""], ["yes", "yes", 2.5]]
    assert schema.build(numbers).to_numpy(object, na_value="")[0].tolist() == expected


def test_a_range_narrows_a_numeric_parent():
    table = pd.DataFrame({"age": [10, 30, 50, None, None], "pay": [None, 1.5, 2.5, 3.5, None]})
    spec = {"pay": {"applies": {"age": {"min": 18}}}}
    assert intervals(table, spec)[3:] == [(18, INF), (-INF, INF)]
    filled = infer(table, spec).complete(table, np.full((5, 2), 5.0))
    assert filled["age"].tolist() == [10, 30, 50, 18, 5]
    assert filled["pay"].isna().tolist() == [True, False, False, False, True]


def test_a_nominal_parent_with_several_applying_levels_never_contradicts_an_answer():
    work = ["employed", "retired", "self-employed", None] * 30
    table = pd.DataFrame({"work": work, "hours": [40.5, None, 55.5, 20.5] * 30})
    spec = {"hours": {"applies": {"work": ["employed", "self-employed"]}}}
    filled = completed(table, spec)
    assert set(filled["work"][3::4]) == {"employed", "self-employed"}
    assert filled["hours"].equals(table["hours"])


def test_several_parents_must_all_apply():
    table = pd.DataFrame({"a": [1, 1, 0, 1, 1], "b": [1, 0, 1, 1, 1], "x": [*[None] * 3, 1.5, 2.5]})
    filled = completed(table, {"x": {"applies": {"a": [1], "b": [1]}}})
    assert filled["x"].isna().tolist() == [False, True, True, False, False]


def test_an_answer_where_none_applies_is_refused():
    table = SURVEY.assign(years=SURVEY["years"].where(SURVEY.index != 3, 4.5))
    with pytest.raises(TableError, match=r"'quit' has or implies.*'smoker' is 'no' \(row 3\)"):
        draws(infer(table, CHAIN), table)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"quit": {"applies": {"smokes": ["yes"]}}}, "Did you mean 'smoker'"),
        ({"quit": {"applies": {"smoker": ["Yes"]}}}, "no level 'Yes'. Did you mean 'yes'"),
        ({"quit": {"applies": {"smoker": {"min": 1}}}}, "holds no numbers"),
        ({**CHAIN, "smoker": "ignore"}, "which is not modelled"),
        ({**CHAIN, "smoker": {"applies": {"quit": ["yes"]}}}, "in a circle"),
    ],
)
def test_a_skip_pattern_that_cannot_hold_is_refused(spec, message):
    with pytest.raises(GmcjaxError, match=message):
        infer(SURVEY, spec)
