"""The verdict on an ensemble of chains, against series whose law is known."""

import numpy as np
import pandas as pd
import pytest

import gmcjax as gx
from gmcjax.gmc.checks.drift import Drift
from gmcjax.gmc.checks.information import slowing
from gmcjax.gmc.checks.verdict import Findings, verdict
from gmcjax.gmc.model.options import Options
from gmcjax.inference.results import Draws

CHAINS, DRAWS, QUANTITIES = 10, 40, 60


def series(seed, chains=CHAINS):
    """Stationary autoregressions of variance 1."""
    x = np.random.default_rng(seed).normal(size=(DRAWS, chains, QUANTITIES))
    for t in range(1, DRAWS):
        x[t] = 0.7 * x[t - 1] + 0.51**0.5 * x[t]
    return x.swapaxes(0, 1)


def judged(x, findings=None):
    draws = Draws({"q": x}, {"q": ("i",)}, {"i": [str(i) for i in range(x.shape[2])]})
    return verdict(draws, Options(chains=len(x), draws=DRAWS), findings or Findings())


def shifted(x, size):
    return x + size * (np.arange(DRAWS) >= DRAWS // 2)[:, None]


@pytest.mark.parametrize("size", [0, 0.4])
def test_the_squared_drift_is_estimated_without_the_chains_noise(size):
    found = [Drift.of(shifted(series(seed), size).transpose(2, 0, 1)).square for seed in range(200)]
    # Each quantity's sd is estimated too, from about 70 independent draws.
    exact = size**2 / (1 + size**2 / 4)
    assert abs(np.mean(found) - exact) < 4 * np.std(found) / 200**0.5 + exact * 2 / 70


def test_chains_may_keep_apart_if_they_are_many():
    def apart(chains):
        return series(0, chains) + 2 * np.random.default_rng(1).normal(size=(chains, 1, QUANTITIES))

    many, few = judged(apart(10)), judged(apart(4))
    assert many.ok and many.table.r_hat.min() > 1.1
    assert "R-hat" in few.problems[0] and not few.converged


def test_a_shared_drift_fails_whether_it_is_broad_or_in_one_quantity():
    assert np.mean([judged(series(seed)).ok for seed in range(40)]) >= 0.9
    assert not judged(shifted(series(0), 0.3)).converged
    [problem] = judged(shifted(series(0), 3.0 * (np.arange(QUANTITIES) == 7))).problems
    assert "most in q[7] +" in problem


def test_a_misfit_is_negative_but_asks_for_no_longer_run():
    found = judged(series(0), Findings(misfits=["It misses a and b."]))
    assert found.converged and not found.ok
    assert "It misses a and b." in str(found) and "extend" not in str(found)


@pytest.mark.parametrize("share", [0.3, 0.7])
def test_gaps_slow_a_run_by_the_share_of_information_that_they_take(share):
    """With unrelated columns, 1 + B / W is all the rows over the observed ones."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1000, 2)), columns=["x", "y"])
    table.loc[: 1000 * share - 1, "y"] = np.nan
    fit = gx.fit_gmc(table, seed=0, components=1, sweeps=800)
    # A variance from the quartiles of 400 draws has a relative error of 0.12.
    ratio = (slowing(fit._training.chains)[1] - 1) / (share / (1 - share))
    assert abs(np.log(ratio)) < 4 * 0.12 and fit.diagnose().ok
    short = gx.fit_gmc(table, seed=0, components=1, sweeps=60).diagnose()
    assert not short.converged and "gaps in y" in str(short)


def test_a_question_under_a_skip_pattern_is_judged_by_its_fills_alone():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 300)).cumsum(0)
    smokes = rng.random(300) < 0.5
    amount = np.where(smokes & (rng.random(300) < 0.8), np.exp(y / 2), np.nan)
    table = pd.DataFrame({"x": x, "smokes": np.where(smokes, "yes", "no"), "amount": amount})
    fit = gx.fit_gmc(table, {"amount": {"applies": {"smokes": "yes"}}}, seed=0)
    traced = [q for q in fit.diagnose().table.index if "amount" in q]
    assert fit.diagnose().ok and traced and all(q.startswith("imputed") for q in traced)


@pytest.mark.parametrize(("share", "gaps"), [(0.5, 1), (0.01, 100)])
def test_a_yes_or_no_column_with_few_gaps_or_few_events_slows_nothing(share, gaps):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=1000), "y": 1.0 * (rng.random(1000) < share)})
    table.loc[: gaps - 1, "y"] = np.nan
    fit = gx.fit_gmc(table, seed=0, components=1)
    assert slowing(fit._training.chains)[1] < 1.5 and fit.diagnose().ok


def test_a_table_whose_only_empty_cells_are_skipped_questions_converges():
    rng = np.random.default_rng(0)
    job = rng.choice(["none", "part", "full"], 300)
    hours = np.where(job == "none", np.nan, rng.gamma(9, 3, 300))
    spec = {"hours": {"applies": {"job": ["part", "full"]}}}
    assert gx.fit_gmc(pd.DataFrame({"job": job, "hours": hours}), spec, seed=0).diagnose().ok
