"""How often the verdict is right: on a true sparse linear model, and with a curve added."""

import sys
import warnings
from collections import Counter

import numpy as np
import pandas as pd

import gmcjax as gx

# Rows, predictors, and the sizes of the linear part and of the curve, in noise deviations.
CASES = [(100, 1, 0, 0), (100, 5, 0, 0), (100, 1, 1, 0), (100, 5, 1, 0), (100, 10, 1, 0)]
CASES += [(100, 5, 1, 1), (100, 5, 1, 2)]


def simulate(rows: int, predictors: int, linear: float, curve: float, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, predictors))
    y = linear * x[:, :2].sum(1) + curve * (x[:, 0] ** 2 - 1) / 2**0.5 + rng.normal(size=rows)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def main(tables: int) -> None:
    warnings.simplefilter("ignore", gx.GmcjaxWarning)
    print(
        "rows predictors linear curve | good unclear poor | truth first, by type 1 and 2 | median"
    )
    for case in CASES:
        results = [gx.dprob.compare(simulate(*case, seed), "y") for seed in range(tables)]
        verdicts = [result.verdict() for result in results]
        grades = Counter(verdict.grade for verdict in verdicts)
        truth = ("x0", "x1")[: case[1] if case[2] else 0]
        first = [sum(r.best(1, k)["predictors"].item() == truth for r in results) for k in (1, 2)]
        counts = (grades[grade] for grade in ("good", "unclear", "poor"))
        median = np.median([verdict.log_absolute for verdict in verdicts])
        print(*case, "|", *counts, "|", *first, f"| {median:.1f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 40)
