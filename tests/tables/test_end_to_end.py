"""The table layer and the sampler together, through `gx.impute` and `fit.simulate`."""

import jax
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

import gmcjax as gx
from tests.tables.codec.test_fidelity import HOLDERS, column_of
from tests.tables.samples import quick_fit, quick_impute, survey

SURVEY, FULL = survey(), survey(gaps=0)


def assert_only_gaps_changed(table, filled):
    assert filled.index.identical(table.index)
    assert filled.columns.identical(table.columns)
    assert filled.dtypes.tolist() == table.dtypes.tolist()
    for j in range(table.shape[1]):
        seen = np.flatnonzero(table.iloc[:, j].notna())
        assert_series_equal(filled.iloc[seen, j], table.iloc[seen, j], check_exact=True)
        assert np.all(filled.iloc[:, j].notna())


def test_every_dtype_survives_the_sampler(unoptimized):
    rng = np.random.default_rng(0)
    columns = [
        column_of(holder, [None if rng.random() < 0.15 else int(i) for i in rng.permutation(40)])
        for holder in HOLDERS
    ]
    labels = pd.Index([0, ("a", 1), 2.5, "twice", "twice", *list(HOLDERS)[5:]], tupleize_cols=False)
    table = pd.concat(columns, axis=1).set_axis(labels, axis=1).set_axis(["same"] * 40)
    before = table.copy()
    with pytest.warns(gx.GmcjaxWarning, match="Empty text counts as a level"):
        tables = quick_impute(table, m=2, factors=3)
    assert_frame_equal(table, before, check_exact=True)
    for filled in tables:
        assert_only_gaps_changed(table, filled)
    assert tables.fit.simulate(20, seed=0).dtypes.tolist() == table.dtypes.tolist()


AWKWARD = {
    "constant": SURVEY.assign(same=SURVEY["income"] * 0 + 2.5),
    "duplicated": SURVEY.assign(age=SURVEY["income"]),
    "collinear": SURVEY.assign(smoker=(FULL["age"] + FULL["income"]).astype(float)),
    "level seen once": SURVEY.assign(town=["Bern", None, *["Oslo", "Rome"] * 31]),
    "empty row": SURVEY.drop(columns="id").reindex([-1, *range(63)]),
    "no gaps": FULL,
    "more columns than rows": pd.DataFrame(
        {"a": [1.5, 2.5, None, 4], "b": [9, 3, 5, None], "c": [None, 0.1, 0.3, 0.2]}
        | {"d": pd.Categorical(["x", "y", "z", "x"]), "e": 1}
    ),
}


@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.filterwarnings("ignore:Nothing is observed in", "ignore:Some columns are identical")
def test_an_awkward_table_is_filled_and_simulated(name):
    tables = quick_impute(AWKWARD[name])
    for filled in tables:
        assert_only_gaps_changed(AWKWARD[name], filled)
    assert tables.fit.simulate(50, seed=0).notna().all().all()


@pytest.mark.parametrize("table", [pd.DataFrame({"a": [1.5]}), pd.DataFrame({"a": [2, None, 2]})])
def test_a_table_with_nothing_to_model_is_filled_or_refused_by_name(table):
    with pytest.raises(gx.GmcjaxError, match="'a'"):
        quick_impute(table)


def test_a_column_with_nothing_observed_is_carried_through():
    with pytest.warns(gx.GmcjaxWarning, match="'blank' .*nothing is observed"):
        filled = quick_impute(SURVEY.assign(blank=np.nan))[0]
    assert filled.columns[filled.isna().any()].tolist() == ["blank"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (SURVEY.replace({"income": {SURVEY["income"].max(): np.inf}}), "'income'.* is infinite"),
        (pd.DataFrame(np.arange(3003).reshape(3, 1001) + 0.5), "1,000"),
    ],
    ids=["infinity", "too wide"],
)
def test_a_refusal_comes_before_compiling(table, message):
    with jax.no_tracing(True), pytest.raises(gx.GmcjaxError, match=message):
        quick_impute(table)


