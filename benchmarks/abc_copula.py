"""The correlation of a Student-t copula by ABC on a rank correlation, and by NUTS.

A rank correlation holds less than the likelihood, so the two need not coincide. The last row is
ABC's own target, from rejection on SciPy's multivariate t.
"""

import time

import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy import stats

import gmcjax as gx

SPEC = {
    "A": {"dist": "Normal", "loc": 0, "scale": 1},
    "B": {"dist": "Exponential", "rate": 2},
    "copula": {"class": "student_t", "vars": ["A", "B"], "rho": 0.6, "misc": {"df": 4}},
}
ROWS, EPSILON = 500, 0.01


def by_scipy(table: pd.DataFrame) -> np.ndarray:
    """Ranks do not depend on the margins. The prior is cut to where a hit is possible."""
    rng, observed = np.random.default_rng(0), table.corr("spearman").iloc[0, 1]

    def hits(rho: float) -> bool:
        rows = stats.multivariate_t(shape=[[1, rho], [rho, 1]], df=4).rvs(ROWS, rng)
        return abs(np.corrcoef(rows.argsort(0).argsort(0).T)[0, 1] - observed) < EPSILON

    return np.array([rho for rho in rng.uniform(0.4, 0.85, 20_000) if hits(rho)])


def figures(rho: np.ndarray) -> str:
    return " | ".join(
        f"{x:.3f}" for x in (rho.mean(), rho.std(), *np.quantile(rho, [0.025, 0.975]))
    )


if __name__ == "__main__":
    model, prior = gx.CopulaModel(SPEC), {"copula_rho": dist.Uniform(-1, 1)}
    table = model.simulate(ROWS, seed=0)
    methods = {
        "ABC": lambda: gx.abc.smc(prior, model, table, gx.abc.rank_correlations, EPSILON, seed=0),
        "NUTS": lambda: model.fit(table, seed=0, priors=prior, chains=2, log_likelihood=False),
    }
    print("| Method | Mean | sd | 2.5% | 97.5% | Converged | CPU seconds |\n" + "|---" * 7 + "|")
    for name, run in methods.items():
        start = time.process_time()
        result = run()
        seconds, rho = time.process_time() - start, result.groups["posterior"].values["copula_rho"]
        print(f"| {name} | {figures(rho)} | {result.diagnose().ok} | {seconds:.0f} |", flush=True)
    print(f"| ABC on SciPy's t | {figures(by_scipy(table))} | | |")
