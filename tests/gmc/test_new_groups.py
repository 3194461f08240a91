"""The rows of a group that the fit has not seen inform each other's gaps."""

import numpy as np
import pandas as pd
import pytest

import gmcjax as gx
from gmcjax.gmc.model.encoding import NEW, Encoding, Grouping
from gmcjax.gmc.posterior.new_groups import new_members, rows_together

BETWEEN, NOISE, VISITS = 1.0, 0.6, 6


def people(seed, count, key, slope=0.0):
    rng, (who, visit) = np.random.default_rng(seed), np.divmod(np.arange(count * VISITS), VISITS)
    level, pace = rng.normal(size=(2, count))[:, who]
    y = BETWEEN * level + slope * pace * (visit - 2.5) + rng.normal(0, NOISE, len(who))
    return pd.DataFrame({key: [f"{'AB'[seed]}{k}" for k in who], "visit": visit, "y": y})


def fills_of_last_visits(key, slope):
    """Return new people's earlier values, and the imputations of their last."""
    fit = gx.fit_gmc(people(0, 200, key, slope), seed=0, sweeps=300, chains=2, components=2)
    assert fit.groupings == [key]
    new = people(1, 64, key, slope)
    last = new.visit == VISITS - 1
    shuffled = new.assign(y=new.y.mask(last)).sample(frac=1, random_state=0)
    tables = fit.impute(shuffled, m=20, unseen="gap")
    fills = np.array([table.y.sort_index()[last] for table in tables])
    return new.y[~last].to_numpy().reshape(64, -1), fills


@pytest.mark.parametrize(("key", "slope"), [("patient_id", 0), ("ward", 0), ("patient_id", 0.5)])
def test_a_last_visit_has_the_law_of_the_mixed_model(key, slope):
    earlier, fills = fills_of_last_visits(key, slope)
    time = slope * (np.arange(VISITS) - 2.5)
    covariance = BETWEEN**2 + np.outer(time, time) + NOISE**2 * np.eye(VISITS)
    weight = np.linalg.solve(covariance[:-1, :-1], covariance[:-1, -1])
    variance = covariance[-1, -1] - weight @ covariance[:-1, -1]
    assert fills.var(0, ddof=1).mean() == pytest.approx(variance, rel=0.25)
    # The mean of 20 fills alone is off by 0.05 of that variance.
    assert np.mean((fills.mean(0) - earlier @ weight) ** 2) < 0.15 * variance


def test_only_groups_with_several_rows_and_a_gap_are_drawn_together():
    keys = np.array([[5, 0, 7, 5, NEW, NEW, 8, 8, 0, np.inf]]).T
    encoding = Encoding((), (Grouping(0, np.arange(3.0)),))
    member = new_members(encoding, np.where(np.isinf(keys), -np.inf, keys), keys)
    gappy = np.isin(np.arange(10), [0, 1, 2, 4, 5, 9])
    assert rows_together(member, gappy).tolist() == [0, 3]
