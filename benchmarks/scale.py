"""Time and peak memory of ten imputations of long and wide tables, at the default settings.

    python -m benchmarks.scale                  # all three sizes, in about 20 minutes
    python -m benchmarks.scale 5000x200         # rows by columns

Each size runs in a process of its own, with an empty cache.
"""

import argparse
import json
import sys
from typing import Any

import numpy as np
import pandas as pd

import gmcjax as gx
from benchmarks.timing import markdown, measure

SIZES = ["5000x200", "100000x20", "1000000x20"]


def mixed_table(rows: int, columns: int = 20) -> pd.DataFrame:
    """Columns of five kinds in turn, from three clusters of a factor model, with 20% missing."""
    rng = np.random.default_rng(0)
    centres, loadings = rng.normal(size=(3, 4)), rng.normal(0, 0.4, (columns, 4))
    factors = centres[rng.integers(3, size=rows)] + rng.normal(size=(rows, 4))
    table = {}
    for j, loading in enumerate(loadings):
        x = factors @ loading + rng.normal(0, 0.7, rows)
        x = (x - x.mean()) / x.std()
        if j % 10 == 9:
            codes = np.argmax([x, -x, rng.normal(size=rows)], 0)
            column: Any = pd.Categorical.from_codes(codes, ["north", "south", "west"])
        elif j % 5 == 3:
            codes = np.digitize(x, [-1, 0, 0.7, 1.5])
            column = pd.Categorical.from_codes(codes, [*"edcba"], ordered=True)
        elif j % 5 == 4:
            column = pd.Categorical.from_codes((x > 0.5).astype(int), ["no", "yes"])
        else:
            column = [x, np.exp(x), rng.poisson(3 * np.exp(x / 2))][j % 5]
        table[f"x{j}"] = pd.Series(column).mask(rng.random(rows) < 0.2 * (j > 0))
    return pd.DataFrame(table)


def impute(rows: int, columns: int) -> dict[str, Any]:
    tables = gx.impute(mixed_table(rows, columns), m=10, seed=0)
    assert all(one.notna().all(axis=None) for one in tables.stream())
    verdict = tables.fit.diagnose()
    return {"Sweeps": tables.fit.sweeps, "Positive": verdict.ok, "Drift": f"{verdict.drift:.2f}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=SIZES, metavar="ROWSxCOLUMNS")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.here:
        print(json.dumps(impute(*map(int, arguments.sizes[0].split("x")))))
        return
    results = []
    for size in arguments.sizes:
        cost = measure([sys.executable, "-m", "benchmarks.scale", "--here", size], timeout=86_400)
        if cost.failure:
            sys.exit(f"{size}: {cost.failure}")
        spent = {"Seconds": round(cost.wall), "Peak megabytes": round(cost.megabytes)}
        results.append({"Size": size} | json.loads(cost.output) | spent)
    print(markdown(list(results[0]), (result.values() for result in results)))


if __name__ == "__main__":
    main()
