"""A survey for the tests that run the sampler.

Each new shape of table costs seconds of compiling, so these tests keep to this one where they can:
three ordered columns, a nominal one of three levels, and up to 64 rows.
"""

import numpy as np
import pandas as pd

import gmcjax as gx

QUICK = {"chains": 2, "sweeps": 40, "components": 3}


def survey(rows=64, seed=0, gaps=0.15):
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 80, rows)
    table = pd.DataFrame(
        {
            "id": [f"{i:03}" for i in range(rows)],
            "age": pd.array(age, "Int64"),
            "income": np.round(np.exp(age / 20 + rng.normal(0, 0.15, rows)), 2),
            "smoker": np.resize(["no", "yes"], rows),
            "town": np.resize(["Oslo", "Rome", "Zürich"], rows),
        }
    )
    return table.mask((rng.random(table.shape) < gaps) & (table.columns != "id"))


def quick_fit(table, spec=None, **options):
    return gx.fit_gmc(table, spec, seed=0, **QUICK | options)


def quick_impute(table, spec=None, m=3, **options):
    return gx.impute(table, spec, m=m, seed=0, **QUICK | options)
