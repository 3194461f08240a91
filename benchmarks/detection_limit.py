"""Estimate the mean logarithm of a log-normal column with 30% of it below a detection limit.

Compares pooled imputations, at default settings, with substituting half the limit. The error is
measured from the population's mean and from the uncensored sample's, which leaves out the
sampling noise that no method can remove.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy.special import ndtri

import gmcjax as gx

CENSORED = 0.3
CORRELATION = 0.6


def replicate(rows: int, sd: float, seed: int) -> dict[str, float]:
    x, noise = np.random.default_rng(seed).normal(size=(2, rows))
    logs = sd * (CORRELATION * x + np.sqrt(1 - CORRELATION**2) * noise)
    limit = np.exp(sd * ndtri(CENSORED))
    table = pd.DataFrame({"x": x, "y": np.maximum(np.exp(logs), limit)})
    fit = gx.fit_gmc(table, {"y": {"censored": {"below": limit}}}, seed=seed)
    few, many = (fit.impute(m=m).pool(mean_logarithm).iloc[0] for m in (10, 100))
    return {
        "gmcjax, m = 10": few["estimate"],
        "gmcjax, m = 100": many["estimate"],
        "half the limit": np.where(logs < np.log(limit), np.log(limit / 2), logs).mean(),
        "uncensored": logs.mean(),
        "covered": float(few["low"] < 0 < few["high"]),
    }


def mean_logarithm(table: pd.DataFrame) -> tuple[float, float]:
    logs = np.log(table["y"])
    return logs.mean(), logs.sem() ** 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--replicates", type=int, default=20)
    parser.add_argument("--sd", type=float, nargs="+", default=[0.5, 1, 2], help="of the logarithm")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", gx.ConvergenceWarning)
    for sd in arguments.sd:
        seeds = range(arguments.replicates)
        runs = pd.DataFrame([replicate(arguments.rows, sd, seed) for seed in seeds])
        errors = runs.drop(columns="covered")
        own = errors.sub(runs["uncensored"], axis=0)
        figures = {
            "bias": own.mean(),
            "se of bias": own.sem(),
            "rms from sample": (own**2).mean() ** 0.5,
            "rms from population": (errors**2).mean() ** 0.5,
        }
        print(f"\nsd {sd}: 95% intervals cover {runs['covered'].mean():.2f}")
        print(pd.DataFrame(figures).round(4).to_string(), flush=True)


if __name__ == "__main__":
    main()
