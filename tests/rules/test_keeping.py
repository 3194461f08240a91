"""Rules hold whatever is drawn, and known cells settle what they can."""

import json

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import stats

import gmcjax as gx
from gmcjax.rules.keeping import Rulebook
from gmcjax.tables.codec.schema import Schema
from tests.rules import tables
from tests.rules.tables import KINDS, punched, schema_of


def completed(table, schema, rng):
    """Fill from each column's observed values at random, which knows nothing of any rule."""
    low, high, _ = schema.encode(table)
    seen = [np.sort(x[x == y]) for x, y in zip(low.T, high.T, strict=True)]

    def within(values, low, high):
        first, stop = np.searchsorted(values, low), np.searchsorted(values, high, "right")
        return values.take(rng.integers(first, np.maximum(stop, first + 1)), mode="clip")

    def draw(low, high, attempt=0):
        return np.column_stack(list(map(within, seen, low.T, high.T))).clip(low, high)

    numbers = draw(low, high)
    Rulebook(schema).keep(low, high, numbers, [0], draw)
    return schema.complete(table, numbers)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("make", KINDS)
def test_any_draws_keep_the_rules_of_a_schema_that_went_through_json(make, seed):
    whole, holds = make(rng := np.random.default_rng(seed))
    schema = schema_of(punched(whole, rng))
    loaded = Schema.from_json(json.loads(json.dumps(schema.to_json(), allow_nan=False)))
    gappy = punched(whole, rng, 0.5)
    filled = completed(gappy, loaded, rng)
    assert loaded == schema and filled.notna().all(axis=None) and np.all(holds(filled))
    assert_frame_equal(filled.where(gappy.notna()), gappy)


@pytest.mark.parametrize("make", [tables.difference, tables.sum_of_items, tables.indicators])
def test_a_single_gap_in_an_identity_gets_its_true_value(make):
    whole = make(rng := np.random.default_rng(0))[0]
    hidden = rng.integers(2 * whole.shape[1], size=(len(whole), 1)) == range(whole.shape[1])
    gappy = whole.mask(hidden)
    assert np.allclose(completed(gappy, schema_of(gappy), rng), whole, rtol=0, atol=1e-9)


def test_a_derived_column_and_one_of_its_inputs_give_the_other():
    rng = np.random.default_rng(0)
    whole = pd.DataFrame(
        {"cm": rng.normal(170, 9, 30).round(), "kg": rng.normal(70, 9, 30).round(1)}
    )
    whole["bmi"] = (whole.kg / (whole.cm / 100) ** 2).round(2)
    gappy = whole.mask(np.arange(30)[:, None] % 6 == range(3))
    schema = schema_of(gappy, {"bmi": {"derived": "kg / (cm / 100) ** 2"}}, rules=False)
    assert np.allclose(completed(gappy, schema, rng), whole)


def test_a_draw_that_a_condition_rules_out_is_drawn_again_and_not_moved():
    x, y = (rng := np.random.default_rng(0)).uniform(-1, 1, (2, 6000))
    whole = pd.DataFrame({"x": x, "y": y})[x * x + y * y <= 1].reset_index(drop=True)
    gappy = whole.assign(y=whole.y.mask(whole.index % 2 == 0))
    filled = completed(gappy, schema_of(gappy, rules=["x ** 2 + y ** 2 <= 1"]), rng)[::2]
    # The draws follow the observed margin, a semicircle, within the bounds that x gives.
    law, reach = stats.semicircular(), np.sqrt(1 - filled.x**2)
    share = (law.cdf(filled.y) - law.cdf(-reach)) / (law.cdf(reach) - law.cdf(-reach))
    assert (np.abs(share - 0.5) <= 0.5).all() and stats.kstest(share, "uniform").pvalue > 1e-3


def test_dates_count_in_days_and_a_strict_order_allows_no_tie():
    whole = tables.dates(rng := np.random.default_rng(0))[0].query("closed > paid")
    rules = ["closed > paid", "paid - sent <= 14"]
    gappy = punched(whole, rng, 0.4)
    filled = completed(gappy, schema_of(gappy, rules=rules), rng)
    assert (filled.closed > filled.paid).all() and (filled.paid - filled.sent).dt.days.max() <= 14


