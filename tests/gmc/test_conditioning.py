"""Margins and given values in tables with skip patterns, limits, unused levels and constants."""

import numpy as np
import pandas as pd
import pytest

import gmcjax as gx
from tests.tables.samples import quick_fit


@pytest.fixture(scope="module")
def fit():
    rng = np.random.default_rng(0)
    rating, town = rng.integers(1, 6, 64), np.resize([*"abc"], 64)
    table = pd.DataFrame(
        {
            "rating": rating,
            "lead": np.exp(rating / 2 + rng.normal(0, 0.3, 64)).clip(3),
            "rent": np.where(town != "b", 100 * rating + rng.normal(0, 20, 64), np.nan),
            "town": pd.Categorical(town, [*"abcd"]),
            "site": "A",
        }
    )
    spec = {"lead": {"censored": {"below": 3}}, "rent": {"applies": {"town": ["a", "c"]}}}
    return quick_fit(table, spec)


def test_thresholds_may_lie_between_levels_and_at_a_limit(fit):
    draws = fit.margin("rating", [0, 2, 2.6, 9]).draws
    assert np.allclose(draws[:, [0, 3]], [0, 1]) and np.array_equal(draws[:, 1], draws[:, 2])
    assert fit.margin("lead", [3]).observed == pytest.approx((fit.table.lead == 3).mean())


def test_the_margin_of_a_question_is_over_the_rows_that_it_applies_to(fit):
    asked = fit.simulate(20_000, seed=0).rent.dropna()
    assert fit.margin("rent", [300]).draws.mean() == pytest.approx((asked <= 300).mean(), abs=0.04)


def test_a_given_answer_implies_that_its_question_applies(fit):
    rows = fit.simulate(64, seed=0, given={"rent": 250.0}, draws=1)
    assert (rows.rent == 250).all() and set(rows.town) == {"a", "c"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"given": {"town": "d"}}, "no fitted row had the level 'd'"),
        ({"given": {"site": "B"}}, "held only A"),
        ({"adjust": False}, "'rent' applies to some rows only"),
    ],
)
def test_what_the_fit_cannot_know_is_refused(fit, options, message):
    with pytest.raises(gx.GmcjaxError, match=message):
        fit.simulate(5, **options)
