"""A simulated trial with dropout: pooled analyses, departures from MAR, and simulation studies."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.speed.inputs import CONFOUNDED, Input, by_command, scratch
from benchmarks.speed.worker import Task

VISITS = ["y0", "y1", "y2", "y3"]
TERMS = "arm + y0 + age + sex"
FORMULAS = {
    "linear": f"y3 ~ {TERMS}",
    "logistic": f"relapse ~ {TERMS}",
    "cox": f"Surv(time, died) ~ {TERMS}",
    "mixed": f"y3 ~ {TERMS} + (1 + y0 | site)",
    "mixed logistic": f"relapse ~ {TERMS} + (1 | site)",
}


def simulate(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    site, treated = rng.integers(sites := rows // 25, size=rows), rng.integers(2, size=rows)
    age, level = rng.normal(55, 12, rows).round(), rng.normal(0, 0.5, sites)[site]
    y = level[:, None] + rng.normal(size=(rows, 4)).cumsum(1) - np.outer(treated, range(4)) / 5
    leaves = np.c_[np.zeros(rows), rng.random((rows, 3)) < 0.1 + 0.1 * (y[:, :3] > 0)].cumsum(1) > 0
    death, end = rng.exponential(np.exp(treated / 3 - (age - 55) / 30)), rng.exponential(2, rows)
    table = pd.DataFrame(np.where(leaves, np.nan, y.round(2)), columns=VISITS)
    return table.assign(
        site=[f"site {k}" for k in site],
        arm=np.where(treated, "drug", "placebo"),
        age=np.where(rng.random(rows) < 0.1, np.nan, age),
        sex=rng.choice(["female", "male"], rows),
        relapse=np.where(leaves[:, 2], np.nan, y[:, 2] / 2 > rng.logistic(size=rows)),
        time=np.ceil(365 * np.minimum(death, end)),
        died=(death < end).astype(int),
    )


def table(rows: int, suffix: str = "csv") -> Input:
    def make(path: Path) -> None:
        from gmcjax import write_table

        write_table(simulate(rows), path)

    return scratch(f"trial_{rows}.{suffix}", make)


def saved_fit(rows: int) -> Input:
    return by_command(f"trial_{rows}.nc", "fit", table(rows), "--keep-rows", "--sweeps", 200)


def pool(tool: str, path: str, model: str, m: int) -> Task:
    """statsmodels is fitted to each of the same tables, and pooled by the same rules."""
    from gmcjax import load

    analysis: Any = FORMULAS[model]
    if tool == "statsmodels":
        import statsmodels.formula.api as smf

        analysis = {
            "linear": lambda t: smf.ols(FORMULAS[model], t).fit(),
            "logistic": lambda t: smf.logit(FORMULAS[model], t).fit(disp=False),
            "cox": lambda t: smf.phreg(f"time ~ {TERMS}", t, status=t["died"], ties="efron").fit(),
            "mixed": lambda t: smf.mixedlm(FORMULAS["linear"], t, "~y0", groups=t["site"]).fit(),
        }[model]
    tables = load(path).impute(m=m, seed=1)

    def judge(pooled: pd.DataFrame) -> dict[str, Any]:
        return {"answer": "{estimate:.4f} ± {se:.4f}".format(**pooled.loc["arm[T.placebo]"])}

    return Task(lambda: tables.pool(analysis), judge)


def depart(path: str, what: str, m: int) -> Task:
    from gmcjax import load

    fit, where = load(path), {"arm": "drug"}
    if what == "tipping point":
        shift = {"y3": np.linspace(0, 2, 21)}
        return Task(lambda: fit.tipping_point(FORMULAS["linear"], "arm", shift, where, m=m))
    options: Any = {
        "shift": {"shift": {"y3": 0.5}, "where": where},
        "shift in log odds": {"shift": {"relapse": 0.5}, "where": where},
        "jump to reference": {"reference": {"arm": "placebo"}, "visits": VISITS},
    }[what]
    return Task(lambda: list(fit.impute(m=m, **options)))


def copy(path: str, output: str) -> Task:
    from gmcjax import read_table, write_table

    return Task(lambda: write_table(read_table(path), output))


def study(rows: int, replicates: int) -> Task:
    import gmcjax as gx
    from gmcjax.spec.files import read_spec

    def difference(table: pd.DataFrame) -> tuple[float, float]:
        y, treated = table["Y"].to_numpy(), table["X"].to_numpy() == 1
        a, b = (y[own & np.isfinite(y)] for own in (treated, ~treated))
        return a.mean() - b.mean(), a.var(ddof=1) / len(a) + b.var(ddof=1) / len(b)

    options: Any = {"n": rows, "replicates": replicates, "gaps": {"Y": 0.2}, "seed": 1}
    spec = read_spec(Path(CONFOUNDED))
    return Task(lambda: gx.study(spec, {"naive": difference}, truth=1, **options))
