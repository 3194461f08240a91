"""Time ten imputations under a stated analysis beside R's smcfcs (Debian: r-cran-smcfcs).

    python -m benchmarks.against_smcfcs linear logistic cox

Each tool runs in a fresh process at its defaults, one after the other, with an empty compile cache.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.timing import measure

TERMS = "a * b + c + I(c^2) + d"
OUTCOMES = {"linear": ("y", "lm"), "logistic": ("y", "logistic"), "cox": ("Surv(time, y)", "coxph")}
OURS = """
import os, sys, pandas as pd, gmcjax as gx
os.chdir(sys.argv[2])
tables = gx.impute(pd.read_csv("table.csv"), analysis=sys.argv[1], m=10, seed=0)
pd.concat(tables).to_csv("ours.csv")
sys.exit(not tables.fit.diagnose().ok)
"""
THEIRS = """
given <- commandArgs(TRUE); setwd(given[3])
library(survival); table <- read.csv("table.csv"); set.seed(0)
method <- unname(ifelse(colSums(is.na(table)) > 0, "norm", ""))
fit <- smcfcs::smcfcs(table, given[2], given[1], method, m = 10)
write.csv(do.call(rbind, fit$impDatasets), "theirs.csv")
"""


def draw(family: str, n: int) -> pd.DataFrame:
    """Five correlated covariates, of which three lose a quarter of their cells."""
    rng = np.random.default_rng(0)
    t = pd.DataFrame(rng.normal(0, 0.5, (n, 1)) + rng.normal(0, 0.87, (n, 5)), columns=[*"abcde"])
    eta = 0.4 * (t.a + t.b + t.d + t.a * t.b) + 0.3 * (t.c**2 - 1)
    event, end = rng.exponential(np.exp(-eta)), rng.uniform(0, 2, n)
    outcome = {
        "linear": {"y": eta + rng.normal(size=n)},
        "logistic": {"y": rng.binomial(1, expit(eta))},
        "cox": {"time": np.minimum(event, end), "y": (event < end) * 1},
    }
    gaps = {name: t[name].mask(rng.random(n) < expit(-1.2 + 0.7 * t.d)) for name in "abc"}
    return t.assign(**gaps, **outcome[family])


def seconds(command: list[str], folder: str) -> float:
    cost = measure([*command, folder], timeout=3600)
    if cost.failure:
        sys.exit(f"{command[0]} failed: {cost.failure}")
    return cost.wall


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(OUTCOMES))
    parser.add_argument("--rows", type=int, default=5000)
    arguments = parser.parse_args()
    for family in arguments.families:
        outcome, kind = OUTCOMES[family]
        with tempfile.TemporaryDirectory() as folder:
            draw(family, arguments.rows).to_csv(Path(folder, "table.csv"), index=False)
            ours = seconds([sys.executable, "-c", OURS, f"{outcome} ~ {TERMS}"], folder)
            theirs = seconds(["Rscript", "-e", THEIRS, f"{outcome} ~ {TERMS}", kind], folder)
        print(
            f"{family}: {ours:.1f} s against {theirs:.1f}, {theirs / ours:.1f} times as fast",
            flush=True,
        )
