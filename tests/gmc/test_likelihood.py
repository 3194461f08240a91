"""`log_prob` against the law that made the table, and against its own sums."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import gmcjax as gx

LAW = stats.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]])


def table(seed, n):
    rng = np.random.default_rng(seed)
    a, b = LAW.rvs(n, rng).T
    job = rng.integers(16, size=n)
    return pd.DataFrame(
        {
            "a": 50 + 10 * a,
            "b": np.exp(b).round(3),
            "visits": rng.poisson(3, n),
            "town": rng.choice([*"xyz"], n, p=[0.5, 0.3, 0.2]),
            "job": [f"j{k}" for k in job],
        }
    )


@pytest.fixture(scope="module")
def fit():
    return gx.fit_gmc(table(0, 1500), seed=0, sweeps=100, chains=2, components=2)


@pytest.mark.parametrize("gaps", [[], ["a"], ["b", "town"], ["visits", "job"]])
def test_it_is_the_true_log_density_with_the_gaps_left_out(fit, gaps):
    new = table(1, 192)
    a, b = (new.a - 50) / 10, np.log(new.b)
    exact = {
        "a": stats.norm.logpdf(a) - np.log(10),
        "b": stats.norm.logpdf(b) - b,
        "visits": stats.poisson.logpmf(new.visits, 3),
        "town": np.log(new.town.map({"x": 0.5, "y": 0.3, "z": 0.2})),
        "job": -np.log(16),
    }
    total = sum(term for name, term in exact.items() if name not in gaps)
    if not {"a", "b"} & set(gaps):
        total += LAW.logpdf(np.c_[a, b]) - stats.norm.logpdf([a, b]).sum(0)
    error = fit.log_prob(new.assign(**dict.fromkeys(gaps, np.nan))) - total
    # Each of about 100 free parameters costs half a nat in 1,500 rows, so the sd is near 0.26.
    assert abs(error.mean()) < 0.1 and error.std() < 0.4


@pytest.mark.parametrize(
    ("name", "values", "step"),
    [("town", [*"xyz"], 1), ("visits", range(14), 1), ("a", np.arange(0, 100, 0.5), 0.5)],
)
def test_summing_over_a_cell_gives_the_row_with_a_gap(fit, name, values, step):
    row = table(1, 1)
    each = pd.concat([row] * len(values)).assign(**{name: values})
    gap = fit.log_prob(row.assign(**{name: np.nan}))
    assert special.logsumexp(fit.log_prob(each)) + np.log(step) == pytest.approx(gap[0], abs=0.05)


def test_a_row_stands_alone_and_the_extremes_are_exact(fit):
    new = table(1, 70)
    assert np.allclose(fit.log_prob(new)[::-1], fit.log_prob(new[::-1]), atol=1e-4)
    assert fit.log_prob(new[:1].mask(np.ones((1, 5), bool))) == pytest.approx(0, abs=0.05)
    assert fit.log_prob(new[:1].assign(b=-0.5)) == -np.inf and fit.log_prob(new[:0]).shape == (0,)