def test_identifiers_reach_neither_synthetic_rows_nor_a_saved_fit(tmp_path):
    table = SURVEY.assign(id="secret" + SURVEY["id"], remark=[f"secret {i} x" for i in range(64)])
    fit = quick_fit(table)
    assert fit.kinds.loc[["id", "remark"], "kind"].tolist() == ["ignore", "ignore"]
    assert_only_gaps_changed(table, fit.impute(m=1)[0])
    assert fit.simulate(50, seed=0).columns.tolist() == ["age", "income", "smoker", "town"]
    fit.save(tmp_path / "fit.nc")
    assert b"secret" not in (tmp_path / "fit.nc").read_bytes()


def test_bounds_hold_where_the_model_would_pass_them():
    old = FULL["age"] > 60
    table = FULL.assign(income=FULL["income"].mask(old))
    top = table["income"].max() + 1
    assert quick_impute(table).long()["income"].max() > top
    tables = quick_impute(table, {"income": {"bounds": [0, top]}})
    assert tables.long()["income"].max() <= top
    assert tables.fit.simulate(500, seed=0)["income"].between(0, top).all()


def test_a_column_that_is_not_filled_still_predicts():
    tables = quick_impute(SURVEY, {"age": {"fill": False}}, m=10, sweeps=200)
    assert all(filled["age"].equals(SURVEY["age"]) for filled in tables)
    asked = SURVEY["income"].isna() & SURVEY["age"].notna()
    fills = np.mean([np.log(filled["income"][asked]) for filled in tables], axis=0)
    assert np.corrcoef(fills, SURVEY["age"][asked].astype(float))[0, 1] > 0.9


def test_censored_cells_are_drawn_inside_their_intervals():
    low, high = FULL["income"].quantile([0.2, 0.8]).round(2)
    table = FULL.assign(income=FULL["income"].clip(low, high))
    tables = quick_impute(table, {"income": {"censored": {"below": low, "above": high}}})
    under, over = table["income"] == low, table["income"] == high
    for income in (filled["income"] for filled in tables):
        assert income[under].between(0, low, inclusive="right").all()
        assert (income[over] >= high).all()
        assert min(income[under].nunique(), income[over].nunique()) > 8
        assert income[~under & ~over].equals(table["income"][~under & ~over])


def test_a_detection_limit_beats_substituting_half_of_it():
    table = survey(1000, gaps=0)
    logs = np.random.default_rng(1).normal(0, 2, 1000)
    limit = np.exp(np.quantile(logs, 0.3))
    table["income"] = np.maximum(np.exp(logs), limit)
    tables = quick_impute(table, {"income": {"censored": {"below": limit}}}, m=20, sweeps=200)
    pooled = tables.pool(lambda t: (np.log(t["income"]).mean(), np.log(t["income"]).sem() ** 2))
    halved = np.where(logs < np.log(limit), np.log(limit / 2), logs).mean()
    assert abs(pooled["estimate"].iloc[0] - logs.mean()) < abs(halved - logs.mean()) / 2


def test_a_question_is_filled_exactly_where_it_applies():
    table = SURVEY.assign(income=SURVEY["income"].where(FULL["smoker"] == "yes"))
    implied = table["smoker"].isna() & table["income"].notna()
    undecided = table["smoker"].isna() & table["income"].isna()
    assert implied.any()
    tables = quick_impute(table, {"income": {"applies": {"smoker": ["yes"]}}}, m=10)
    for filled in [*tables, tables.fit.simulate(200, seed=0)]:
        assert filled["income"].notna().tolist() == (filled["smoker"] == "yes").tolist()
    assert {answer for t in tables for answer in t["smoker"][implied]} == {"yes"}
    assert {answer for t in tables for answer in t["smoker"][undecided]} == {"no", "yes"}
