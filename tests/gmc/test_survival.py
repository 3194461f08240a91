"""Covariates are imputed under a Cox model where a table has a follow-up time and its event."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from statsmodels.duration.hazard_regression import PHReg

import gmcjax as gx
from gmcjax.gmc.posterior.outcomes.covariates import Covariates
from gmcjax.gmc.posterior.outcomes.hazards import Cox
from gmcjax.spec.learned import parse_learned
from gmcjax.tables.infer.follow_up import find_follow_up
from gmcjax.tables.infer.schema import infer_schema


def follow_up(rng, log_hazard):
    """Return times, and causes: 0 for censored, 1 for the event and 2 for a competing one."""
    n = len(log_hazard)
    ends = [rng.uniform(0, 3, n), rng.exponential(np.exp(-log_hazard)), rng.exponential(5, n)]
    return np.min(ends, 0), np.argmin(ends, 0)


def schema_of(table, spec=None):
    return infer_schema(table, parse_learned(spec))


@pytest.mark.parametrize(("per_unit", "slack"), [(1e9, 0.05), (20, 0.2)])
def test_the_hazards_are_those_of_statsmodels_on_the_exact_times(per_unit, slack):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 3))
    time, cause = follow_up(rng, x @ [0.7, -0.4, 0])
    study_ends, cause = time > 2, cause * (time <= 2)
    cox = Cox(np.where(study_ends, 3 * per_unit, np.ceil(time * per_unit)), cause)
    draws = np.array([cox.draw(rng, x).coefficient for _ in range(200)])
    for k in range(3):
        oracle = PHReg(time, x, (cause == k) & ~study_ends).fit()
        assert (abs(cox.mode(k, x)[0] - oracle.params) < slack * oracle.bse).all()
        assert draws[:, k].std(0) == pytest.approx(oracle.bse, rel=4 / 400**0.5)


def test_the_baseline_is_the_true_one_at_the_rows_own_times():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(8000, 1))
    time, cause = follow_up(rng, 0.8 * x[:, 0])
    middle = (time > 0.3) & (time < 1)
    drawn = Cox(time, cause).draw(rng, x).cumulative[1:, middle]
    assert drawn == pytest.approx(np.outer([1, 0.2], time[middle]), rel=0.2)


def test_a_covariate_that_fixes_the_order_of_the_times_leaves_the_draws_finite():
    time = np.arange(300.0)
    x = np.column_stack([time / 30, time / 30, time % 2])
    law = Cox(time, time % 2).draw(np.random.default_rng(0), x)
    assert np.isfinite(law.log_likelihood(1000 * x[None], np.arange(300))).all()


def test_the_design_spans_levels_values_and_a_product_that_matters():
    rng, n = np.random.default_rng(2), 2000
    a, b, c = rng.normal(size=(3, n))
    table = pd.DataFrame({"a": a, "b": np.exp(b), "c": c, "g": rng.choice([*"xyz"], n)})
    schema = schema_of(table)
    numbers = schema.numbers(table)
    covariates = Covariates.learn(schema, numbers, range(4))
    hazards = Cox(*follow_up(rng, 0.5 * a * c)).draw(None, x := covariates(numbers))
    expected = hazards.expected(x)
    x = covariates.with_products(x, hazards.ended - expected, expected)(numbers)
    assert x.shape[1] < 10
    design = np.column_stack([np.ones(n), x])
    for wanted in [a, b, np.exp(b), table.g == "x", table.g == "y", a * c]:
        unexplained = np.linalg.lstsq(design, wanted := np.array(wanted, float))[1]
        assert unexplained < 0.02 * n * wanted.var()


def test_a_question_that_a_candidate_skips_counts_for_nothing():
    table = pd.DataFrame({"smokes": ["no", "yes"] * 50, "packs": np.arange(100) / 7})
    table["packs"] = table.packs.where(table.smokes == "yes")
    schema = schema_of(table, {"packs": {"applies": {"smokes": "yes"}}})
    covariates = Covariates.learn(schema, schema.numbers(table), [1])
    skipped, asked = covariates(np.array([[0, 13.0], [1, 13.0]]))
    assert not skipped.any() and asked.all()


@pytest.mark.parametrize(
    ("time", "event", "levels", "found"),
    [
        ("time", "status", [1, 2], True),
        ("futime", "fustat", [0, 1], True),
        ("OS_MONTHS", "OS_STATUS", ["0:LIVING", "1:DECEASED"], True),
        ("followUpDays", "censored", [False, True], True),
        ("AVAL time", "CNSR", [0, 1], True),
        ("years", "result", ["alive", "dead", "moved"], True),
        ("time to stroke", "stroke", ["no", "yes"], True),
        ("tenure", "Churn", ["No", "Yes"], True),
        ("time", "marital_status", ["single", "married"], False),
        ("year", "event", [0, 1], False),
        ("age_years", "died", [0, 1], False),
        ("time", "status", range(30), False),
    ],
)
def test_the_pair_is_found_by_names_and_levels(time, event, levels, found):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"sex": rng.integers(2, size=200), "weight": rng.gamma(9, size=200)})
    table[event], table[time] = rng.choice(levels, 200), rng.exponential(300, 200).round()
    assert find_follow_up(schema_of(table).modelled) == ((3, 2) if found else None)


def test_each_time_goes_with_its_own_event_and_is_never_negative():
    rng = np.random.default_rng(0)
    times = {name: rng.exponential(size=99) for name in ("wait_time", "pfs_time", "os_time")}
    events = {name: rng.integers(2, size=99) for name in ("pfs_event", "os_event")}
    table = pd.DataFrame(times | events)
    assert find_follow_up(schema_of(table).modelled) in [(1, 3), (2, 4)]
    signed = pd.DataFrame({"time": rng.normal(size=99), "status": table.os_event})
    assert find_follow_up(schema_of(signed).modelled) is None


@pytest.fixture(scope="module")
def cohort():
    """Half of `marker` and `late` is missing, and a few of the outcomes."""
    rng, n = np.random.default_rng(3), 2000
    a, b = rng.normal(size=(2, n))
    late = rng.random(n) < 0.4
    time, cause = follow_up(rng, 0.4 * a + 0.8 * b + 0.9 * late - 1)
    columns = {"days": np.ceil(365 * time), "status": cause, "a": a, "marker": np.exp(b / 2)}
    whole = pd.DataFrame(columns | {"late": late.astype(float)})
    chance = pd.Series({"days": 0.01, "status": 0.01, "a": 0, "marker": 0.5, "late": 0.5})
    return whole, whole.mask(rng.random(whole.shape) < chance.to_numpy())


@pytest.fixture(scope="module")
def fit(cohort):
    return gx.fit_gmc(cohort[1], seed=0, sweeps=300, chains=2, components=4)


@pytest.fixture(scope="module")
def tables(fit):
    return list(fit.impute(m=6))


def log_hazard_ratios(table):
    x = np.column_stack([table.a, 2 * np.log(table.marker), table.late])
    return PHReg(table.days.to_numpy(), x, (table.status == 1).to_numpy()).fit()


def test_pooled_hazard_ratios_are_those_of_the_complete_table(cohort, fit, tables):
    def pooled(tables):
        return np.mean([log_hazard_ratios(table).params for table in tables], 0)

    complete = log_hazard_ratios(cohort[0])
    # With half the information missing, the two differ by about one standard error.
    assert (abs(pooled(tables) - complete.params) < 2.5 * complete.bse).all()
    plain = replace(fit, options=replace(fit.options, terms=False))
    # The mixture alone shrinks the marker's. For a yes-or-no risk one table cannot show that.
    assert pooled(plain.impute(m=6))[1] < 0.96 * pooled(tables)[1]
    assert "hazard" not in plain.terms.kind.tolist()


def test_the_terms_show_the_model_and_observed_cells_stay(cohort, fit, tables):
    rows = fit.terms.query("kind == 'hazard'")
    assert rows[["column", "term", "probability"]].to_numpy().tolist() == [
        ["Surv(days, status)", name, 1] for name in ("marker", "late")
    ]
    assert not tables[0].isna().any(axis=None)
    assert_frame_equal(tables[0].mask(cohort[1].isna()), cohort[1])


def test_a_loaded_fit_gives_the_same_tables_and_another_seed_others(fit, tmp_path):
    fit.save(tmp_path / "fit.nc", rows=True)
    first = fit.impute(m=1)[0]
    assert_frame_equal(gx.load(tmp_path / "fit.nc").impute(m=1)[0], first)
    assert not fit.impute(m=1, seed=1)[0].equals(first)


def test_a_column_that_follows_from_the_time_is_left_to_the_mixture(cohort):
    whole, gappy = cohort
    visits = np.sqrt(whole.days) + np.random.default_rng(0).normal(0, 0.3, len(whole))
    table = gappy.assign(a=visits.mask(whole.index % 4 == 0))
    fit = gx.fit_gmc(table, seed=0, sweeps=300, chains=2, components=4)
    assert fit.terms.query("kind == 'hazard'").set_index("term").probability["a"] == 0
    plain = replace(fit, options=replace(fit.options, terms=False))
    assert fit.impute(m=1)[0].a.equals(plain.impute(m=1)[0].a)
