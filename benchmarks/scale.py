"""Time per sweep, peak memory and time to converge on long and wide tables.

    python -m benchmarks.scale                  # 10,000 to a million rows of 20 columns
    python -m benchmarks.scale --converge 600   # default runs, doubled for up to 600 seconds
    python -m benchmarks.scale --rows 5000 --columns 200 --converge 0

Each size runs in a process of its own.
"""

import argparse
import json
import sys
import time
import warnings
from typing import Any
from unittest.mock import patch

import jax
import numpy as np
import pandas as pd

import gmcjax as gx
from benchmarks.timing import markdown, measure, timed
from gmcjax.gmc.checks import stopping

SHORT = 10  # Sweeps: at a million rows the chains then keep as many tables as they ever do.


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


def seconds_per_sweep(table: pd.DataFrame, device: Any = None, chains: int = 1) -> float:
    """Time further sweeps, less the fixed cost of a call."""
    fit = gx.fit_gmc(table, seed=0, chains=chains, sweeps=2, draws=1, devices=device)
    more = 4
    while True:
        short, long = (
            min(timed(lambda n=n: fit.extend(n))[1].wall for _ in range(2)) for n in (1, 1 + more)
        )
        if long > max(1, 2 * short):
            return (long - short) / more / chains
        more *= 4


def one(rows: int, columns: int, converge: float | None) -> dict[str, Any]:
    warnings.simplefilter("ignore", gx.ConvergenceWarning)
    table, start = mixed_table(rows, columns), time.perf_counter()
    # A short run is the default one, judged early and doubled once.
    short = {"FIRST_SWEEPS": SHORT, "MOST_SWEEPS": 2 * SHORT}
    with patch.dict(vars(stopping), short if converge is None else {}):
        fit = gx.fit_gmc(table, seed=0)
    while converge and not fit.diagnose().ok and 2 * (time.perf_counter() - start) < converge:
        print(f"{fit.sweeps:,} sweeps: {fit.diagnose()}", file=sys.stderr)
        fit = fit.extend()
    assert all(one.notna().all(axis=None) for one in fit.impute(m=10).stream())
    found = {"Sweeps": fit.sweeps, "Seconds": round(time.perf_counter() - start)}
    if converge is not None:
        r_hat = fit.diagnose().table["r_hat"]
        found |= {"Converged": fit.diagnose().ok, "Largest R-hat": f"{r_hat.max():.2f}"}
        return found | {"Over 1.1": f"{(r_hat > 1.1).sum()} of {len(r_hat)}"}
    del fit
    return found | {"Milliseconds a sweep": round(1000 * seconds_per_sweep(table), 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[10**4, 10**5, 10**6])
    parser.add_argument("--columns", type=int, default=20)
    parser.add_argument("--converge", type=float, metavar="SECONDS")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.here:
        print(json.dumps(one(arguments.rows[0], arguments.columns, arguments.converge)))
        return
    results = []
    for rows in arguments.rows:
        command = [
            sys.executable,
            "-m",
            "benchmarks.scale",
            *sys.argv[1:],
            "--here",
            "--rows",
            rows,
        ]
        if (cost := measure(command, timeout=86_400)).failure:
            sys.exit(f"{rows:,} rows: {cost.failure}")
        peak = {"Peak megabytes": round(cost.megabytes)}
        results.append({"Rows": f"{rows:,}"} | json.loads(cost.output) | peak)
    print(f"{arguments.columns} columns on {jax.default_backend()}\n")
    print(markdown(list(results[0]), (result.values() for result in results)))


if __name__ == "__main__":
    main()