TABLE = pd.DataFrame(
    {
        "a": [1.5, 2.25, 9.5, None],
        "b": [2.5, 3.25, 4.5, 5.75],
        "c": [4, 5.5, 14, 2],
        "t": [*"xyxy"],
    },
    index=[10, 11, 12, 13],
)


@pytest.mark.filterwarnings("ignore::gmcjax.GmcjaxWarning")
@pytest.mark.parametrize(
    ("spec", "rules", "message"),
    [
        (None, ["b >= a"], r"row 12 breaks the rule 'b >= a': a is 9.5, b is 4.5"),
        (
            {"c": {"derived": "a + b"}},
            None,
            r"row 13 breaks the rule 'c == a \+ b': b is 5.75, a is a gap",
        ),
        ({"c": {"derived": "c + a"}}, None, "uses the column itself"),
        ({"c": {"derived": 3}}, None, "must be a formula"),
        ({"a": {"fill": False}}, ["c >= a"], "'a', which is censored, not filled"),
        (None, ["bb >= a"], "no column. Did you mean 'b'"),
        (None, ["t >= a"], "holds no numbers"),
        (None, ["a + b"], "compares no columns"),
        (None, ["__import__('os')"], "not an allowed function"),
        (None, [3], "must be False or a list"),
    ],
)
def test_bad_rules_and_rows_that_break_them_are_refused(spec, rules, message):
    with pytest.raises(gx.GmcjaxError, match=message):
        gx.fit_gmc(TABLE, spec, rules=rules)


def test_a_coarse_column_leaves_a_fine_one_its_whole_range():
    whole = tables.months_and_years(rng := np.random.default_rng(0))[0]
    gappy = whole.assign(m=whole.m.mask(whole.index % 2 == 0))
    filled = completed(gappy, schema_of(gappy), rng)[::2]
    assert (filled.y == filled.m // 12).all() and (filled.m % 12).nunique() == 12


@pytest.mark.parametrize("formula", ["a * b", "a / b"])
def test_a_derived_column_is_solved_for_an_input_of_either_sign(formula):
    a, b = (rng := np.random.default_rng(0)).normal(size=(2, 90))
    whole = pd.DataFrame({"a": a, "b": b}).eval(f"c = {formula}")
    gappy = whole.mask(np.arange(90)[:, None] % 6 == range(3))
    schema = schema_of(gappy, {"c": {"derived": formula}}, rules=False)
    assert np.allclose(completed(gappy, schema, rng), whole)


def test_a_hierarchy_holds_though_its_finest_level_passes_for_an_entity():
    whole, holds = tables.towns(rng := np.random.default_rng(0))
    gappy = punched(whole, rng)
    assert holds(completed(gappy, schema_of(gappy), rng)).all()


@pytest.mark.parametrize("seed", range(4))
def test_the_days_between_dates_are_drawn_whichever_date_is_missing(seed):
    whole = tables.dates(rng := np.random.default_rng(seed))[0]
    gappy = punched(whole, rng, 0.3)
    filled = completed(gappy, schema_of(gappy), rng)
    # The days are Poisson(4). A date that was drawn first would lie months from the other.
    assert abs((filled.paid - filled.sent).dt.days.mean() - 4) < 4 * (4 / 200) ** 0.5


def test_columns_that_are_often_equal_stay_so():
    rng = np.random.default_rng(0)
    end = rng.gamma(2, 500, 1000).round() + 1
    first = np.where(rng.random(1000) < 0.5, end, (end * rng.random(1000)).round())
    gappy = pd.DataFrame({"first": first, "end": end}).assign(end=lambda t: t.end[t.index % 2 == 0])
    filled = completed(gappy, schema_of(gappy), rng)[1::2]
    assert abs((filled["first"] == filled.end).mean() - 0.5) < 4 * (0.5 / 500) ** 0.5
