import numpy as np
import pandas as pd
import pytest

import gmcjax as gx


@pytest.fixture(scope="session")
def whole():
    """Five kinds of column. `y` is a curve in `x`, and `spend` has a point mass at 0."""
    rng, n = np.random.default_rng(0), 500
    x, a, b = rng.normal(size=(3, n))
    grade = np.digitize(a + rng.normal(0, 0.5, n), [-0.7, 0.5])
    return pd.DataFrame(
        {
            "x": x,
            "y": x**2 + rng.normal(0, 0.3, n),
            "a": a,
            "spend": np.where(a + b > 0, np.exp(a + b), 0),
            "visits": rng.poisson(8 * np.exp(0.6 * a)),
            "grade": pd.Categorical.from_codes(grade, ["low", "mid", "high"], ordered=True),
            "owner": np.where(b + rng.normal(size=n) > 0, "yes", "no"),
            "town": np.array(["Oslo", "Rome", "Lima"])[np.digitize(b, [-0.4, 0.4])],
        }
    )


@pytest.fixture(scope="session")
def gappy(whole):
    """`visits` goes missing where `a` is high, and the others but `a` completely at random."""
    chance = pd.DataFrame(0.15, whole.index, whole.columns)
    chance = chance.assign(a=0, visits=np.where(whole.a > 0, 0.7, 0.05))
    return whole.mask(np.random.default_rng(1).random(whole.shape) < chance)


@pytest.fixture(scope="session")
def fit(gappy):
    return gx.fit_gmc(gappy, seed=0, sweeps=800, keep_labels=True, terms=False)
